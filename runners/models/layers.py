"""The transformer layer that all our networks are built of.

Shapes: B rows, T tokens fed, S cache slots, H query heads, K key/value heads, h a head's size.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from runners.models.attention import Mask, attend, shared_by_layers
from runners.models.kv_cache import ALL, Columns, KVCache, LayerCache
from runners.models.linear import is_plain_inference, linear


@dataclass(frozen=True)
class LayerShape:
    width: int
    heads: int
    kv_heads: int
    head_size: int
    mlp_width: int
    norm_eps: float
    qkv_bias: bool = False
    qk_norm: bool = False

    def new_cache(self, layers: int, rows: int, length: int, like: Tensor) -> KVCache:
        return KVCache.allocate(layers, rows, self.kv_heads, length, self.head_size, like)


@dataclass(frozen=True)
class Llama3Scaling:
    """Llama 3's way to a longer context. The fields have the names of its config."""

    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_max_position_embeddings: int

    def apply(self, frequencies: Tensor) -> Tensor:
        """Divide the low frequencies by `factor`, keep the high ones, and blend those between."""
        turns = frequencies * self.original_max_position_embeddings / (2 * math.pi)
        kept = (turns - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor)
        return torch.lerp(frequencies / self.factor, frequencies, kept.clamp(0, 1))


@dataclass(frozen=True)
class Rotary:
    """Positions, as the cosines and signed sines that turn queries and keys: [B, T, 1, r].

    Only the first r of a head's h components are turned.
    """

    cos: Tensor
    sin: Tensor

    @classmethod
    def of(
        cls, positions: Tensor, size: int, theta: float, scaling: Llama3Scaling | None = None
    ) -> "Rotary":
        exponents = torch.arange(0, size, 2, device=positions.device, dtype=torch.float32) / size
        frequencies = 1.0 / theta**exponents
        if scaling:
            frequencies = scaling.apply(frequencies)
        angles = positions[:, :, None, None] * frequencies
        cos, sin = angles.cos(), angles.sin()
        return cls(torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1))

    @classmethod
    def unused(cls, positions: Tensor) -> "Rotary":
        """Return empty tables, for a network that encodes positions itself."""
        empty = positions.new_empty(*positions.shape, 1, 0)
        return cls(empty, empty)

    def __getitem__(self, columns: Columns) -> "Rotary":
        return Rotary(self.cos[:, columns], self.sin[:, columns])

    def at(self, slots: Tensor) -> "Rotary":
        """Return the positions of each row's own `slots` [B, T]."""
        index = slots[..., None, None]
        return Rotary(self.cos.take_along_dim(index, 1), self.sin.take_along_dim(index, 1))

    def of_rows(self, rows: Tensor) -> "Rotary":
        return self if len(self.cos) == 1 else Rotary(self.cos[rows], self.sin[rows])

    def twice(self) -> "Rotary":
        return Rotary(self.cos.repeat(2, 1, 1, 1), self.sin.repeat(2, 1, 1, 1))

    def turn(self, x: Tensor) -> Tensor:
        if (size := self.cos.shape[-1]) < x.shape[-1]:
            return torch.cat([self.turn(x[..., :size]), x[..., size:]], -1)
        # The tables are float32, so a bfloat16 input is turned in float32, as LLaDA does.
        turned = (x * self.cos).addcmul_(x.roll(x.shape[-1] // 2, -1), self.sin)
        return turned if turned.dtype == x.dtype else turned.to(x.dtype)

    def turn_(self, x: Tensor) -> None:
        if (size := self.cos.shape[-1]) < x.shape[-1]:
            x = x[..., :size]
        torch.addcmul(x * self.cos, x.roll(x.shape[-1] // 2, -1), self.sin, out=x)


class Layer(nn.Module):
    """Pre-norm attention and a gated MLP. Matrices with one input are fused, to save launches."""

    def __init__(self, shape: LayerShape) -> None:
        super().__init__()
        self.shape = shape
        qkv_width = (shape.heads + 2 * shape.kv_heads) * shape.head_size
        self.attention_norm = nn.Parameter(torch.ones(shape.width))
        self.qkv = nn.Linear(shape.width, qkv_width, bias=shape.qkv_bias)
        self.attention_out = nn.Linear(shape.heads * shape.head_size, shape.width, bias=False)
        if shape.qk_norm:
            self.q_norm = nn.Parameter(torch.ones(shape.head_size))
            self.k_norm = nn.Parameter(torch.ones(shape.head_size))
        self.mlp_norm = nn.Parameter(torch.ones(shape.width))
        if shape.mlp_width:  # a layer of routed experts may have no MLP that all tokens share
            self.gate_up = nn.Linear(shape.width, 2 * shape.mlp_width, bias=False)
            self.down = nn.Linear(shape.mlp_width, shape.width, bias=False)

    def forward(
        self,
        x: Tensor,
        positions: Rotary,
        cache: LayerCache | None,
        slots: Columns,
        mask: Mask,
        rows: Columns = ALL,
        context: Tensor | None = None,
    ) -> Tensor:
        """Return the new states at `rows` of `x`.

        The new keys and values go to `slots` of the cache.

        `context` gives further keys and values, ahead of those of `x`, with no norm.
        """
        queries, pairs = self.project(x, positions, context)
        keys, values = (pairs if cache is None else cache.update(slots, pairs)).unbind()
        if rows is not ALL:
            x, queries = x[:, rows], queries[:, :, rows]
            if shared := shared_by_layers(mask):
                mask = shared.of_queries(rows)
        return self.mix(x, attend(queries, keys, values, mask))

    def attention_input(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.attention_norm, self.shape.norm_eps)

    def project(
        self, x: Tensor, positions: Rotary, context: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return queries [B, H, T, h], and keys and values together [2, B, K, T, h]."""
        shape, qkv = self.shape, self.qkv
        heads, kv_heads = shape.heads, shape.kv_heads
        normed = self.attention_input(x)
        if context is not None:
            normed = torch.cat([context, normed], 1)
        joined = linear(normed, qkv.weight, qkv.bias).view(*normed.shape[:2], -1, shape.head_size)
        unturned, values = joined.split_with_sizes([heads + kv_heads, kv_heads], 2)
        in_place = is_plain_inference()
        if shape.qk_norm:
            by_head = torch.cat([self.q_norm.expand(heads, -1), self.k_norm.expand(kv_heads, -1)])
            scaled = rms_norm(unturned, by_head, shape.norm_eps)
            in_place = in_place and scaled.dtype == unturned.dtype  # autocast may widen it
            unturned = unturned.copy_(scaled) if in_place else scaled
        if not in_place:
            joined = torch.cat([positions.turn(unturned), values], 2)
        else:  # in place, so that one copy takes keys and values to the cache
            positions.turn_(unturned)
        queries, pairs = joined.transpose(1, 2).split_with_sizes([heads, 2 * kv_heads], 1)
        if context is not None:
            queries = queries[:, :, context.shape[1] :]
        return queries, pairs.unflatten(1, (2, kv_heads)).transpose(0, 1)

    def mix(self, x: Tensor, attended: Tensor) -> Tensor:
        """Apply all that follows attention: its output matrix, then the MLP."""
        x = _add(linear(attended, self.attention_out.weight), x)
        return _add(self.mlp(rms_norm(x, self.mlp_norm, self.shape.norm_eps)), x)

    def mlp(self, normed: Tensor) -> Tensor:
        gate, up = linear(normed, self.gate_up.weight).chunk(2, -1)
        return linear(F.silu(gate).mul_(up), self.down.weight)

    def tensors(self, prefix: str, names: Mapping[str, str]) -> Iterator[tuple[str, Tensor]]:
        """Return each tensor's name in a checkpoint, with the view that holds it.

        `names` are by role.
        """
        shape = self.shape
        sizes = [n * shape.head_size for n in (shape.heads, shape.kv_heads, shape.kv_heads)]
        apart = dict(zip("qkv", self.qkv.weight.split(sizes), strict=True))
        weights = {
            "attention_norm": self.attention_norm,
            **({"qkv": self.qkv.weight} if "qkv" in names else apart),
            "attention_out": self.attention_out.weight,
            **({"q_norm": self.q_norm, "k_norm": self.k_norm} if shape.qk_norm else {}),
            "mlp_norm": self.mlp_norm,
        }
        if shape.mlp_width:
            gate, up = self.gate_up.weight.chunk(2)
            weights |= {"gate": gate, "up": up, "down": self.down.weight}
        for role, weight in weights.items():
            yield f"{prefix}.{names[role]}.weight", weight
        if shape.qkv_bias:
            for role, bias in zip("qkv", self.qkv.bias.split(sizes), strict=True):
                yield f"{prefix}.{names[role]}.bias", bias


def _add(update: Tensor, x: Tensor) -> Tensor:
    """Return the residual sum, in place unless autocast has made the update narrower."""
    return update.add_(x) if update.dtype == x.dtype else update + x


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    if x.is_cpu and x.dtype == torch.float32 and is_plain_inference():
        # The CPU has no fused kernel, and this takes half the steps of PyTorch's stand-in.
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        scale = torch.addcmul(_constant(eps), length, length, value=1 / x.shape[-1]).rsqrt_()
        return (x * scale).mul_(weight)
    # The weight comes after the cast back to the model's dtype, as in the published networks.
    return F.rms_norm(x, x.shape[-1:], eps=eps) * weight


@cache
def _constant(value: float) -> Tensor:
    return torch.tensor(value, device="cpu")
