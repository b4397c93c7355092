"""Draws tokens from logits, by uniform numbers that the caller makes from its seed."""

import torch
from torch import Tensor

from runners.models.device import widest_float


def tempered(logits: Tensor, temperature: float) -> Tensor:
    """Divide the logits by the temperature, in the precision that tokens are drawn in."""
    return logits.to(widest_float(logits.device)) / temperature


def sharpened(
    logits: Tensor, temperature: float = 0.0, top_p: float = 1.0, top_k: int = 0
) -> Tensor:
    """Divide the logits by a temperature above 0, and set those outside top-p and top-k to -inf."""
    if temperature:
        logits = logits.float() / temperature
    if top_p < 1:
        probabilities, order = logits.softmax(-1, dtype=torch.float32).sort(descending=True)
        beyond = probabilities.cumsum(-1) - probabilities > top_p
        logits = logits.masked_fill(beyond.scatter(-1, order, beyond), -torch.inf)
    if top_k:
        cutoff = logits.topk(min(top_k, logits.shape[-1])).values[..., -1:]
        logits = logits.masked_fill(logits < cutoff, -torch.inf)
    return logits


def draw(logits: Tensor, uniforms: Tensor) -> Tensor:
    """Draw tokens from the softmax of `logits` [..., V], by inverting its CDF at `uniforms`."""
    cumulative = logits.softmax(-1).cumsum(-1)
    # In (0, total], so the search can never land on a token of probability 0.
    target = (1 - uniforms)[..., None] * cumulative[..., -1:]
    return torch.searchsorted(cumulative, target).squeeze(-1).clamp(max=logits.shape[-1] - 1)
