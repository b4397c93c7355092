"""What a drafter proposes, and how much of it is accepted.

Shapes: B rows, N nodes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Tree:
    """Node 0 is the anchor: the newest token, which the target has chosen but not yet been fed."""

    tokens: Tensor
    """[B, N]."""
    parents: Tensor | None = None
    """[B, N], each before its children, and 0 for the anchor. None for a chain."""
    levels: int = 0
    """With `parents`, the most that any node is below the anchor."""

    def ancestors(self) -> Tensor:
        """Mark each pair of nodes whose second is the first or its ancestor, as [B, N, N]."""
        rows, size = self.tokens.shape
        own = torch.eye(size, dtype=torch.bool, device=self.tokens.device).expand(rows, -1, -1)
        if self.parents is None:
            return torch.ones_like(own).tril()
        above, parents = own, self.parents[..., None].expand_as(own)
        for _ in range(self.levels):
            above = own | above.gather(1, parents)
        return above


def accepted(tokens: Sequence[int], parents: Sequence[int], chosen: Sequence[int]) -> list[int]:
    """Return the path from the anchor on which every node is the target's own choice.

    Only the target's choices are ever emitted, so its distribution holds at any temperature.
    """
    path = [0]
    for node in range(1, len(tokens)):
        if parents[node] == path[-1] and tokens[node] == chosen[path[-1]]:
            path.append(node)
    return path
