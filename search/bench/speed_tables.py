"""The tables of `search bench decode` and `search bench sweep`."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from dashboards.labels import counted
from runners.decoding.pieces import RULES
from runners.models.device import choose_device, choose_dtype, device_name
from runners.models.families import A2D_QWEN3, FAST_DLLM_V2, LLADA2, SDAR
from runners.models.family import Family
from runners.models.loading import load_model
from runners.models.model import Model
from runners.models.transformer import Shape, Transformer
from runners.workers.ray_session import ray_session
from search.bench import decoding, pieces, sweeping
from search.bench.baseline import Baseline
from search.bench.block_baselines import (
    Bd3lmBaseline,
    BlockBaseline,
    FastDllmV2Baseline,
    QwenBaseline,
)
from search.bench.decoding import Case, Comparison, Prompts, Spread
from search.bench.loading import peak_over_weights
from search.bench.operators import host_work_table
from search.bench.shapes import (
    A2D_0_6B,
    EIGHTH,
    FAST_DLLM_V2_7B,
    LLADA2_MINI,
    LLADA_8B,
    SDAR_4B,
    eighth_of,
    random_model,
    random_prompt,
)
from search.console import notice, show

_BLOCKS = {"gen_length": 64, "block_size": 32}
_SCAN = Case("scan", {"gen_length": 64, "block_size": 16, "merge_steps": 0.5})
_ONE_BLOCK = Case("fast_dllm", {"gen_length": 32, "cache": "dual", "steps": 16})
_BATCH = 16
_BLOCK_CAUSAL: dict[str, tuple[Family, Shape, dict[str, Any]]] = {
    "sdar": (SDAR, SDAR_4B, {"block_size": 4, "steps": 4, "threshold": 0.95}),
    "llada2": (LLADA2, LLADA2_MINI, {"block_size": 32, "steps": 8, "threshold": 0.95}),
    "bd3lm": (A2D_QWEN3, A2D_0_6B, {"block_size": 32, "steps": 64}),
    "fast_dllm_v2": (
        FAST_DLLM_V2,
        FAST_DLLM_V2_7B,
        {"block_size": 32, "small_block_size": 8, "threshold": 0.95},
    ),
}


def decode_tables(device: str) -> None:
    torch.set_num_threads(1)  # as in a worker
    place = choose_device(device)
    dtype = choose_dtype("auto", place)
    show(f"{device_name(place)}, {str(dtype).removeprefix('torch.')}, 1 thread.")
    show("Ratios are medians, with their range.")
    host_work_table()
    _builtin_tables(load_model("builtin", device), device)
    _rules_table(place, dtype)
    shape = LLADA_8B if place.type == "cuda" else EIGHTH
    show(f"\nRANDOM weights, {shape.width:,} wide, with a prompt of 512 tokens")
    with TemporaryDirectory() as folder:
        model = random_model(shape, Path(folder), place, dtype)
    prompts = [random_prompt(shape, 512)]
    # Without a cache all passes cost the same, so a few will do where each takes seconds.
    cases = _baseline_cases(None if place.type == "cuda" else 4)
    _against_baseline(model, cases, prompts, rounds=3)
    _local_pass(model, prompts)
    _unseen_lengths(model, {"fast_dllm, dual": _ONE_BLOCK}, 513, rounds=2)
    _compiled(model, _ONE_BLOCK, prompts, rounds=3)
    costs = decoding.cached_pass_costs(_ONE_BLOCK, model, prompts[0])
    floor = decoding.bandwidth_floor(model)
    ratios = Spread([cost.seconds / floor for cost in costs])
    show(f"A dual-cache pass, over the {floor * 1000:.1f} ms of reading the weights: {ratios}")
    ratio = peak_over_weights(EIGHTH, device)
    show(f"Peak memory of loading, over the weights, at {EIGHTH.width} wide: {ratio:.2f}")
    del model  # a GPU may have no room for two
    for name in _BLOCK_CAUSAL:
        block_table(name, place, dtype)


def block_table(sampler: str, place: torch.device, dtype: torch.dtype) -> None:
    """Time a block-causal model. With random weights, no token passes the threshold."""
    family, real, blocks = _BLOCK_CAUSAL[sampler]
    narrow = eighth_of(real)
    shape = real if place.type == "cuda" else narrow
    show(f"\nRANDOM weights for {sampler}, {shape.width:,} wide, with a prompt of 512 tokens")
    case = Case(sampler, {**blocks, "gen_length": 64, "stop_token_ids": []})
    with TemporaryDirectory() as folder:
        _against_block_baselines(random_model(shape, Path(folder), place, dtype, family), case)
    ratio = peak_over_weights(narrow, place.type, family)
    show(f"Peak memory of loading, over the weights, at {narrow.width} wide: {ratio:.2f}")


def _against_block_baselines(model: Model, case: Case) -> None:
    assert isinstance(model.network, Transformer)
    if case.sampler in ("sdar", "bd3lm"):
        loop = QwenBaseline if case.sampler == "sdar" else Bd3lmBaseline
        baselines: dict[str, BlockBaseline] = {
            "Qwen3 in its authors' loop": loop(model, folds=False),
            "Qwen3 making our passes": loop(model, folds=True),
        }
    elif case.sampler == "fast_dllm_v2":
        baselines = {
            "Qwen2 in its authors' loop": FastDllmV2Baseline(model, reads_block=True),
            "Qwen2 making our passes": FastDllmV2Baseline(model, reads_block=False),
        }
    else:
        baselines = {"a loop with no cache": BlockBaseline(model)}
    prompt = random_prompt(model.network.shape, 512)
    warm_up = Case(case.sampler, {**case.settings, "gen_length": case.settings["block_size"]})
    for name, baseline in baselines.items():
        decoding.against_baseline(warm_up, model, baseline, [prompt[:32]], rounds=1)
        comparison = decoding.against_baseline(case, model, baseline, [prompt], rounds=3)
        same = f"{comparison.same_tokens:.0%} the same tokens"
        show(f"Speed over {name}: {comparison.speed_up}, with {same}")


def _baseline_cases(steps: int | None) -> dict[str, Case]:
    uncached: dict[str, Any] = {"steps": steps} if steps else {"threshold": 0.9}
    return {
        "llada": Case("llada", _BLOCKS | {"steps": steps or 64}),
        "fast_dllm, none": Case("fast_dllm", _BLOCKS | uncached | {"cache": "none"}),
        **{
            f"fast_dllm, {cache}": Case("fast_dllm", {**_BLOCKS, "threshold": 0.9, "cache": cache})
            for cache in ("prefix", "dual")
        },
    }


def _builtin_tables(model: Model, device: str) -> None:
    problems = sweeping.workload("random", device).problems["search"]
    prompts, cases = [problem.token_ids for problem in problems[:_BATCH]], _baseline_cases(None)
    show("\nThe built-in model")
    _against_baseline(model, cases, prompts[:8], rounds=7)
    _local_pass(model, prompts)
    show("Time in the shared loop, over that in a loop of the method's own")
    for name, case in cases.items():
        show(f"{name:<18}{pieces.loop_cost(case, model, prompts[:8], rounds=15).text(3):>28}")
    cases |= {"dream": Case("dream", {"gen_length": 64}), "scan": _SCAN}
    _unseen_lengths(model, cases, 100, rounds=7)
    for threads in (2, 1) if device == "cpu" else (1,):  # one example is too little work to share
        torch.set_num_threads(threads)
        _heading(f"Batch {_BATCH} over 1, {counted([threads], 'thread')}")
        for name, case in cases.items():
            comparison = decoding.batched(case, model, prompts, rounds=5)
            _row(name, comparison, decoding.heavy_share(case, model, prompts, _BATCH))
    _compiled(model, cases["fast_dllm, dual"], prompts[:8], rounds=5)


def _rules_table(place: torch.device, dtype: torch.dtype) -> None:
    shape = replace(LLADA_8B, layers=1, width=64, heads=1, kv_heads=1, mlp_width=64)
    with TemporaryDirectory() as folder:
        model = random_model(shape, Path(folder), place, dtype)
        narrow = random_model(replace(shape, vocabulary=64), Path(folder), place, torch.bfloat16)
    show(f"\nEach rule's own work, in ms a pass, on 32 positions of {shape.vocabulary:,} tokens")
    for name in RULES:
        if name not in ("ni", "policy"):  # whose work is that of a network made for one model
            case = Case("unmask", {"rule": name, "gen_length": 32, "anchor_ids": None})
            times = Spread([1000 * pieces.own_work(case, model, [1] * 8) for _ in range(3)])
            show(f"{name:<18}{times!s:>28}")
    assert isinstance(narrow.network, Transformer)
    count = pieces.operators_per_layer(narrow.network)
    show(f"Operators for each layer of a cached pass, in bfloat16: {count}")


def _unseen_lengths(model: Model, cases: dict[str, Case], shortest: int, rounds: int) -> None:
    show("Time at a prompt length not seen before, over the same decode again")
    for number, (name, case) in enumerate(cases.items()):
        lengths = range(shortest + number * rounds, shortest + (number + 1) * rounds)
        show(f"{name:<18}{decoding.unseen_lengths(case, model, lengths)!s:>28}")


def _compiled(model: Model, case: Case, prompts: Prompts, rounds: int) -> None:
    comparison = decoding.compiled(case, model, prompts, rounds)
    show(
        f"Speed of the dual cache with workers.compile, over without: {comparison.speed_up}, "
        f"with {comparison.same_tokens:.0%} the same tokens"
    )


def _against_baseline(model: Model, cases: dict[str, Case], prompts: Prompts, rounds: int) -> None:
    baseline, warm_up = Baseline(model), Case("llada", _BLOCKS | {"steps": 2})
    decoding.against_baseline(warm_up, model, baseline, prompts[:1], rounds=1)
    _heading("Speed over the baseline")
    for name, case in cases.items():
        comparison = decoding.against_baseline(case, model, baseline, prompts, rounds)
        _row(name, comparison, decoding.heavy_share(case, model, prompts[:1]))


def _local_pass(model: Model, prompts: Prompts) -> None:
    costs = [c for prompt in prompts for c in decoding.cached_pass_costs(_SCAN, model, prompt)]
    ratios = Spread([cost.seconds / cost.bare_seconds for cost in costs])
    extra = Spread([cost.seconds - cost.bare_seconds for cost in costs]).median
    show(f"A local pass of scan over a bare call: {ratios}, or {extra * 1000:.2f} ms more")


def _heading(ratio: str) -> None:
    show(f"{'':<18}{ratio:>28}{'Same tokens':>13}{'In products and attention':>27}")


def _row(name: str, comparison: Comparison, heavy: float) -> None:
    show(f"{name:<18}{comparison.speed_up!s:>28}{comparison.same_tokens:13.0%}{heavy:27.1%}")


def sweep_table(device: str, rounds: int = 3) -> None:
    gpus = int(choose_device(device).type == "cuda")
    show(f"The demo's search on {sweeping.WORKERS} workers. Seconds count from Ray being ready.")
    show(f"{'':<18}{'First result':>13}{'Finished':>10}{'Loads':>7}{'Decoding':>10}")

    def row(name: str, timing: sweeping.Timing, busy: float | None = None) -> None:
        share = "" if busy is None else f"{busy:10.1%}"
        show(f"{name:<18}{timing.first_result:13.1f}{timing.finished:10.1f}{timing.loads:7}{share}")

    def ours(strategy: str) -> sweeping.Swept:
        work = sweeping.workload(strategy, device)
        with ray_session("local"):
            swept = sweeping.run_ours(work)
        row(f"ours, {strategy}", swept.timing, swept.busy)
        return swept

    ours("auto")
    try:
        from search.bench.ray_tune import run_tune
    except ImportError:
        notice("To compare with Ray Tune, install this package's `bench` extra.")
        return
    ratios, work = [], sweeping.workload("random", device)
    for _ in range(rounds):
        swept = ours("random")
        with ray_session("local"):
            theirs = run_tune(work, swept.tried, gpus)
        row("Ray Tune", theirs)
        ratios.append(theirs.finished / swept.timing.finished)
    show(f"Ray Tune's time over ours: {Spread(ratios)}")
    show("Where Tune made one load, its second actor never ran, which flatters us.")
