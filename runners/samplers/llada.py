"""LLaDA's own sampler: a fixed quota of tokens for each whole-sequence pass."""

from typing import Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor

from runners.decoding import rules
from runners.decoding.canvas import Canvas, Prediction
from runners.samplers.base import BlockSettings, check_steps, same_as_gen_length, sampler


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


@sampler("llada", LladaSettings)
def decode(canvas: Canvas, settings: LladaSettings) -> None:
    """LLaDA's sampler: each pass commits a fixed number of the most confident tokens."""
    steps = settings.steps // settings.blocks
    for block in canvas.blocks(settings.block_size, settings.early_stop):
        for step in range(steps):
            logits = canvas.full_pass(block, guidance=settings.cfg_scale)
            prediction = _predict(canvas, logits, settings)
            at_random = settings.remasking == "random"
            scores = canvas.uniform(settings.block_size) if at_random else prediction.confidence
            count = rules.quota(settings.block_size, steps, step)
            canvas.commit(block, rules.top(scores, canvas.masked(block), count), prediction)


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
