"""A plugin that reaches outside its canvas cannot make a run's numbers wrong."""

import random

import numpy as np
import pytest
import torch

import runners
import search
from runners import RunError
from runners.common.plugins import Plugin
from runners.samplers import SAMPLERS, Rule, rule, rules, sampler
from runners.tasks import TASKS, task

SPACE = {"model": "builtin", "task": {"name": "arithmetic", "gen_length": 64}}
SPACE["workers"] = {"ray": False}


@pytest.mark.parametrize(
    "draw", [random.random, np.random.rand, lambda: float(torch.rand(()))], ids=["py", "np", "pt"]
)
def test_the_global_generators_are_seeded_noticed_and_restored(builtin, draw):
    drawn = []

    @rule("drawing")
    class Drawing(Rule):
        def choose(self, step):
            drawn.append(draw())
            return rules.top(step.confidence, step.masked, 8)

    def decode(seed, rule="drawing"):
        return runners.generate(builtin, "a = 1", "unmask", rule=rule, gen_length=8, seed=seed)

    before = random.getstate(), torch.get_rng_state().tolist()
    assert all(decode(seed).used_seed for seed in (0, 0, 1))
    assert drawn[0] == drawn[1] != drawn[2]
    assert before == (random.getstate(), torch.get_rng_state().tolist())
    assert not decode(0, "threshold").used_seed


def test_a_sampler_that_changes_the_network_shares_no_passes(tmp_path):
    class Shallow(SAMPLERS["llada"].settings):
        skip: int = 0

    @sampler("shallow", Shallow)
    def decode(canvas, settings):
        network = canvas.model.network
        layers = network.layers
        network.layers = layers[: len(layers) - settings.skip]
        try:
            SAMPLERS["llada"].decode(canvas, settings)
        finally:
            network.layers = layers

    def outputs(timing):
        space = SPACE | {"samplers": {"shallow": {"steps": 4, "skip": [1, 0]}}}
        space["search"] = {"strategy": "grid", "examples": 3, "confirm": 0, "timing": timing}
        decodes = search.launch(space, out=tmp_path / timing).decodes()
        return decodes.set_index(["skip", "example"])["output"].sort_index()

    measured = outputs("measured")
    assert list(measured[0]) != list(measured[1])
    assert outputs("modelled").equals(measured)


@pytest.mark.parametrize(
    ("verdict", "cause"), [("0", "not '0'"), (None, "not None"), (1e308, "too large")]
)
def test_a_score_that_is_no_usable_number_is_refused(tmp_path, verdict, cause):
    @task("odd")
    class Odd(TASKS["arithmetic"]):
        def score(self, output, reference):
            return verdict

    space = SPACE | {"task": "odd", "samplers": {"llada": {"steps": 1}}}
    with pytest.raises(RunError, match=cause):
        search.evaluate(space, examples=1, out=tmp_path / "run")


@pytest.mark.parametrize("where", ["plugins", "elsewhere"])
def test_an_edit_to_an_imported_package_changes_the_plugins_version(tmp_path, monkeypatch, where):
    for folder in ("plugins", f"{where}/lab_code"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    (tmp_path / "plugins/mine.py").write_text("import json, torch\nfrom lab_code.limits import LOW")
    (tmp_path / where / "lab_code/__init__.py").write_text("")

    def plugin(low):
        (tmp_path / where / "lab_code/limits.py").write_text(f"LOW = {low}")
        return Plugin.find("mine.py", tmp_path / "plugins")

    assert plugin(1).version == plugin(1).version != plugin(2).version
    assert list(plugin(1).packages) == ["lab_code"]


def test_answers_that_fill_the_length_are_counted(tmp_path):
    def cut_off(length):
        space = SPACE | {"samplers": {"llada": {"steps": 4, "gen_length": length}}}
        return search.evaluate(space, examples=2, out=tmp_path / str(length)).results()["cut_off"]

    assert (list(cut_off(4)), list(cut_off(128))) == ([1], [0])
