"""A table of recorded decodes, and what is true of its settings over all of its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import moocore
import numpy as np

from search.space.domain import Domain, Point
from search.stats.metrics import METRICS, Floats, Metric, Records
from search.stats.pareto import Span, gains_within
from search.terms import SECONDS

OBJECTIVES = (METRICS["accuracy"], METRICS[SECONDS])


@dataclass(frozen=True)
class DecodeTable:
    domain: Domain
    records: Mapping[str, Records]
    """By configuration: a row for every search example of the table, NaN where it has none."""
    confirm: Mapping[str, Records] = field(default_factory=dict)
    """The same for the examples that are kept for confirmation."""

    def rows_of(self, point: Point) -> Records:
        records = self.records[point.config]
        present: Records = records[has_row(records)]
        return present

    def values(self, points: Sequence[Point]) -> Floats:
        """Return the objectives [point, objective], over all the search rows."""
        values = [[metric.value(self.rows_of(point)) for metric in OBJECTIVES] for point in points]
        return np.array(values).reshape(-1, len(OBJECTIVES))

    @cached_property
    def accuracy(self) -> Metric:
        """The metric of the table's scores."""
        return OBJECTIVES[0].seen_in(*self.records.values())

    @cached_property
    def slowest(self) -> Point:
        return self.domain.points[int(self._all_values[:, 1].argmax())]

    def share_found(self, points: Sequence[Point], span: float = 1.0) -> float:
        """Return some points' hypervolume within the span, as a share of the whole table's."""
        within = Span.below_best(self.accuracy, self._all_values[:, 0], span)

        def hypervolume(values: Floats) -> float:
            gains = gains_within(values, [self.accuracy, *OBJECTIVES[1:]], within)
            return float(moocore.hypervolume(gains, ref=[0, 0], maximise=True)) if len(gains) else 0

        whole = hypervolume(self._all_values)
        return hypervolume(self.values(points)) / whole if whole else 1.0

    def share_of_speed(self, point: Point | None, min_accuracy: float) -> float:
        """Divide a setting's speed by the best at that accuracy.

        It is 0 if over a point less accurate.
        """
        allowed = self._all_values[self._all_values[:, 0] >= min_accuracy - 1e-9, 1]
        if point is None:
            return float(not len(allowed))
        ((accuracy, seconds),) = self.values([point])
        if accuracy < min_accuracy - 0.01 - 1e-9:
            return 0.0
        return float(allowed.min(initial=seconds) / seconds)

    @cached_property
    def _all_values(self) -> Floats:
        return self.values(self.domain.points)


def has_row(records: Records) -> np.ndarray:
    return np.asarray(~np.isnan(records["correct"][:, 0]))
