"""The shipped worksheet model must meet the papers' premises, and its files show their effects."""

import json
from dataclasses import asdict
from statistics import fmean

import pytest

import runners
from runners.generation import decode_batch
from runners.models.checkpoint import BUILTIN
from runners.samplers.base import SAMPLERS, shipped_for
from runners.tasks.worksheet import Worksheet
from runners.training.builtin.diffusion import WorksheetRecipe
from search.space.load import load_space
from tests.dashboards.support import command

NAME = "builtin_worksheet"


@pytest.fixture(scope="module")
def model():
    return runners.load_model(NAME, device="cpu")


def measure(model, name, dials=None, **values):
    """Accuracy and passes on a few test problems."""
    task, sampler = Worksheet(problems=8, **dials or {}), SAMPLERS[name]
    values |= {"gen_length": 64} | shipped_for(sampler.settings, values, NAME)
    examples = task.load().test
    prompts = [model.info.encode(example.prompt) for example in examples]
    outs = decode_batch(model, prompts, sampler, sampler.settings.parse(values), [0] * 8)
    right = [task.score(out.text, e.reference) for out, e in zip(outs, examples, strict=True)]
    return fmean(right), fmean(out.forward_passes for out in outs)


def test_one_model_solves_every_setting_of_the_dials(model):
    assert measure(model, "llada", dict.fromkeys(["depth", "wordings", "cities"]))[0] > 0.9


def test_a_single_pass_without_chains_fails_only_on_the_coupled_words(model):
    low = {"threshold": 0.15, "block_size": 64}
    assert measure(model, "unmask", {"depth": 1}, **low) == (0, 1)
    assert measure(model, "unmask", {"depth": 1, "cities": 0}, **low) == (1, 1)


@pytest.mark.parametrize(
    ("name", "values", "gain"),
    [
        ("ni", {"indicator_threshold": 0.5, "block_size": 64}, 2),
        ("unmask", {"rule": "ni", "indicator_threshold": 0.5}, 2),
        ("policy", {}, 1.5),
        ("scan", {"topology": "kogge_stone", "block_size": 8, "remask_ratio": 0.1}, 1.3),
    ],
)
def test_each_method_needs_fewer_passes_than_the_threshold(model, name, values, gain):
    accuracy, passes = measure(model, name, **values)
    assert accuracy > 0.9
    assert gain * passes < measure(model, "unmask", threshold=0.45, block_size=64)[1]


def test_each_built_in_model_gets_its_own_indicator(model):
    def indicators(source, entry):
        space = load_space(None, [f"model={source}", "task=worksheet", f"samplers={entry}"])
        return {point.parameters.get("indicator") for point in space.domain().points}

    assert indicators("builtin", "{ni: {}}") == {"builtin"}
    assert indicators(NAME, "{ni: {indicator: builtin}}") == {NAME}
    assert indicators(NAME, "{unmask: {rule: [threshold, ni]}}") == {None, NAME}
    question = Worksheet(problems=1).load().test[0].prompt
    assert (
        runners.generate(
            model, question, "ni", gen_length=64, indicator_threshold=0.5
        ).forward_passes
        < 8
    )


def test_it_is_small_and_the_command_has_its_recipe(tmp_path, model):
    assert sum(path.stat().st_size for path in BUILTIN[NAME].iterdir()) <= 4e6
    assert json.loads((BUILTIN[NAME] / "recipe.json").read_text()) == asdict(WorksheetRecipe())
    command("train", "model", "--task=worksheet", "--steps=3", "--batch-size=4", "--out", tmp_path)
    assert runners.load_model(tmp_path).info.shape == model.info.shape
    for name in ("config.json", "tokenizer.json"):
        assert (tmp_path / name).read_bytes() == (BUILTIN[NAME] / name).read_bytes()
