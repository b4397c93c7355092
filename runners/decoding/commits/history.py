"""The rules that compare a pass with those before it."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from runners.common.options import Fraction
from runners.decoding.canvas import Canvas
from runners.decoding.commits.plain import Quota, Threshold
from runners.decoding.pieces import Reads, rule
from runners.decoding.step import Step


@rule("klass")
class Klass(Quota):
    """KLASS: commit the confident tokens whose distribution is stable, or else a quota."""

    threshold: Fraction = 0.6
    """Confidence that a stable token needs."""
    kl_threshold: NonNegativeFloat = 0.015
    """A pass is calm at a position if the KL divergence from the last pass is below this."""
    history_length: PositiveInt = 2
    """The calm passes in a row that make a token stable."""

    def reads(self) -> Reads:
        return "ahead"

    def start(self, canvas: Canvas) -> None:
        # For positions ahead of the window, hidden states stand in for far larger distributions.
        self._states: Tensor | None = None
        self._logs: Tensor
        self._calm: Tensor
        self._known = torch.zeros_like(canvas.answer, dtype=torch.bool)

    def choose(self, step: Step) -> Tensor:
        if step.index == 0:
            self._open(step)
        now = step.logits.softmax(-1, dtype=torch.float32)
        logs = (now + 1e-12).log_()
        divergence = torch.linalg.vecdot(now, logs - self._logs)
        self._logs, self._calm = logs, (self._calm + 1) * (divergence < self.kl_threshold)
        self._remember(step)
        ready = (
            step.masked & (self._calm >= self.history_length) & (step.confidence > self.threshold)
        )
        return torch.where(ready.any(1, keepdim=True), ready, super().choose(step))

    def _open(self, step: Step) -> None:
        """Recall the window's last distributions. One that was never seen is all zeros."""
        self._calm = torch.zeros_like(step.masked, dtype=torch.long)
        last = step.confidence.new_zeros(())
        if self._states is not None:
            logits = step.canvas.model.network.logits(self._states[:, step.columns])
            last = logits.softmax(-1, dtype=torch.float32) * self._known[:, step.columns, None]
        self._logs = (last + 1e-12).log_()

    def _remember(self, step: Step) -> None:
        if not step.reads_ahead:
            return
        states, live = step.states, step.canvas.active
        if self._states is None:
            self._states = states.new_zeros(len(states), self.gen_length, states.shape[2])
        self._states[:, step.read] = torch.where(
            live[..., None], states, self._states[:, step.read]
        )
        self._known[:, step.read] |= live


@rule("credit")
class Credit(Threshold):
    """CreditDecoding: a token that earlier passes also proposed has its logit raised."""

    credit_weight: NonNegativeFloat = 0.7
    """A logit rises by this times ln(1 + credit)."""
    credit_power: NonNegativeFloat = 0.2
    """Each pass credits its candidate with its confidence to this power."""
    credit_decay: Fraction = 0.8
    """The share of its credit that a token keeps from one pass to the next."""

    def choose(self, step: Step) -> Tensor:
        raw = step.canvas.predict(step.logits)
        if step.index == 0:
            self._tokens, self._credits = (
                raw.tokens[..., None][..., :0],
                raw.confidence[..., None][..., :0],
            )
        # One entry for each pass so far, and not one for each token of the vocabulary: [B, R, N].
        earned = raw.confidence**self.credit_power * step.masked
        self._tokens = torch.cat([self._tokens, raw.tokens[..., None]], -1)
        self._credits = torch.cat([self._credits * self.credit_decay, earned[..., None]], -1)
        same = self._tokens[..., None] == self._tokens[..., None, :]
        bonus = self.credit_weight * (same * self._credits[..., None, :]).sum(-1).log1p()
        logits = step.logits.float()
        step.logits = logits.scatter_(-1, self._tokens, logits.gather(-1, self._tokens) + bonus)
        return super().choose(step)
