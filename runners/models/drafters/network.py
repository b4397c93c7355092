"""DFlash's drafter: a few layers that fill a block of masks, given the target's hidden states.

Its parameters have the names of the released files. It has no embedding or head of its own.
Shapes: B rows, C context positions fed, Q block slots, S keys, H width, h the size of a head.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from runners.models.network import Rotary, attend, rms_norm


@dataclass(frozen=True)
class AttentionSpan:
    """Which positions a layer's queries see."""

    causal: bool = False
    window: int | None = None

    def mask(self, start: int, end: int, device: torch.device) -> Tensor | None:
        """[Q, S], for a block from `start` to `end` and all that comes before it."""
        if not self.causal and self.window is None:
            return None
        positions = torch.arange(end, device=device)
        behind = positions[start:, None] - positions
        near = behind.abs() < (self.window or end)
        return near & (behind >= 0) if self.causal else near


@dataclass(frozen=True)
class DrafterShape:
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


class _Norm(nn.Module):
    def __init__(self, size: int, eps: float) -> None:
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(size)), eps

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.weight, self.eps)


class _Attention(nn.Module):
    def __init__(self, shape: DrafterShape) -> None:
        super().__init__()
        self.shape, width, size = shape, shape.width, shape.head_size
        self.q_proj = nn.Linear(width, shape.heads * size, bias=False)
        self.k_proj = nn.Linear(width, shape.kv_heads * size, bias=False)
        self.v_proj = nn.Linear(width, shape.kv_heads * size, bias=False)
        self.o_proj = nn.Linear(shape.heads * size, width, bias=False)
        self.q_norm, self.k_norm = _Norm(size, shape.norm_eps), _Norm(size, shape.norm_eps)

    def forward(
        self, x: Tensor, context: Tensor, rotary: Rotary, cache: Tensor | None, mask: Tensor | None
    ) -> Tensor:
        by_head, both = (-1, self.shape.head_size), torch.cat([context, x], 1)
        queries = self.q_norm(self.q_proj(x).unflatten(-1, by_head))
        queries = rotary[context.shape[1] :].turn(queries).transpose(1, 2)
        keys = rotary.turn(self.k_norm(self.k_proj(both).unflatten(-1, by_head))).transpose(1, 2)
        values = self.v_proj(both).unflatten(-1, by_head).transpose(1, 2)
        if cache is not None:
            fed = both.shape[1]
            cache[0, :, :, -fed:], cache[1, :, :, -fed:] = keys, values
            keys, values = cache.unbind()
        attended = attend(queries, keys, values, mask)
        out: Tensor = self.o_proj(attended.transpose(1, 2).flatten(2))
        return out


class _Mlp(nn.Module):
    def __init__(self, shape: DrafterShape) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(shape.width, shape.mlp_width, bias=False)
        self.up_proj = nn.Linear(shape.width, shape.mlp_width, bias=False)
        self.down_proj = nn.Linear(shape.mlp_width, shape.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))
        return out


class _Layer(nn.Module):
    def __init__(self, shape: DrafterShape) -> None:
        super().__init__()
        self.input_layernorm = _Norm(shape.width, shape.norm_eps)
        self.self_attn = _Attention(shape)
        self.post_attention_layernorm = _Norm(shape.width, shape.norm_eps)
        self.mlp = _Mlp(shape)

    def forward(
        self, x: Tensor, context: Tensor, rotary: Rotary, cache: Tensor | None, mask: Tensor | None
    ) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), context, rotary, cache, mask)
        return torch.add(x, self.mlp(self.post_attention_layernorm(x)))


class Drafter(nn.Module):
    def __init__(self, shape: DrafterShape) -> None:
        super().__init__()
        self.shape = shape
        self.fc = nn.Linear(len(shape.feature_layers) * shape.width, shape.width, bias=False)
        self.hidden_norm = _Norm(shape.width, shape.norm_eps)
        self.layers = nn.ModuleList(_Layer(shape) for _ in shape.spans)
        self.norm = _Norm(shape.width, shape.norm_eps)

    def forward(
        self,
        features: Tensor,
        block: Tensor,
        rotary: Rotary,
        masks: Sequence[Tensor | None],
        cache: Tensor | None = None,
    ) -> Tensor:
        """What the target's head reads, [B, Q, H], for the embedded `block` [B, Q, H].

        `rotary` covers the C positions of `features`, then the block. Each layer has its mask.
        With a cache, the keys and values of both go to its last C + Q slots.
        """
        context, x = self.fuse(features), block
        for depth, (layer, mask) in enumerate(zip(self.layers, masks, strict=True)):
            x = layer(x, context, rotary, None if cache is None else cache[depth], mask)
        hidden: Tensor = self.norm(x)
        return hidden

    def fuse(self, features: Tensor) -> Tensor:
        context: Tensor = self.hidden_norm(self.fc(features))
        return context

    def masks(self, start: int, end: int) -> list[Tensor | None]:
        """For one block, from position `start` to `end`."""
        spans, device = self.shape.spans, self.fc.weight.device
        distinct = {span: span.mask(start, end, device) for span in set(spans)}
        return [distinct[span] for span in spans]

    def encode_positions(self, positions: Tensor) -> Rotary:
        return Rotary.of(positions, self.shape.head_size, self.shape.rope_theta)

    def new_cache(self, length: int) -> Tensor:
        """Room for one row's keys and values: [layers, 2, 1, key/value heads, S, h]."""
        shape = self.shape
        return self.fc.weight.new_empty(
            len(shape.spans), 2, 1, shape.kv_heads, length, shape.head_size
        )
