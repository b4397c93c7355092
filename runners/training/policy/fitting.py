"""Fits a policy by GRPO: of a prompt's rollouts, those above the mean reward become likelier.

Shapes: N passes of all the rollouts of a step, G answer positions, F a position's inputs.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from runners.backends.rollouts import Rollout
from runners.models.policy.network import Form, PolicyNetwork, open_positions
from runners.samplers.base import BlockSettings
from runners.tasks.prompts import Problem
from runners.training.loop import Report, Training, seeded
from runners.training.policy.playing import Player

_CLIP = 0.5
_WARM_UP_SHARE = 0.05
_PASSES_AT_ONCE = 256


@dataclass(frozen=True)
class PolicyRecipe:
    form: Form
    alpha: float
    gen_length: int
    block_sizes: tuple[int, ...]
    """The steps take them in turn."""
    steps: int
    prompts: int
    """In a step."""
    rollouts: int
    """Of each prompt."""
    updates: int
    """On a step's rollouts."""
    width: int
    learning_rate: float
    seed: int

    def reward(self, score: float, passes: int) -> float:
        """Return the score times a speed factor.

        A sum would let a fast wrong answer beat a slow one.
        """
        if self.form == "one":  # every rollout makes gen_length passes
            return score
        return float(score * ((self.gen_length - passes + 1) / self.gen_length) ** self.alpha)

    def blocks(self, step: int) -> BlockSettings:
        size = self.block_sizes[step % len(self.block_sizes)]
        return BlockSettings.parse({"gen_length": self.gen_length, "block_size": size})


@dataclass
class _Passes:
    """Some of a step's passes, with all that an update needs. It never calls the model."""

    inputs: Tensor  # [N, G, F]
    drawn: Tensor  # [N, G]
    weight: Tensor  # [N]: the rollout's advantage, over its passes and the number of rollouts
    before: Tensor | None = field(default=None, init=False)  # [N]: log-probability when drawn


class PolicyFit:
    """A policy in training. A step's rollouts depend only on the seed, its number and weights."""

    def __init__(self, recipe: PolicyRecipe, follows_indicator: bool, checkpoint: Path) -> None:
        self._recipe = recipe
        with seeded(recipe.seed):
            self.network = PolicyNetwork(recipe.width, recipe.form, follows_indicator)
        optimiser = torch.optim.AdamW(
            self.network.parameters(), recipe.learning_rate, betas=(0.9, 0.99)
        )
        self.training = Training(
            self.network,
            [optimiser],
            recipe.steps,
            self._cosine,
            checkpoint,
            updates=recipe.updates,
        )
        self.training.restore()
        self._played: int | None = None

    @property
    def has_learned(self) -> bool:
        """Whether any step had a prompt whose rollouts differed in reward."""
        return bool(self.training.optimisers[0].state)

    def run(self, player: Player, problems: Sequence[Problem], report: Report) -> None:
        self.training.run(partial(self._backward, player, problems), report)

    def _backward(self, player: Player, problems: Sequence[Problem], step: int) -> dict[str, float]:
        if self._played != step:
            self._played, (self._batch, self._figures) = step, self._play(player, problems, step)
        for passes in self._batch:
            now = log_probability(self.network, passes.inputs, passes.drawn)
            if passes.before is None:
                passes.before = now.detach()
            ratio = (now - passes.before).clamp(max=10).exp()
            clipped = ratio.clamp(1 - _CLIP, 1 + _CLIP)
            loss = -torch.minimum(ratio * passes.weight, clipped * passes.weight).sum()
            loss.backward()
        return self._figures

    def _play(
        self, player: Player, problems: Sequence[Problem], step: int
    ) -> tuple[list[_Passes], dict[str, float]]:
        recipe = self._recipe
        draw = random.Random(f"{recipe.seed}/step {step}")
        chosen = draw.sample(problems, min(recipe.prompts, len(problems)))
        repeated = [problem for problem in chosen for _ in range(recipe.rollouts)]
        seeds = [draw.getrandbits(60) for _ in repeated]
        rollouts, scores = player.play(self.network, recipe.blocks(step), repeated, seeds)
        counts = [rollout.forward_passes for rollout in rollouts]
        rewards = np.reshape([*map(recipe.reward, scores, counts)], (len(chosen), -1))
        advantages = rewards - rewards.mean(1, keepdims=True)
        advantages[np.ptp(rewards, axis=1) == 0] = 0  # or Adam would magnify the rounding
        figures = {"reward": rewards.mean(), "score": fmean(scores), "passes": fmean(counts)}
        return _passes_of(rollouts, advantages.ravel().tolist()), figures

    def _cosine(self, step: int) -> float:
        steps = self._recipe.steps
        return min(
            (step + 1) / (_WARM_UP_SHARE * steps), (1 + math.cos(math.pi * step / steps)) / 2
        )


def log_probability(network: PolicyNetwork, inputs: Tensor, drawn: Tensor) -> Tensor:
    """Return the log-probability of each pass's choice: [N]."""
    logits: Tensor = network(inputs)
    is_open = open_positions(inputs)
    if network.form == "one":
        return logits.masked_fill(~is_open, -torch.inf).log_softmax(-1)[drawn]
    return (F.logsigmoid(logits.where(drawn, -logits)) * is_open).sum(-1)


def _passes_of(rollouts: Sequence[Rollout], advantages: Sequence[float]) -> list[_Passes]:
    telling = [(rollout, a) for rollout, a in zip(rollouts, advantages, strict=True) if a]
    if not telling:
        return []
    weights = [np.full(len(r.drawn), a / len(r.drawn) / len(rollouts), "f") for r, a in telling]
    columns = [r.inputs for r, _ in telling], [r.drawn for r, _ in telling], weights
    pieces = (torch.from_numpy(np.concatenate(each)).split(_PASSES_AT_ONCE) for each in columns)
    return [_Passes(*piece) for piece in zip(*pieces, strict=True)]
