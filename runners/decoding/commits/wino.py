"""WINO (arXiv 2507.18578): draft boldly, and revoke what a second look doubts."""

from typing import ClassVar

import torch

from runners.common.errors import InputError
from runners.common.options import Fraction
from runners.common.records import Extra
from runners.decoding import rules
from runners.decoding.pieces import Cache, Rule, rule
from runners.decoding.step import Step
from runners.models.model import ModelInfo

_FEWEST_DRAFTS, _MOST_DRAFTS = 5, 20  # the range of the cap on one pass's commits


@rule("wino", extras=[Extra("revoked", "Tokens revoked", better="lower")])
class Wino(Rule):
    """WINO: commit at a low bar, and mask again the tokens that their shadows doubt."""

    threshold: Fraction = 0.6
    """Confidence that commits a token."""
    verify_threshold: Fraction = 0.9
    """A token is suspect if its shadow, which cannot see it, gives it less than this."""

    needs_whole_passes: ClassVar[bool] = True

    def check_model(self, model: ModelInfo) -> None:
        if not model.takes_masks:
            raise InputError(f"wino needs an attention mask that model '{model.name}' cannot take.")

    def run_pass(self, step: Step, cache: Cache) -> None:
        if step.index == 0:  # there is nothing to verify yet
            super().run_pass(step, cache)
        else:
            step.states, self._shadows = step.canvas.shadow_hidden(step.columns, step.own)

    def apply(self, step: Step) -> None:
        confidence, masked = step.confidence, step.masked
        most = (7 * masked.sum(1, keepdim=True) // 10).clamp(_FEWEST_DRAFTS, _MOST_DRAFTS)
        passing = (masked & (confidence > self.threshold)).sum(1, keepdim=True)
        drafted = passing.minimum(most).clamp(min=1)
        step.commit(rules.top(confidence, masked, drafted))
        if step.index:
            self._verify(step, drafted)
        self._drafted = drafted

    def _verify(self, step: Step, drafted: torch.Tensor) -> None:
        canvas = step.canvas
        probabilities = canvas.model.network.logits(self._shadows).softmax(-1, dtype=torch.float32)
        support = probabilities.gather(-1, canvas.answer[:, step.columns, None]).squeeze(-1)
        earlier = ~step.masked if step.own is None else ~step.masked & step.own
        suspects = earlier & (support < self.verify_threshold) & (drafted > 1)
        # Fewer than the last pass drafted, which is what makes the decode end.
        revoked = rules.top(-support, suspects, self._drafted - 1)
        step.revoke(revoked)
        step.tally("revoked", revoked.sum(1))
