"""An Optuna study in memory, through which a sampler is asked and told.

It holds only what was really measured, and never makes a sampler wait for SQLite.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseGASampler, BaseSampler
from optuna.storages import InMemoryStorage
from optuna.trial import TrialState

from search.space.axes import Range
from search.space.distributions import LABEL, Distributions
from search.space.domain import Domain, Point
from search.strategies.trial import Goal, Trial


class AskTell:
    def __init__(self, domain: Domain, goal: Goal, sampler: BaseSampler) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._domain, self._goal, self._space = domain, goal, Distributions(domain)
        self._storage, self._count = InMemoryStorage(), 0
        self._running: dict[str, optuna.Trial] = {}
        self._study = optuna.create_study(
            storage=self._storage,
            directions=["maximize" if m.maximise else "minimize" for m in goal.objectives],
            sampler=sampler,
        )

    def ask(self) -> tuple[optuna.Trial, str, dict[str, Any]]:
        """Return a new trial, with the label and the values that the sampler gives it."""
        space, values = self._space, {}
        with quiet_optuna():
            asked = self._study.ask()
            self._count += 1
            label = space.labels.choices[0]
            label = str(_draw(asked, LABEL, space.labels) if space.is_conditional else label)
            for name, distribution in space.of(label).items():
                axis = self._domain.axes[label][name]
                value = _draw(asked, space.name(label, name), distribution)
                values[name] = axis.snap(value) if isinstance(axis, Range) else value
        return asked, label, values

    def start(self, point: Point, asked: optuna.Trial | None = None) -> None:
        """Note that `point` is being run: as `asked`, or else unproposed."""
        self._running[point.key] = asked or self._add(point)

    def finish(self, trial: Trial) -> None:
        """Tell what a trial now has, whether it was started here or restored."""
        asked = self._running.pop(trial.point.key, None)
        self.tell(asked or self._add(trial.point), trial)

    def _add(self, point: Point) -> optuna.Trial:
        study, number = self._study, self._count
        self._space.add_running_trial(study, point, {})
        self._count += 1  # since listing the trials for each one restored would be quadratic
        if isinstance(study.sampler, BaseGASampler):  # or it would never be a parent
            study.sampler.get_trial_generation(study, self._storage.get_trial(number))
        return optuna.Trial(study, number)  # in a lone study in memory, ids are numbers

    def tell(self, asked: optuna.Trial, trial: Trial | None) -> None:
        """End a trial with what `trial` now has. None is for a proposal that was not run."""
        goal, values, state = self._goal, None, TrialState.FAIL
        if trial and not trial.error and trial.examples < goal.examples_for(trial.point):
            state = TrialState.PRUNED
        elif trial and not trial.error:
            values, state = trial.values(goal.objectives), TrialState.COMPLETE
            for number, limit in enumerate(goal.limits):
                asked.set_constraint(str(number), limit.excess(limit.metric.value(trial.records)))
        # A sampler that has run out of points calls `study.stop`, which raises outside `optimize`.
        with quiet_optuna(), suppress(RuntimeError):
            self._study.tell(asked, values, state)


@contextmanager
def quiet_optuna() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        yield


def _draw(trial: optuna.Trial, name: str, kind: BaseDistribution) -> Any:
    if isinstance(kind, CategoricalDistribution):
        return trial.suggest_categorical(name, kind.choices)
    if isinstance(kind, IntDistribution):
        return trial.suggest_int(name, kind.low, kind.high, step=kind.step, log=kind.log)
    assert isinstance(kind, FloatDistribution)
    return trial.suggest_float(name, kind.low, kind.high, step=kind.step, log=kind.log)
