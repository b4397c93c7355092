"""The rules that need only the current pass."""

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from runners.common.options import Fraction
from runners.decoding import rules
from runners.decoding.lengths import check_steps, same_as_gen_length
from runners.decoding.orders import Blocks
from runners.decoding.pieces import Cache, Order, Rule, rule
from runners.decoding.step import Step


@rule("quota")
class Quota(Rule):
    """LLaDA's rule: each pass commits a fixed number of the most confident tokens."""

    steps: PositiveInt = Field(default_factory=same_as_gen_length)
    """Passes in all, shared among the windows by their size. Default: gen_length."""

    def check_with(self, order: Order, cache: Cache) -> None:
        super().check_with(order, cache)
        if isinstance(order, Blocks):
            check_steps(self.steps, self.gen_length // order.block_size)

    def choose(self, step: Step) -> Tensor:
        return rules.top(step.confidence, step.masked, self.quota(step, step.window.size))

    def passes(self, size: rules.Count) -> rules.Count:
        """Return a window's share of `steps`, rounded up."""
        return -(-size * self.steps // self.gen_length)

    def quota(self, step: Step, masks: int | Tensor) -> int | Tensor:
        """Return this pass's share of `masks`. It is never 0, so that a window always fills."""
        if self.steps >= self.gen_length:
            return 1
        size = step.window.size
        passes = self.passes(size) if isinstance(size, int) else self.passes(size).clamp(min=1)
        count = masks // passes + (step.index < masks % passes)
        return max(count, 1) if isinstance(count, int) else count.clamp(min=1)


@rule("threshold")
class Threshold(Rule):
    """Fast-dLLM's rule: commit every token that is confident enough, and at least one."""

    threshold: Fraction = 0.9
    """Confidence that commits a token."""

    def choose(self, step: Step) -> Tensor:
        return rules.above_threshold(step.confidence, step.masked, self.threshold)


@rule("factor")
class FactorRule(Rule):
    """Fast-dLLM's other rule, whose bar rises with the number of tokens committed together."""

    factor: PositiveFloat = 1.0
    """Rank r passes at confidence 1 - factor / (r + 1)."""

    def choose(self, step: Step) -> Tensor:
        return rules.within_factor(step.confidence, step.masked, self.factor)


@rule("hierarchical")
class Hierarchical(Rule):
    """dInfer's hierarchical rule: the best of each run of masks commits at a lower bar."""

    threshold: Fraction = 0.9
    """Confidence that commits a token."""
    low_threshold: Fraction = 0.3
    """Confidence that commits the most confident token of a run of masks."""

    def choose(self, step: Step) -> Tensor:
        confidence, masked = step.confidence, step.masked
        rank, run = rules.ranks(confidence, masked), (~masked).cumsum(1)
        best = rank.new_full((len(rank), rank.shape[1] + 1), rank.shape[1])
        leads = rank == best.scatter_reduce_(1, run, rank, "amin").gather(1, run)
        return (
            (rank == 0)
            | (confidence > self.threshold)
            | (leads & (confidence > self.low_threshold))
        )


@rule("entropy_bound")
class EntropyBound(Rule):
    """EB-Sampler: commit as many low-entropy tokens as fit within a bound."""

    gamma: NonNegativeFloat = 0.1
    """The entropy, in nats, that one pass may commit besides its largest."""

    def choose(self, step: Step) -> Tensor:
        entropy = -rules.negative_entropy(step.logits)
        # In rising order, a prefix less its largest is all that comes before its last.
        rising = entropy.masked_fill(~step.masked, torch.inf).sort().values
        count = 1 + (rising.cumsum(1) <= self.gamma).sum(1, keepdim=True)
        return rules.top(-entropy, step.masked, count)
