"""The bidirectional transformer behind every diffusion sampler.

Shapes: B rows, T tokens fed, S cache slots, R rows read, H query heads, K key/value heads.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Columns = slice | Tensor
ALL = slice(None)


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

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def parameters(self) -> int:
        with torch.device("meta"):
            return sum(parameter.numel() for parameter in Network(self).parameters())


@dataclass(frozen=True)
class Rotary:
    """Positions, as the cosines and signed sines that turn queries and keys: [B, T, 1, h]."""

    cos: Tensor
    sin: Tensor

    @classmethod
    def of(cls, positions: Tensor, size: int, theta: float) -> "Rotary":
        exponents = torch.arange(0, size, 2, device=positions.device, dtype=torch.float32) / size
        angles = positions[:, :, None, None] * (1.0 / theta**exponents)
        cos, sin = angles.cos(), angles.sin()
        return cls(torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1))

    def __getitem__(self, columns: Columns) -> "Rotary":
        return Rotary(self.cos[:, columns], self.sin[:, columns])

    def of_rows(self, rows: Tensor) -> "Rotary":
        return self if len(self.cos) == 1 else Rotary(self.cos[rows], self.sin[rows])

    def twice(self) -> "Rotary":
        return Rotary(self.cos.repeat(2, 1, 1, 1), self.sin.repeat(2, 1, 1, 1))

    def turn(self, x: Tensor) -> Tensor:
        # The tables are float32, so a bfloat16 input is turned in float32, as LLaDA does.
        turned = (x * self.cos).addcmul_(x.roll(x.shape[-1] // 2, -1), self.sin)
        return turned if turned.dtype == x.dtype else turned.to(x.dtype)


class Layer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        qkv_width = (shape.heads + 2 * shape.kv_heads) * shape.head_size
        self.attention_norm = nn.Parameter(torch.ones(shape.width))
        self.qkv = nn.Linear(shape.width, qkv_width, bias=shape.qkv_bias)
        self.attention_out = nn.Linear(shape.width, shape.width, bias=False)
        self.mlp_norm = nn.Parameter(torch.ones(shape.width))
        self.gate_up = nn.Linear(shape.width, 2 * shape.mlp_width, bias=False)
        self.down = nn.Linear(shape.mlp_width, shape.width, bias=False)

    def forward(
        self,
        x: Tensor,
        positions: Rotary,
        cache: Tensor | None,
        slots: Columns,
        mask: Tensor | None,
        rows: Columns,
    ) -> Tensor:
        queries, keys, values = self.project(x, positions)
        if cache is not None:
            all_keys, all_values = cache.unbind()
            all_keys[:, :, slots], all_values[:, :, slots] = keys, values
            keys, values = all_keys, all_values
        if rows is not ALL:
            x, queries = x[:, rows], queries[:, :, rows]
            if mask is not None and mask.shape[2] > 1:
                mask = mask[:, :, rows]
        attended = attend(queries, keys, values, mask)
        return self.mix(x, attended.transpose(1, 2).flatten(2))

    def project(self, x: Tensor, positions: Rotary) -> tuple[Tensor, Tensor, Tensor]:
        """Queries [B, H, T, h], keys and values [B, K, T, h]."""
        shape, qkv = self.shape, self.qkv
        heads, kv_heads = shape.heads, shape.kv_heads
        joined = F.linear(rms_norm(x, self.attention_norm, shape.norm_eps), qkv.weight, qkv.bias)
        joined = joined.view(*x.shape[:2], -1, shape.head_size)
        unturned, values = joined.split_with_sizes([heads + kv_heads, kv_heads], 2)
        turned = positions.turn(unturned).transpose(1, 2)
        queries, keys = turned.split_with_sizes([heads, kv_heads], 1)
        return queries, keys, values.transpose(1, 2)

    def mix(self, x: Tensor, attended: Tensor) -> Tensor:
        """All that follows attention."""
        x = F.linear(attended, self.attention_out.weight).add_(x)
        normed = rms_norm(x, self.mlp_norm, self.shape.norm_eps)
        gate, up = F.linear(normed, self.gate_up.weight).chunk(2, -1)
        return F.linear(F.silu(gate).mul_(up), self.down.weight).add_(x)


class Network(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Parameter(torch.empty(shape.vocabulary, shape.width))
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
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
        return Rotary.of(positions, self.shape.head_size, self.shape.rope_theta)

    def new_cache(self, batch: int, length: int) -> Tensor:
        """Room for every layer's keys and values: [layers, 2, B, K, S, h]."""
        shape = self.shape
        return self.embedding.new_zeros(
            shape.layers, 2, batch, shape.kv_heads, length, shape.head_size
        )


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """Attention of queries [B, H, T, h] over keys and values [B, K, S, h]."""
    group = queries.shape[1] // keys.shape[1]
    if group > 1 and mask is not None and not queries.is_cpu:
        # No fused CUDA kernel takes both a mask and grouped heads, and the fallback is float32.
        keys, values, group = (
            keys.repeat_interleave(group, 1),
            values.repeat_interleave(group, 1),
            1,
        )
    return F.scaled_dot_product_attention(queries, keys, values, mask, enable_gqa=group > 1)


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    if x.is_cpu and x.dtype == torch.float32 and _is_plain_inference():
        # The CPU has no fused kernel, and this takes half the steps of PyTorch's stand-in.
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        scale = torch.addcmul(_constant(eps), length, length, value=1 / x.shape[-1]).rsqrt_()
        return (x * scale).mul_(weight)
    # The weight comes after the cast back to the model's dtype, as in the published networks.
    return F.rms_norm(x, weight.shape, eps=eps) * weight


def _is_plain_inference() -> bool:
    return not (torch.is_grad_enabled() or torch.compiler.is_compiling())


@cache
def _constant(value: float) -> Tensor:
    return torch.tensor(value, device="cpu")
