"""Bounds on a metric. A space's `constraints` and the limits of its `select` rule are these."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from search.stats.intervals import paired_difference, paired_ratio
from search.stats.metrics import Metric, Records
from search.stats.sequential import Sample
from search.terms import COMPARISONS


@dataclass(frozen=True)
class Constraint:
    metric: Metric
    low: float = -np.inf
    high: float = np.inf
    is_relative: bool = False
    """Whether the bounds are on a score less the baseline's, or on a multiple of the baseline's."""

    def against(self, baseline: Records) -> "Constraint":
        """Return the same bounds as plain values, given the baseline's records."""
        if not self.is_relative:
            return self
        value = self.metric.value(baseline)
        if self.metric.is_score:
            return Constraint(self.metric, value + self.low - 1e-9, value + self.high + 1e-9)
        return Constraint(self.metric, max(value, 1e-12) * self.low, max(value, 1e-12) * self.high)

    @classmethod
    def named(
        cls, name: str, metric: Metric, low: float | None, high: float | None
    ) -> "Constraint":
        """Build the constraint that a space writes under `name`. `metric` is the one behind it."""
        low, high = -np.inf if low is None else low, np.inf if high is None else high
        if name == "speedup" and not metric.maximise:  # Twice the speed is half the time.
            low, high = 1 / high if high > 0 else np.inf, 1 / low if low > 0 else np.inf
            low = low or -np.inf
        return cls(metric, low, high, is_relative=name in COMPARISONS)

    def is_met(self, records: Records, baseline: Records | None) -> bool:
        """Say whether the estimate is within the bounds. A relative one needs the baseline."""
        if not self.is_relative:
            return self.excess(self.metric.value(records)) <= 1e-9
        if baseline is None or not len(baseline):
            return False
        compare = paired_difference if self.metric.is_score else paired_ratio
        return self.excess(compare(self.metric, records, baseline).value) <= 1e-9

    @classmethod
    def no_worse_than(cls, metric: Metric, limit: float, is_relative: bool = False) -> "Constraint":
        ends = (limit, np.inf) if metric.maximise else (-np.inf, limit)
        return cls(metric, *ends, is_relative)

    @property
    def sign(self) -> int:
        return 1 if self.metric.maximise else -1

    @property
    def limit(self) -> float:
        """The bound on the metric's worse side."""
        return self.low if self.metric.maximise else self.high

    def widened(self, margin: float) -> "Constraint":
        return replace(self, low=self.low - margin, high=self.high + margin)

    def sample(self, records: Records, reference: Records | None) -> Sample:
        """Return each example's score or paired difference, signed so that more is better.

        A score that is no share has no known range, so the range that was seen stands in for it.
        """
        compared = [records, reference] if self.is_relative and reference is not None else [records]
        if self.metric.is_pooled(*compared):  # A pseudo-value depends on all the examples.
            compared = [own[: min(map(len, compared))] for own in compared]
        scores = [self.sign * self.metric.or_worst(self.metric.terms(own)[0]) for own in compared]
        seen = np.concatenate(scores)
        if self.metric.seen_in(*compared).is_share or not len(seen):
            lowest, highest = sorted([0.0, float(self.sign)])
            if len(seen) and self.metric.weights and self.metric.is_pooled(*compared):
                # An example's pseudo-value lies further from the mean by the factor of its weight.
                excess = max(1.0, *(self.metric.weights(own).max() for own in compared)) - 1
                means = [float(own.mean()) for own in scores]
                lowest -= excess * (max(means) - lowest)
                highest += excess * (highest - min(means))
        elif (lowest := float(seen.min())) == (highest := float(seen.max())):
            lowest, highest = lowest - max(abs(lowest), 1), highest + max(abs(highest), 1)
        if not self.is_relative:
            return Sample(scores[0], lowest, highest)
        shared = min(map(len, scores))
        return Sample(scores[0][:shared] - scores[-1][:shared], lowest - highest, highest - lowest)

    def excess(self, value: float) -> float:
        """Return how far a value is past the constraint: above 0 where it is broken."""
        return max(self.low - value, value - self.high)


def meets_constraints(
    constraints: Iterable[Constraint], records: Records, baseline: Records | None
) -> bool:
    return all(constraint.is_met(records, baseline) for constraint in constraints)
