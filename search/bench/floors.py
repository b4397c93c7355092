"""Times cached passes of real-sized random networks against the time to read their weights."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from runners.decoding.requests import new_rows
from runners.decoding.runner import ModelRunner
from runners.models.causal import CausalTransformer
from runners.models.device import clock, release_memory
from runners.models.families import LLADA, LLADA2, SDAR
from runners.models.graph_check import own_transformer, with_checked_graphs, with_graphs
from runners.models.model import Model, ModelKind
from search.bench import decoding, shapes
from search.bench.baseline import Baseline
from search.bench.decoding import Case
from search.bench.operators import narrow

_ENDLESS = {"gen_length": 32, "stop_token_ids": []}
NETWORKS = {
    "LLaDA-8B": (
        LLADA,
        shapes.LLADA_8B,
        Case("fast_dllm", {"gen_length": 64, "block_size": 32, "threshold": 0.9, "cache": "dual"}),
    ),
    "SDAR-4B": (SDAR, shapes.SDAR_4B, Case("sdar", _ENDLESS | {"block_size": 4, "steps": 4})),
    "LLaDA2-mini": (
        LLADA2,
        shapes.LLADA2_MINI,
        Case("llada2", _ENDLESS | {"block_size": 32, "steps": 16}),
    ),
    # SDAR has Qwen3's layers.
    "Qwen3-8B": (SDAR, shapes.QWEN3_8B, Case("autoregressive", _ENDLESS)),
}
HEADING = (
    "| Network | Pass | Graphs | Median ms | Over reading all weights | Notes |\n"
    "|---|---|---|--:|--:|---|"
)
_PROMPT, _VERIFIED, _ROUNDS = 512, 16, 3


def rows(name: str, device: torch.device) -> Iterator[str]:
    """Yield a network's rows of the table. Off a GPU the network is narrow, as a rehearsal."""
    family, shape, case = NETWORKS[name]
    shape = shape if device.type == "cuda" else replace(narrow(shape), layers=2)
    release_memory(device)
    with TemporaryDirectory() as folder:
        plain = shapes.random_model(shape, Path(folder), device, torch.bfloat16, family)
    floor, prompt = decoding.bandwidth_floor(plain), shapes.random_prompt(shape, _PROMPT)
    timers: dict[str, Callable[[Model], float]] = {case.sampler: partial(_pass, case, prompt)}
    if case.sampler == "autoregressive":
        plain = _as_causal(plain)
        timers[f"verifying {_VERIFIED} tokens"] = _verification
    refusal = with_checked_graphs(plain)[1]
    for model in (plain, with_graphs(plain)):
        notes = [f"A worker would not use them: {refusal}."] if refusal and model.graphs else []
        for label, timer in timers.items():
            timer(model)  # This captures the graphs.
            seconds = statistics.median(timer(model) for _ in range(_ROUNDS))
            if family is LLADA:
                notes.append(_over_baseline(case, model, prompt))
            cells = (
                "on" if model.graphs else "off",
                f"{seconds * 1000:.2f}",
                f"{seconds / floor:.2f}",
            )
            yield f"| {' | '.join([name, label, *cells, ' '.join(notes)])} |"


def _as_causal(model: Model) -> Model:
    body = own_transformer(model)
    assert body is not None
    info = replace(model.info, kind=ModelKind.CAUSAL, shifted=True, trained_block=None)
    return replace(model, info=info, network=CausalTransformer(body, None))


def _pass(case: Case, prompt: Sequence[int], model: Model) -> float:
    """Return the seconds from one cached pass to the next, with the sampler's own work."""
    if model.info.causal:
        first = Case(case.sampler, {**case.settings, "gen_length": 1}).decode(model, [prompt])[0]
        whole = case.decode(model, [prompt])[0]
        return (whole.seconds - first.seconds) / (whole.forward_passes - 1)
    commits: list[float] = []
    case.decode(model, [prompt], observer=lambda *_: commits.append(clock(model.device)))
    return statistics.median(later - earlier for earlier, later in pairwise(commits))


@torch.inference_mode()
def _verification(model: Model) -> float:
    if model.graphs:
        model.graphs.start_batch()
    end = _PROMPT + _VERIFIED
    cache = ModelRunner(model, new_rows([[0]], [0])).new_row_cache(end)
    cache.write_to(slice(_PROMPT, end), end)
    tokens = torch.arange(_VERIFIED, device=model.device)[None]
    started = clock(model.device)
    model.network(tokens, cache, _VERIFIED)
    return clock(model.device) - started


def _over_baseline(case: Case, model: Model, prompt: Sequence[int]) -> str:
    compare = partial(decoding.against_baseline, case, model, Baseline(model), [prompt])
    compare(rounds=1)
    return f"Speed over the Fast-dLLM baseline: {compare(rounds=_ROUNDS).speed_up}."
