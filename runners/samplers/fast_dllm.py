"""Fast-dLLM: commits by confidence, over a cache that is refreshed once per block."""

from typing import Any, Literal, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt, SkipValidation, model_validator
from torch import Tensor

from runners.common.errors import InputError
from runners.common.options import Fraction
from runners.decoding import rules
from runners.decoding.caches import AS_PUBLISHED
from runners.decoding.canvas import Canvas
from runners.decoding.lengths import blocks_of, check_steps
from runners.decoding.orders import Blocks
from runners.decoding.pieces import Rule
from runners.decoding.step import Step
from runners.decoding.unmask import unmask
from runners.models.model import ModelInfo
from runners.samplers.base import BlockSettings, sampler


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

    def unused_parameters(self) -> set[str]:
        unused = {"schedule": {"factor", "threshold"}, "factor": {"threshold"}}.get(
            self.rule, set()
        )
        if self.cache != "none" and self.rule in ("factor", "threshold"):
            unused.add("steps")  # with no cache, it sets the budget on Dream
        return {name for name in unused if getattr(self, name) is not None}

    def check_model(self, model: ModelInfo) -> None:
        if self.cache != "none":
            model.require_cache(f"fast_dllm with cache: {self.cache}")
        if self.alg == "entropy" and (not model.shifted or self.cache == "none"):
            raise InputError("fast_dllm has alg: entropy only on Dream, with a cache.")
        if model.shifted and self.rule == "quota":
            raise InputError("fast_dllm on Dream needs a threshold, a factor or alg: entropy.")
        if model.shifted and self.cache == "none" and self.gen_length % (self.steps or 1):
            raise InputError(f"steps {self.steps} does not divide gen_length {self.gen_length}.")


class _FastDllmRule(Rule):
    settings: SkipValidation[FastDllmSettings]

    def apply(self, step: Step) -> None:
        step.canvas.commit(
            step.columns, self.choose(step), step.prediction
        )  # it chooses only masks

    def choose(self, step: Step) -> Tensor:
        if not step.canvas.model.info.shifted:
            return self._among(step, step.masked)
        if self.settings.cache == "none":
            return self._among(step, self._within_budget(step))
        if step.index == 0:  # no cached pass can predict the block's first position
            places = torch.arange(self.settings.block_size, device=step.canvas.device)
            return step.masked & (places == 0)
        return self._among(step, step.masked)

    def _within_budget(self, step: Step) -> Tensor:
        """Limit the commits of a pass.

        On Dream with no cache there are no blocks, only this budget.
        """
        settings = self.settings
        per_step = settings.gen_length // settings.steps if settings.steps else settings.block_size
        budget = (step.index + 1) * per_step - (~step.masked).sum(-1, keepdim=True)
        return rules.top(step.confidence, step.masked, budget)

    def _among(self, step: Step, masked: Tensor) -> Tensor:
        settings, confidence = self.settings, step.confidence
        if settings.alg == "entropy":
            scores = rules.negative_entropy(step.logits)
            return rules.on_schedule(scores, masked, settings.steps_per_block, step.index)
        if settings.factor:
            return rules.within_factor(confidence, masked, settings.factor)
        if settings.threshold is not None:
            return rules.above_threshold(confidence, masked, settings.threshold)
        count = rules.quota(settings.block_size, settings.steps_per_block, step.index)
        return rules.top(confidence, masked, count)


@sampler("fast_dllm", FastDllmSettings)
def decode(canvas: Canvas, settings: FastDllmSettings) -> None:
    """Fast-dLLM: each pass commits every token that is confident enough, block by block."""
    length = settings.gen_length
    has_blocks = settings.cache != "none" or not canvas.model.info.shifted
    order = Blocks(gen_length=length, block_size=settings.block_size if has_blocks else length)
    cache, rule = AS_PUBLISHED[settings.cache](gen_length=length), _FastDllmRule(settings=settings)
    unmask(canvas, order, cache, rule, settings.temperature, settings.early_stop)
