"""Decides, when a worker starts, whether its model may run on captured graphs."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from runners.common.errors import describe_error
from runners.models.causal import CausalTransformer
from runners.models.device import clock
from runners.models.graphs import CAPTURES, PassGraphs
from runners.models.kv_cache import ALL
from runners.models.model import Model
from runners.models.transformer import Transformer

# These fill their buckets exactly, so that both sides run the same kernels.
_SLOTS, _FED = 128, 4
_TIMED_PASSES = 7


@dataclass(frozen=True)
class ReplayCheck:
    error: float
    """The largest relative difference from the eager pass, in the states or in the cache."""
    speed_up: float


def own_transformer(model: Model) -> Transformer | None:
    network = model.network
    body = network.body if isinstance(network, CausalTransformer) else network
    return body if isinstance(body, Transformer) else None


def with_graphs(model: Model) -> Model:
    """Return the model with graphs for its passes over the cache. Nothing is checked."""
    body = own_transformer(model)
    assert body is not None
    graphs = PassGraphs(body.new_cache, model.device, model.dtype, body.most_tokens_captured())
    return replace(model, graphs=graphs)


def with_checked_graphs(model: Model) -> tuple[Model, str | None]:
    """Return the model with graphs, or else as it is and with the reason."""
    if model.device.type not in CAPTURES:
        return model, f"the device is {model.device.type}"
    if own_transformer(model) is None:
        return model, "the model does not run on our own network"
    try:
        check = check_replay(model)
    except RuntimeError as error:
        return model, f"a capture failed with {describe_error(error)}"
    if not check.error <= max(4 * torch.finfo(model.dtype).eps, 1e-4):  # NaN fails too
        return model, f"a replay differed from the eager pass by {check.error:.2%}"
    if check.speed_up <= 1:
        return model, f"a replay ran at {check.speed_up:.2f} times the eager pass's speed"
    return with_graphs(model), None


@torch.inference_mode()
def check_replay(model: Model) -> ReplayCheck:
    """Run the same passes eagerly and as replays, on inputs that the capture did not see."""
    body, graphs, device = own_transformer(model), with_graphs(model).graphs, model.device
    assert body is not None and graphs is not None
    own, lent = body.new_cache(1, _SLOTS), graphs.lend_cache(1, _SLOTS)
    assert lent is not None
    numbers = torch.arange(_SLOTS, device=device)[None]
    tokens, positions = numbers % body.shape.vocabulary, body.encode_positions(numbers)
    for cache in (own, lent):
        body(tokens, positions, cache)
    errors = []
    for start in (0, 5 * _FED, _SLOTS - _FED):
        slots = slice(start, start + _FED)
        fed, turned = tokens[:, slots].flip(1), positions[slots]
        mask = torch.where(numbers < slots.stop, 0.0, -torch.inf).to(model.dtype)[None, None]
        eager = partial(body, fed, turned, own, slots, mask)
        replay = partial(
            graphs.run, lambda *inputs: [body(*inputs)], None, fed, turned, slots, mask, _SLOTS
        )
        errors += [_error(replay()[0], eager()), _error(lent.read(slots), own.read(slots))]
    errors.append(_error(lent.read(ALL), own.read(ALL)))
    ratios = [_seconds(eager, device) / _seconds(replay, device) for _ in range(_TIMED_PASSES)]
    return ReplayCheck(float(torch.stack(errors).max()), statistics.median(ratios))


def _error(found: Tensor, expected: Tensor) -> Tensor:
    error: Tensor = (found.float() - expected.float()).norm() / expected.float().norm()
    return error


def _seconds(run: Callable[[], object], device: torch.device) -> float:
    started = clock(device)
    run()
    return clock(device) - started
