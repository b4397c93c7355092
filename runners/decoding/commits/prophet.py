"""Prophet (arXiv 2508.19982): end the decode as soon as the final answer is clear."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch.nn import functional as F

from runners.common.errors import InputError
from runners.decoding import rules
from runners.decoding.canvas import Canvas
from runners.decoding.commits.plain import Quota
from runners.decoding.pieces import Cache, Reads, rule
from runners.decoding.step import Step
from runners.decoding.token_ids import AUTO, TokenIds, resolve_ids
from runners.models.model import Model, ModelInfo

_ANCHOR, _ANSWER_LENGTH = "The answer is", 5


@rule("prophet")
class Prophet(Quota):
    """Prophet: commit by quota, and commit everything once the final answer is clear."""

    answer_start: NonNegativeInt | None = None
    """The first of the 5 positions that are watched. Default: the second after the anchor."""
    early_gap: NonNegativeFloat = 7.5
    """Their mean lead of the top logit that ends the decode, in the first third of `steps`."""
    mid_gap: NonNegativeFloat = 5.0
    """The same, in the second third."""
    late_gap: NonNegativeFloat = 2.5
    """The same, in the last third."""
    anchor_start: NonNegativeInt | None = None
    """Where the anchor goes. Default: 200 of 256 of the way, or earlier to leave it room."""
    anchor_ids: TokenIds | None = AUTO
    """A list of tokens written before decoding; null for none. Default: "The answer is"."""

    def check_model(self, model: ModelInfo) -> None:
        self._layout(model)

    def prepare(self, model: Model) -> None:
        ids, self._anchored, self._watched = self._layout(model.info)
        self._anchor = torch.tensor(ids, dtype=torch.long, device=model.device)

    def start(self, canvas: Canvas) -> None:
        canvas.answer[:, self._anchored] = self._anchor
        self._passes_made = torch.zeros_like(canvas.answer[:, :1])

    def reads(self) -> Reads:
        return "answer"

    def select_active_rows(self, step: Step) -> bool:
        """Keep a row active for all of a window's passes, as the published method does."""
        canvas = step.canvas
        rows = zip(step.window.of_rows(len(canvas.rows)), canvas.rows, strict=True)
        return canvas.set_active(
            [
                not row.is_finished and step.index < self.passes(stop - start)
                for (start, stop), row in rows
            ]
        )

    def run_pass(self, step: Step, cache: Cache) -> None:
        step.draws_by_position = True
        super().run_pass(step, cache)

    def apply(self, step: Step) -> None:
        canvas = step.canvas
        if step.index == 0:
            self._masks = step.masked.sum(1, keepdim=True)
        chosen = rules.top(step.confidence, step.masked, self.quota(step, self._masks))
        exits = self._is_clear(step) & canvas.active
        if not any(ended := exits[:, 0].tolist()):
            step.commit(chosen)
            return
        before, after = step.columns.start, self.gen_length - step.columns.stop
        step.at(step.read).commit(F.pad(chosen, (before, after)) | exits)
        for row, has_ended in zip(canvas.rows, ended, strict=True):
            row.is_finished |= has_ended

    def _is_clear(self, step: Step) -> torch.Tensor:
        self._passes_made += step.canvas.active
        percent = 100 * self._passes_made
        bar = torch.where(percent < 67 * self.steps, self.mid_gap, self.late_gap)
        bar = torch.where(percent < 33 * self.steps, self.early_gap, bar)
        first, second = step.at(self._watched).logits.topk(2).values.float().unbind(-1)
        return (first - second).mean(1, keepdim=True) >= bar

    def _layout(self, model: ModelInfo) -> tuple[list[int], slice, slice]:
        """Return the anchor's tokens, its positions, and the positions that are watched."""
        length = self.gen_length
        ids = resolve_ids("anchor_ids", self.anchor_ids, _ANCHOR, model) if self.anchor_ids else []
        usual = max(min(length * 200 // 256, length - len(ids) - 2), 0)
        start = usual if self.anchor_start is None else self.anchor_start
        answer = start + len(ids) + 1 if self.answer_start is None else self.answer_start
        if ids and start + len(ids) > length:
            raise InputError(
                f"An anchor of {len(ids)} tokens at {start} does not fit in gen_length {length}."
            )
        if answer >= length:
            raise InputError(f"answer_start {answer} is past the end of gen_length {length}.")
        return (
            ids,
            slice(start, start + len(ids)),
            slice(answer, min(answer + _ANSWER_LENGTH, length)),
        )
