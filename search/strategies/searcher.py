"""The search itself: it hands out work and takes results. It does no I/O, so replay shares it."""

import math
from collections.abc import Iterable

from threadpoolctl import ThreadpoolController

from search.space.domain import Domain, Point
from search.stats.metrics import Records
from search.strategies import make_strategy
from search.strategies.trial import Goal, Trial


class Searcher:
    def __init__(
        self,
        strategy: str,
        domain: Domain,
        goal: Goal,
        restored: Iterable[tuple[Point, Records]] = (),
    ) -> None:
        self.goal = goal
        self.trials: list[Trial] = []
        self.failures = 0
        self.ordered = 0
        """Examples asked for, over all configurations, and not given up on."""
        self.measured = 0
        self.seconds = 0.0
        """What the measured examples took."""
        self._by_key: dict[str, Trial] = {}
        self._payer: dict[str, Trial] = {}
        for point, records in restored:
            trial = self._trial(point)
            self._order(trial, len(records))
            self._receive(trial, records)
        self._strategy = make_strategy(strategy, domain, goal, self.trials)
        # A pool of threads for small matrices gains nothing, and would disturb workers' timings.
        self._threads = ThreadpoolController()

    @property
    def wave(self) -> int:
        return self._strategy.wave

    def ask(self, room: float = math.inf) -> Trial | None:
        """A trial that now wants `requested` examples, at a cost of at most `room` more."""
        limit = self.goal.trials
        may_start = limit is None or len(self.trials) - self.failures < limit
        with self._threads.limit(limits=1):
            request = self._strategy.propose(room, may_start)
        if request is None:
            return None
        trial = self._trial(request.point)
        self._order(trial, request.examples)
        return trial

    def tell(self, trial: Trial, records: Records) -> None:
        """Give a trial all its records so far."""
        self._receive(trial, records)
        self._strategy.observe(trial)

    def fail(self, trial: Trial, reason: str) -> None:
        self._order(trial, trial.examples)
        trial.error = reason
        self.failures += 1
        self._strategy.observe(trial)

    def finalists(self) -> list[Trial]:
        with self._threads.limit(limits=1):
            return self._strategy.finalists()

    def complete(self, trial: Trial) -> None:
        """Ask for the rest of a paused trial's examples."""
        self._order(trial, self.goal.examples)

    def _trial(self, point: Point) -> Trial:
        if point.key not in self._by_key:
            trial = self._by_key[point.key] = Trial(len(self.trials), point)
            self.trials.append(trial)
            self._payer.setdefault(point.config, trial)
        return self._by_key[point.key]

    def _order(self, trial: Trial, examples: int) -> None:
        if self._payer[trial.point.config] is trial:
            self.ordered += examples - trial.requested
        trial.requested = examples

    def _receive(self, trial: Trial, records: Records) -> None:
        if self._payer[trial.point.config] is trial:
            self.measured += len(records) - trial.examples
            self.seconds += float(records["seconds"][trial.examples :].sum())
        trial.records = records
