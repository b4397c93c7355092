"""Measures influence: alter what was decoded earlier, decode on, and see what changes.

Every decode here is greedy, one token per pass, in blocks from left to right. Only positions
inside the first answer count, or padding would pass for independence.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from runners.decoding.canvas import Canvas, Prediction
from runners.generation import decode_batch
from runners.models.kv_cache import Columns
from runners.models.model import Model
from runners.samplers import llada
from runners.samplers.base import Sampler


@dataclass(frozen=True)
class Pair:
    unit: str
    """`token` or `block`."""
    altered: int
    later: int
    changed: bool


@dataclass(frozen=True)
class Probe:
    model: Model
    settings: llada.LladaSettings
    stops: Sequence[str]
    batch_size: int
    on_progress: Callable[[float], None] = lambda share: None
    """Told each further share of one prompt's work."""

    @torch.inference_mode()
    def pairs(self, prompt: Sequence[int]) -> list[Pair]:
        answer, turn, length = self._reference(prompt)
        if not length:
            return []
        size, mask_id = self.settings.block_size, self.model.info.mask_id
        positions = torch.arange(len(answer), device=answer.device)
        inside = positions < length

        before = torch.where(turn < turn[:length, None], answer, mask_id)  # [length, G]
        altered = answer.clone()
        altered[:length] = self._runners_up(prompt, before, answer)
        by_token = torch.where(positions == positions[:length, None], altered, before)
        block = positions // size
        blocks = torch.arange((length - 1) // size, device=answer.device)[:, None]  # but the last
        by_block = torch.where(
            block == blocks, altered, torch.where(block < blocks, answer, mask_id)
        )

        changed = (self._decode_on(prompt, torch.cat([by_token, by_block])) != answer) & inside
        is_later = (turn > turn[:length, None]) & inside
        token_changed = changed[:length].tolist()
        block_changed = changed[length:].unflatten(1, (-1, size)).any(-1).tolist()
        return [
            *(Pair("token", i, j, token_changed[i][j]) for i, j in is_later.nonzero().tolist()),
            *(
                Pair("block", i, j, block_changed[i][j])
                for i in range(len(blocks))
                for j in range(i + 1, len(blocks) + 1)
            ),
        ]

    def _reference(self, prompt: Sequence[int]) -> tuple[Tensor, Tensor, int]:
        """Return the undisturbed answer, the pass that filled each position, and its length."""
        turn = torch.zeros(self.settings.gen_length, dtype=torch.long, device=self.model.device)

        def observe(canvas: Canvas, columns: Columns, chosen: Tensor, _: Prediction) -> None:
            turn[columns] += chosen[0] * len(canvas.rows[0].log)

        sampler = Sampler("llada", llada.LladaSettings, llada.decode, 1)
        (result,) = decode_batch(
            self.model, [prompt], sampler, self.settings, [0], self.stops, observe
        )
        return torch.tensor(result.token_ids, device=self.model.device), turn, result.tokens

    def _runners_up(self, prompt: Sequence[int], before: Tensor, answer: Tensor) -> Tensor:
        """Return the model's second choice at each position.

        An end token would only cut the answer.
        """
        info, found = self.model.info, []
        for rows, canvas in self._canvases(prompt, before):
            logits = canvas.full_pass(rows).diagonal().T.clone()  # row i, at position i
            logits[:, [info.mask_id, *info.end_ids]] = -torch.inf
            found.append(logits.scatter(1, answer[rows, None], -torch.inf).argmax(-1))
        return torch.cat(found)

    def _decode_on(self, prompt: Sequence[int], starts: Tensor) -> Tensor:
        answers = []
        for _, canvas in self._canvases(prompt, starts):
            llada.decode(canvas, self.settings)
            answers.append(canvas.answer)
            self.on_progress(len(canvas.answer) / len(starts))
        return torch.cat(answers)

    def _canvases(self, prompt: Sequence[int], starts: Tensor) -> Iterator[tuple[slice, Canvas]]:
        for first in range(0, len(starts), self.batch_size):
            rows = slice(first, min(first + self.batch_size, len(starts)))
            count = rows.stop - first
            canvas = Canvas(self.model, [prompt] * count, starts.shape[1], [0] * count)
            canvas.answer[:] = starts[rows]
            yield rows, canvas
