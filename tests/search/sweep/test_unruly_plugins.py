"""A plugin that reaches outside its canvas cannot make a run's numbers wrong."""

import random
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import runners
import search
from runners import Generation, RunError
from runners.common.plugins import Plugin
from runners.common.records import Pass, PassKind
from runners.samplers import SAMPLERS, Rule, rule, rules, sampler
from runners.tasks import TASKS, task
from search.stats.latency_model import LatencyFeatures, TimedBatch, fit_latency_model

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


@pytest.mark.parametrize("where", ["plugins", "elsewhere", "site-packages"])
def test_an_edit_to_an_imported_package_changes_the_plugins_version(tmp_path, monkeypatch, where):
    for folder in ("plugins", f"{where}/lab_code"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / where.replace("plugins", "nowhere"))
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


def test_a_plugin_that_keeps_state_is_named_and_nothing_of_it_is_reused(tmp_path, caplog):
    seen = []

    @rule("adaptive")
    class Adaptive(Rule):
        count: int = 8

        def choose(self, step):
            seen.append(float(step.confidence.mean()))
            return rules.top(step.confidence, step.masked, self.count + (sum(seen) < 0))

    space = SPACE | {"samplers": {"unmask": {"rule": "adaptive", "count": [8, 16]}}}
    space["task"] = space["task"] | {"samples": 2}
    space["search"] = {"strategy": "grid", "examples": 2, "confirm": 2, "timing": "modelled"}
    decodes = search.launch(space, out=tmp_path).decodes()
    assert "'unmask' does not repeat" in caplog.text
    assert decodes["passes_run"].equals(decodes["forward_passes"])


def test_a_plugin_that_only_fills_a_cache_shares_its_passes(tmp_path, caplog):
    known = {}

    @rule("remembering")
    class Remembering(Rule):
        count: int = 8

        def choose(self, step):
            return rules.top(step.confidence, step.masked, known.setdefault(self.count, self.count))

    space = SPACE | {"samplers": {"unmask": {"rule": "remembering", "count": [8, 16]}}}
    space["search"] = {"strategy": "grid", "examples": 2, "confirm": 2, "timing": "modelled"}
    decodes = search.launch(space, out=tmp_path).decodes()
    assert "does not repeat" not in caplog.text
    assert decodes["passes_run"].sum() < decodes["forward_passes"].sum()


def test_work_outside_passes_that_calibration_missed_is_added_to_the_modelled_time():
    passes = [Pass(PassKind.FULL, 64, 64, 64, False)] * 10
    features = LatencyFeatures(("mine",), ())

    def decode(outside):
        return Generation([], "", 0, passes, 0.8 + outside, plugin_seconds=outside)

    model = fit_latency_model([TimedBatch(features, [decode(0.2)], 1.0)] * 8, 0.1)
    assert model.unmodelled_seconds(features, decode(0.3)) == 0
    slow = model.seconds(features, passes) + model.unmodelled_seconds(features, decode(5))
    assert slow == pytest.approx(5.8, rel=0.01)


def test_a_plugins_time_outside_passes_is_measured(builtin):
    @rule("verified")
    class Verified(Rule):
        def choose(self, step):
            started = time.perf_counter()
            sorted(range(200_000), key=str)
            worked.append(time.perf_counter() - started)
            return step.masked

    worked = []
    done = runners.generate(builtin, "a = 1", "unmask", rule="verified", gen_length=8)
    assert sum(worked) <= done.plugin_seconds < done.seconds


def test_a_sampler_with_a_model_of_its_own_is_measured_and_has_no_passes(tmp_path):
    @sampler("own", SAMPLERS["llada"].settings)
    def decode(canvas, settings):
        tokens = torch.full((1, settings.gen_length), canvas.model.info.eos_id)
        canvas.write(slice(0, settings.gen_length), torch.ones_like(tokens, dtype=bool), tokens)

    space = SPACE | {"samplers": {"own": {"steps": [1, 2]}}}
    space["baselines"] = {"llada": {"steps": 2}}
    space["search"] = {"strategy": "grid", "examples": 2, "confirm": 2}
    decodes = search.launch(space, out=tmp_path / "run").decodes()
    assert set(decodes["timing"]) == {"measured"}
    assert decodes["forward_passes"].isna().equals(decodes["sampler"].eq("own"))
    with pytest.raises(RunError, match="forward_passes was not recorded"):
        search.launch(space | {"objectives": ["forward_passes"]}, out=tmp_path / "by passes")


@pytest.mark.parametrize(("settings", "decoded"), [({}, 3), ({"remasking": "random"}, 12)])
def test_greedy_samples_are_decoded_once(tmp_path, caplog, settings, decoded):
    space = SPACE | {"samplers": {"llada": {"steps": 4, **settings}}}
    space["task"] = space["task"] | {"samples": 4}
    decodes = search.evaluate(space, examples=3, out=tmp_path).decodes()
    assert len(decodes) == 12
    assert decodes["seconds_spent"].gt(0).sum() == decoded
    assert ("is greedy" in caplog.text) == (decoded == 3)


def test_a_setting_is_known_by_the_content_of_the_file_that_it_names(tmp_path):
    class WithTable(SAMPLERS["llada"].settings):
        table: Path

    def key(content):
        (tmp_path / "table.txt").write_text(content)
        return WithTable(table=tmp_path / "table.txt").canonical()

    assert key("one") == key("one") != key("three")
