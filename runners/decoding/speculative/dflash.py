"""DFlash's drafting: a chain from one pass over a block of masks."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from runners.common.records import Pass, PassKind
from runners.decoding.speculative.loop import Continuation
from runners.decoding.speculative.rows import Slots
from runners.decoding.speculative.trees import Tree
from runners.models.drafters.dflash import DFlash


class BlockDrafting:
    def __init__(self, batch: Continuation, drafter: DFlash, block_size: int) -> None:
        self.feature_layers: Sequence[int] = drafter.shape.feature_layers
        self._batch, self._drafter, self._block_size = batch, drafter, block_size
        self.most_nodes = block_size
        weight = drafter.fc.weight
        self._cache = drafter.shape.layer.new_cache(
            len(drafter.layers), len(batch.rows), batch.length + block_size, weight
        )

    def propose(self, slots: Slots, features: Tensor, following: Tensor) -> Tree:
        drafter, target, anchors = self._drafter, self._batch.target, following[:, -1:]
        # A block's slots see one another, so each row's must end where it would alone.
        sizes = [min(self._block_size, row.tokens_left + 1) for row in slots.rows]
        size = max(sizes)
        fed, spare = slots.around_anchor(features.shape[1], size), slots.last + size
        visible = slots.visible(spare + 1, (slots.tokens_left + 1).clamp(max=size))
        inputs = (
            features,
            target.embed(F.pad(anchors, (0, size - 1), value=drafter.shape.mask_id)),
            drafter.encode_positions(fed - slots.start),
            drafter.masks(fed[:, -size:], visible),
            self._cache.first_slots(spare + 1),
            slots.written(fed, spare),
        )
        shapes = {
            row: Pass(PassKind.DRAFT, row.fresh + own, row.position + own, own - 1, True)
            for row, own in zip(slots.rows, sizes, strict=True)
        }
        hidden = self._batch.runner.call(drafter, inputs, shapes)
        return Tree(torch.cat([anchors, target.logits(hidden[:, 1:]).argmax(-1)], 1))

    def keep_rows(self, rows: Tensor) -> None:
        self._cache = self._cache.rows(rows)
