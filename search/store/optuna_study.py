"""Mirrors our trials into an Optuna study, for Optuna Dashboard and Optuna's own analyses.

It writes Optuna's trial tables itself. Optuna's interface cannot take up a finished trial again,
as a resumed search must, nor share a transaction with our tables; and it is many times slower.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any

import optuna
from optuna.distributions import distribution_to_json
from optuna.storages import RDBStorage
from optuna.storages._rdb.models import BaseModel, TrialValueModel
from sqlalchemy import Connection, bindparam, delete, insert, select, update

from dashboards.terms import State
from search.space.distributions import LABEL, Distributions
from search.space.domain import Domain, Point
from search.stats.metrics import Metric, summarise
from search.strategies.asking import quiet_optuna
from search.strategies.trial import Goal, Trial

TrialRow = tuple[Trial, State]

_TRIALS, _PARAMETERS, _VALUES, _USER, _SYSTEM = (
    BaseModel.metadata.tables[name]
    for name in (
        *("trials", "trial_params", "trial_values"),
        *("trial_user_attributes", "trial_system_attributes"),
    )
)
_FIND_TRIAL = select(_TRIALS.c.trial_id, _TRIALS.c.state).where(
    _TRIALS.c.trial_id == bindparam("id"), _TRIALS.c.number == bindparam("number")
)
_UPDATE_TRIAL = update(_TRIALS).where(_TRIALS.c.trial_id == bindparam("id"))


class StudyMirror:
    def __init__(
        self, storage: RDBStorage, name: str, domain: Domain, goal: Goal, metrics: Iterable[Metric]
    ) -> None:
        self._metrics = list(metrics)
        self.goal, self._distributions = goal, Distributions(domain)
        self._as_json = cache(distribution_to_json)
        study = optuna.create_study(
            storage=storage,
            study_name=name,
            sampler=optuna.samplers.RandomSampler(),  # never asked
            directions=["maximize" if m.maximise else "minimize" for m in goal.objectives],
            load_if_exists=True,
        )
        with quiet_optuna():
            study.set_metric_names([metric.name for metric in goal.objectives])
        self._study = storage.get_study_id_from_name(name)
        trials = _TRIALS.c
        with storage.engine.begin() as connection:
            # A killed launch leaves some, in a study that an edit of the space may have retired.
            running = update(_TRIALS).where(trials.state == State.RUNNING)
            connection.execute(running.values(state=State.PRUNED, datetime_complete=_now()))
            query = select(trials.number, trials.trial_id).where(trials.study_id == self._study)
            self._ids: dict[int, int] = {
                row.number: row.trial_id for row in connection.execute(query)
            }

    def write(self, connection: Connection, rows: Sequence[TrialRow]) -> None:
        """Add or update trials. New ones must come in the order of their numbers."""
        for trial, state in rows:
            # Asked, not remembered, since an interrupt may have rolled the last write back.
            known = {"id": self._ids.get(trial.number), "number": trial.number}
            found = connection.execute(_FIND_TRIAL, known).first()
            trial_id, before = found or (self._add(connection, trial), State.RUNNING)
            if before == state and state in (State.RUNNING, State.COMPLETE):
                continue
            ended = None if state == State.RUNNING else _now()
            change = {"id": trial_id, "state": state, "datetime_complete": ended}
            connection.execute(_UPDATE_TRIAL, change)
            if before != State.RUNNING:
                for table in (_VALUES, _USER, _SYSTEM):
                    connection.execute(delete(table).where(table.c.trial_id == trial_id))
            if ended:
                self._add_results(connection, trial_id, trial, state)

    def _add(self, connection: Connection, trial: Trial) -> int:
        row = {"number": trial.number, "study_id": self._study, "datetime_start": _now()}
        added = connection.execute(insert(_TRIALS), row | {"state": State.RUNNING})
        trial_id = self._ids[trial.number] = added.lastrowid
        if parameters := self._parameters(trial.point):
            connection.execute(
                insert(_PARAMETERS), [p | {"trial_id": trial_id} for p in parameters]
            )
        return trial_id

    def _parameters(self, point: Point) -> list[dict[str, Any]]:
        space, label = self._distributions, point.label
        axes = space.of(label)
        drawn = [(space.name(label, n), axes[n], value) for n, value in point.among(axes).items()]
        if space.is_conditional:
            drawn.append((LABEL, space.labels, label))
        return [
            {
                "param_name": name,
                "param_value": distribution.to_internal_repr(value),
                "distribution_json": self._as_json(distribution),
            }
            for name, distribution, value in drawn
        ]

    def _add_results(
        self, connection: Connection, trial_id: int, trial: Trial, state: State
    ) -> None:
        metrics = summarise(trial.records, self._metrics)

        def attributes(values: Mapping[str, Any]) -> list[dict[str, Any]]:
            return [
                {"trial_id": trial_id, "key": key, "value_json": json.dumps(value)}
                for key, value in values.items()
                if value is not None
            ]

        facts = {**metrics, "examples": trial.examples, "error": trial.error}
        connection.execute(insert(_USER), attributes(facts))
        if state != State.COMPLETE:
            return
        stored = [
            TrialValueModel.value_to_stored_repr(metrics[m.name]) for m in self.goal.objectives
        ]
        values = [
            {"trial_id": trial_id, "objective": objective, "value": value, "value_type": kind}
            for objective, (value, kind) in enumerate(stored)
        ]
        connection.execute(insert(_VALUES), values)
        if self.goal.limits:  # under this older key, the only one the dashboard reads
            excess = [c.excess(metrics[c.metric.name]) for c in self.goal.limits]
            connection.execute(insert(_SYSTEM), attributes({"constraints": excess}))


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)
