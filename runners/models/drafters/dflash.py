"""DFlash's drafter: a few layers that fill a block of masks, given the target's hidden states.

It has no embedding or head of its own.
Shapes: B rows, C context positions fed, Q block slots, S keys, H width, h the size of a head.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from runners.models.attention import shared_by_layers
from runners.models.families import HF_LAYER_NAMES
from runners.models.kv_cache import ALL, Columns, KVCache
from runners.models.layers import Layer, LayerShape, Rotary, rms_norm


@dataclass(frozen=True)
class AttentionSpan:
    """Which positions a layer's queries see."""

    causal: bool = False
    window: int | None = None

    def mask(self, slots: Tensor, visible: Tensor) -> Tensor:
        """Return which `visible` slots a block at `slots` [B, Q] sees, as [B, 1, Q or 1, S]."""
        if not self.causal and self.window is None:
            return visible[:, None]
        behind = slots[..., None] - torch.arange(visible.shape[-1], device=slots.device)
        near = behind.abs() < (self.window or visible.shape[-1])
        # A slot past its row's block may have nothing else to see.
        return (visible & near & (behind >= 0 if self.causal else True) | (behind == 0))[:, None]


@dataclass(frozen=True)
class DFlashShape:
    width: int
    heads: int
    kv_heads: int
    head_size: int
    mlp_width: int
    rope_theta: float
    norm_eps: float
    spans: tuple[AttentionSpan, ...]
    """One for each layer."""
    block_size: int
    """What it was trained on, the anchor included."""
    mask_id: int
    feature_layers: tuple[int, ...]
    """The target's layers whose outputs it reads. -1 is the embedding."""
    target_layers: int
    vocabulary: int
    input_only: bool = False
    """The features enter only as the first layer's input. An ablation, and not DFlash proper."""

    @property
    def layer(self) -> LayerShape:
        sizes = self.width, self.heads, self.kv_heads, self.head_size, self.mlp_width
        return LayerShape(*sizes, self.norm_eps, qk_norm=True)


class DFlash(nn.Module):
    def __init__(self, shape: DFlashShape) -> None:
        super().__init__()
        self.shape = shape
        self.fc = nn.Linear(len(shape.feature_layers) * shape.width, shape.width, bias=False)
        self.hidden_norm = nn.Parameter(torch.ones(shape.width))
        self.layers = nn.ModuleList(Layer(shape.layer) for _ in shape.spans)
        self.norm = nn.Parameter(torch.ones(shape.width))

    def forward(
        self,
        features: Tensor,
        block: Tensor,
        rotary: Rotary,
        masks: Sequence[Tensor | None],
        cache: KVCache | None = None,
        slots: Columns = ALL,
    ) -> Tensor:
        """Return what the target's head reads, [B, Q, H], for the embedded `block` [B, Q, H].

        `rotary` covers the C positions of `features`, then the block. Each layer has its mask.
        With a cache, the keys and values of both go to its `slots` [B, C + Q].
        """
        context, x = self.fuse(features), block
        if self.shape.input_only:
            return self._from_input(context, block, rotary, masks[0], cache, slots)
        shared = {id(mask): shared_by_layers(mask) for mask in masks}
        for depth, (layer, mask) in enumerate(zip(self.layers, masks, strict=True)):
            sees = shared[id(mask)]
            x = layer(x, rotary, cache and cache.layer(depth), slots, sees, ALL, context)
        return rms_norm(x, self.norm, self.shape.norm_eps)

    def _from_input(
        self,
        context: Tensor,
        block: Tensor,
        rotary: Rotary,
        mask: Tensor | None,
        cache: KVCache | None,
        slots: Columns,
    ) -> Tensor:
        """Run the context and the draft block through the layers as one sequence, context first.

        Each context token attends to itself and to the earlier cache positions that `mask` allows.
        Padding may therefore lie anywhere, if `mask` hides it and the real tokens are in order.
        """
        x, count = torch.cat([context, block], 1), context.shape[1]
        keys = torch.arange(x.shape[1] if cache is None else cache.slots, device=x.device)
        own = (keys[None, slots] if isinstance(slots, slice) else slots)[:, None, :count, None]
        mask = torch.ones_like(keys, dtype=torch.bool) if mask is None else mask
        mask = mask.expand(len(x), 1, block.shape[1], -1)
        mask = torch.cat([mask.any(2, keepdim=True) & (keys < own) | (keys == own), mask], 2)
        for depth, layer in enumerate(self.layers):
            rows = slice(count, None) if depth == len(self.layers) - 1 else ALL
            x = layer(x, rotary, cache and cache.layer(depth), slots, mask, rows)
        return rms_norm(x, self.norm, self.shape.norm_eps)

    def fuse(self, features: Tensor) -> Tensor:
        return rms_norm(self.fc(features), self.hidden_norm, self.shape.norm_eps)

    def tensors(self) -> dict[str, Tensor]:
        """Return its weights, as views, by their names in the released files."""
        named: dict[str, Tensor] = {
            "fc.weight": self.fc.weight,
            "hidden_norm.weight": self.hidden_norm,
        }
        for depth, layer in enumerate(cast(Iterable[Layer], self.layers)):
            named |= layer.tensors(f"layers.{depth}", HF_LAYER_NAMES)
        return named | {"norm.weight": self.norm}

    def masks(self, slots: Tensor, visible: Tensor) -> list[Tensor]:
        """Return each layer's `AttentionSpan.mask`."""
        spans = self.shape.spans
        distinct = {span: span.mask(slots, visible) for span in set(spans)}
        return [distinct[span] for span in spans]

    def encode_positions(self, positions: Tensor) -> Rotary:
        return Rotary.of(positions, self.shape.head_size, self.shape.rope_theta)
