"""Racing as a strategy: it asks and tells its Optuna sampler, and chooses the finalists."""

from collections.abc import Sequence

import numpy as np

from search.space.domain import Domain
from search.stats.pareto import best_subset, coverage
from search.strategies.asking import AskTell
from search.strategies.base import Request, Strategy
from search.strategies.racing.sampler import RacingSampler
from search.strategies.trial import Goal, Trial

_MOST_CONTENDERS = 400
_LEAST_CHANCE_FEASIBLE = 1 / 3


class Racing(Strategy):
    def __init__(self, domain: Domain, goal: Goal, trials: Sequence[Trial]) -> None:
        super().__init__(domain, goal, trials)
        self._sampler = RacingSampler(domain, goal, trials, self.rng)
        self._study = AskTell(domain, goal, self._sampler)

    def propose(self, room: float, may_start: bool) -> Request | None:
        if request := self._sampler.plan(room, may_start):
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
        rng = np.random.default_rng(self.goal.seed)
        draws = beliefs.draw_gains(rows, 256, rng)
        draws[:, draws.any(-1).mean(0) < _LEAST_CHANCE_FEASIBLE] = 0
        chosen = best_subset(coverage(draws, 16, rng), self.goal.finalists, self.goal.least_gain)
        return [measured[rows[i]] for i in chosen]
