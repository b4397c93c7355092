"""Fits an indicator to labelled trajectories, and measures it on those held out."""

import io
import math
import random
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional as F

from runners.common.errors import RunError
from runners.models.indicator.matching import hidden_size, input_embedding
from runners.models.indicator.network import Indicator, Sizes
from runners.training.indicator.labelling import Labeller
from runners.training.indicator.shards import Shard, write_whole

THRESHOLDS = (0.5, 0.7, 0.8, 0.89, 0.95, 0.99)
_PROBABILITIES, _TOKENS = 100, 4  # as in the released indicator
_WARM_UP_SHARE = 0.05
_SAVE_SECONDS, _SHARE_SPENT_SAVING = 5, 0.02
_HELD_OUT_STATES = 8  # of each trajectory


@dataclass(frozen=True)
class IndicatorRecipe:
    steps: int
    width: int
    depth: int
    learning_rate: float
    seed: int


class Fit:
    """A step's data depends only on the seed and its number, so a resumed fit ends the same."""

    def __init__(self, labeller: Labeller, recipe: IndicatorRecipe, checkpoint: Path) -> None:
        self._labeller, self._recipe, self._checkpoint = labeller, recipe, checkpoint
        model = labeller.model
        vocabulary, embedding = model.info.shape.vocabulary, input_embedding(model).shape[1]
        reads = min(_PROBABILITIES, vocabulary), min(_TOKENS, vocabulary)
        sizes = Sizes(recipe.width, recipe.depth, hidden_size(model.info), embedding, *reads)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(recipe.seed)
            self.indicator = Indicator(sizes).to(model.device)
        self._optimiser = torch.optim.AdamW(self.indicator.parameters(), recipe.learning_rate)
        self.step = 0
        if checkpoint.exists():
            self._restore()

    def run(self, shards: Sequence[Shard]) -> Iterator[float]:
        """Yields the loss of each step that is left."""
        due = time.monotonic() + _SAVE_SECONDS
        while self.step < self._recipe.steps:
            loss = self._take_step(shards)
            if (started := time.monotonic()) > due or self.step == self._recipe.steps:
                self._save()
                took = time.monotonic() - started
                due = started + max(_SAVE_SECONDS, took / _SHARE_SPENT_SAVING)
            yield loss

    @torch.no_grad()
    def measure(self, shards: Iterable[Shard]) -> dict[str, Any]:
        """Precision and recall at each of `THRESHOLDS`. A share of nothing is None."""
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

    def _take_step(self, shards: Sequence[Shard]) -> float:
        recipe, step = self._recipe, self.step
        epoch, place = divmod(step, len(shards))
        shard = random.Random(f"{recipe.seed}/epoch {epoch}").sample(shards, len(shards))[place]
        draw = random.Random(f"{recipe.seed}/step {step}")
        batches = list(self._labeller.label(self.indicator, shard, draw))
        positions, loss = sum(len(labels) for _, labels in batches), 0.0
        self._optimiser.zero_grad()
        for features, labels in batches:
            logits = self.indicator(features)
            share = F.cross_entropy(logits, labels.long(), reduction="sum") / positions
            share.backward()
            loss += share.item()
        if not math.isfinite(loss):
            raise RunError(f"The loss is {loss} at step {step + 1}. Try a lower --learning-rate.")
        torch.nn.utils.clip_grad_norm_(self.indicator.parameters(), 1.0)
        rise, fall = (step + 1) / (_WARM_UP_SHARE * recipe.steps), 1 - step / recipe.steps
        self._optimiser.param_groups[0]["lr"] = recipe.learning_rate * min(rise, fall)
        self._optimiser.step()
        self.step += 1
        return loss

    def _save(self) -> None:
        content = io.BytesIO()
        torch.save([self.step, self.indicator.state_dict(), self._optimiser.state_dict()], content)
        write_whole(self._checkpoint, content.getvalue())

    def _restore(self) -> None:
        try:
            self.step, weights, moments = torch.load(self._checkpoint, "cpu", weights_only=True)
            self.indicator.load_state_dict(weights)
            self._optimiser.load_state_dict(moments)
        except Exception as error:  # unpickling a damaged file can raise anything
            raise RunError(
                f"{self._checkpoint} is damaged. Delete it to train anew on the same trajectories."
            ) from error
