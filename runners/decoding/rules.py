"""Commit rules: which masked positions to fill now.

Each takes scores and masks of shape [..., positions] and returns the positions chosen.
On a tie, the lower position wins.
"""

from functools import cache
from typing import TypeVar

import torch
from torch import Tensor

Count = TypeVar("Count", int, Tensor)


def ranks(scores: Tensor, eligible: Tensor) -> Tensor:
    """Rank the eligible scores, from 0 for the highest. The others come last."""
    return _keys(scores, eligible).argsort(dim=-1, descending=True, stable=True).argsort(-1)


def _keys(scores: Tensor, eligible: Tensor) -> Tensor:
    return torch.where(eligible, scores.clamp(min=torch.finfo(scores.dtype).min), -torch.inf)


def top(scores: Tensor, masked: Tensor, count: int | Tensor) -> Tensor:
    if isinstance(count, int) and count == 1:  # the usual case needs no sorting
        best = _keys(scores, masked).argmax(-1, keepdim=True)
        return torch.zeros_like(masked).scatter_(-1, best, True) & masked
    return masked & (ranks(scores, masked) < count)


def above_threshold(confidence: Tensor, masked: Tensor, threshold: float) -> Tensor:
    """Choose the positions that pass, and the most confident, so that each pass commits one."""
    confidence = torch.where(masked, confidence, -1.0)
    best = confidence.argmax(-1, keepdim=True)
    return (confidence >= threshold).scatter_(-1, best, True) & masked


def within_factor(confidence: Tensor, masked: Tensor, factor: float) -> Tensor:
    """Choose positions by Fast-dLLM's factor rule.

    Rank r, from 1, passes at confidence 1 - factor / (r + 1); as many commit as pass.
    """
    rank = ranks(confidence, masked)
    passed = masked & ((rank == 0) | (confidence >= 1 - factor / (rank + 2)))
    return masked & (rank < passed.sum(-1, keepdim=True))


def quota(positions: Count, steps: int, step: int) -> Count:
    """Return an equal share of `positions` for each step; the first steps take the remainder."""
    return positions // steps + (step < positions % steps)


def on_schedule(scores: Tensor, masked: Tensor, steps: int, step: int) -> Tensor:
    """Dream's rule: a growing share of the masks that are left, rounded down in float32."""
    left = masked.sum(-1, keepdim=True, dtype=torch.float32)
    return top(scores, masked, (left * scheduled_share(steps, step)).floor())


def scheduled_share(steps: int, step: int) -> float:
    return _shares(steps)[step] if step < steps - 1 else 1.0


@cache
def _shares(steps: int) -> list[float]:
    times = torch.linspace(1, 0.001, steps + 1, dtype=torch.float32, device="cpu")
    return (1 - times[1:] / times[:-1]).tolist()


def negative_entropy(logits: Tensor) -> Tensor:
    probabilities = logits.softmax(-1, dtype=torch.float32)
    return (probabilities * (probabilities + 1e-10).log()).sum(-1)
