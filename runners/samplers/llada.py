"""LLaDA's own sampler: a fixed quota of tokens for each whole-sequence pass."""

from typing import Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt, SkipValidation, model_validator
from torch import Tensor

from runners.decoding import rules
from runners.decoding.caches import NoCache
from runners.decoding.canvas import Canvas, Prediction
from runners.decoding.commits.plain import Quota
from runners.decoding.lengths import check_steps, same_as_gen_length
from runners.decoding.pieces import Cache
from runners.decoding.step import Step
from runners.decoding.unmask import unmask
from runners.samplers.base import BlockSettings, blocks_for, sampler


class LladaSettings(BlockSettings):
    steps: PositiveInt = Field(default_factory=same_as_gen_length)
    """Passes in all, shared equally among the blocks. Default: gen_length."""
    remasking: Literal["low_confidence", "random"] = "low_confidence"
    """Which positions wait for a later pass."""
    cfg_scale: NonNegativeFloat = 0.0
    """Strength of classifier-free guidance."""
    logits_eos_inf: bool = False
    """Never choose end-of-text."""
    confidence_eos_eot_inf: bool = False
    """Commit end-of-text and end-of-turn last."""
    early_stop: bool = False
    """Skip the blocks after the one that completes the answer."""

    @model_validator(mode="after")
    def _steps_fit_blocks(self) -> Self:
        check_steps(self.steps, self.blocks)
        return self


class _LladaRule(Quota):
    settings: SkipValidation[LladaSettings]

    def select_active_rows(self, step: Step) -> bool:
        """Run all of a block's passes, so that only its first has to wait for the device."""
        return (
            step.index < self.steps // self.settings.blocks
            if step.index
            else super().select_active_rows(step)
        )

    def run_pass(self, step: Step, cache: Cache) -> None:
        step.logits = step.canvas.full_pass(step.columns, guidance=self.settings.cfg_scale)

    def apply(self, step: Step) -> None:
        prediction = _predict(step.canvas, step.logits, self.settings)
        scores = step.uniform() if self.settings.remasking == "random" else prediction.confidence
        chosen = rules.top(scores, step.masked, self.quota(step, step.window.size))
        step.canvas.commit(step.columns, chosen, prediction)


@sampler("llada", LladaSettings)
def decode(canvas: Canvas, settings: LladaSettings) -> None:
    """LLaDA's sampler: each pass commits a fixed number of the most confident tokens."""
    rule = _LladaRule(gen_length=settings.gen_length, steps=settings.steps, settings=settings)
    unmask(canvas, blocks_for(settings), NoCache(), rule, settings.temperature, settings.early_stop)


def _predict(canvas: Canvas, logits: Tensor, settings: LladaSettings) -> Prediction:
    info = canvas.model.info
    if settings.logits_eos_inf:
        logits[..., info.eos_id] = -torch.inf
    prediction = canvas.predict(logits, settings.temperature)
    if not settings.confidence_eos_eot_inf:
        return prediction
    for end_id in info.end_ids:
        logits[..., end_id] = -torch.inf
    confidence = logits.softmax(-1, dtype=torch.float32).gather(-1, prediction.tokens[..., None])
    return Prediction(prediction.tokens, confidence.squeeze(-1))
