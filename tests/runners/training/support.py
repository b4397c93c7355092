"""Small drafter trainings that several test files use."""

from itertools import islice

from typer.testing import CliRunner

from runners.tasks.chains import chains
from search.cli import app

PROBLEMS = list(islice(chains("test"), 16))

SMALL = "--examples 4 --steps 4 --batch-size 3 --layers 1 --block-size 4 --anchors 4"


def train(folder, options=""):
    arguments = ["--out", str(folder), *f"{SMALL} {options}".split()]
    return CliRunner().invoke(app, ["train", "drafter", *arguments])


def weights(folder):
    return (folder / "model.safetensors").read_bytes()
