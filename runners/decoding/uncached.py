"""Decodes with a causal or block-causal network that has no cache, by feeding all the context."""

from collections.abc import Sequence
from typing import Any

import torch

from runners.common.errors import InputError
from runners.common.records import Pass, PassKind
from runners.decoding.block_canvas import BlockCanvas, BlockLayout
from runners.decoding.requests import PassRequest, Row
from runners.decoding.sequences import Sequences
from runners.decoding.speculative.loop import Continuation, Drafting
from runners.models.layers import Rotary


class _UncachedSequences(Sequences):
    def block(self, block: slice, size: int, read: slice, active: Sequence[Row]) -> PassRequest:
        fed = slice(block.stop)
        mask = None if self.key_mask is None else self.key_mask[..., fed]
        return PassRequest(self.tokens[:, fed], self._positions[fed], mask, read)

    def finished_blocks(self, end: int, size: int, active: Sequence[Row]) -> PassRequest:
        return self.block(slice(end), size, slice(end - 1, end), active)


class UncachedBlockCanvas(BlockCanvas):
    """The network makes its own block-causal mask, and is told only of padding."""

    def __init__(self, *arguments: Any, layout: BlockLayout) -> None:
        super().__init__(*arguments, layout=layout)
        if layout.answer_opens_block:
            raise InputError(
                f"Model '{self.model.info.name}' makes its own mask, so its blocks cannot be "
                "counted from the prompt's end."
            )
        self._sequences = _UncachedSequences(self.model, self._sequences.tokens, self.rows)


class UncachedContinuation(Continuation):
    def run(self, drafter: Drafting | None = None) -> None:
        if drafter:
            self.target.new_cache(0, 0)  # which says that there is none
        while live := [row for row in self.rows if not row.is_finished]:
            self._live = live
            # The rows advance together, so they stay padded on the left to one length.
            tokens = self._tensor(
                [[0] * row.start + [*self._prompts[row.number], *row.tokens] for row in live]
            )
            slots, mask = torch.arange(tokens.shape[1], device=self.device)[None], None
            if any(row.start for row in live):
                is_real = slots >= self._tensor([[row.start] for row in live])
                mask = torch.where(is_real, 0.0, -torch.inf)[:, None, None]
            shapes = {
                r: Pass(PassKind.FULL, r.position + 1, r.position + 1, 1, False) for r in live
            }
            inputs = tokens, Rotary.unused(slots), None, None, mask, slice(-1, None)
            with self._verifying:
                chosen = self._choose(self.runner.call(self.target, inputs, shapes), None)
            for row, token in zip(live, chosen.tolist(), strict=True):
                if row.tokens:  # as with a cache, where the prompt's pass is no cycle
                    row.acceptance_lengths.append(1)
                row.emit(token)
