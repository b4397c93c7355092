"""The drafter's objective: many blocks of each sequence, predicted in one pass under one mask.

Shapes: B sequences, T their positions, N blocks of K slots in each.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from runners.models.drafters.network import Drafter
from runners.models.hf.causal_lm import CausalLM


def draw_anchors(
    is_response: Tensor, count: int, generator: torch.Generator, stride: int = 1
) -> Tensor:
    """Draw the positions at which blocks start.

    Up to `count` of the response's positions that another follows, or of every `stride`th.
    """
    eligible = (is_response[:-1] & is_response[1:]).nonzero()[::stride, 0]
    return eligible[torch.randperm(len(eligible), generator=generator)[:count]]


@dataclass(frozen=True)
class TrainingBlocks:
    """The training blocks of one sequence."""

    positions: Tensor
    """[N, K]; the first of each block is its anchor's."""
    tokens: Tensor
    """[N, K]: the anchor, then the labels."""
    weights: Tensor
    """[N, K]; 0 for the anchor, and outside the response."""

    @classmethod
    def at(
        cls, anchors: Tensor, tokens: Tensor, is_response: Tensor, size: int, gamma: float | None
    ) -> "TrainingBlocks":
        slots = torch.arange(size)
        positions = anchors[:, None] + slots
        decay = (-(slots - 1).clamp(min=0) / gamma).exp() if gamma else torch.ones(size)
        counted = F.pad(is_response, (0, size))[positions] & (slots > 0)
        return cls(positions, F.pad(tokens, (0, size))[positions], decay * counted)


def block_loss(
    drafter: Drafter, target: CausalLM, features: Sequence[Tensor], blocks: Sequence[TrainingBlocks]
) -> tuple[Tensor, Tensor]:
    """The weighted sum of cross-entropies, and whether each counted slot's best guess is right."""
    device = drafter.fc.weight.device

    def joined(rows: Sequence[Tensor]) -> Tensor:
        return pad_sequence(list(rows), batch_first=True).to(device)

    context = joined(features)  # [B, T, layers * width]
    positions, tokens = joined([b.positions for b in blocks]), joined([b.tokens for b in blocks])
    weights = joined([b.weights for b in blocks]).flatten(1)
    rows, count, size = positions.shape

    earlier = torch.arange(context.shape[1], device=device)
    sees_context = earlier < positions[:, :, :1]  # [B, N, T]: strictly before the anchor
    own = torch.eye(count, dtype=torch.bool, device=device).repeat_interleave(size, 1)
    mask = torch.cat([sees_context, own.expand(rows, -1, -1)], 2).repeat_interleave(size, 1)

    fed = F.pad(tokens[:, :, :1], (0, size - 1), value=drafter.shape.mask_id).flatten(1)
    rotary = drafter.encode_positions(
        torch.cat([earlier.expand(rows, -1), positions.flatten(1)], 1)
    )
    masks = [mask[:, None]] * len(drafter.layers)
    hidden = drafter(context, target.embed(fed).float(), rotary, masks)

    counted = weights > 0
    logits, labels = target.logits(hidden[counted]).float(), tokens.flatten(1)[counted]
    losses = F.cross_entropy(logits, labels, reduction="none")
    return (losses * weights[counted]).sum(), logits.argmax(-1) == labels
