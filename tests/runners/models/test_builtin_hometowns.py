"""The `hometowns` task, and the causal model that remembers its facts."""

import json
from dataclasses import asdict

import pytest
from typer.testing import CliRunner

import runners
from runners.models.checkpoint import BUILTIN
from runners.tasks.hometowns import HOMETOWNS, Hometowns
from runners.training.builtin.causal import HometownsRecipe
from search.cli import app

FOLDER = BUILTIN["builtin_hometowns"]


def train(kind, *options):
    return CliRunner().invoke(app, ["train", kind, *map(str, options)])


def test_no_group_of_people_is_in_two_pools():
    task = Hometowns(problems=300)
    examples = [*task.load().search, *task.load().test, *task.training_examples(2048)]
    assert len({frozenset(example.prompt.splitlines()) for example in examples}) == len(examples)


def test_every_town_must_be_right_and_in_its_place():
    (example,) = Hometowns(problems=1).load().test
    lines = [f"In {HOMETOWNS[person]}." for person in example.prompt.splitlines()[:-1]]
    answers = [lines, lines[::-1], lines[:-1], [*lines, lines[0]], []]
    verdicts = [runners.score("hometowns", "\n".join(a), example.reference) for a in answers]
    assert verdicts == [True, False, False, False, False]


def test_the_command_has_the_shipped_recipe_and_repeats(tmp_path):
    assert json.loads((FOLDER / "recipe.json").read_text()) == asdict(HometownsRecipe())
    options = ["--causal", "--task=hometowns", "--steps=4", "--batch-size=2"]
    first, second = tmp_path / "first", tmp_path / "second"
    for folder in (first, second):
        assert train("model", *options, "--out", folder).exit_code == 0
    assert (first / "model.safetensors").read_bytes() == (second / "model.safetensors").read_bytes()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        assert (first / name).read_bytes() == (FOLDER / name).read_bytes()
    assert runners.load_model(first).info.shape == runners.load_model(FOLDER).info.shape


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--task=hometowns"], "Add --causal"), (["--task=worksheet", "--causal"], "only on --task")],
)
def test_a_task_for_the_other_kind_of_model_is_refused(tmp_path, options, message):
    error = train("model", *options, "--out", tmp_path).exception
    assert isinstance(error, runners.InputError)
    assert message in str(error)


def test_a_drafter_trains_on_the_models_own_task_by_default(tmp_path):
    options = ["--model=builtin_hometowns", "--examples=2", "--steps=0", "--layers=1"]
    assert train("drafter", *options, "--out", tmp_path).exit_code == 0
    assert json.loads((tmp_path / "recipe.json").read_text())["gen_length"] == 32
