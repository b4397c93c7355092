"""Modelled time and shared passes, through real launches on the built-in model."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import search
from runners import InputError
from runners.common.records import Generation, Pass, PassKind
from search.results.view import view_of
from search.stats.latency_model import LatencyFeatures, TimedBatch, drift, fit_latency_model
from tests.search.sweep.simulated import Simulated

SMALL = """
model: builtin
task: arithmetic
samplers: {fast_dllm: {threshold: [0.5, 0.7, 0.9], cache: [none, dual]}}
baselines: {quick: {sampler: llada, steps: 4}}
search: {strategy: grid, examples: 4, confirm: 3, finalists: 2}
workers: {ray: false}
"""
OUTPUTS = ["label", "threshold", "cache", "example", "output", "forward_passes", "tokens_fed"]


def launch(folder, *overrides, reuse=()):
    (folder / "space.yaml").write_text(SMALL)
    return search.launch(folder / "space.yaml", overrides=overrides, out=folder, reuse=reuse)


def searched(run):
    return run.decodes().query("split == 'search'").reset_index(drop=True)


@pytest.fixture(scope="module")
def modelled(tmp_path_factory):
    return launch(tmp_path_factory.mktemp("modelled"), "search.timing=modelled")


def test_the_search_is_priced_and_shared_and_confirmation_is_measured(modelled, tmp_path):
    decodes, view = modelled.decodes(), view_of(modelled.folder)
    priced, timed = searched(modelled), decodes.query("split == 'confirm'")
    assert (set(priced.timing), set(timed.timing)) == ({"modelled"}, {"measured"})
    assert priced.passes_run.sum() < 0.8 * priced.forward_passes.sum()
    assert timed.passes_run.equals(timed.forward_passes)
    assert timed.seconds_spent.equals(timed.seconds)
    assert priced.query("label == 'quick'").groupby("tokens_fed").seconds.nunique().max() == 1
    assert set(modelled.results().timing) == {"measured"}
    assert set(modelled.trials().timing) == {"modelled"}
    assert "modelled" in view.search_caption
    assert "modelled" not in view.caption
    assert "on the finalists" in view.timing
    assert view.worker_seconds > decodes.seconds_spent.sum()  # by the calibration

    measured = searched(launch(tmp_path, "search.timing=measured"))
    assert set(measured.timing) == {"measured"}
    assert measured[OUTPUTS].equals(priced[OUTPUTS])


def test_a_stored_price_never_changes(modelled, tmp_path):
    folder = shutil.copytree(modelled.folder, tmp_path / "run")
    wider = launch(folder, "samplers.llada={steps: 8}", "search.examples=5")
    before, after = searched(modelled), searched(wider)
    assert set(after.timing) == {"modelled"}
    assert len(before.merge(after, on=[*OUTPUTS, "seconds", "seconds_spent"])) == len(before)


def test_memory_as_a_constraint_is_measured_and_never_mixed_with_prices(modelled, tmp_path):
    folder = shutil.copytree(modelled.folder, tmp_path / "run")
    memory = "constraints.peak_memory={max: 1e12}"
    with pytest.raises(InputError, match="peak_memory can only be measured"):
        launch(folder, memory, "search.timing=modelled")
    run = launch(folder, memory)
    assert set(searched(run).timing) == {"measured"}
    assert (run.results().timed_examples == run.results().examples).all()
    assert searched(run)[OUTPUTS].equals(searched(modelled)[OUTPUTS])
    assert view_of(run.folder).timing == "measured (peak_memory cannot be modelled)"


def test_a_reused_decode_costs_nothing_and_never_enters_confirmation(modelled, tmp_path):
    with pytest.raises(InputError, match=r"task\.chat changed"):
        launch(tmp_path, "task.chat=false", reuse=modelled.folder)
    run = launch(tmp_path, "search.timing=modelled", "search.examples=5", reuse=modelled.folder)
    free = run.decodes().query("seconds_spent == 0").reset_index(drop=True)
    assert free[OUTPUTS].equals(searched(modelled)[OUTPUTS])
    assert (set(free.split), set(free.passes_run), set(free.timing)) == (
        {"search"},
        {0},
        {"modelled"},
    )
    assert len(searched(run)) == 5 * 7


def test_a_run_goes_on_as_it_began(tmp_path):
    assert "no confirmation" in view_of(launch(tmp_path, "search.confirm=0").folder).timing
    assert set(launch(tmp_path).decodes().timing) == {"measured"}
    with pytest.raises(InputError, match="began with measured time"):
        launch(tmp_path, "search.timing=modelled")


def test_auto_measures_and_says_why_when_no_pass_log_explains_the_time(tmp_path):
    erratic = Simulated(tmp_path)

    def sets_the_pace(settings):
        erratic.pace = 1 + 20 * (round(100 * settings.get("threshold", 0)) % 2)
        return False

    erratic.fails = sets_the_pace
    values = "samplers.fast_dllm={threshold: {low: 0.8, high: 0.91, step: 0.01}, block_size: 32}"
    run = erratic.launch(values, "baselines={}", "search.timing=auto", "search.trials=2")
    assert "the calibration does not hold" in view_of(run.folder).timing
    assert set(run.decodes().timing) == {"measured"}
    with closing(sqlite3.connect(run.folder / "study.db")) as database:
        assert not database.execute("SELECT count(modelled_seconds) FROM dllm_timings").fetchone()[
            0
        ]


def made_up_batch(rng, sampler, effort):
    """A decode whose time is a known function of its passes, its sampler and one parameter."""
    length, block = int(rng.integers(80, 200)), int(rng.choice([8, 32]))
    passes = [Pass(PassKind.FULL, length, length, block, True)] * int(rng.integers(1, 12))
    passes += [Pass(PassKind.CACHED, block, length, block, True)] * int(rng.integers(0, 30))
    own = {"light": 0, "heavy": 2e-3}[sampler] + effort * 3e-3
    seconds = sum(1e-3 + 2e-5 * shape.fed + own for shape in passes)
    features = LatencyFeatures((sampler,), (f"{sampler}.effort={effort}",))
    return TimedBatch(features, [Generation([], "", 0, passes, seconds)], seconds)


@pytest.mark.parametrize("efforts", [[0], [0, 1]])
def test_prices_take_in_each_samplers_own_work(efforts):
    rng = np.random.default_rng(0)
    batches = [
        made_up_batch(rng, name, effort)
        for _ in range(40)
        for name in ("light", "heavy")
        for effort in efforts
    ]
    noisy = [replace(b, seconds=b.seconds * rng.lognormal(0, 0.03)) for b in batches[:20]]
    latency_model = fit_latency_model(noisy, good_enough=0.12)
    errors = [
        abs(latency_model.seconds(b.features, b.rows[0].passes) / b.seconds - 1)
        for b in batches[20:]
    ]
    assert np.median(errors) < 0.03
    assert latency_model.median_error < 0.06


def test_a_slow_spell_is_taken_for_drift_and_plain_noise_is_not():
    noise = np.random.default_rng(0).normal(0, 0.03, 60)
    spell = 0.3 * (np.arange(60) // 15 % 2) - 0.15
    assert np.median(abs(drift(noise + spell) - spell)) < 0.04
    assert abs(drift(noise)).max() < 0.02
