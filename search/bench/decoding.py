"""Times our samplers. Each figure is a ratio of two decoders whose runs were interleaved."""

import copy
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch.nn import functional as F
from torch.profiler import ProfilerActivity, profile

from runners.common.records import Generation
from runners.decoding.canvas import Observer
from runners.generation import decode_batch
from runners.models import linear
from runners.models.device import clock
from runners.models.model import Model
from runners.samplers import SAMPLERS
from search.bench.baseline import Baseline
from search.bench.block_baselines import BlockBaseline

Prompts = Sequence[Sequence[int]]
Tokens = list[list[int]]
_HEAVY = ("linear", "scaled_dot_product_attention")


@dataclass(frozen=True)
class Spread:
    values: Sequence[float]

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def __str__(self) -> str:
        return self.text(2)

    def text(self, digits: int) -> str:
        low, high = min(self.values), max(self.values)
        return f"{self.median:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


@dataclass(frozen=True)
class Comparison:
    speed_up: Spread
    same_tokens: float
    """The share of answers."""


@dataclass(frozen=True)
class Case:
    sampler: str
    settings: Mapping[str, Any]

    def decode(
        self, model: Model, prompts: Prompts, batch: int = 1, observer: Observer | None = None
    ) -> list[Generation]:
        sampler = SAMPLERS[self.sampler]
        settings = sampler.settings.parse(dict(self.settings))
        batches = [prompts[start : start + batch] for start in range(0, len(prompts), batch)]
        return [
            generation
            for rows in batches
            for generation in decode_batch(
                model, rows, sampler, settings, [0] * len(rows), observer=observer
            )
        ]

    def tokens(self, model: Model, prompts: Prompts, batch: int = 1) -> Tokens:
        return [generation.token_ids for generation in self.decode(model, prompts, batch)]


def against_baseline(
    case: Case, model: Model, baseline: Baseline | BlockBaseline, prompts: Prompts, rounds: int
) -> Comparison:
    def theirs() -> Tokens:
        return [baseline.decode(prompt, **case.settings) for prompt in prompts]

    return time_interleaved(lambda: case.tokens(model, prompts), theirs, rounds)


def batched(case: Case, model: Model, prompts: Prompts, rounds: int) -> Comparison:
    """Time all the prompts at once, against one at a time."""
    return time_interleaved(
        lambda: case.tokens(model, prompts, len(prompts)),
        lambda: case.tokens(model, prompts),
        rounds,
    )


def compiled(case: Case, plain: Model, prompts: Prompts, rounds: int) -> Comparison:
    shared = {id(weight): weight for weight in plain.network.parameters()}
    fused = replace(plain, network=copy.deepcopy(plain.network, shared))
    fused.network.compile_layers()
    case.decode(fused, prompts)
    return time_interleaved(
        lambda: case.tokens(fused, prompts), lambda: case.tokens(plain, prompts), rounds
    )


def unseen_lengths(case: Case, model: Model, lengths: Iterable[int]) -> Spread:
    """Divide the time of a first decode at each prompt length by that of a second one."""
    ratios = []
    for length in lengths:
        first, again = case.decode(model, [[1] * length] * 2)
        ratios.append(first.seconds / again.seconds)
    return Spread(ratios)


def time_interleaved(
    ours: Callable[[], Tokens], theirs: Callable[[], Tokens], rounds: int
) -> Comparison:
    """Time two decoders, each of which goes first in every other round.

    Reading the tokens waits for a GPU.
    """
    ratios = []
    for turn in range(rounds):
        seconds, tokens = {}, {}
        for side in (theirs, ours) if turn % 2 else (ours, theirs):
            started = time.perf_counter()
            tokens[side] = side()
            seconds[side] = time.perf_counter() - started
        ratios.append(seconds[theirs] / seconds[ours])
    same = [a == b for a, b in zip(tokens[ours], tokens[theirs], strict=True)]
    return Comparison(Spread(ratios), statistics.mean(same))


def heavy_share(case: Case, model: Model, prompts: Prompts, batch: int = 1) -> float:
    """Return the share of the wall time that is inside matrix products and attention."""
    with _kernel_times() if model.device.type == "cuda" else _call_times() as heavy:
        seconds = sum(generation.seconds for generation in case.decode(model, prompts, batch))
    return sum(heavy) / seconds


@contextmanager
def _call_times() -> Iterator[list[float]]:
    """Time the calls to matrix products and attention.

    A profiler would also time every small step, and so make those look slower than they are.
    """
    seconds: list[float] = []

    def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        started = time.perf_counter()
        result = function(*arguments, **options)
        seconds.append(time.perf_counter() - started)
        return result

    with ExitStack() as patches:
        for owner, name in [*((F, name) for name in _HEAVY), (linear, "onednn_linear")]:
            patches.enter_context(patch.object(owner, name, partial(timed, getattr(owner, name))))
        yield seconds


@contextmanager
def _kernel_times() -> Iterator[list[float]]:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it announces each start and stop
    seconds: list[float] = []
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        yield seconds
    events = [e for e in profiler.key_averages() if e.key.removeprefix("aten::") in _HEAVY]
    seconds += [event.device_time_total / 1e6 for event in events]


@dataclass(frozen=True)
class PassCost:
    seconds: float
    """From one commit to the next."""
    bare_seconds: float
    """Of the same call to the network and its head, and nothing else."""


@torch.inference_mode()
def cached_pass_costs(case: Case, model: Model, prompt: Sequence[int]) -> list[PassCost]:
    """Time each cached pass against the bare network.

    Each pass that feeds less than the whole sequence is run again bare, before the next.
    """
    network, costs = model.network, []
    whole = len(prompt) + case.settings["gen_length"]
    call: tuple[Any, ...] = ()
    resumed = 0.0

    def note_call(_: Any, arguments: tuple[Any, ...]) -> None:
        nonlocal call
        call = arguments

    def before_commit(*_: Any) -> None:
        nonlocal resumed
        paused = clock(model.device)
        if call[0].shape[1] < whole:
            network.logits(network(*call))  # it writes to the cache what is there already
            costs.append(PassCost(paused - resumed, clock(model.device) - paused))
        resumed = clock(model.device)

    with network.register_forward_pre_hook(note_call):
        case.decode(model, [prompt], observer=before_commit)
    return costs


def bandwidth_floor(model: Model) -> float:
    """Return the seconds that it takes just to read the weights that a pass reads."""
    weights = [w for name, w in model.network.named_parameters() if name != "embedding"]
    size = sum(weight.nbytes for weight in weights)
    block = torch.ones(min(size, 2**31) // 4, device=model.device)  # one kernel: no launch costs
    seconds = []
    for _ in range(5):
        started = time.perf_counter()
        block.sum().item()
        seconds.append(time.perf_counter() - started)
    return min(seconds) * size / block.nbytes
