"""What a search is after, and what it has measured so far."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from search.space.domain import Point
from search.stats.constraints import Constraint
from search.stats.metrics import Floats, Metric, Records, make_records
from search.stats.pareto import Span, first_score
from search.strategies.restarts import Restarts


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
    span: float = 1.0
    """The frontier is sought within this much of the best score."""
    restarts: Restarts = field(default_factory=Restarts)

    @cached_property
    def limits(self) -> list[Constraint]:
        """The constraints as plain values. Relative ones wait for the baseline."""
        if self.baseline is None:
            return [constraint for constraint in self.constraints if not constraint.is_relative]
        return [constraint.against(self.baseline) for constraint in self.constraints]

    @property
    def least_examples(self) -> int:
        """The fewest search examples on which a trial may become a finalist."""
        return min(self.examples, max(16, self.examples // 4 if self.constraints else 0))

    def blended(self, gains: Floats, best: Floats) -> Floats:
        """Under `weights`, turn gains [..., objective] into their sum as shares of `best`."""
        return (gains / best.clip(1e-12) @ self.weights)[..., None] if self.weights else gains

    def span_of(self, values: Floats) -> Span | None:
        """Find the range of scores that counts, from measured values [setting, objective]."""
        if self.weights or (place := first_score(self.objectives)) is None:
            return None
        return Span.below_best(self.objectives[place], values[:, place], self.span)

    def examples_for(self, point: Point) -> int:
        return min(self.examples, self.recorded.get(point.config, self.examples))

    def is_feasible(self, records: Records) -> bool:
        return self.excess(records) <= 0

    def excess(self, records: Records) -> float:
        """Return how far a setting is past the constraint that it breaks most."""
        return max((c.excess(c.metric.value(records)) for c in self.limits), default=-np.inf)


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
        return [float(metric.or_worst(metric.value(self.records))) for metric in metrics]
