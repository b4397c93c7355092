"""Runs Llama, Qwen2 and Qwen3 on our own network, with the interface of `hf.CausalLM`.

transformers reads the checkpoint, so both take the same files. Its weights are then moved here.
Shapes: B rows, T tokens fed, S cache slots.
"""

from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from runners.models.attention import CAUSAL, Mask, shared_by_layers
from runners.models.device import release_memory
from runners.models.families import HF_LAYER_NAMES
from runners.models.graphs import PassGraphs
from runners.models.kv_cache import ALL, Columns, KVCache
from runners.models.layers import Llama3Scaling, Rotary, rms_norm
from runners.models.model import Network
from runners.models.transformer import Shape, Transformer, empty_network

_CLASSES = ("LlamaForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM")
_LLAMA3_KEYS = tuple(each.name for each in fields(Llama3Scaling))


def own_shape(model: Any) -> Shape | None:
    """Return the shape of a transformers model, if our network computes exactly what it does."""
    kind, config = type(model), model.config
    if kind.__name__ not in _CLASSES or not kind.__module__.startswith("transformers.models."):
        return None
    rope, layers = dict(config.rope_parameters), model.model.layers
    scaling = None
    if rope.get("rope_type") == "llama3":
        scaling = Llama3Scaling(*(rope.pop(key) for key in _LLAMA3_KEYS))
    elif rope.get("rope_type") != "default":
        return None
    is_plain = (
        len(layers) > 0
        and rope.keys() <= {"rope_type", "type", "rope_theta", "partial_rotary_factor"}
        and rope.get("partial_rotary_factor") in (None, 1)
        and config.hidden_act == "silu"
        and getattr(config, "sliding_window", None) is None
        and set(getattr(config, "layer_types", None) or ()) <= {"full_attention"}
        and getattr(config, "tie_last_hidden_states", None) is not False
        and layers[0].self_attn.o_proj.bias is None
        and layers[0].mlp.down_proj.bias is None
    )
    if not is_plain:
        return None
    attention = layers[0].self_attn
    return Shape(
        width=config.hidden_size,
        layers=len(layers),
        heads=config.num_attention_heads,
        kv_heads=config.num_key_value_heads,
        mlp_width=config.intermediate_size,
        vocabulary=config.vocab_size,
        rope_theta=rope["rope_theta"],
        norm_eps=config.rms_norm_eps,
        qkv_bias=attention.q_proj.bias is not None,
        tied_head=model.lm_head.weight is model.model.embed_tokens.weight,
        qk_norm=hasattr(attention, "q_norm"),
        own_head_size=attention.head_dim,
        rope_scaling=scaling,
    )


@torch.no_grad()
def take_weights(model: Any, shape: Shape, device: torch.device) -> "CausalTransformer":
    """Move the weights of a transformers model into our network, and leave that model empty."""
    body = empty_network(shape, device, model.dtype)
    views: dict[str, Tensor] = {
        "model.embed_tokens.weight": body.embedding,
        "model.norm.weight": body.final_norm,
    }
    if body.head is not None:
        views["lm_head.weight"] = body.head
    for depth, layer in enumerate(body.blocks()):
        views.update(layer.tensors(f"model.layers.{depth}", HF_LAYER_NAMES))
    for name, view in views.items():
        weight = model.get_parameter(name)
        view.copy_(weight)
        weight.data = weight.new_empty(0)
    release_memory(torch.device("cpu"))
    return CausalTransformer(body, model.config)


class RowCache:
    """A `KVCache` in which each row writes to slots of its own, as in `hf.SlotCache`."""

    def __init__(self, tensors: KVCache, positions: Rotary, graphs: PassGraphs | None) -> None:
        self.tensors = tensors
        self.graphs = graphs
        """Set if `tensors` is the cache that these graphs lent."""
        self.positions = positions
        """Every position that a token in this cache can have."""
        self.slots: Columns = ALL
        self.width = 0

    def write_to(self, slots: Columns, width: int) -> None:
        """Have the next pass write to `slots`, a slice or [B, T], and read the first `width`."""
        self.slots, self.width = slots, width

    def get_seq_length(self) -> int:
        """Count the slots that the next pass reads and does not write."""
        slots = self.slots
        return slots.start if isinstance(slots, slice) else self.width - slots.shape[1]

    def move(self, rows: Tensor, sources: Tensor, slots: Tensor) -> None:
        self.tensors.move(rows, sources, slots)

    def batch_select_indices(self, rows: Tensor) -> None:
        kept = self.tensors.first_slots(self.width).rows(rows)
        self.tensors = self.tensors.rows(slice(len(rows)))
        self.tensors.write(slice(self.width), kept.read(ALL))


class CausalTransformer(Network):
    def __init__(self, body: Transformer, config: Any) -> None:
        super().__init__()
        self.body, self.config = body, config
        vocabulary, width = body.embedding.shape
        self.embed = nn.Embedding(vocabulary, width, device="meta")
        self.head = nn.Linear(width, vocabulary, bias=False, device="meta")
        self.embed.weight = body.embedding
        self.head.weight = body.embedding if body.head is None else body.head
        self.eval()

    def forward(
        self,
        tokens: Tensor,
        cache: RowCache | None,
        read: int,
        feature_layers: Sequence[int] = (),
        positions: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the logits of the last `read` tokens, and the features of all the tokens.

        `mask` is from `attention_mask`, or marks the slots [B, S] of a prompt that are not padding.
        """
        fed, layers = torch.atleast_2d(tokens), tuple(feature_layers)
        count, before = fed.shape[1], cache.get_seq_length() if cache else 0
        slots = cache.slots if cache else ALL
        if cache is None:
            rotary = self.body.encode_positions(torch.arange(count, device=fed.device)[None])
            tensors = None
        else:
            tensors = cache.tensors.first_slots(cache.width)
            rotary = cache.positions[slots] if positions is None else cache.positions.at(positions)
        sees = self._causal_mask(count, before, mask) if mask is None or mask.ndim == 2 else mask
        states = partial(self.states, feature_layers=layers)
        if cache and cache.graphs and before:
            assert sees is None or isinstance(sees, Tensor)
            inputs = fed, rotary, slots, sees, cache.width
            hidden, features = cache.graphs.run(states, layers, *inputs)
        else:
            hidden, features = states(fed, rotary, tensors, slots, sees)
        logits = self.logits(hidden[:, -read:])
        return (logits, features) if tokens.ndim > 1 else (logits[0], features[0])

    def states(
        self,
        tokens: Tensor,
        positions: Rotary,
        cache: KVCache | None,
        slots: Columns,
        mask: Mask,
        feature_layers: Sequence[int],
    ) -> tuple[Tensor, Tensor]:
        """Return the final states [B, T, width], and the outputs of `feature_layers`, joined.

        As in transformers, layer -1 is the embedding, and the last layer's output is normed.
        """
        body, mask = self.body, shared_by_layers(mask)
        x = F.embedding(tokens, body.embedding)
        outputs = {-1: x}
        for depth, layer in enumerate(body.blocks()):
            x = layer.forward(x, positions, cache.layer(depth) if cache else None, slots, mask)
            if depth in feature_layers:
                outputs[depth] = x
        outputs[len(body.layers) - 1] = x = rms_norm(x, body.final_norm, body.shape.norm_eps)
        features = [outputs[depth] for depth in feature_layers]
        return x, torch.cat(features, -1) if features else x[..., :0]

    def attention_mask(self, sees: Tensor, positions: Tensor, seen: Tensor) -> Tensor:
        """Return the mask for tokens that see the slots in `sees` [B, T, S]."""
        return self._additive(sees)

    @property
    def input_embedding(self) -> Tensor:
        return self.body.embedding

    def logits(self, hidden: Tensor) -> Tensor:
        return self.body.logits(hidden)

    def new_cache(self, rows: int, slots: int, graphs: PassGraphs | None = None) -> RowCache:
        numbers = torch.arange(slots, device=self.body.embedding.device)[None]
        positions = self.body.encode_positions(numbers)
        if graphs and (lent := graphs.lend_cache(rows, slots)):
            return RowCache(lent, positions, graphs)
        return RowCache(self.body.new_cache(rows, slots), positions, None)

    def compile_layers(self) -> None:
        self.body.compile_layers()

    def _causal_mask(self, count: int, before: int, is_real: Tensor | None) -> Mask:
        """Make the mask for `count` tokens in a run, which follow `before` cached slots."""
        if is_real is None and (count == 1 or not before):
            return None if count == 1 else CAUSAL
        slots = torch.arange(before + count, device=self.body.embedding.device)
        own = slots[before:, None]
        sees = (slots <= own)[None]
        if is_real is not None:  # Padding sees itself, or some kernels would give it NaN.
            sees = sees & is_real[:, None] | (slots == own)
        return self._additive(sees)

    def _additive(self, sees: Tensor) -> Tensor:
        return torch.where(sees, 0.0, -torch.inf).to(self.body.embedding.dtype)[:, None]
