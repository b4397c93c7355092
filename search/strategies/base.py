"""The interface of a strategy, and the common kind that gives every trial all the examples."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from search.space.domain import Domain, Point
from search.stats.metrics import Floats
from search.stats.pareto import (
    Span,
    as_gains,
    best_subset,
    coverage,
    first_score,
    gains_within,
    on_frontier,
)
from search.strategies.alike import distinct_outputs
from search.strategies.plausible import plausible_gains
from search.strategies.trial import Goal, Trial

_FEWEST_WITH_A_POINT_BEYOND = 3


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
    def propose(self, examples_left: float, may_start: bool) -> Request | None:
        """Request at most `examples_left` more examples, on a new point only if `may_start`.

        None means nothing for now. If no work is in flight either, the search is over.
        """

    def observe(self, trial: Trial) -> None:  # noqa: B027 (optional)
        """Take note of a trial whose request is back, or has failed."""

    @abstractmethod
    def finalists(self, least: int = 1) -> list[Trial]:
        """Return the trials with at least `least` examples that deserve confirmation.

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

    def propose(self, examples_left: float, may_start: bool) -> Request | None:
        wanted = self.goal.examples
        if self._unfinished and wanted - self._unfinished[0].examples <= examples_left:
            return Request(self._unfinished.popleft().point, wanted)
        point = self.new_point() if may_start and wanted <= examples_left else None
        if point is None:
            return None
        self.tried.add(point.config)
        return Request(point, self.goal.examples_for(point))

    def contenders(self) -> list[Trial]:
        """List the trials that have all their examples, without twins.

        For a frontier, only feasible ones.
        """
        goal = self.goal
        whole = [t for t in self.trials if t.examples == goal.examples_for(t.point) and not t.error]
        first = {trial.point.config: trial for trial in reversed(whole)}
        distinct = [trial for trial in whole if first[trial.point.config] is trial]
        return distinct if goal.weights else [t for t in distinct if goal.is_feasible(t.records)]

    def finalists(self, least: int = 1) -> list[Trial]:
        """Return the measured frontier, then the runners-up that noise may have hidden."""
        goal, rng = self.goal, np.random.default_rng(self.goal.seed)
        if not (trials := distinct_outputs(self.contenders())):
            return []
        if goal.weights:
            covered = self._plausible_gains(trials, rng)[..., 0].T
            return [trials[i] for i in best_subset(covered, goal.finalists, goal.least_gain) or [0]]
        values = np.array([trial.values(goal.objectives) for trial in trials])
        span = goal.span_of(values)
        beyond = point_beyond(goal, values, span)
        limit, gains = goal.finalists - len(beyond), gains_within(values, goal.objectives, span)
        is_inside = span.gain(values[:, first_score(goal.objectives)]) > 0 if span else True
        chosen = front = np.flatnonzero(on_frontier(gains) & is_inside)
        if len(front) > limit:  # The offset ranks even points that are worthless in one way.
            chosen = front[best_subset(coverage(gains[None, front] + 1e-6, 1024, rng), limit)]

        exact = coverage(gains[None], 64, rng)
        closeness = (exact / np.maximum(exact.max(0), 1e-12)).max(1)
        closeness[chosen] = np.inf
        near = np.argsort(-closeness, kind="stable")[: 10 * goal.finalists]
        near = near[np.broadcast_to(is_inside, len(trials))[near]]
        draws = self._plausible_gains([trials[i] for i in near], rng, span)
        picked = best_subset(coverage(draws, 16, rng), limit, goal.least_gain, range(len(chosen)))
        return [trials[i] for i in [*near[picked], *beyond]]

    def _plausible_gains(
        self, trials: Sequence[Trial], rng: np.random.Generator, span: Span | None = None
    ) -> Floats:
        pairs = [(trial.records, self.goal.baseline) for trial in trials]
        return plausible_gains(self.goal, pairs, 256, rng, span)


def point_beyond(goal: Goal, values: Floats, span: Span | None) -> list[int]:
    """Find the frontier's first point outside the span, which shows where the curve falls away.

    `values` are [setting, objective]. The list is empty if there is none, or no place for it.
    """
    if span is None or goal.finalists < _FEWEST_WITH_A_POINT_BEYOND:
        return []
    gains, place = as_gains(values, goal.objectives), first_score(goal.objectives)
    outside = np.flatnonzero(on_frontier(gains) & (span.gain(values[:, place]) == 0))
    return [int(outside[gains[outside, place].argmax()])] if len(outside) else []
