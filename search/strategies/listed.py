"""Strategies that go down a list, whatever the results."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from search.space.domain import Point
from search.strategies.base import WholeTrials
from search.strategies.trial import Goal, Trial

_WAVE = 128


def _in_order(goal: Goal, points: list[Point]) -> Iterator[Point]:
    """Go through the points, but finish with each server, as far as the trials will reach."""
    reach = goal.trials or len(points)
    return iter([*goal.restarts.by_server(points[:reach]), *points[reach:]])


class Grid(WholeTrials):
    """Every point, as written. One that decodes like an earlier one shares its decodes."""

    wave = _WAVE

    @cached_property
    def _queue(self) -> Iterator[Point]:
        restored = {trial.point.key for trial in self.trials}
        return _in_order(self.goal, [p for p in self.domain.points if p.key not in restored])

    def new_point(self) -> Point | None:
        return next(self._queue, None)

    def finalists(self, least: int = 1) -> list[Trial]:
        """Choose as usual, but keep every cell of a grid that has no more points than finalists."""
        trials = self.contenders()
        return trials if len(self.domain.distinct) <= self.goal.finalists else super().finalists()


class Random(WholeTrials):
    """Uniform draws with no repeats."""

    wave = _WAVE

    @cached_property
    def _queue(self) -> Iterator[Point]:
        # From the seed alone, so that a resumed search goes on as an undisturbed one would.
        points = self.domain.distinct
        order = np.random.default_rng(self.goal.seed).permutation(len(points))
        return _in_order(
            self.goal, [points[i] for i in order if points[i].config not in self.tried]
        )

    def new_point(self) -> Point | None:
        return next(self._queue, None)
