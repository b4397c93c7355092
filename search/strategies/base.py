"""The interface of a strategy, and the common kind that gives every trial all the examples."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from search.space.domain import Domain, Point
from search.stats.metrics import Floats
from search.stats.pareto import as_gains, best_subset, coverage, on_frontier
from search.strategies.plausible import plausible_gains
from search.strategies.trial import Goal, Trial


@dataclass(frozen=True)
class Request:
    point: Point
    examples: int
    """How many it should have in all, those that it has included."""


class Strategy(ABC):
    wave: ClassVar[int] = 3
    """How many requests may be made at once, with little lost for want of their results."""

    def __init__(self, domain: Domain, goal: Goal, trials: Sequence[Trial]) -> None:
        """Start a search.

        `trials` is the search's own list, and grows. It starts with any that were restored.
        """
        self.domain, self.goal, self.trials = domain, goal, trials
        self.rng = np.random.default_rng([goal.seed, len(trials)])

    @abstractmethod
    def propose(self, room: float, may_start: bool) -> Request | None:
        """Work that adds at most `room` examples, on a new point only if `may_start`.

        None means nothing for now. If no work is in flight either, the search is over.
        """

    def observe(self, trial: Trial) -> None:  # noqa: B027 (optional)
        """Take note of a trial whose request is back, or has failed."""

    @abstractmethod
    def finalists(self, least: int = 1) -> list[Trial]:
        """The trials that deserve confirmation, best first, among those with `least` examples.

        No two decode alike.
        """


class WholeTrials(Strategy):
    """A strategy that gives each trial all its examples at once, and only chooses points."""

    def __init__(self, domain: Domain, goal: Goal, trials: Sequence[Trial]) -> None:
        super().__init__(domain, goal, trials)
        self._unfinished = deque(t for t in trials if t.examples < goal.examples and not t.error)
        self.tried = {trial.point.config for trial in trials}

    @abstractmethod
    def new_point(self) -> Point | None: ...

    def propose(self, room: float, may_start: bool) -> Request | None:
        wanted = self.goal.examples
        if self._unfinished and wanted - self._unfinished[0].examples <= room:
            return Request(self._unfinished.popleft().point, wanted)
        point = self.new_point() if may_start and wanted <= room else None
        if point is None:
            return None
        self.tried.add(point.config)
        return Request(point, self.goal.examples_for(point))

    def contenders(self) -> list[Trial]:
        """The whole trials, no two of which decode alike. For a frontier, only feasible ones."""
        goal = self.goal
        whole = [t for t in self.trials if t.examples == goal.examples_for(t.point) and not t.error]
        first = {trial.point.config: trial for trial in reversed(whole)}
        distinct = [trial for trial in whole if first[trial.point.config] is trial]
        return distinct if goal.weights else [t for t in distinct if goal.is_feasible(t.records)]

    def finalists(self, least: int = 1) -> list[Trial]:
        """The measured frontier, then the runners-up that noise is most likely to have hidden."""
        goal, trials, rng = self.goal, self.contenders(), np.random.default_rng(self.goal.seed)
        if not trials:
            return []
        if goal.weights:
            covered = self._plausible_gains(trials, rng)[..., 0].T
            return [trials[i] for i in best_subset(covered, goal.finalists, goal.least_gain)]
        gains = as_gains(np.array([t.values(goal.objectives) for t in trials]), goal.objectives)
        front = np.flatnonzero(on_frontier(gains))
        chosen = front
        if (
            len(front) > goal.finalists
        ):  # the offset ranks even points that are worthless in one way
            covered = coverage(gains[None, front] + 1e-6, 1024, rng)
            chosen = front[best_subset(covered, goal.finalists)]

        exact = coverage(gains[None], 64, rng)
        closeness = (exact / np.maximum(exact.max(0), 1e-12)).max(1)
        closeness[chosen] = np.inf
        near = np.argsort(-closeness, kind="stable")[: 10 * goal.finalists]
        draws = self._plausible_gains([trials[i] for i in near], rng)
        picked = best_subset(
            coverage(draws, 16, rng), goal.finalists, goal.least_gain, range(len(chosen))
        )
        return [trials[near[i]] for i in picked]

    def _plausible_gains(self, trials: Sequence[Trial], rng: np.random.Generator) -> Floats:
        pairs = [(trial.records, self.goal.baseline) for trial in trials]
        return plausible_gains(self.goal, pairs, 256, rng)
