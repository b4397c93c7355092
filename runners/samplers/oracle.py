"""NI Sampling's oracles: how few passes would do, if the answer were known in advance."""

from typing import Literal

from runners.decoding import rules
from runners.decoding.canvas import Canvas, Prediction
from runners.decoding.trajectory import OrderRecorder, Trajectories
from runners.samplers.base import sampler
from runners.samplers.ni import BaseRuleSettings, without_indicator
from runners.samplers.ni import decode as decode_by_ni


class OracleSettings(BaseRuleSettings):
    order: Literal["trajectory", "final"] = "trajectory"
    """Keep to the states of the reference run, or commit whatever agrees with its result."""


@sampler("oracle", OracleSettings)
def decode(canvas: Canvas, settings: OracleSettings) -> None:
    """A bound, not a usable sampler: it decodes once, then again in as few passes as it can."""
    reference, answer = _reference_run(canvas, settings), slice(0, settings.gen_length)
    while canvas.has_masks(answer):
        likeliest, masked = canvas.predict(canvas.full_pass(answer)), canvas.masked(answer)
        if settings.order == "trajectory":
            chosen = reference.mergeable(masked, likeliest.tokens)
            canvas.commit(answer, chosen, Prediction(reference.tokens, likeliest.confidence))
        else:
            right = masked & (likeliest.tokens == reference.tokens)
            fallback = rules.top(likeliest.confidence, masked, 1)
            canvas.commit(answer, right | (fallback & ~right.any(1, keepdim=True)), likeliest)


def _reference_run(canvas: Canvas, settings: OracleSettings) -> Trajectories:
    """Decode once for the answer and its order, then mask the canvas and forget the passes."""
    observer, recorder = canvas.observer, OrderRecorder()
    canvas.observer = recorder
    decode_by_ni(canvas, without_indicator(settings))
    canvas.observer = observer
    reference = Trajectories(canvas.answer.clone(), recorder.order)
    canvas.answer.fill_(canvas.mask_id)
    for row in canvas.rows:
        row.log.clear()
    return reference
