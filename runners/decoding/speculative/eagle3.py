"""EAGLE-3's drafting: a tree that grows by a level in each pass, and is then cut to size.

A node's score is the sum of the drafter's log-probabilities along its path.
Shapes: B rows, k branches, P nodes in the pool, S cache slots.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from runners.common.records import Pass, PassKind
from runners.decoding.speculative.loop import Continuation
from runners.decoding.speculative.rows import Slots
from runners.decoding.speculative.trees import Tree
from runners.models.drafters.eagle3 import Eagle3


class TreeDrafting:
    def __init__(
        self,
        batch: Continuation,
        drafter: Eagle3,
        tree_size: int,
        depth: int,
        branches: int,
    ) -> None:
        self.feature_layers: Sequence[int] = drafter.shape.layers_read(
            batch.target.config.num_hidden_layers
        )
        self._batch, self._drafter = batch, drafter
        self._size, self._depth, self._branches = tree_size, depth, branches
        self.most_nodes = tree_size
        self._embed = drafter.embedding or batch.target.embed
        length = batch.length + depth * branches
        self._cache = drafter.shape.layer.new_cache(1, len(batch.rows), length, drafter.fc.weight)

    def propose(self, slots: Slots, features: Tensor, following: Tensor) -> Tree:
        scores, tokens, parents = self._pool(slots, features, following)
        anchors = following[:, -1:]
        if self._branches == 1:
            size = min(self._size, max(row.tokens_left for row in slots.rows) + 1)
            return Tree(torch.cat([anchors, tokens], 1)[:, :size])
        # A child may tie with its parent, which a stable sort then puts first.
        kept = (
            scores.argsort(dim=1, descending=True, stable=True)[:, : self._size - 1].sort().values
        )
        places = torch.searchsorted(kept, parents.gather(1, kept), right=True)
        nodes = torch.cat([anchors, tokens.gather(1, kept)], 1)
        return Tree(nodes, F.pad(places, (1, 0)), self._depth + 1)

    def keep_rows(self, rows: Tensor) -> None:
        self._cache = self._cache.rows(rows)

    def _pool(self, slots: Slots, features: Tensor, following: Tensor) -> list[Tensor]:
        """Return all nodes' scores, tokens and parents [B, P], level by level. The anchor is -1."""
        drafter, k, run = self._drafter, self._branches, self._batch.runner.call
        fed, width = slots.around_anchor(features.shape[1], 0), slots.last + 1
        sees = slots.visible(width)  # [B, nodes being run, S]
        inputs = (
            self._embed(following),
            drafter.fc(features),
            fed - slots.start,
            self._cache.first_slots(width).layer(0),
            slots.written(fed, slots.last),
            sees,
            slice(-1, None),
        )
        shapes = {r: Pass(PassKind.DRAFT, r.fresh, r.position, 1, True) for r in slots.rows}
        states = run(drafter, inputs, shapes)
        own = torch.eye(k, dtype=torch.bool, device=slots.device).expand(len(states), -1, -1)
        frontier, reached = torch.full_like(slots.start, -1), torch.zeros_like(slots.start)
        levels, pooled = [], 0
        for level in range(self._depth + 1):
            logits = drafter.logits(states, self._batch.target.head)
            best = logits.log_softmax(-1, dtype=torch.float32).topk(k)
            scores = (reached[..., None] + best.values).flatten(1)
            tokens = drafter.tokens(best.indices).flatten(1)
            levels.append((scores, tokens, frontier.repeat_interleave(k, 1)))
            if level == self._depth:
                break
            reached, chosen = scores.topk(k)
            frontier, pooled = pooled + chosen, pooled + scores.shape[1]
            above, width = chosen[..., None] // k, width + k
            sees = torch.cat([sees.take_along_dim(above, 1), own], 2)
            drafted = (
                self._embed(tokens.gather(1, chosen)),
                states.take_along_dim(above, 1),
                slots.anchor - slots.start + level,
                self._cache.first_slots(width).layer(0),
                slice(-k, None),
                sees,
            )
            seen = (level + 1) * k
            shapes = {r: Pass(PassKind.DRAFT, k, r.position + seen, k, True) for r in slots.rows}
            states = run(drafter, drafted, shapes)
        return [torch.cat(parts, 1) for parts in zip(*levels, strict=True)]
