"""Passes on graphs give the golden outputs. A CPU replays a trace where a GPU replays a graph."""

import logging
from dataclasses import replace

import pytest

import runners
from runners.backends import engine
from runners.backends.engine import Engine, EngineWorker
from runners.backends.messages import Chunk, Setup
from runners.models import graph_check, graphs
from runners.models.graph_check import with_checked_graphs, with_graphs
from runners.samplers import SAMPLERS, sampler
from runners.workers.pool import Demand, InProcessPool
from tests.runners.samplers import test_blocks_golden as blocks
from tests.runners.samplers import test_dflash_golden as dflash
from tests.runners.samplers import test_eagle3_golden as eagle3
from tests.runners.samplers import test_golden as published
from tests.runners.samplers import test_methods_golden as methods
from tests.runners.samplers import test_more_families_golden as families
from tests.runners.samplers.support import DRAFTER, EAGLE3, batch, cases, no_gpu
from tests.support import DATA
from tests.traced import traced_capture

DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, no_gpu])]


@pytest.fixture(autouse=True)
def traces(monkeypatch):
    monkeypatch.setitem(graphs.CAPTURES, "cpu", traced_capture)


def load(folder, device):
    return with_graphs(runners.load_model(DATA / folder, device, "float32"))


def replayed(model):
    return model.graphs.captured > 1  # The first is the cache itself.


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("folder", "checkpoint", "check"),
    [
        ("llada", "llada", published.check_published_case),
        ("dream", "dream", published.check_published_case),
        ("scan", "llada", published.check_scan_case),
        ("sdar", "sdar", blocks.check),
        ("llada2", "llada2", blocks.check),
    ],
)
def test_golden_cases(folder, checkpoint, check, device):
    model = load(checkpoint, device)
    for case in cases(folder):
        check(model, case)
    assert replayed(model)


@pytest.mark.parametrize("device", DEVICES)
def test_golden_cases_of_the_methods(monkeypatch, device):
    model = load("llada", device)
    for case in methods.CASES:
        with monkeypatch.context() as patches:
            methods.check(model, case, patches)
    assert replayed(model)


@pytest.mark.parametrize("device", DEVICES)
def test_golden_cases_of_the_other_families(monkeypatch, device):
    plain, loaded = families.load, {}

    def load_once(*key):
        return loaded.get(key) or loaded.setdefault(key, with_graphs(plain(*key)))

    monkeypatch.setattr(families, "load", load_once)
    for family, case in families.CASES:
        families.check(family, case, device)
    assert sum(map(replayed, loaded.values())) >= 2


@pytest.mark.parametrize("device", DEVICES)
def test_golden_cases_of_the_drafters(device):
    model = load("dflash/target", device)
    for case in dflash.cases("generate.json"):
        dflash.check_run(model, case)
    for case in eagle3.cases("generate.json"):
        eagle3.check_run(model, case, case["drafter"])
    assert replayed(model)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("folder", "name", "options"),
    [
        ("dream", "fast_dllm", {"cache": "prefix", "threshold": 0.2, "block_size": 8}),
        ("sdar", "sdar", {"threshold": 0.2}),
        ("dflash/target", "dflash", {"drafter": DRAFTER, "stop_token_ids": [7]}),
        ("dflash/target", "eagle3", {"drafter": EAGLE3, "branches": 2, "stop_token_ids": [7]}),
    ],
)
def test_rows_that_end_apart_and_a_growing_cache_change_nothing(folder, name, options, device):
    model = load(folder, device)
    prompts = [[(3 * n + i) % 30 for i in range(1 + 2 * n)] for n in range(6)]
    for rows in (prompts, [[5] * 120], prompts[:5]):
        found, expected = (
            [(out.token_ids, out.passes) for out in batch(m, rows, name, gen_length=16, **options)]
            for m in (model, replace(model, graphs=None))
        )
        assert found == expected


def test_a_sampler_that_changes_the_network_runs_eagerly(llada):
    @sampler("negated", SAMPLERS["fast_dllm"].settings)
    def negated(canvas, settings):
        with canvas.model.network.register_forward_hook(lambda _, __, out: -out):
            SAMPLERS["fast_dllm"].decode(canvas, settings)

    def tokens(model, name):
        return runners.generate(
            model, [5, 6], name, gen_length=8, block_size=8, cache="dual"
        ).token_ids

    model = with_graphs(llada)
    assert tokens(model, "fast_dllm") != tokens(model, "negated") == tokens(llada, "negated")


def test_a_replay_that_differs_or_fails_is_not_used(sdar, monkeypatch):
    assert graph_check.check_replay(sdar).error < 1e-5
    monkeypatch.setitem(graphs.CAPTURES, "cpu", lambda _: lambda run: run() or (lambda: None))
    model, reason = with_checked_graphs(sdar)
    assert (model.graphs, reason[:17]) == (None, "a replay differed")

    monkeypatch.setitem(graphs.CAPTURES, "cpu", traced_capture)
    with sdar.network.register_forward_hook(lambda _, __, out: out * bool(out.any())):
        model, reason = with_checked_graphs(sdar)
    assert (model.graphs, reason[:16]) == (None, "a capture failed")


def setup():
    backend = Engine(str(DATA / "sdar"))
    return Setup(
        backend.files(backend.identity()), "cpu", "float32", 1, 1, (), (), cuda_graphs=True
    )


def with_speed_up(monkeypatch, ratio):
    real = graph_check.check_replay
    monkeypatch.setattr(graph_check, "check_replay", lambda m: replace(real(m), speed_up=ratio))


@pytest.mark.parametrize("ratio", [0.9, 2.0])
def test_a_run_names_its_graphs_or_says_why_it_has_none(monkeypatch, caplog, ratio):
    with_speed_up(monkeypatch, ratio)
    with caplog.at_level(logging.WARNING):
        pool = InProcessPool(setup(), Demand(1, False, 0, 60, ray=False))
    assert pool.conditions.device.endswith(" with CUDA graphs") == (ratio > 1)
    assert ("without CUDA graphs, because a replay ran at 0.90" in caplog.text) == (ratio < 1)


def test_a_capture_is_never_timed(monkeypatch):
    with_speed_up(monkeypatch, 2.0)
    worker, real, spoiled = EngineWorker(setup()), engine.decode_batch, []

    def noting(model, *arguments):
        before, done = model.graphs.captured, real(model, *arguments)
        spoiled.extend(out.seconds for out in done if model.graphs.captured > before)
        return done

    monkeypatch.setattr(engine, "decode_batch", noting)
    outs = worker.decode(Chunk("sdar", {"gen_length": 8}, [[5] * 3, [5] * 130], [0, 0]))
    assert len(spoiled) == 2
    assert not {out.seconds for out in outs} & set(spoiled)
