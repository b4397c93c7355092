"""Racing: each batch of examples goes where it is most likely to move the frontier.

After a spread of short starts, every candidate, new or paused, is valued by its knowledge
gradient: the hypervolume that we expect to gain by learning its score on more examples, for
each example that this costs. No step waits for work in flight.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from search.frontier import best_subset, coverage, rays, reach
from search.metrics import Floats
from search.space.domain import Domain
from search.strategies.base import Request, Strategy
from search.strategies.beliefs import Beliefs
from search.trials import Goal, Trial

_FIRST_EXAMPLES = 8
_GROWTH = 1.5
_STARTS_PER_AXIS = 4
_MOST_CANDIDATES = 5000
_SHORTLIST, _RAYS, _OUTCOMES = 128, 32, 32
_NEGLIGIBLE_GAIN = 2e-6  # of the hypervolume, for each example
_BOLD, _BATCH, _NEW = 1.0, 3, 1.0


class Racing(Strategy):
    def __init__(self, domain: Domain, goal: Goal, trials: Sequence[Trial]) -> None:
        super().__init__(domain, goal, trials)
        listed = domain.distinct
        order = self.rng.permutation(len(listed))[: max(_MOST_CANDIDATES, 2 * (goal.trials or 0))]
        points = {listed[i].config: listed[i] for i in order}
        points |= {trial.point.config: trial.point for trial in reversed(trials)}
        self._points = list(points.values())
        self._rows = {config: row for row, config in enumerate(points)}
        self._beliefs = Beliefs(domain, goal, self._points)
        self._limits = np.array([goal.examples_for(point) for point in self._points], dtype=float)
        self._requested = np.zeros(len(points))
        self._tried: dict[int, Trial] = {}
        self._queue: deque[int] = deque()
        axes = sum(map(len, domain.axes.values())) + len(domain.axes)
        self._starts = min(_STARTS_PER_AXIS * axes, ((goal.trials or 10**9) + 1) // 2)
        self._isolation = np.full(len(points), np.inf)
        for trial in trials:
            if trial.point is points[trial.point.config]:
                self._claim(self._rows[trial.point.config], trial.examples)
                self.observe(trial)

    def propose(self, room: float, may_start: bool) -> Request | None:
        counts = self._beliefs.counts
        is_new = np.ones(len(counts), dtype=bool)
        is_new[list(self._tried)] = False
        is_open = (self._requested == counts) & (counts < self._limits) & (may_start | ~is_new)
        if room < 1 or not is_open.any():
            return None
        unmeasured = is_open & (counts == 0)
        if (unmeasured & ~is_new).any():  # started by an earlier launch, which was cut short
            row = int((unmeasured & ~is_new).argmax())
        elif unmeasured.any() and (
            np.count_nonzero(self._requested) < self._starts or not counts.any()
        ):
            row = int(np.where(unmeasured, self._isolation, -1).argmax())
        else:
            while self._queue and not is_open[self._queue[0]]:
                self._queue.popleft()
            if not self._queue:
                self._queue.extend(self._most_valuable(is_open, room))
            if not self._queue:
                return None
            row = self._queue.popleft()
        examples = int(min(self._next_counts(counts)[row], counts[row] + room))
        self._claim(row, examples)
        return Request(self._points[row], examples)

    def observe(self, trial: Trial) -> None:
        row = self._rows[trial.point.config]
        self._tried[row] = trial
        self._requested[row] = trial.examples
        if trial.examples:
            self._beliefs.record(row, trial)
        if trial.error:
            self._limits[row] = 0

    def finalists(self) -> list[Trial]:
        rng = np.random.default_rng(self.goal.seed)
        rows = [row for row, trial in self._tried.items() if trial.examples and not trial.error]
        if not rows:
            return []
        rows = sorted(rows, key=lambda row: -self._beliefs.counts[row])[:400]
        draws = self._beliefs.draw_gains(rows, 256, rng)
        chosen = best_subset(coverage(draws, 16, rng), self.goal.finalists)
        return [self._tried[rows[i]] for i in chosen]

    def _claim(self, row: int, examples: int) -> None:
        if not self._requested[row]:
            self._isolation = np.minimum(self._isolation, self._beliefs.distances([row]).sum(0)[0])
        self._requested[row] = examples

    def _next_counts(self, counts: Floats) -> Floats:
        wanted = np.maximum(counts + _FIRST_EXAMPLES, np.ceil(counts * _GROWTH))
        return np.minimum(wanted, self._limits)

    def _most_valuable(self, is_open: np.ndarray, room: float) -> list[int]:
        beliefs, counts = self._beliefs, self._beliefs.counts
        posteriors = beliefs.posteriors(self._requested)
        means = np.stack([posterior.mean for posterior in posteriors])
        variances = np.stack([posterior.variance for posterior in posteriors]) * _BOLD**2
        gains, feasible = beliefs.gains(means, variances)
        unit = np.maximum(gains.max(0), 1e-12)
        directions = rays(1, _RAYS, gains.shape[1], self.rng)[0]

        def utility(means: Floats, variances: Floats) -> Floats:
            gains, feasible = beliefs.gains(means, variances)
            return reach((gains / unit)[..., None, :], directions) * feasible[..., None]

        now = utility(means, variances)  # [candidate, ray]
        held = np.where(((counts > 0) & (self._limits > 0))[:, None], now, 0)
        second, first = np.partition(np.pad(held, ((1, 0), (0, 0))), -2, 0)[-2:]
        rivals = np.where(held == first, second, first)

        signs = np.array([1.0 if s.metric.maximise else -1.0 for s in beliefs.surrogates])[:, None]
        hope = (
            utility(means + 2 * signs * np.sqrt(variances), variances) / np.maximum(first, 1e-12)
        ).max(1)
        rows = np.argsort(-np.where(is_open, hope, -1))[: min(_SHORTLIST, is_open.sum())]
        means, variances, rivals, counts = (
            means[:, rows],
            variances[:, rows],
            rivals[rows],
            counts[rows],
        )

        quantiles = ndtri((np.arange(_OUTCOMES) + 0.5) / _OUTCOMES)
        luck = np.stack([self.rng.permutation(quantiles) for _ in posteriors])[:, None]
        step = self._next_counts(beliefs.counts)[rows]
        value = np.zeros(len(rows))
        for after in (
            step,
            np.minimum(3 * step - 2 * counts, self._limits[rows]),
            self._limits[rows],
        ):
            removed = np.stack(
                [
                    s.variance_removed(v, counts, after)
                    for s, v in zip(beliefs.surrogates, variances, strict=True)
                ]
            )
            left = np.maximum(variances - removed, 1e-12)[..., None]
            outcomes = utility(means[..., None] + np.sqrt(removed)[..., None] * luck, left)
            expected = np.maximum(outcomes, rivals[:, None]).mean(1)
            already = np.where((counts > 0)[:, None], np.maximum(outcomes.mean(1), rivals), rivals)
            value = np.maximum(value, (expected - already).mean(1) / (after - counts))
        value = value / max(first.mean(), 1e-12) * np.where(counts == 0, _NEW, 1)
        if np.isinf(room):
            value[(value < _NEGLIGIBLE_GAIN) & (counts > 0)] = -1
        best = np.argsort(-value, kind="stable")[:_BATCH]
        return [int(rows[i]) for i in best if value[i] >= 0]
