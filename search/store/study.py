"""Mirrors our trials into an Optuna study, for Optuna Dashboard and Optuna's own analyses."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from wsgiref.types import WSGIApplication

import optuna
from optuna.storages import RDBStorage
from optuna.trial import TrialState
from sqlalchemy import text

from search.distributions import Distributions
from search.space.domain import Domain
from search.store.database import FILE_NAME, connect
from search.trials import Goal, Trial

_FIGURE_KEY = "dashboard:plot_data:pareto:0"
_THIS_TRIAL = """(SELECT trial_id FROM trials JOIN studies USING (study_id)
    WHERE study_name = :study AND number = :number)"""


@contextmanager
def optuna_storage(folder: Path, read_only: bool = False) -> Iterator[RDBStorage]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Our own connection, because a URL cannot carry every character that a path can.
    storage = RDBStorage(
        f"sqlite:///{FILE_NAME}",
        engine_kwargs={"creator": lambda: connect(folder / FILE_NAME, read_only)},
        skip_table_creation=read_only,
    )
    try:
        yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()


@contextmanager
def dashboard_app(folder: Path, study: str) -> Iterator[tuple[WSGIApplication, str]]:
    """Optuna Dashboard, and the path of `study`'s page. Its delete buttons cannot write."""
    import optuna_dashboard

    with optuna_storage(folder, read_only=True) as storage:
        ids = {found.study_name: found._study_id for found in storage.get_all_studies()}
        page = f"/dashboard/studies/{ids[study]}" if study in ids else "/dashboard"
        yield optuna_dashboard.wsgi(storage), page


def publish(folder: Path, study: str, figure: Mapping[str, Any], facts: Mapping[str, str]) -> None:
    """Puts a plotly figure, and some words, on the dashboard's page of `study`."""
    with optuna_storage(folder) as storage:
        study_id = storage.get_study_id_from_name(study)
        # In one piece: save_plotly_graph_object writes many, and a reader could catch it halfway.
        storage.set_study_system_attr(study_id, _FIGURE_KEY, json.dumps(figure))
        for name, value in facts.items():
            storage.set_study_user_attr(study_id, name, value)


class StudyMirror:
    def __init__(
        self, storage: RDBStorage, name: str, domain: Domain, goal: Goal, restored: Sequence[Trial]
    ) -> None:
        self._storage, self._goal = storage, goal
        self._distributions = Distributions(domain)
        self._reopen(name, [t.number for t in restored if t.examples < goal.examples])
        self._study = optuna.create_study(
            storage=storage,
            study_name=name,
            sampler=optuna.samplers.RandomSampler(),  # never asked
            directions=["maximize" if m.maximise else "minimize" for m in goal.objectives],
            load_if_exists=True,
        )
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            self._study.set_metric_names([metric.name for metric in goal.objectives])
        self._study_id = storage.get_study_id_from_name(name)
        self._finished = [t.state.is_finished() for t in self._study.get_trials(deepcopy=False)]

    def update(self, trial: Trial, state: str, metrics: Mapping[str, float]) -> None:
        """Trials must first come in the order of their numbers."""
        if trial.number == len(self._finished):
            self._distributions.add_running_trial(self._study, trial.point, {})
            self._finished.append(False)
        if state == "RUNNING" or self._finished[trial.number]:
            return
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(
            self._study_id, trial.number
        )
        attributes = {**metrics, "examples": trial.examples, "error": trial.error}
        for key, value in attributes.items():
            if value is not None:
                self._storage.set_trial_user_attr(trial_id, key, value)
        values = None
        if state == "COMPLETE":
            values = [metrics[metric.name] for metric in self._goal.objectives]
            if self._goal.constraints:  # under this older key, the only one the dashboard reads
                excess = [c.excess(metrics[c.metric.name]) for c in self._goal.constraints]
                self._storage.set_trial_system_attr(trial_id, "constraints", excess)
        self._study.tell(trial.number, values, TrialState[state])
        self._finished[trial.number] = True

    def _reopen(self, name: str, numbers: Sequence[int]) -> None:
        """Optuna has no way to take up a finished trial again, and a resumed search must."""
        rows = [{"study": name, "number": number} for number in numbers]
        if not rows:
            return
        with self._storage.engine.begin() as connection:
            for statement in (
                "DELETE FROM trial_values",
                "DELETE FROM trial_user_attributes",
                "UPDATE trials SET state = 'RUNNING', datetime_complete = NULL",
            ):
                connection.execute(text(f"{statement} WHERE trial_id = {_THIS_TRIAL}"), rows)
