"""Each suite of `search bench` runs at a tiny size. Nothing here asserts a speed."""

import pytest

from runners.workers.ray_session import ray_session
from search.bench import decoding, scale, speculative, sweeping
from search.bench.baseline import Baseline
from search.bench.effects import effects
from search.bench.modelled_time import saving
from tests.dashboards.support import command
from tests.support import DATA


@pytest.fixture(scope="module")
def local_ray():
    with ray_session("local"):
        yield


def test_decode(llada):
    case = decoding.Case(
        "fast_dllm", {"gen_length": 8, "block_size": 4, "threshold": 0.5, "cache": "dual"}
    )
    prompts = [[41, 140, 60], [7, 9]]
    assert decoding.against_baseline(case, llada, Baseline(llada), prompts, 1).same_tokens == 1
    assert decoding.batched(case, llada, prompts, rounds=1).same_tokens == 1


@pytest.mark.parametrize("name", speculative.CASES)
def test_speculative(builtin_causal, name):
    prompts = [builtin_causal.info.encode(question) for question in ("1+2", "3+4+5")]
    comparison = decoding.batched(speculative.CASES[name], builtin_causal, prompts, rounds=1)
    assert comparison.same_tokens == 1


def test_timing():
    overrides = ["search.strategy=random", "search.trials=3", "search.examples=2", "baselines={}"]
    found = saving("prefix_scan_arithmetic", overrides)
    assert found.decodes == 6 and found.fewer_passes > 0


def test_frontier():
    table = DATA / "replay" / "original.csv"
    shown = command("bench", "frontier", "--table", table, "--method", "random", "--seeds", "1")
    assert "random, no repeats" in shown


def test_verdicts():
    assert "Five at 0, then a cliff" in command("bench", "verdicts", "--runs", "1")


def test_effects(tmp_path):
    overrides = [
        *("samplers.scan=null", "samplers.policy=null", "samplers.threshold.threshold=0.9"),
        *("samplers.ni.indicator_threshold=0.5", "search.strategy=grid", "search.trials=null"),
        *("search.examples=1", "search.timing=measured", "workers.ray=false"),
        *("task.gen_length=64", "matrix={task.depth: [1]}"),
    ]
    assert "ni" in set(effects(tmp_path, examples=2, overrides=overrides).data["method"])


def test_sweep(local_ray):
    swept = sweeping.run_ours(sweeping.workload("random", "cpu", trials=1))
    assert len(swept.tried) == 1 and 0 < swept.busy <= 1


def test_scale(local_ray):
    assert 0 < scale.busy_share(2, seconds=0.01) <= 1
    assert min(scale.optuna_costs(3, timed=2)) > 0
