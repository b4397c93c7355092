"""What a search is after, and what it has measured so far."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from search.space.domain import Point
from search.stats.metrics import Metric, Records, make_records


@dataclass(frozen=True)
class Constraint:
    metric: Metric
    low: float = -np.inf
    high: float = np.inf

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

    def examples_for(self, point: Point) -> int:
        return min(self.examples, self.recorded.get(point.config, self.examples))

    def allows(self, metrics: Mapping[str, float]) -> bool:
        return all(c.excess(metrics[c.metric.name]) <= 0 for c in self.constraints)

    def is_feasible(self, records: Records) -> bool:
        return self.allows({c.metric.name: c.metric.value(records) for c in self.constraints})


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
        return self.error is None and self.requested > self.examples

    def values(self, metrics: Sequence[Metric]) -> list[float]:
        return [metric.value(self.records) for metric in metrics]
