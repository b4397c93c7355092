"""An untimed search fills the device, and its workers repeat few of one another's passes."""

from collections import Counter, deque
from dataclasses import replace

import search
from runners.common.records import Conditions
from runners.decoding.runner import ModelRunner
from search.space.load import load_space
from search.space.preparing import prepare_sweep
from search.store.decodes import DecodeKey
from search.sweep.batching import search_rows
from search.sweep.dispatch import Dispatcher, Queue, Queued

GPU = Conditions("NVIDIA H100", "bfloat16", 1, 1)


def workload(model, sampler, *overrides):
    space = {"model": model, "task": "arithmetic", "samplers": {sampler: {}}}
    return prepare_sweep(load_space(space, overrides))


def test_rows_follow_the_tokens_of_a_pass_and_not_the_workers():
    short, long = (workload("builtin", "llada", f"task.gen_length={n}") for n in (32, 128))
    assert {search_rows(short, GPU, workers) for workers in (1, 2, 64)} == {16}
    assert (
        search_rows(long, GPU, 1)
        < 16
        < search_rows(workload("builtin_causal", "autoregressive"), GPU, 8)
    )


def test_in_float32_the_workers_of_a_grid_divide_its_examples():
    grid = workload("builtin", "llada", "search={strategy: grid, examples: 8}")
    exact = replace(GPU, dtype="float32")
    assert [search_rows(grid, exact, workers) for workers in (1, 2, 8, 64)] == [8, 4, 1, 1]


def test_a_causal_search_makes_far_fewer_calls_with_the_same_outputs(tmp_path, monkeypatch):
    calls, call = Counter(), ModelRunner.call

    def counted(runner, *arguments):
        calls[timing, len(runner.rows) > 1] += 1
        return call(runner, *arguments)

    monkeypatch.setattr(ModelRunner, "call", counted)
    space = {
        "model": "builtin_causal",
        "task": "arithmetic",
        "samplers": {"eagle3": {"drafter": "builtin"}},
    }
    decodes = {}
    for timing in ("measured", "modelled"):
        options = {"search": {"examples": 32, "confirm": 0, "timing": timing}}
        run = search.launch(space | options | {"workers": {"ray": False}}, out=tmp_path / timing)
        decodes[timing] = run.decodes()[["example", "output", "forward_passes", "tokens_fed"]]
    assert decodes["modelled"].equals(decodes["measured"])
    assert 0 < 8 * calls["modelled", True] <= calls["measured", False]


def test_each_worker_keeps_to_its_own_examples_wherever_they_are_in_a_queue():
    dispatcher = Dispatcher(rows=2)
    decodes = [Queued(DecodeKey(str(place), "", 0), place, False) for place in range(4)]
    queues = [Queue(queued=deque(decodes)) for _ in range(2)]

    def taken(worker, may_help=False):
        chosen = dispatcher.next_queue([q for q in queues if q.queued], [worker], may_help)
        return chosen and "".join(key.prompt for key in dispatcher.take(chosen[0], 2))

    assert [taken(worker) for worker in ("slow", "fast", "fast", "fast")] == [
        "01",
        "23",
        "23",
        None,
    ]
    assert taken("fast", may_help=True) == "01"
