"""Finds the stretches of an axis along which nothing changes, so that racing leaves them alone.

A Gaussian process always allows that the next value is a little better. Where two settings got the
same score on every example at the same speed, those between them have nothing to teach.
"""

from collections.abc import Sequence

import numpy as np

from search.stats.metrics import Metric
from search.strategies.racing.beliefs import Beliefs
from search.strategies.racing.surrogate import Flags
from search.strategies.trial import Trial

_SAME_COST = 0.02
_FEWEST_EXAMPLES, _MOST_COMPARED = 32, 200


class FlatRanges:
    def __init__(self, beliefs: Beliefs) -> None:
        self._beliefs = beliefs
        self._complete: dict[int, Trial] = {}
        self._compared = 0
        self._inside: Flags = np.zeros(len(beliefs.codes), dtype=bool)

    def record(self, row: int, trial: Trial) -> None:
        """Take in a trial that has all its examples."""
        if trial.examples >= _FEWEST_EXAMPLES and len(self._complete) < _MOST_COMPARED:
            self._complete[row] = trial

    def inside(self) -> Flags:
        """Mark the candidates that lie between two settings with the same results."""
        beliefs, rows, first = self._beliefs, list(self._complete), self._compared
        if first == len(rows):
            return self._inside
        self._compared, gaps = len(rows), beliefs.distances(rows[first:], rows)
        metrics = [surrogate.metric for surrogate in beliefs.surrogates]
        for new, old in np.argwhere(np.count_nonzero(gaps, axis=0) == 1).tolist():
            ends = [rows[first + new], rows[old]]
            one, other = (self._complete[row] for row in ends)
            if old < first + new and _are_level(one, other, metrics):
                detours = beliefs.distances(ends).sum(1) - gaps[:, new, old, None]
                self._inside |= (detours < 1e-9).all(0)
        return self._inside


def _are_level(first: Trial, second: Trial, metrics: Sequence[Metric]) -> bool:
    return all(
        np.array_equal(metric.terms(first.records)[0], metric.terms(second.records)[0])
        if metric.is_score
        else np.isclose(metric.value(first.records), metric.value(second.records), _SAME_COST, 0)
        for metric in metrics
    )
