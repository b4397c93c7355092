"""The transformer behind every masked diffusion model. It attends as the mask that it is given.

Shapes: B rows, T tokens fed, S cache slots, R rows read, K key/value heads, h a head's size.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from runners.models.experts import ExpertShape, RoutedLayer
from runners.models.layers import ALL, Columns, Layer, LayerShape, Rotary, rms_norm


@dataclass(frozen=True)
class Shape:
    width: int
    layers: int
    heads: int
    kv_heads: int
    mlp_width: int
    vocabulary: int
    rope_theta: float
    norm_eps: float
    qkv_bias: bool = False
    tied_head: bool = False
    qk_norm: bool = False
    own_head_size: int | None = None
    """None if the heads share the width."""
    rotary_share: float = 1.0
    """The share of a head's components that positions turn."""
    experts: ExpertShape | None = None

    @property
    def head_size(self) -> int:
        return self.own_head_size or self.width // self.heads

    @property
    def layer(self) -> LayerShape:
        sizes = self.width, self.heads, self.kv_heads, self.head_size, self.mlp_width
        return LayerShape(*sizes, self.norm_eps, self.qkv_bias, self.qk_norm)

    def new_layer(self, depth: int) -> Layer:
        if self.experts and depth >= self.experts.dense_layers:
            return RoutedLayer(self.layer, self.experts)
        return Layer(self.layer)

    @cached_property
    def parameters(self) -> int:
        with torch.device("meta"):
            return sum(parameter.numel() for parameter in Network(self).parameters())


class Network(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Parameter(torch.empty(shape.vocabulary, shape.width))
        self.layers = nn.ModuleList(map(shape.new_layer, range(shape.layers)))
        self.final_norm = nn.Parameter(torch.ones(shape.width))
        self.head = None if shape.tied_head else nn.Parameter(torch.empty_like(self.embedding))

    def forward(
        self,
        tokens: Tensor,
        positions: Rotary,
        cache: Tensor | None = None,
        slots: Columns = ALL,
        mask: Tensor | None = None,
        rows: Columns = ALL,
    ) -> Tensor:
        """Final hidden states [B, R, width] for `rows` of the `tokens` [B, T].

        With a cache, each layer writes its new keys and values to `slots`, then attends to the
        whole cache. `mask` [B or 1, 1, T or 1, S] says which slots each token may see.
        """
        x = F.embedding(tokens, self.embedding)
        last = len(self.layers) - 1
        for depth, layer in enumerate(self.blocks()):
            layer_cache = None if cache is None else cache[depth]
            # Past the last layer's keys and values, only the rows that are read matter.
            x = layer.forward(
                x, positions, layer_cache, slots, mask, rows if depth == last else ALL
            )
        return rms_norm(x, self.final_norm, self.shape.norm_eps)

    def blocks(self) -> Iterable[Layer]:
        return cast(Iterable[Layer], self.layers)

    def logits(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden, self.embedding if self.head is None else self.head)

    def encode_positions(self, positions: Tensor) -> Rotary:
        """Rotary tables for `positions` [B or 1, T]. Build them once for a whole decode."""
        shape = self.shape
        return Rotary.of(positions, int(shape.head_size * shape.rotary_share), shape.rope_theta)

    def new_cache(self, batch: int, length: int) -> Tensor:
        """Room for every layer's keys and values: [layers, 2, B, K, S, h]."""
        shape = self.shape
        return self.embedding.new_zeros(
            shape.layers, 2, batch, shape.kv_heads, length, shape.head_size
        )
