"""The indicator, under the tensor names of the released file, and what it reads at a position."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F


@dataclass(frozen=True)
class Sizes:
    width: int
    depth: int
    hidden: int
    """Of the model's hidden states."""
    embedding: int
    """Of the model's input embeddings."""
    probabilities: int
    """How many of the largest it reads."""
    tokens: int
    """How many embeddings it reads: the candidate's, then the runners-up's."""


class Features(NamedTuple):
    """The indicator's inputs. Each is [..., size], in float32."""

    hidden: Tensor
    candidate: Tensor
    probabilities: Tensor
    runners_up: Tensor


class Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.layer_norm = nn.LayerNorm(inputs)
        # The released network has its dropout at index 2.
        self.mlp = nn.Sequential(
            nn.Linear(inputs, 4 * inputs), nn.GELU(), nn.Identity(), nn.Linear(4 * inputs, width)
        )
        self.shortcut = nn.Identity() if inputs == width else nn.Linear(inputs, width)

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(self.shortcut(x), self.mlp(self.layer_norm(x)))


class Indicator(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes, width = sizes, sizes.width
        self.hidden_states_proj = nn.Linear(sizes.hidden, width)
        self.token_emb_proj = nn.Linear(sizes.embedding, width)
        self.logits_proj = nn.Linear(sizes.probabilities, width)
        self._projections = [self.hidden_states_proj, self.token_emb_proj, self.logits_proj]
        if sizes.tokens > 1:
            self.extra_token_proj = nn.Linear((sizes.tokens - 1) * sizes.embedding, width)
            self._projections.append(self.extra_token_proj)
        inputs = [len(self._projections) * width, *[width] * (sizes.depth - 1)]
        self.backbone = nn.Sequential(*(Block(size, width) for size in inputs))
        self.out_layer = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2))

    def forward(self, features: Features) -> Tensor:
        """Return logits [..., 2], for waiting and for committing."""
        pairs = zip(self._projections, features, strict=False)
        joined = torch.cat([project(feature) for project, feature in pairs], -1)
        logits: Tensor = self.out_layer(self.backbone(joined))
        return logits

    def score(self, features: Features) -> Tensor:
        return F.softmax(self(features), -1)[..., 1]

    def features(
        self, embedding: Tensor, hidden: Tensor, logits: Tensor, candidates: Tensor
    ) -> Features:
        """Build the inputs from the model's `embedding` table and one pass at some positions."""
        sizes = self.sizes
        probabilities = logits.softmax(-1, dtype=torch.float32)
        largest, ranked = probabilities.topk(max(sizes.probabilities, sizes.tokens))
        # A candidate that was sampled need not be the likeliest token.
        largest[..., :1] = probabilities.gather(-1, candidates[..., None])
        return Features(
            hidden.float(),
            F.embedding(candidates, embedding).float(),
            largest[..., : sizes.probabilities],
            F.embedding(ranked[..., 1 : sizes.tokens], embedding).flatten(-2).float(),
        )
