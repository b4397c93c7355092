"""Records one decode pass by pass. It rides on the observer, so other decodes pay nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from runners.common.errors import InputError
from runners.common.records import Generation, PassKind
from runners.decoding.canvas import Canvas, Prediction
from runners.generation import decode_batch
from runners.models.kv_cache import Columns
from runners.models.model import Model
from runners.samplers.base import Sampler, Settings


@dataclass(frozen=True)
class Frame:
    """The answer as one pass was given it."""

    kind: str
    """`global` or `local`; `result` for the finished answer."""
    states: list[str]
    """At each position: `masked`, `remasked` or `decoded`."""
    confidence: list[float]
    """In the pass that proposed the token; NaN under a mask."""
    token_ids: list[int]


def trace(
    model: Model,
    prompt: Sequence[int],
    sampler: Sampler,
    settings: Settings,
    seed: int,
    stops: Sequence[str] = (),
) -> tuple[Generation, list[Frame]]:
    if model.info.causal:
        raise InputError("A causal model has no masks to trace. Try --kind acceptance.")
    with torch.inference_mode():
        recorder = _Recorder()
        (result,) = decode_batch(
            model, [prompt], sampler, settings, [seed], stops, recorder.observe
        )
        return result, recorder.finish(result.token_ids)


class _Recorder:
    def __init__(self) -> None:
        self._frames: list[Frame] = []

    def _start(self, canvas: Canvas) -> None:
        self._canvas, model, length = canvas, canvas.model, canvas.gen_length
        self._mask_id, self._global_passes = model.info.mask_id, 0
        unknown = torch.full((length,), torch.nan, device=model.device)
        masks = torch.full((length,), self._mask_id, device=model.device)
        self._committed = Prediction(masks, unknown)
        # A sampler may later swap in the first guess at a position, as scan's aggregation does.
        self._first_guess = Prediction(masks.clone(), unknown.clone())
        self._awaits_guess = torch.ones(length, dtype=torch.bool, device=model.device)

    def observe(self, canvas: Canvas, columns: Columns, chosen: Tensor, guess: Prediction) -> None:
        if not self._frames:
            self._start(canvas)
        global_passes = canvas.rows[0].count_passes(PassKind.FULL)
        is_global, self._global_passes = global_passes > self._global_passes, global_passes
        self._add_frame("global" if is_global else "local", canvas.answer[0])
        masked = canvas.masked(columns)[0]
        _keep(self._first_guess, columns, masked & self._awaits_guess[columns], guess)
        _keep(self._committed, columns, chosen[0], guess)
        self._awaits_guess[columns] = chosen[0] | ~masked

    def finish(self, token_ids: list[int]) -> list[Frame]:
        """Return all the frames and the result, cut to the length of `token_ids`."""
        length = len(token_ids)
        if not self._frames:  # a sampler may write without `commit`
            return [Frame("result", ["decoded"] * length, [torch.nan] * length, token_ids)]
        self._add_frame("result", self._canvas.answer[0])
        span = self._canvas.rows[0].output
        return [
            Frame(f.kind, f.states[span], f.confidence[span], f.token_ids[span])
            for f in self._frames
        ]

    def _add_frame(self, kind: str, answer: Tensor) -> None:
        confidence = torch.full_like(self._committed.confidence, torch.nan)
        for source in (self._first_guess, self._committed):
            confidence = torch.where(answer == source.tokens, source.confidence, confidence)
        masked, was_decoded = answer == self._mask_id, self._committed.tokens != self._mask_id
        states = [
            ("remasked" if again else "masked") if hidden else "decoded"
            for hidden, again in zip(masked.tolist(), was_decoded.tolist(), strict=True)
        ]
        confidence = confidence.masked_fill(masked, torch.nan)
        self._frames.append(Frame(kind, states, confidence.tolist(), answer.tolist()))


def _keep(kept: Prediction, columns: Columns, where: Tensor, guess: Prediction) -> None:
    kept.tokens[columns] = torch.where(where, guess.tokens[0], kept.tokens[columns])
    kept.confidence[columns] = torch.where(where, guess.confidence[0], kept.confidence[columns])
