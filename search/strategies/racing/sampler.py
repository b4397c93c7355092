"""Racing as an Optuna sampler: each batch of examples goes where it should gain the most.

An Optuna trial is one request: a setting, and the count of examples to take it to. The initial
design is a maximin sample of each entry, with a few examples for each point. After it, new and
paused settings compete for every batch by their knowledge gradient, and a count of examples grows
from n to max(n + 8, 1.5 n), rounded up to whole batches.

Where a setting needs its server restarted, that time counts among the examples of a request. So a
visit lasts at least as long as its restart, and a server is kept while that pays better.

Nothing depends on the size of the budget.
"""

from collections import Counter, deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from search.space.distributions import LABEL, Distributions
from search.space.domain import Domain, Point
from search.stats.metrics import Floats
from search.strategies.base import Request
from search.strategies.racing.beliefs import Beliefs
from search.strategies.racing.failures import FailureRisk
from search.strategies.racing.flat_ranges import FlatRanges
from search.strategies.racing.knowledge_gradient import knowledge_gradients
from search.strategies.racing.surrogate import Flags
from search.strategies.trial import Goal, Trial

FIRST_EXAMPLES = 8
_GROWTH = 1.5
_STARTS_PER_AXIS = 4
_FRUGALITY = 5  # With restarts, the initial design is so much smaller, and gains so much larger.
_MOST_CANDIDATES = 2000
_REQUESTS_PER_ROUND = 3
_NEAR_COPY = 0.1  # of an axis; one round never asks for two so close
_NEGLIGIBLE_GAIN = 2e-6  # of the hypervolume, for each example
_NEGLIGIBLE_MERIT = 5e-5  # the same for one pick, whose speed is only ever known to a few percent
_LEAST_IN_FLIGHT, _SHARE_IN_FLIGHT = 6, 0.15  # the share is of the requests that are back


class RacingSampler(BaseSampler):
    def __init__(
        self, domain: Domain, goal: Goal, trials: Sequence[Trial], rng: np.random.Generator
    ) -> None:
        self._goal, self._rng, self._space = goal, rng, Distributions(domain)
        points = {point.config: point for point in _candidates(domain, goal)}
        points |= {trial.point.config: trial.point for trial in reversed(trials)}
        self._points = list(points.values())
        self._rows = {config: row for row, config in enumerate(points)}
        self.beliefs = Beliefs(domain, goal, self._points)
        self._risk = FailureRisk(self.beliefs.geometry, self.beliefs.codes)
        self._flat = FlatRanges(self.beliefs)
        self._limits = np.array([goal.examples_for(point) for point in self._points], dtype=float)
        self._requested = np.zeros(len(points))
        self._is_new = np.ones(len(points), dtype=bool)
        self._nearest_started = np.full(len(points), np.inf)
        self._newly_started: list[int] = []
        self.measured: dict[int, Trial] = {}
        self._queue: deque[int] = deque()
        self._awaits_result, self._results = False, 0
        self._labels = self.beliefs.codes[:, 0].astype(int)
        starts = _STARTS_PER_AXIS * (np.array([len(axes) for axes in domain.axes.values()]) + 1)
        self._starts = np.maximum(starts * min((goal.trials or np.inf) / 2 / starts.sum(), 1), 1)
        keys = np.array([goal.restarts.key(point) for point in self._points])
        self._needs_server, self._servers = keys != "", np.unique(keys, return_inverse=True)[1]
        self._running: deque[int] = deque(maxlen=goal.restarts.workers)
        if self._needs_server.any():
            self._starts = np.maximum(self._starts / _FRUGALITY, 1)
        self._values: dict[str, Any] = {}
        self.returned: Trial | None = None
        """Whose records the next `tell` is of. Optuna's own values are only their means."""
        for trial in trials:
            if trial.point is points[trial.point.config]:
                self.observe(trial)

    def plan(self, examples_left: float, may_start: bool) -> Request | None:
        """Decide what the next `ask` returns, since Optuna cannot answer "nothing yet"."""
        counts, batch = self.beliefs.counts, self._goal.batch
        is_open = (self._requested == counts) & (counts < self._limits)
        is_open &= (may_start | ~self._is_new) & ~self._flat.inside()
        is_open &= ~self._risk.avoided(is_open & self._is_new)
        if self._needs_server.any() and self._in_flight >= self._goal.restarts.workers:
            return None  # The next choice waits, since it may be to stay with a running server.
        row = (
            self._choose(is_open, has_budget=bool(np.isfinite(examples_left)))
            if examples_left >= 1
            else None
        )
        if row is None:
            return None
        if np.isfinite(examples_left) and examples_left > batch:
            examples_left -= examples_left % batch
        examples = int(min(self._next_counts(counts)[row], counts[row] + examples_left))
        self._claim(row, examples)
        if self._servers[row] in self._running:
            self._running.remove(self._servers[row])
        self._running.append(self._servers[row])
        point = self._points[row]
        self._values = {self._space.name(point.label, n): v for n, v in point.parameters.items()}
        self._values |= {LABEL: point.label} if self._space.is_conditional else {}
        return Request(point, examples)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {}  # the axes depend on the label, so each is asked for by itself

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """Return the planned setting's value or, for an axis that it does not use, any."""
        kind: Any = param_distribution
        unused = kind.choices[0] if isinstance(kind, CategoricalDistribution) else kind.low
        return self._values.get(param_name, unused)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        assert self.returned is not None
        self.observe(self.returned)

    def observe(self, trial: Trial) -> None:
        row = self._rows[trial.point.config]
        self._claim(row, trial.examples)
        self._awaits_result, self._results = False, self._results + 1
        self._limits[row] = 0 if trial.error else self._goal.examples_for(trial.point)
        if trial.error or trial.examples:
            self._risk.record(row, failed=bool(trial.error))
        if trial.error:
            self.measured.pop(row, None)
        elif trial.examples:
            self.measured[row] = trial
            self.beliefs.record(row, trial)
            if trial.examples == self._limits[row]:
                self._flat.record(row, trial)

    def _choose(self, is_open: Flags, has_budget: bool) -> int | None:
        counts = self.beliefs.counts
        unmeasured = is_open & (counts == 0)
        if (cut_short := unmeasured & ~self._is_new).any():  # started by an earlier launch
            return int(cut_short.argmax())
        started = np.bincount(self._labels, ~self._is_new & (self._limits > 0), len(self._starts))
        if (lagging := np.where(unmeasured, (started / self._starts)[self._labels], 1)).min() < 1:
            return self._furthest(lagging == lagging.min())
        # However many workers there are, only so much is ordered before results can guide it.
        least = _LEAST_IN_FLIGHT
        if self._goal.batch >= FIRST_EXAMPLES:  # A request is then one batch, for one worker.
            least = max(least, min(self._goal.restarts.workers + 1, 3 * least))
        if (in_flight := self._in_flight) >= max(least, _SHARE_IN_FLIGHT * self._results):
            return None
        while self._queue and not is_open[self._queue[0]]:
            self._queue.popleft()
        if not self._queue and is_open.any() and self.measured and not self._awaits_result:
            wanted = max(_REQUESTS_PER_ROUND, in_flight // 3)  # many workers need many at a time
            wanted = 1 if self._needs_server.any() else wanted
            self._queue.extend(self._most_valuable(is_open, has_budget, wanted))
            self._awaits_result = not self._queue
        return self._queue.popleft() if self._queue else None

    @property
    def _in_flight(self) -> int:
        return int(((self._requested > self.beliefs.counts) & (self._limits > 0)).sum())

    def _restart_costs(self) -> Floats:
        """Return the examples that each candidate's restart would take the time of."""
        needs_restart = self._needs_server & ~np.isin(self._servers, self._running)
        return np.where(needs_restart, self._goal.restarts.examples, 0.0)

    def _furthest(self, among: Flags) -> int:
        """Choose the candidate that is furthest from every one started."""
        # Only the initial design needs these distances, so a long run resumes without them.
        while self._newly_started:
            gaps = self.beliefs.distances([self._newly_started.pop()]).sum(0)[0]
            self._nearest_started = np.minimum(self._nearest_started, gaps)
        return int(np.where(among, self._nearest_started, -1).argmax())

    def _most_valuable(self, is_open: Flags, has_budget: bool, wanted: int) -> list[int]:
        """Choose the next few candidates by their knowledge gradients.

        Those with next to nothing to gain are passed over, so that the search ends when nothing is
        left to learn. One that is limited by its trials alone still starts that many, unless each
        costs a restart.
        """
        counts = self.beliefs.counts
        step = self._next_counts(counts)
        plans = [step, np.minimum(counts + 3 * (step - counts), self._limits), self._limits]
        is_measured = (counts > 0) & (self._limits > 0)
        gradients = knowledge_gradients(
            self.beliefs,
            self._requested,
            plans,
            self._restart_costs(),
            is_open,
            is_measured,
            self._rng,
        )
        negligible = _NEGLIGIBLE_MERIT if self._goal.weights else _NEGLIGIBLE_GAIN
        negligible *= _FRUGALITY if self._needs_server.any() else 1
        may_pass_over = has_budget | ~self._is_new | self._needs_server
        gradients[(gradients < negligible) & may_pass_over] = -1
        chosen: list[int] = []
        while len(chosen) < wanted and gradients.max() >= 0:
            chosen.append(int(gradients.argmax()))
            gradients[self.beliefs.distances(chosen[-1:]).sum(0)[0] < _NEAR_COPY] = -1
        return chosen

    def _next_counts(self, counts: Floats) -> Floats:
        wanted = np.maximum(counts + FIRST_EXAMPLES, np.ceil(counts * _GROWTH))
        wanted = np.maximum(wanted, counts + self._restart_costs())
        batch = self._goal.batch
        return np.asarray(np.minimum(np.ceil(wanted / batch) * batch, self._limits))

    def _claim(self, row: int, examples: int) -> None:
        if self._is_new[row]:
            self._newly_started.append(row)
        self._is_new[row], self._requested[row] = False, examples


def _candidates(domain: Domain, goal: Goal) -> list[Point]:
    """Shuffle the points. Of too many, keep a sample in which a small entry stays whole."""
    listed, seen = domain.distinct, Counter[str]()
    shuffled = [listed[i] for i in np.random.default_rng(goal.seed).permutation(len(listed))]
    ranks = []
    for point in shuffled:
        ranks.append(seen[point.label])
        seen[point.label] += 1
    kept = np.argsort(ranks, kind="stable")[: max(_MOST_CANDIDATES, 2 * (goal.trials or 0))]
    return [shuffled[i] for i in sorted(kept)]
