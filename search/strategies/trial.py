"""What a search is after, and what it has measured so far."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from search.space.domain import Point
from search.stats.metrics import Floats, Metric, Records, make_records


@dataclass(frozen=True)
class Constraint:
    metric: Metric
    low: float = -np.inf
    high: float = np.inf
    is_relative: bool = False
    """Whether the bounds are on a score less the baseline's, or on a multiple of the baseline's."""

    def against(self, baseline: Records) -> "Constraint":
        """The same bounds as plain values, given the baseline's records on the same examples."""
        if not self.is_relative:
            return self
        value = self.metric.value(baseline)
        if self.metric.is_score:
            return Constraint(self.metric, value + self.low - 1e-9, value + self.high + 1e-9)
        return Constraint(self.metric, max(value, 1e-12) * self.low, max(value, 1e-12) * self.high)

    def excess(self, value: float) -> float:
        """How far a value is past the constraint: above 0 where it is broken."""
        return max(self.low - value, value - self.high)


@dataclass(frozen=True)
class Goal:
    objectives: Sequence[Metric]
    examples: int
    """The most examples that one configuration gets."""
    trials: int | None = None
    finalists: int = 10
    seed: int = 0
    constraints: Sequence[Constraint] = ()
    least_gain: float = 1e-3
    """The share of the hypervolume that a further finalist must add, to be worth confirming."""
    population: float = np.inf
    """How many examples the true score is over. Only a recorded table has a finite number."""
    recorded: Mapping[str, int] = field(default_factory=dict)
    """In a recorded table, how many examples each configuration has."""
    batch: int = 1
    """The fewest examples whose decodes make whole batches."""
    weights: Sequence[float] = ()
    """With these, the goal is not a frontier but the one setting with the best weighted sum."""
    baseline: Records | None = None
    """The first baseline's records on the search examples, once it has them."""

    @cached_property
    def limits(self) -> list[Constraint]:
        """The constraints as plain values. Relative ones wait for the baseline."""
        if self.baseline is None:
            return [constraint for constraint in self.constraints if not constraint.is_relative]
        return [constraint.against(self.baseline) for constraint in self.constraints]

    @property
    def least_examples(self) -> int:
        """The fewest search examples on which a trial may become a finalist."""
        return min(self.examples, max(16, self.examples // 4))

    def blended(self, gains: Floats, best: Floats) -> Floats:
        """Under `weights`, turn gains [..., objective] into their sum as shares of `best`."""
        return (gains / best.clip(1e-12) @ self.weights)[..., None] if self.weights else gains

    def examples_for(self, point: Point) -> int:
        return min(self.examples, self.recorded.get(point.config, self.examples))

    def is_feasible(self, records: Records) -> bool:
        return all(c.excess(c.metric.value(records)) <= 0 for c in self.limits)


@dataclass(eq=False)
class Trial:
    number: int
    point: Point
    records: Records = field(default_factory=lambda: make_records(seconds=np.empty((0, 1))))
    """For the first so many search examples."""
    requested: int = 0
    """How many it will have once the work in flight is back."""
    error: str | None = None

    @property
    def examples(self) -> int:
        return len(self.records)

    @property
    def in_flight(self) -> bool:
        return self.requested > self.examples

    def values(self, metrics: Sequence[Metric]) -> list[float]:
        return [metric.value(self.records) for metric in metrics]
