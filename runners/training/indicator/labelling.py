"""Turns trajectories into what the indicator reads, and what it should answer."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from runners.decoding.canvas import Canvas
from runners.decoding.trajectory import Trajectories
from runners.models.indicator.network import Features, Indicator
from runners.models.model import Model
from runners.training.indicator.shards import Shard


@dataclass(frozen=True)
class Labeller:
    model: Model
    temperature: float
    batch_size: int

    def label(
        self, indicator: Indicator, shard: Shard, draw: random.Random
    ) -> Iterator[tuple[Features, Tensor]]:
        """Label the masked positions of one state of each trajectory, a batch at a time."""
        prompts, whole = shard.read()
        steps = [draw.choice(sorted(set(order))) for order in whole.order.tolist()]
        seeds = [draw.getrandbits(60) for _ in prompts]
        device = self.model.device
        for start in range(0, len(prompts), self.batch_size):
            rows = slice(start, start + self.batch_size)
            batch = Trajectories(whole.tokens[rows].to(device), whole.order[rows].to(device))
            canvas = Canvas(self.model, prompts[rows], batch.tokens.shape[1], seeds[rows])
            yield self.at_step(indicator, canvas, batch, torch.tensor(steps[rows], device=device))

    @torch.no_grad()
    def at_step(
        self, indicator: Indicator, canvas: Canvas, trajectories: Trajectories, steps: Tensor
    ) -> tuple[Features, Tensor]:
        """Rebuild, on a fresh `canvas`, each row's state before its step in `steps` [B]."""
        answer, masked = slice(0, canvas.gen_length), trajectories.order >= steps[:, None]
        canvas.write(answer, ~masked, trajectories.tokens)
        hidden = canvas.full_hidden(answer)
        logits = self.model.network.logits(hidden)
        likeliest = canvas.predict(logits).tokens
        drawn = canvas.predict(logits, self.temperature).tokens if self.temperature else likeliest
        features = indicator.features(
            self.model.network.input_embedding, hidden[masked], logits[masked], drawn[masked]
        )
        return features, trajectories.mergeable(masked, likeliest)[masked]
