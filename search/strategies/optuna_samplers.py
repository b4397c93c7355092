"""Any Optuna sampler as a strategy, with each repeated proposal swapped for an untried point.

Left alone, TPE repeats about half of its proposals on a grid.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.samplers import BaseGASampler, BaseSampler

from runners.common.errors import InputError, describe_error
from search.space.domain import Domain, Point
from search.strategies.asking import AskTell, quiet_optuna
from search.strategies.base import WholeTrials
from search.strategies.geometry import Geometry
from search.strategies.trial import Goal, Trial

# Optuna finds each trial's generation by going over all before it.
_MOST_RESTORED_TO_BREED = 500


def make_sampler(kind: type[BaseSampler], seed: int, trials: int | None = None) -> BaseSampler:
    # Optuna's population of 50 would leave a short search in its first, random generation.
    population = min(max((trials or 100) // 5, 8), 50)
    offered = {"seed": seed, "population_size": population}
    taken = inspect.signature(kind).parameters
    with quiet_optuna():
        return kind(**{name: value for name, value in offered.items() if name in taken})


def try_sampler(kind: type[BaseSampler], objectives: int) -> None:
    """Refuse a sampler that needs arguments, a library that is missing, or a single objective."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        study = optuna.create_study(
            sampler=make_sampler(kind, seed=0), directions=["maximize"] * objectives
        )
        with quiet_optuna():
            for _ in range(2):
                asked = study.ask()
                study.tell(asked, [asked.suggest_int("x", 0, 9)] * objectives)
    except Exception as error:
        raise InputError(
            f"Strategy {kind.__name__} cannot run this search: {describe_error(error)}"
        ) from None


class OptunaStrategy(WholeTrials):
    def __init__(
        self, domain: Domain, goal: Goal, trials: Sequence[Trial], kind: type[BaseSampler]
    ) -> None:
        super().__init__(domain, goal, trials)
        sampler = make_sampler(kind, int(self.rng.integers(2**31)), goal.trials)
        self._study, self._geometry = AskTell(domain, goal, sampler), Geometry(domain)
        self._codes = self._geometry.encode(domain.distinct)
        whole = [trial for trial in trials if trial.examples == goal.examples]
        if issubclass(kind, BaseGASampler) and len(whole) > _MOST_RESTORED_TO_BREED:
            whole = list(dict.fromkeys([*self.finalists(), *whole[-_MOST_RESTORED_TO_BREED:]]))
        for trial in whole:
            self.observe(trial)

    def new_point(self) -> Point | None:
        asked, label, values = self._study.ask()
        point = self.domain.locate(label, values)
        if point is not None and point.config not in self.tried:
            self._study.start(point, asked)
            return point
        self._study.tell(asked, None)
        if point := self._nearest_untried(label, values):
            self._study.start(point)
        return point

    def observe(self, trial: Trial) -> None:
        self._study.finish(trial)

    def _nearest_untried(self, label: str, values: dict[str, Any]) -> Point | None:
        points = self.domain.distinct
        untried = np.flatnonzero([point.config not in self.tried for point in points])
        if not len(untried):
            return None
        wanted = self._geometry.encode_values([(label, values)])
        gaps = self._geometry.distances(wanted, self._codes[untried])[:, 0]
        gaps[0] *= len(gaps)  # another sampler is further than any setting of this one
        nearest = np.argmin(gaps.sum(0) + 1e-6 * self.rng.random(len(untried)))
        return points[int(untried[nearest])]
