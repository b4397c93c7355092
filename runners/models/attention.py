"""Attention, in the forms that a GPU's fused kernels take without copying a mask or the cache.

Shapes: B rows, T tokens fed, S slots, H query heads, K key/value heads, G = H / K, h a head's size.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from runners.models.kv_cache import Columns

_ALIGNMENT = 16  # CUDA's kernel pads a mask on every call unless its strides are multiples of 8.


class AttentionMask:
    """One pass's mask [B or 1, 1, T or 1, S]. All layers share the form that a kernel needs."""

    def __init__(self, tensor: Tensor | None) -> None:
        self.tensor = tensor
        self._folded: Tensor | None = None

    def of_queries(self, columns: Columns) -> "AttentionMask":
        assert self.tensor is not None
        return self if self.tensor.shape[2] == 1 else AttentionMask(self.tensor[:, :, columns])

    def folded(self, group: int, dtype: torch.dtype) -> Tensor:
        """Return it as [B or 1, 1, G * T or 1, S], additive and with aligned strides."""
        if self._folded is None:
            mask = self.tensor
            assert mask is not None
            if mask.dtype == torch.bool:
                mask = torch.where(mask, 0.0, -torch.inf)
            rows, _, queries, slots = mask.shape
            copies, width = group if queries > 1 else 1, slots + -slots % _ALIGNMENT
            padded = mask.new_zeros(rows, copies, queries, width, dtype=dtype)
            padded[..., :slots] = mask
            self._folded = padded.view(rows, 1, -1, width)[..., :slots]
        return self._folded


CAUSAL = AttentionMask(None)
"""For a pass that feeds every slot: each token sees itself and those before it."""
Mask = AttentionMask | Tensor | None


def shared_by_layers(mask: Mask) -> AttentionMask | None:
    return AttentionMask(mask) if isinstance(mask, Tensor) else mask


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Mask) -> Tensor:
    """Attend from queries [B, H, T, h] over keys and values [B, K, S, h], giving [B, T, H * h]."""
    mask = shared_by_layers(mask)
    is_grouped, is_causal = queries.shape[1] > keys.shape[1], mask is CAUSAL
    if not is_causal and folds_heads(queries.device):
        return _attend_folded(queries, keys, values, mask)
    bias = mask.tensor if mask else None
    attended = F.scaled_dot_product_attention(
        queries, keys, values, bias, is_causal=is_causal, enable_gqa=is_grouped
    )
    return attended.transpose(1, 2).flatten(2)


def folds_heads(device: torch.device) -> bool:
    """No fused CUDA kernel takes both a mask and grouped heads, as the CPU's does."""
    return device.type != "cpu"


def _attend_folded(
    queries: Tensor, keys: Tensor, values: Tensor, mask: AttentionMask | None
) -> Tensor:
    """Treat the heads of a group as more queries of one head, so that no key is copied."""
    (rows, heads, fed, size), kv_heads = queries.shape, keys.shape[1]
    group = heads // kv_heads
    bias = mask.folded(group, queries.dtype) if mask else None
    folded = queries.reshape(rows, kv_heads, group * fed, size)
    attended = F.scaled_dot_product_attention(folded, keys, values, bias)
    return attended.view(rows, kv_heads, group, fed, size).permute(0, 3, 1, 2, 4).flatten(2)
