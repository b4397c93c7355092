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

from runners.models.attention import shared_by_layers
from runners.models.experts import PADDED_TOKENS, ExpertShape, RoutedLayer
from runners.models.kv_cache import ALL, Columns, KVCache
from runners.models.layers import Layer, LayerShape, Llama3Scaling, Rotary, rms_norm
from runners.models.linear import linear
from runners.models.model import Network

# Sizes are symbolic, but a size of 1 and each way of slicing still get a graph of their own.
_GRAPHS_ALLOWED = 64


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
    rope_scaling: Llama3Scaling | None = None

    @property
    def head_size(self) -> int:
        return self.own_head_size or self.width // self.heads

    @property
    def layer(self) -> LayerShape:
        sizes = self.width, self.heads, self.kv_heads, self.head_size, self.mlp_width
        return LayerShape(*sizes, self.norm_eps, self.qkv_bias, self.qk_norm)

    @property
    def numbers_per_token(self) -> int:
        cache = 2 * self.layers * self.kv_heads * self.head_size
        numbers = cache + 3 * self.mlp_width + 6 * self.width
        if experts := self.experts:
            numbers += experts.per_token * (3 * experts.width + 5 * self.width)
        return numbers

    def new_layer(self, depth: int) -> Layer:
        if self.experts and depth >= self.experts.dense_layers:
            return RoutedLayer(self.layer, self.experts)
        return Layer(self.layer)

    @cached_property
    def parameters(self) -> int:
        with torch.device("meta"):
            return sum(parameter.numel() for parameter in Transformer(self).parameters())


class Transformer(Network):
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
        cache: KVCache | None = None,
        slots: Columns = ALL,
        mask: Tensor | None = None,
        rows: Columns = ALL,
    ) -> Tensor:
        """Return the final states [B, R, width] for `rows` of the `tokens` [B, T].

        With a cache, each layer writes its new keys and values to `slots`, then attends to the
        whole cache. `mask` [B or 1, 1, T or 1, S] says which slots each token may see.
        """
        x = F.embedding(tokens, self.embedding)
        last, shared = len(self.layers) - 1, shared_by_layers(mask)
        for depth, layer in enumerate(self.blocks()):
            layer_cache = None if cache is None else cache.layer(depth)
            # Past the last layer's keys and values, only the rows that are read matter.
            x = layer.forward(
                x, positions, layer_cache, slots, shared, rows if depth == last else ALL
            )
        return rms_norm(x, self.final_norm, self.shape.norm_eps)

    def blocks(self) -> Iterable[Layer]:
        return cast(Iterable[Layer], self.layers)

    @property
    def input_embedding(self) -> Tensor:
        return self.embedding

    def logits(self, hidden: Tensor) -> Tensor:
        return linear(hidden, self.embedding if self.head is None else self.head)

    def encode_positions(self, positions: Tensor) -> Rotary:
        shape = self.shape
        size = int(shape.head_size * shape.rotary_share)
        return Rotary.of(positions, size, shape.rope_theta, shape.rope_scaling)

    def new_cache(self, rows: int, slots: int) -> KVCache:
        return self.shape.layer.new_cache(self.shape.layers, rows, slots, self.embedding)

    def most_tokens_captured(self) -> int | None:
        """Return any limit on the tokens of a pass that reads nothing on the host."""
        routed = [layer for layer in self.blocks() if isinstance(layer, RoutedLayer)]
        return None if all(layer.has_grouped_kernel() for layer in routed) else PADDED_TOKENS

    def compile_layers(self) -> None:
        """Fuse each layer's small steps with torch.compile. All layers share the graphs.

        Attention, the cache and routed experts are left out, since their shapes vary most.
        """
        from torch._dynamo import config

        config.recompile_limit = max(config.recompile_limit, _GRAPHS_ALLOWED)
        for layer in self.blocks():
            for name in ("project",) if isinstance(layer, RoutedLayer) else ("project", "mix"):
                compiled = torch.compile(getattr(layer, name), dynamic=True, fullgraph=True)
                setattr(layer, name, compiled)


def empty_network(shape: Shape, device: torch.device, dtype: torch.dtype) -> Transformer:
    """Allocate the network on its device, with its weights uninitialised."""
    with torch.device("meta"):
        network = Transformer(shape).to(dtype)
    for layer in network.blocks():
        if isinstance(layer, RoutedLayer) and layer.experts.groups:
            # Rounding this bias would choose other experts.
            layer.router_bias.data = layer.router_bias.float()
    if device.type == "cpu" and dtype == torch.float32:
        for module in network.modules():
            if isinstance(module, nn.Linear):  # CPU products are faster in the layout [in, out].
                module.weight.data = module.weight.T.contiguous().T
    return network.to_empty(device=device).requires_grad_(False).eval()
