"""EAGLE-3's drafter: one causal layer over a token and the state that came before it.

Shapes: B rows, T positions fed, S cache slots, H width, D tokens that it can draft.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from runners.models.families import HF_LAYER_NAMES
from runners.models.kv_cache import ALL, Columns, LayerCache
from runners.models.layers import Layer, LayerShape, Rotary, rms_norm


@dataclass(frozen=True)
class Eagle3Shape:
    layer: LayerShape
    rope_theta: float
    vocabulary: int
    draft_vocabulary: int
    feature_layers: tuple[int, ...] | None
    """The target's three layers whose outputs it reads; None for `default_layers`."""
    has_embedding: bool = False
    """Without one, it uses the target's."""
    has_head: bool = True
    """Without one, it uses the target's, and so drafts from the whole vocabulary."""

    def layers_read(self, target_layers: int) -> tuple[int, ...]:
        return self.feature_layers or default_layers(target_layers)


def default_layers(target_layers: int) -> tuple[int, ...]:
    """Return the layers that the authors read. There are none below seven, where they coincide."""
    return (1, target_layers // 2 - 1, target_layers - 4) if target_layers >= 7 else ()


class PairLayer(Layer):
    """A layer over embeddings and states side by side [B, T, 2H]. It adds to the states."""

    def __init__(self, shape: LayerShape) -> None:
        super().__init__(shape)
        self.hidden_norm = nn.Parameter(torch.ones(shape.width))
        self.qkv = nn.Linear(2 * shape.width, self.qkv.out_features, bias=False)

    def attention_input(self, x: Tensor) -> Tensor:
        norms = torch.stack([self.attention_norm, self.hidden_norm])
        return rms_norm(x.unflatten(-1, (2, -1)), norms, self.shape.norm_eps).flatten(-2)

    def mix(self, x: Tensor, attended: Tensor) -> Tensor:
        return super().mix(x[..., self.shape.width :], attended)


class Eagle3(nn.Module):
    d2t: Tensor
    """[D]: what to add to a row of the head to get the target's token."""
    t2d: Tensor
    """Whether each of the target's tokens has a row."""

    def __init__(self, shape: Eagle3Shape) -> None:
        super().__init__()
        self.shape, width = shape, shape.layer.width
        self.embedding = nn.Embedding(shape.vocabulary, width) if shape.has_embedding else None
        self.fc = nn.Linear(3 * width, width, bias=False)
        self.layer = PairLayer(shape.layer)
        self.norm = nn.Parameter(torch.ones(width))
        self.head = nn.Linear(width, shape.draft_vocabulary, bias=False) if shape.has_head else None
        self.register_buffer("d2t", torch.zeros(shape.draft_vocabulary, dtype=torch.long))
        self.register_buffer("t2d", torch.ones(shape.vocabulary, dtype=torch.bool))

    def forward(
        self,
        embedded: Tensor,
        states: Tensor,
        positions: Tensor,
        cache: LayerCache | None,
        slots: Columns,
        mask: Tensor,
        read: Columns = ALL,
    ) -> Tensor:
        """Return the next states at `read`, from the tokens and their previous states."""
        x, rotary = torch.cat([embedded, states], -1), self.encode_positions(positions)
        following: Tensor = self.layer(x, rotary, cache, slots, mask[:, None], read)
        return following

    def logits(self, states: Tensor, target_head: nn.Module | None = None) -> Tensor:
        """Apply its head, or else the target's, to the layer's output, giving logits [..., D]."""
        head = self.head or target_head
        assert head is not None
        logits: Tensor = head(rms_norm(states, self.norm, self.shape.layer.norm_eps))
        return logits

    def tokens(self, rows: Tensor) -> Tensor:
        """Return the target's tokens for `rows` of the head."""
        return rows + self.d2t[rows] if len(self.d2t) < len(self.t2d) else rows

    def encode_positions(self, positions: Tensor) -> Rotary:
        return Rotary.of(positions, self.shape.layer.head_size, self.shape.rope_theta)

    def tensors(self) -> dict[str, Tensor]:
        """Return its weights, as views, by their names in the released files."""
        return {
            **({"embed_tokens.weight": self.embedding.weight} if self.embedding else {}),
            "fc.weight": self.fc.weight,
            "midlayer.hidden_norm.weight": self.layer.hidden_norm,
            **dict(self.layer.tensors("midlayer", HF_LAYER_NAMES)),
            "norm.weight": self.norm,
            **({"lm_head.weight": self.head.weight} if self.head else {}),
            "d2t": self.d2t,
            "t2d": self.t2d,
        }
