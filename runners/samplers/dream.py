"""Dream's own sampler: one block, filled on a fixed schedule."""

from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from runners.decoding import rules
from runners.decoding.canvas import Canvas, Prediction
from runners.decoding.lengths import same_as_gen_length
from runners.decoding.sampling import sharpened
from runners.samplers.base import Settings, sampler


class DreamSettings(Settings):
    steps: PositiveInt = Field(default_factory=same_as_gen_length)
    """Passes in all. Default: gen_length."""
    alg: Literal["origin", "maskgit_plus", "topk_margin", "entropy"] = "entropy"
    """Ranks positions: at random, by confidence, by its lead over the next, or by entropy."""
    alg_temp: NonNegativeFloat = 0.0
    """Above 0, positions are drawn from softmax(score / alg_temp)."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Keep the most likely tokens that reach this mass."""
    top_k: NonNegativeInt = 0
    """Keep this many of the most likely tokens; 0 keeps all."""

    def unused_parameters(self) -> set[str]:
        return {"alg_temp"} if self.alg == "origin" and self.alg_temp else set()


@sampler("dream", DreamSettings)
def decode(canvas: Canvas, settings: DreamSettings) -> None:
    """Dream's sampler: each pass commits a scheduled share of the remaining masks."""
    answer = slice(0, settings.gen_length)
    for step in range(settings.steps):
        # Unlike LLaDA's, these scores are taken after the temperature and the filters.
        logits = _sharpen(canvas, canvas.full_pass(answer), settings)
        prediction = canvas.predict(logits, 1.0 if settings.temperature else 0.0)
        masked = canvas.masked(answer)
        if settings.alg == "origin":
            share = rules.scheduled_share(settings.steps, step)
            chosen = masked & (canvas.uniform(settings.gen_length) < share)
        else:
            scores = _scores(logits, prediction, settings.alg)
            if settings.alg_temp:  # the top of scores plus Gumbel noise is a draw without repeats
                gumbel = -(-canvas.uniform(settings.gen_length).log()).log()
                scores = scores / settings.alg_temp + gumbel
            chosen = rules.on_schedule(scores, masked, settings.steps, step)
        canvas.commit(answer, chosen, prediction)


def _sharpen(canvas: Canvas, logits: Tensor, settings: DreamSettings) -> Tensor:
    if settings.top_p < 1 or settings.top_k:
        logits = canvas.ban_mask(logits)  # or the filters might leave nothing else
    return sharpened(logits, settings.temperature, settings.top_p, settings.top_k)


def _scores(logits: Tensor, prediction: Prediction, alg: str) -> Tensor:
    if alg == "entropy":
        return rules.negative_entropy(logits)
    if alg == "topk_margin":
        first, second = logits.softmax(-1, dtype=torch.float32).topk(2).values.unbind(-1)
        return first - second
    return prediction.confidence
