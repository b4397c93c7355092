"""What the shared loop, each rule and each layer cost besides the model's arithmetic."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch

from runners.decoding import rules
from runners.decoding.canvas import Canvas
from runners.generation import decode_batch
from runners.models.device import clock
from runners.models.model import Model
from runners.models.transformer import Transformer
from runners.samplers import SAMPLERS
from search.bench.decoding import Case, Prompts, Spread
from search.bench.operators import Operators


def loop_cost(case: Case, model: Model, prompts: Prompts, rounds: int) -> Spread:
    """Return the time of a preset, divided by that of the same method in a dedicated loop."""
    shared = SAMPLERS[case.sampler]
    own, settings = replace(shared, decode=_own_loop), shared.settings.parse(dict(case.settings))
    ratios = []
    for turn in range(rounds):
        seconds = {shared.decode: 0.0, own.decode: 0.0}
        for prompt in prompts:
            for sampler in (shared, own) if turn % 2 else (own, shared):
                (out,) = decode_batch(model, [prompt], sampler, settings, [0])
                seconds[sampler.decode] += out.seconds
        ratios.append(seconds[shared.decode] / seconds[own.decode])
    return Spread(ratios)


def _own_loop(canvas: Canvas, settings: Any) -> None:
    cache, size = getattr(settings, "cache", "none"), settings.block_size
    threshold, steps = (
        getattr(settings, "threshold", None),
        (settings.steps or 0) // settings.blocks,
    )
    for block in canvas.blocks(size):
        fed, step = block if cache == "dual" else slice(block.start, settings.gen_length), 0
        while step == 0 or (step < steps if threshold is None else canvas.has_masks(block)):
            if step and cache != "none":
                prediction = canvas.predict(canvas.partial_pass(block, fed, exact=True))
            else:
                prediction = canvas.predict(canvas.full_pass(block, store=cache != "none"))
            confidence, masked = prediction.confidence, canvas.masked(block)
            if threshold is None:
                chosen = rules.top(confidence, masked, rules.quota(size, steps, step))
            else:
                chosen = rules.above_threshold(confidence, masked, threshold)
            canvas.commit(block, chosen, prediction)
            step += 1


def own_work(case: Case, model: Model, prompt: list[int]) -> float:
    """Return the seconds of each pass that are outside the network and its head."""
    inside = 0.0

    def timed(call: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            nonlocal inside
            started = clock(model.device)
            result = call(*arguments)
            inside += clock(model.device) - started
            return result

        return run

    network = model.network
    with (
        patch.object(network, "forward", timed(network.forward)),
        patch.object(network, "logits", timed(network.logits)),
    ):
        (out,) = case.decode(model, [prompt])
    return (out.seconds - inside) / out.forward_passes


@torch.inference_mode()
def operators_per_layer(network: Transformer) -> int:
    """Count the operators that one layer calls in a cached pass."""
    layer, device = next(iter(network.blocks())), network.embedding.device
    positions = network.encode_positions(torch.arange(4, device=device)[None])
    x, cache = network.embedding[None, :4].clone(), network.new_cache(1, 8).layer(0)
    with Operators() as operators:  # type: ignore[no-untyped-call]
        layer.forward(x, positions, cache, slice(4, 8), None)
    return int(operators.count)
