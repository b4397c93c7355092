"""`search train drafter --kind eagle3`, and the built-in drafter that it made."""

import json
from statistics import fmean

import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

import runners
from runners.samplers.dflash import BUILTIN_DRAFTER
from runners.samplers.eagle3 import BUILTIN_EAGLE3
from runners.training import loop
from search.cli import app
from search.training.progress import TrainingProgress
from tests.runners.samplers.support import batch
from tests.runners.training.support import PROBLEMS, weights
from tests.support import DATA

SMALL = "--kind eagle3 --examples 4 --steps 4 --batch-size 3 --passes 3 --draft-vocabulary 40"


def train(folder, options=""):
    arguments = ["--out", str(folder), *f"{SMALL} {options}".split()]
    return CliRunner().invoke(app, ["train", "drafter", *arguments])


def acceptance(model, drafter, **options):
    prompts = [model.info.encode(problem.question) for problem in PROBLEMS]
    outs = batch(model, prompts, "eagle3", drafter=drafter, **{"branches": 1} | options)
    return fmean(fmean(out.acceptance_lengths) for out in outs)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eagle3")
    assert train(folder).exit_code == 0
    return folder


def test_the_shipped_one_had_dflashs_responses_and_budget(builtin_causal):
    ours, theirs = (
        json.loads((f / "recipe.json").read_text()) for f in (BUILTIN_EAGLE3, BUILTIN_DRAFTER)
    )
    shared = ours.keys() & theirs.keys()
    assert shared >= {"model", "prompts", "steps", "batch_size"}
    assert {key: ours[key] for key in shared} == {key: theirs[key] for key in shared}
    assert acceptance(builtin_causal, "builtin", depth=6) > 6


def test_training_raises_acceptance(builtin_causal, tmp_path):
    assert train(tmp_path / "before", "--steps 0").exit_code == 0
    assert train(tmp_path / "after", "--examples 16 --steps 40 --learning-rate 0.01").exit_code == 0
    before, after = (acceptance(builtin_causal, tmp_path / name) for name in ("before", "after"))
    assert after > before + 0.2


def test_it_writes_specforges_layout_with_the_commonest_tokens(trained):
    released = DATA / "eagle3" / "drafter_specforge"
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (trained, released))
    assert {n: t.dtype for n, t in ours.items()} == {n: t.dtype for n, t in theirs.items()}
    lines = (trained / ".training" / "responses.jsonl").read_text().splitlines()
    used = torch.tensor([token for line in lines for token in json.loads(line)["response"]])
    counts, kept = used.bincount(minlength=len(ours["t2d"])), ours["t2d"]
    assert kept.sum() == 40
    assert counts[kept].min() >= counts[~kept].max()


def test_an_interrupted_training_resumes_to_the_same_weights(trained, tmp_path, monkeypatch):
    def interrupt(self, stage, done, total, figures):
        if (stage, done) in {("Training", 2), ("Training", 4)}:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(loop, "_SHARE_SPENT_SAVING", float("inf"))
    monkeypatch.setattr(TrainingProgress, "__call__", interrupt)
    assert [train(tmp_path).exit_code for _ in range(3)] == [130, 130, 0]
    assert weights(tmp_path) == weights(trained)


def test_one_without_features_runs(builtin_causal, trained, tmp_path):
    assert train(tmp_path, "--no-features").exit_code == 0
    assert weights(tmp_path) != weights(trained)
    assert acceptance(builtin_causal, tmp_path) >= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--block-size 4", "--block-size does not apply to --kind eagle3"),
        ("--kind dflash", "--draft-vocabulary does not apply to --kind dflash"),
        ("--passes 2", "holds a training with passes 3, not 2"),
    ],
)
def test_bad_options_name_the_cause(trained, options, message):
    error = train(trained, options).exception
    assert isinstance(error, runners.InputError)
    assert message in str(error)
