"""Racing as a strategy: it asks and tells its Optuna sampler, and chooses the finalists."""

from collections.abc import Sequence

import numpy as np

from search.space.domain import Domain
from search.stats.pareto import best_subset, coverage
from search.strategies.alike import distinct_outputs
from search.strategies.asking import AskTell
from search.strategies.base import Request, Strategy, point_beyond
from search.strategies.racing.sampler import RacingSampler
from search.strategies.trial import Goal, Trial

_MOST_CONTENDERS = 400
_LEAST_CHANCE = 1 / 3
"""That a finalist is within the constraints and the span."""


class Racing(Strategy):
    def __init__(self, domain: Domain, goal: Goal, trials: Sequence[Trial]) -> None:
        super().__init__(domain, goal, trials)
        self._sampler = RacingSampler(domain, goal, trials, self.rng)
        self._study = AskTell(domain, goal, self._sampler)

    def propose(self, examples_left: float, may_start: bool) -> Request | None:
        if request := self._sampler.plan(examples_left, may_start):
            self._study.start(request.point, self._study.ask()[0])
        return request

    def observe(self, trial: Trial) -> None:
        self._sampler.returned = trial
        self._study.finish(trial)

    def finalists(self, least: int = 1) -> list[Trial]:
        """Choose greedily the set of largest expected hypervolume, which hedges near ties."""
        measured, beliefs = self._sampler.measured, self._sampler.beliefs
        if not measured:
            return []
        rows = sorted(measured, key=lambda row: -beliefs.counts[row])[:_MOST_CONTENDERS]
        least = min(least, measured[rows[0]].examples)
        rows = [row for row in rows if beliefs.counts[row] >= least]
        distinct = set(distinct_outputs([measured[row] for row in rows]))
        rows = [row for row in rows if measured[row] in distinct]
        goal, rng = self.goal, np.random.default_rng(self.goal.seed)
        draws = beliefs.draw_gains(rows, 256, rng)
        chances = (draws > 0).all(-1).mean(0) if beliefs.span else draws.any(-1).mean(0)
        is_likely = chances >= min(_LEAST_CHANCE, chances.max() if goal.weights else 1)
        draws[:, ~is_likely] = 0
        values = beliefs.expected_values(rows)
        beyond = [
            i
            for i in point_beyond(goal, values, beliefs.span)
            if goal.is_feasible(measured[rows[i]].records)
        ]
        chosen = best_subset(
            coverage(draws, 16, rng), goal.finalists - len(beyond), goal.least_gain
        )
        if goal.weights and not chosen:  # None seems to meet the rule, so the nearest is tested.
            chosen = [min(range(len(rows)), key=lambda i: goal.excess(measured[rows[i]].records))]
        return [measured[rows[i]] for i in dict.fromkeys([*chosen, *beyond])]
