"""Fits an indicator to labelled trajectories, and measures it on those held out."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional as F

from runners.models.indicator.network import Indicator, Sizes
from runners.training.indicator.labelling import Labeller
from runners.training.indicator.shards import Shard
from runners.training.loop import Report, Training, seeded

THRESHOLDS = (0.5, 0.7, 0.8, 0.89, 0.95, 0.99)
_PROBABILITIES, _TOKENS = 100, 4  # as in the released indicator
_WARM_UP_SHARE = 0.05
_HELD_OUT_STATES = 8  # of each trajectory


@dataclass(frozen=True)
class IndicatorRecipe:
    steps: int
    width: int
    depth: int
    learning_rate: float
    seed: int


class Fit:
    """An indicator in training. A step's data depends only on the seed and its number."""

    def __init__(self, labeller: Labeller, recipe: IndicatorRecipe, checkpoint: Path) -> None:
        self._labeller, self._recipe = labeller, recipe
        model = labeller.model
        vocabulary, embedding = model.info.shape.vocabulary, model.network.input_embedding.shape[1]
        reads = min(_PROBABILITIES, vocabulary), min(_TOKENS, vocabulary)
        sizes = Sizes(recipe.width, recipe.depth, model.info.shape.width, embedding, *reads)
        with seeded(recipe.seed):
            self.indicator = Indicator(sizes).to(model.device)
        optimiser = torch.optim.AdamW(self.indicator.parameters(), recipe.learning_rate)
        self.training = Training(
            self.indicator, [optimiser], recipe.steps, self._triangle, checkpoint
        )
        self.training.restore()

    def run(self, shards: Sequence[Shard], report: Report) -> None:
        self.training.run(partial(self._backward, shards), report)

    @torch.no_grad()
    def measure(self, shards: Iterable[Shard]) -> dict[str, Any]:
        """Measure precision and recall at each of `THRESHOLDS`.

        With no positions, a value is None.
        """
        bars = torch.tensor(THRESHOLDS, device=self._labeller.model.device)[:, None]
        chosen, right = torch.zeros(2, len(THRESHOLDS), dtype=torch.long)
        positions = positives = 0
        draw = random.Random(self._recipe.seed)
        for shard in shards:
            for _ in range(_HELD_OUT_STATES):
                for features, labels in self._labeller.label(self.indicator, shard, draw):
                    safe = self.indicator.score(features) > bars
                    chosen += safe.sum(1).cpu()
                    right += (safe & labels).sum(1).cpu()
                    positions, positives = positions + len(labels), positives + int(labels.sum())
        rows = [
            {"threshold": bar, "precision": hits / n if n else None, "recall": hits / positives}
            for bar, n, hits in zip(THRESHOLDS, chosen.tolist(), right.tolist(), strict=True)
        ]
        return {"positions": positions, "positives": positives, "thresholds": rows}

    def _backward(self, shards: Sequence[Shard], step: int) -> dict[str, float]:
        recipe = self._recipe
        epoch, place = divmod(step, len(shards))
        shard = random.Random(f"{recipe.seed}/epoch {epoch}").sample(shards, len(shards))[place]
        draw = random.Random(f"{recipe.seed}/step {step}")
        batches = list(self._labeller.label(self.indicator, shard, draw))
        positions, loss = sum(len(labels) for _, labels in batches), 0.0
        for features, labels in batches:
            logits = self.indicator(features)
            share = F.cross_entropy(logits, labels.long(), reduction="sum") / positions
            share.backward()
            loss += share.item()
        return {"loss": loss}

    def _triangle(self, step: int) -> float:
        """Return a step's share of the peak rate: a linear warm-up, then a linear decay."""
        steps = self._recipe.steps
        return min((step + 1) / (_WARM_UP_SHARE * steps), 1 - step / steps)
