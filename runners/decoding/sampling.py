"""Draws tokens from logits, by uniform numbers that the caller makes from its seed."""

import torch
from torch import Tensor

from runners.models.device import widest_float


def tempered(logits: Tensor, temperature: float) -> Tensor:
    """The logits over the temperature, in the precision that tokens are drawn in."""
    return logits.to(widest_float(logits.device)) / temperature


def draw(logits: Tensor, uniforms: Tensor) -> Tensor:
    """Tokens [...] from the softmax of `logits` [..., V], by inverting its CDF at `uniforms`."""
    cumulative = logits.softmax(-1).cumsum(-1)
    # In (0, total], so the search can never land on a token of probability 0.
    target = (1 - uniforms)[..., None] * cumulative[..., -1:]
    return torch.searchsorted(cumulative, target).squeeze(-1).clamp(max=logits.shape[-1] - 1)
