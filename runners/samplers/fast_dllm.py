"""Fast-dLLM: commits by confidence, over a cache that is refreshed once per block."""

from typing import Any, Literal, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from runners.common.errors import InputError
from runners.common.options import Fraction
from runners.decoding import rules
from runners.decoding.canvas import Canvas, Prediction
from runners.models.model import ModelInfo
from runners.samplers.base import BlockSettings, blocks_of, check_steps, require_cache, sampler


def _default_threshold(values: dict[str, Any]) -> float | None:
    return None if values["steps"] or values["factor"] or values["alg"] == "entropy" else 0.9


class FastDllmSettings(BlockSettings):
    block_size: PositiveInt = Field(default_factory=blocks_of(32))
    """Positions per block. Default: 32, or its largest divisor that divides gen_length."""
    cache: Literal["none", "prefix", "dual"] = "dual"
    """What is reused within a block: nothing, what precedes it, or all that is outside it."""
    steps: PositiveInt | None = None
    """Passes in all, when there is no threshold or factor; null means gen_length."""
    factor: PositiveFloat | None = None
    """Use the factor rule, whose bar rises with the number of tokens committed together."""
    alg: Literal["confidence_threshold", "entropy"] = "confidence_threshold"
    """On Dream with a cache, entropy commits on Dream's schedule instead."""
    threshold: Fraction | None = Field(default_factory=_default_threshold)
    """Confidence that commits a token. Default: 0.9, unless steps, factor or entropy is set."""
    early_stop: bool = False
    """Skip the blocks after the one that completes the answer."""

    @property
    def rule(self) -> str:
        if self.alg == "entropy":
            return "schedule"
        return "factor" if self.factor else "quota" if self.threshold is None else "threshold"

    @property
    def steps_per_block(self) -> int:
        return (self.steps or self.gen_length) // self.blocks

    @model_validator(mode="after")
    def _steps_fit_blocks(self) -> Self:
        if self.steps and self.rule in ("quota", "schedule"):
            check_steps(self.steps, self.blocks)
        return self

    def check_model(self, model: ModelInfo) -> None:
        if self.cache != "none":
            require_cache(model, f"fast_dllm with cache: {self.cache}")
        if self.alg == "entropy" and (not model.shifted or self.cache == "none"):
            raise InputError("fast_dllm has alg: entropy only on Dream, with a cache.")
        if model.shifted and self.rule == "quota":
            raise InputError("fast_dllm on Dream needs a threshold, a factor or alg: entropy.")
        if model.shifted and self.cache == "none" and self.gen_length % (self.steps or 1):
            raise InputError(f"steps {self.steps} does not divide gen_length {self.gen_length}.")


@sampler("fast_dllm", FastDllmSettings)
def decode(canvas: Canvas, settings: FastDllmSettings) -> None:
    """Fast-dLLM: each pass commits every token that is confident enough, block by block."""
    shifted, cached = canvas.model.info.shifted, settings.cache != "none"
    if shifted and not cached:
        _decode_without_blocks(canvas, settings)
        return
    size = settings.block_size
    for block in canvas.blocks(size, settings.early_stop):
        window = block if settings.cache == "dual" else slice(block.start, settings.gen_length)
        step = 0
        while step == 0 or canvas.has_masks(block):
            if cached and step:
                logits = canvas.cached_pass(window, read=slice(0, size))
            else:
                logits = canvas.full_pass(block, store=cached)
            prediction = canvas.predict(logits, settings.temperature)
            masked = canvas.masked(block)
            if shifted and step == 0:
                # No cached pass can predict the block's first position, so the refresh must.
                chosen = masked & (torch.arange(size, device=canvas.device) == 0)
            else:
                chosen = _choose(settings, logits, prediction, masked, step)
            canvas.commit(block, chosen, prediction)
            step += 1


def _decode_without_blocks(canvas: Canvas, settings: FastDllmSettings) -> None:
    """Fast-dLLM on Dream with no cache: any position may commit, within a growing budget."""
    answer = slice(0, settings.gen_length)
    per_step = settings.gen_length // settings.steps if settings.steps else settings.block_size
    step = 0
    while canvas.has_masks(answer):
        logits = canvas.full_pass(answer)
        prediction = canvas.predict(logits, settings.temperature)
        masked = canvas.masked(answer)
        budget = (step + 1) * per_step - (~masked).sum(-1, keepdim=True)
        allowed = rules.top(prediction.confidence, masked, budget)
        canvas.commit(answer, _choose(settings, logits, prediction, allowed, step), prediction)
        step += 1


def _choose(
    settings: FastDllmSettings, logits: Tensor, prediction: Prediction, masked: Tensor, step: int
) -> Tensor:
    confidence, steps = prediction.confidence, settings.steps_per_block
    if settings.alg == "entropy":
        return rules.on_schedule(rules.negative_entropy(logits), masked, steps, step)
    if settings.factor:
        return rules.within_factor(confidence, masked, settings.factor)
    if settings.threshold is not None:
        return rules.above_threshold(confidence, masked, settings.threshold)
    return rules.top(confidence, masked, rules.quota(settings.block_size, steps, step))
