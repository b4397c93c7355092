"""Optuna's own samplers, with each repeated proposal swapped for the nearest untried point.

Left alone, TPE repeats about half of its proposals on a grid. The samplers learn from a study
in memory, which holds only what was really measured and never makes them wait for SQLite.
"""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseGASampler, BaseSampler, GPSampler, NSGAIISampler, TPESampler
from optuna.storages import InMemoryStorage
from optuna.trial import TrialState

from search.space.axes import Range
from search.space.distributions import LABEL, Distributions
from search.space.domain import Domain, Point
from search.strategies.base import WholeTrials
from search.strategies.geometry import Geometry
from search.strategies.trial import Goal, Trial


class OptunaSampler(WholeTrials):
    def __init__(self, domain: Domain, goal: Goal, trials: Sequence[Trial]) -> None:
        super().__init__(domain, goal, trials)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._storage, self._numbers = InMemoryStorage(), count()
        self._study = optuna.create_study(
            storage=self._storage,
            directions=["maximize" if m.maximise else "minimize" for m in goal.objectives],
            sampler=self.sampler(seed=int(self.rng.integers(2**31))),
        )
        self._distributions, self._geometry = Distributions(domain), Geometry(domain)
        self._codes = self._geometry.encode(domain.distinct)
        self._running: dict[str, optuna.Trial] = {}
        for trial in trials:
            self._running[trial.point.key] = self._add(trial.point)
            if trial.examples == goal.examples:
                self.observe(trial)

    @abstractmethod
    def sampler(self, seed: int) -> BaseSampler: ...

    def new_point(self) -> Point | None:
        asked = self._study.ask()
        self._numbers = count(asked.number + 1)
        label, values = self._suggest(asked)
        point = self.domain.locate(label, values)
        if point is None or point.config in self.tried:
            self._study.tell(asked, state=TrialState.FAIL)
            point = self._nearest_untried(label, values)
            if point is None:
                return None
            asked = self._add(point)
        self._running[point.key] = asked
        return point

    def observe(self, trial: Trial) -> None:
        asked = self._running.pop(trial.point.key)
        if trial.error:
            self._study.tell(asked, state=TrialState.FAIL)
            return
        for constraint in self.goal.constraints:
            excess = constraint.excess(constraint.metric.value(trial.records))
            asked.set_constraint(constraint.metric.name, excess)
        self._study.tell(asked, trial.values(self.goal.objectives))

    def _suggest(self, asked: optuna.Trial) -> tuple[str, dict[str, Any]]:
        space = self._distributions
        label = str(
            _draw(asked, LABEL, space.labels) if space.is_conditional else space.labels.choices[0]
        )
        values = {}
        for name, distribution in space.of(label).items():
            axis = self.domain.axes[label][name]
            value = _draw(asked, space.name(label, name), distribution)
            values[name] = axis.snap(value) if isinstance(axis, Range) else value
        return label, values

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

    def _add(self, point: Point) -> optuna.Trial:
        study = self._study
        self._distributions.add_running_trial(study, point, {})
        # Counted, since listing the trials for each one restored would be quadratic.
        added = self._storage.get_trial(next(self._numbers))
        if isinstance(study.sampler, BaseGASampler):  # or it would never be a parent
            study.sampler.get_trial_generation(study, added)
        return optuna.Trial(study, added.number)  # in a lone study in memory, ids are numbers


def _draw(trial: optuna.Trial, name: str, kind: BaseDistribution) -> Any:
    if isinstance(kind, CategoricalDistribution):
        return trial.suggest_categorical(name, kind.choices)
    if isinstance(kind, IntDistribution):
        return trial.suggest_int(name, kind.low, kind.high, step=kind.step, log=kind.log)
    assert isinstance(kind, optuna.distributions.FloatDistribution)
    return trial.suggest_float(name, kind.low, kind.high, step=kind.step, log=kind.log)


class Tpe(OptunaSampler):
    def sampler(self, seed: int) -> BaseSampler:
        return TPESampler(seed=seed)


class Nsga2(OptunaSampler):
    def sampler(self, seed: int) -> BaseSampler:
        # Optuna's population of 50 would leave a short search in its first, random generation.
        population = min(max((self.goal.trials or 100) // 5, 8), 50)
        return NSGAIISampler(population_size=population, seed=seed)


class Gp(OptunaSampler):
    def sampler(self, seed: int) -> BaseSampler:
        return GPSampler(seed=seed, warn_independent_sampling=False)
