"""Racing: each batch of examples goes where it is most likely to move the frontier.

The initial design is a maximin sample, with a few examples for each point. After it, new and
paused settings compete for every batch by their knowledge gradient, and a count of examples grows
from n to max(n + 8, 1.5 n), rounded up to whole batches.

Nothing waits for work in flight, and nothing depends on the size of the budget.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from search.space.domain import Domain
from search.stats.metrics import Floats
from search.stats.pareto import best_subset, coverage
from search.strategies.base import Request, Strategy
from search.strategies.racing.beliefs import Beliefs
from search.strategies.racing.knowledge_gradient import knowledge_gradients
from search.strategies.trial import Goal, Trial

_FIRST_EXAMPLES = 8
_GROWTH = 1.5
_STARTS_PER_AXIS = 4
_MOST_CANDIDATES = 2000
_REQUESTS_PER_ROUND = 3
_NEAR_COPY = 0.1  # of an axis; one round never asks for two so close
_NEGLIGIBLE_GAIN = 2e-6  # of the hypervolume, for each example
_MOST_CONTENDERS = 400
_LEAST_CHANCE_FEASIBLE = 1 / 3


class Racing(Strategy):
    def __init__(self, domain: Domain, goal: Goal, trials: Sequence[Trial]) -> None:
        super().__init__(domain, goal, trials)
        listed = domain.distinct
        order = np.random.default_rng(goal.seed).permutation(len(listed))
        order = order[: max(_MOST_CANDIDATES, 2 * (goal.trials or 0))]
        points = {listed[i].config: listed[i] for i in order}
        points |= {trial.point.config: trial.point for trial in reversed(trials)}
        self._points = list(points.values())
        self._rows = {config: row for row, config in enumerate(points)}
        self._beliefs = Beliefs(domain, goal, self._points)
        self._limits = np.array([goal.examples_for(point) for point in self._points], dtype=float)
        self._requested = np.zeros(len(points))
        self._is_new = np.ones(len(points), dtype=bool)
        self._nearest_started = np.full(len(points), np.inf)
        self._newly_started: list[int] = []
        self._measured: dict[int, Trial] = {}
        self._queue: deque[int] = deque()
        self._awaits_result = False
        self._starts = _STARTS_PER_AXIS * sum(len(axes) + 1 for axes in domain.axes.values())
        if goal.trials:
            self._starts = min(self._starts, goal.trials // 2)
        for trial in trials:
            if trial.point is points[trial.point.config]:
                self._claim(self._rows[trial.point.config], trial.examples)
                self.observe(trial)

    def propose(self, room: float, may_start: bool) -> Request | None:
        counts = self._beliefs.counts
        is_open = (self._requested == counts) & (counts < self._limits)
        is_open &= may_start | ~self._is_new
        row = self._choose(is_open, stops_early=np.isinf(room)) if room >= 1 else None
        if row is None:
            return None
        if np.isfinite(room) and room > self.goal.batch:
            room -= room % self.goal.batch
        examples = int(min(self._next_counts(counts)[row], counts[row] + room))
        self._claim(row, examples)
        return Request(self._points[row], examples)

    def observe(self, trial: Trial) -> None:
        row = self._rows[trial.point.config]
        self._requested[row], self._awaits_result = trial.examples, False
        if trial.error:
            self._limits[row] = 0
            self._measured.pop(row, None)
        elif trial.examples:
            self._measured[row] = trial
            self._beliefs.record(row, trial)

    def finalists(self) -> list[Trial]:
        """Choose greedily the set of largest expected hypervolume, which hedges near ties."""
        if not self._measured:
            return []
        rng = np.random.default_rng(self.goal.seed)
        rows = sorted(self._measured, key=lambda row: -self._beliefs.counts[row])[:_MOST_CONTENDERS]
        draws = self._beliefs.draw_gains(rows, 256, rng)
        draws[:, draws.any(-1).mean(0) < _LEAST_CHANCE_FEASIBLE] = 0
        chosen = best_subset(coverage(draws, 16, rng), self.goal.finalists, self.goal.least_gain)
        return [self._measured[rows[i]] for i in chosen]

    def _choose(self, is_open: NDArray[np.bool_], stops_early: bool) -> int | None:
        unmeasured = is_open & (self._beliefs.counts == 0)
        if (cut_short := unmeasured & ~self._is_new).any():  # started by an earlier launch
            return int(cut_short.argmax())
        if unmeasured.any() and (not self._measured or (~self._is_new).sum() < self._starts):
            return self._furthest(unmeasured)
        while self._queue and not is_open[self._queue[0]]:
            self._queue.popleft()
        if not self._queue and is_open.any() and self._measured and not self._awaits_result:
            self._queue.extend(self._most_valuable(is_open, stops_early))
            self._awaits_result = not self._queue
        return self._queue.popleft() if self._queue else None

    def _furthest(self, among: NDArray[np.bool_]) -> int:
        """Choose the candidate that is furthest from every one started."""
        # Only the initial design needs these distances, so a long run resumes without them.
        while self._newly_started:
            gaps = self._beliefs.distances([self._newly_started.pop()]).sum(0)[0]
            self._nearest_started = np.minimum(self._nearest_started, gaps)
        return int(np.where(among, self._nearest_started, -1).argmax())

    def _most_valuable(self, is_open: NDArray[np.bool_], stops_early: bool) -> list[int]:
        """Choose the next few candidates by their knowledge gradients.

        `stops_early` is for a search with no budget, which drops those with little left to gain.
        """
        counts = self._beliefs.counts
        step = self._next_counts(counts)
        plans = [step, np.minimum(counts + 3 * (step - counts), self._limits), self._limits]
        is_measured = (counts > 0) & (self._limits > 0)
        gradients = knowledge_gradients(
            self._beliefs, self._requested, plans, is_open, is_measured, self.rng
        )
        if stops_early:
            gradients[(gradients < _NEGLIGIBLE_GAIN) & ~self._is_new] = -1
        in_flight = int((self._requested > counts).sum())  # many workers need many at a time
        chosen: list[int] = []
        while len(chosen) < max(_REQUESTS_PER_ROUND, in_flight // 3) and gradients.max() >= 0:
            chosen.append(int(gradients.argmax()))
            gradients[self._beliefs.distances(chosen[-1:]).sum(0)[0] < _NEAR_COPY] = -1
        return chosen

    def _next_counts(self, counts: Floats) -> Floats:
        wanted = np.maximum(counts + _FIRST_EXAMPLES, np.ceil(counts * _GROWTH))
        batch = self.goal.batch
        return np.asarray(np.minimum(np.ceil(wanted / batch) * batch, self._limits))

    def _claim(self, row: int, examples: int) -> None:
        if self._is_new[row]:
            self._newly_started.append(row)
        self._is_new[row], self._requested[row] = False, examples
