"""Runs a search over recorded decodes. It sees only the rows that it pays for."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import moocore
import numpy as np

from search.space.domain import Domain, Point
from search.stats.metrics import METRICS, Metric, Records
from search.stats.pareto import as_gains
from search.strategies.searcher import Searcher
from search.strategies.trial import Constraint, Goal, Trial

OBJECTIVES = (METRICS["accuracy"], METRICS["tokens_per_second"])
WHOLE_TRIAL_EXAMPLES = 32


@dataclass(frozen=True)
class DecodeTable:
    domain: Domain
    records: Mapping[str, Records]
    """By configuration: a row for every example of the table, NaN where it has none."""

    def rows_of(self, point: Point) -> Records:
        records = self.records[point.config]
        present: Records = records[~np.isnan(records["seconds"][:, 0])]
        return present

    def values(self, points: Sequence[Point]) -> np.ndarray:
        """The objectives [point, objective], over the whole table."""
        values = [[metric.value(self.rows_of(point)) for metric in OBJECTIVES] for point in points]
        return np.array(values).reshape(-1, len(OBJECTIVES))

    def share_found(self, points: Sequence[Point]) -> float:
        """The hypervolume of some points, from the origin, as a share of the whole table's."""
        return self._hypervolume(points) / self._whole if self._whole else 1.0

    @cached_property
    def accuracy(self) -> Metric:
        """The metric of the table's scores."""
        return OBJECTIVES[0].seen_in(*self.records.values())

    def share_of_speed(self, point: Point | None, min_accuracy: float) -> float:
        """Its speed over the best with that accuracy, up to 1. It is 0 if over a point short."""
        values = self.values(self.domain.points)
        best = values[values[:, 0] >= min_accuracy, 1].max(initial=0.0)
        if point is None:
            return float(not best)
        ((accuracy, speed),) = self.values([point])
        return 0.0 if accuracy < min_accuracy - 0.01 else float(speed / max(best, speed))

    @cached_property
    def _whole(self) -> float:
        return self._hypervolume(self.domain.points)

    def _hypervolume(self, points: Sequence[Point]) -> float:
        if not points:
            return 0.0
        gains = as_gains(self.values(points), [self.accuracy, *OBJECTIVES[1:]])
        return float(moocore.hypervolume(gains, ref=[0, 0], maximise=True))


@dataclass(frozen=True)
class ReplayResult:
    decodes: int
    frontier: list[Point]
    passes: float
    """The forward passes of those decodes, with none shared. 0 if the table has no count."""
    recommended: Point | None = None
    """Under `min_accuracy`, the setting that is expected to be the fastest that has it."""


def replay(
    table: DecodeTable,
    budgets: Sequence[float],
    strategy: str,
    seed: int,
    examples: int | None = None,
    min_accuracy: float | None = None,
    workers: int = 1,
    trials: int | None = None,
) -> Iterator[ReplayResult]:
    """One search, and what it would return as it reaches each of the rising `budgets`.

    `examples` is the most that one setting gets. The seed also shuffles their order.
    With several `workers`, that many requests may be out at once, and come back in order.
    """
    present = {config: ~np.isnan(rows["seconds"][:, 0]) for config, rows in table.records.items()}
    popularity = np.sum(list(present.values()), 0)
    shuffled = np.random.default_rng(seed).permutation(len(popularity))
    order = shuffled[
        np.argsort(-popularity[shuffled], kind="stable")
    ]  # keeps a ragged table paired
    recorded = {config: int(has.sum()) for config, has in present.items()}
    most = max(recorded.values())
    if examples is None:
        examples = most if strategy == "auto" else int(min(WHOLE_TRIAL_EXAMPLES, budgets[0]))
    goal = Goal(OBJECTIVES, min(examples, most), trials, seed=seed, least_gain=0)
    goal = replace(goal, population=most, recorded=recorded)
    if min_accuracy is not None:
        accuracy, speed = OBJECTIVES
        goal = replace(goal, objectives=[speed], weights=[1.0])
        goal = replace(goal, constraints=[Constraint(accuracy, min_accuracy - 1e-9)])
    searcher, out = Searcher(strategy, table.domain, goal), deque[Trial]()
    for budget in budgets:
        while True:
            while len(out) < workers and (trial := searcher.ask(budget - searcher.ordered)):
                out.append(trial)
            if not out:
                break
            trial = out.popleft()
            config = trial.point.config
            paid_for = order[present[config][order]][: trial.requested]
            searcher.tell(trial, table.records[config][paid_for])
        least = 1 if min_accuracy is None else goal.least_examples
        found = [trial.point for trial in searcher.finalists(least=least)]
        best = None if min_accuracy is None else next(iter(found), None)
        yield ReplayResult(searcher.ordered, found, sum(map(_passes, searcher.trials)), best)


def _passes(trial: Trial) -> float:
    is_counted = "forward_passes" in (trial.records.dtype.names or ())
    return float(trial.records["forward_passes"].sum()) if is_counted else 0.0
