"""The search itself: it hands out work and takes results. It does no I/O, so replay shares it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from threadpoolctl import ThreadpoolController

from search.space.domain import Domain, Point
from search.stats.metrics import Records
from search.strategies import make_strategy
from search.strategies.base import Strategy
from search.strategies.trial import Goal, Trial


class Restored(NamedTuple):
    """A trial of an earlier launch."""

    point: Point
    records: Records
    error: str | None = None


@dataclass(eq=False)
class FrontierSearch:
    """The search for one frontier."""

    name: str
    domain: Domain
    strategy: Strategy = field(init=False)
    trials: list[Trial] = field(default_factory=list)
    failures: int = 0
    ordered: int = 0
    """The examples that were ordered for all its configurations, less those that failed."""
    measured: int = 0
    seconds: float = 0.0
    """The measured or modelled time of those examples."""
    first_trial_by_config: dict[str, Trial] = field(default_factory=dict)
    """For each configuration, the first trial that has it."""


class Searcher:
    def __init__(
        self,
        strategy: str,
        domains: Domain | Mapping[str, Domain],
        goal: Goal,
        restored: Iterable[Restored] = (),
    ) -> None:
        """Search one domain, or several by label. `goal` is that of each."""
        self._strategy = strategy
        self.trials: list[Trial] = []
        named = {"": domains} if isinstance(domains, Domain) else domains
        self.frontiers = [FrontierSearch(name, domain) for name, domain in named.items()]
        self._frontier_of = {
            label: frontier for frontier in self.frontiers for label in frontier.domain.axes
        }
        self._by_key: dict[str, Trial] = {}
        for point, records, error in restored:
            trial = self._trial(point)
            self._receive(trial, records)
            self._set_error(trial, error)
        self.aim_at(goal)
        # A pool of threads for small matrices gains nothing, and would disturb workers' timings.
        self._threads = ThreadpoolController()

    @property
    def ordered(self) -> int:
        return sum(frontier.ordered for frontier in self.frontiers)

    def aim_at(self, goal: Goal) -> None:
        """Take up a goal, from the trials so far. No work may be in flight."""
        self.goal = goal
        for frontier in self.frontiers:
            frontier.strategy = make_strategy(
                self._strategy, frontier.domain, goal, frontier.trials
            )

    def frontier_of(self, trial: Trial) -> FrontierSearch:
        return self._frontier_of[trial.point.label]

    def ask(
        self, examples_left: float = math.inf, frontier: FrontierSearch | None = None
    ) -> Trial | None:
        """Propose a trial and set its `requested` examples, within `examples_left` more."""
        frontier = frontier or self.frontiers[0]
        with self._threads.limit(limits=1):
            request = frontier.strategy.propose(examples_left, self.may_start(frontier))
        if request is None:
            return None
        trial = self._trial(request.point)
        self.extend(trial, request.examples)
        return trial

    def may_start(self, frontier: FrontierSearch, underway: int = 0) -> bool:
        """Say whether the limit on trials allows another. Failed trials do not count towards it."""
        limit = self.goal.trials
        return limit is None or len(frontier.trials) - frontier.failures + underway < limit

    def extend(self, trial: Trial, examples: int) -> None:
        """Note that a trial is to have so many examples in all."""
        frontier = self.frontier_of(trial)
        if frontier.first_trial_by_config[trial.point.config] is trial:
            frontier.ordered += examples - trial.requested
        trial.requested = examples

    def tell(self, trial: Trial, records: Records) -> None:
        """Give a trial all its records so far, which may be fewer than it asked for."""
        self._receive(trial, records)
        self._set_error(trial, None)
        self.frontier_of(trial).strategy.observe(trial)

    def fail(self, trial: Trial, reason: str) -> None:
        self.extend(trial, trial.examples)
        self._set_error(trial, reason)
        self.frontier_of(trial).strategy.observe(trial)

    def finalists(self, frontier: FrontierSearch | None = None, least: int = 1) -> list[Trial]:
        with self._threads.limit(limits=1):
            return (frontier or self.frontiers[0]).strategy.finalists(least)

    def _trial(self, point: Point) -> Trial:
        if point.key not in self._by_key:
            trial = self._by_key[point.key] = Trial(len(self.trials), point)
            self.trials.append(trial)
            self.frontier_of(trial).trials.append(trial)
            self.frontier_of(trial).first_trial_by_config.setdefault(point.config, trial)
        return self._by_key[point.key]

    def _receive(self, trial: Trial, records: Records) -> None:
        self.extend(trial, len(records))
        frontier = self.frontier_of(trial)
        if frontier.first_trial_by_config[trial.point.config] is trial:
            frontier.measured += len(records) - trial.examples
            frontier.seconds += float(records["seconds"][trial.examples :].sum())
        trial.records = records

    def _set_error(self, trial: Trial, error: str | None) -> None:
        self.frontier_of(trial).failures += (error is not None) - (trial.error is not None)
        trial.error = error
