"""Writes studies into Optuna's tables, for Optuna Dashboard and Optuna's own analyses.

It writes the tables itself. Optuna's interface cannot change a finished trial, as a resumed search
must, nor number its trials with gaps, nor write a study at once; and it is many times slower.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any
from wsgiref.types import WSGIApplication

import optuna
from optuna.distributions import BaseDistribution, distribution_to_json
from optuna.storages import RDBStorage
from optuna.storages._rdb.models import BaseModel, TrialValueModel
from optuna.trial import TrialState
from sqlalchemy import Connection, Table, and_, bindparam, delete, func, insert, inspect, select

from runners.common.digests import digest
from search.store.connections import connect
from search.store.sqlite import FILE_NAME

_STUDIES, _DIRECTIONS, _STUDY_USER, _STUDY_SYSTEM, _TRIALS, _PARAMETERS, _VALUES, _USER, _SYSTEM = (
    BaseModel.metadata.tables[name]
    for name in (
        *("studies", "study_directions", "study_user_attributes", "study_system_attributes"),
        *("trials", "trial_params", "trial_values"),
        *("trial_user_attributes", "trial_system_attributes"),
    )
)
_KEY, _DIGEST = "dllm:key", "dllm:digest"
_OUR_ATTRIBUTES = ("dllm:", "dashboard:plot_data:dllm-", "dashboard:plot_data:pareto:")
_NOTE = re.compile(r"(dashboard|dllm):(?:(-?\d+):)?(note_.*)")

Notes = Mapping[tuple[int | None, str], Any]
"""What users wrote in the dashboard: by trial number, or None for the study, and by part."""


@dataclass(frozen=True)
class StudyTrial:
    number: int
    state: TrialState
    parameters: Mapping[str, Any]
    attributes: Mapping[str, Any]
    values: Sequence[float] = ()
    excess: Sequence[float] = ()
    """How far it is past each constraint."""
    seconds: float | None = None
    """The length of its bar in the timeline."""


@dataclass(frozen=True)
class Study:
    key: str
    """Finds it again when its name has changed."""
    name: str
    objectives: Mapping[str, bool]
    """Whether each is maximised."""
    distributions: Mapping[str, BaseDistribution]
    trials: Sequence[StudyTrial]
    started: datetime
    """In UTC. Every bar of the timeline starts here."""
    attributes: Mapping[str, str] = field(default_factory=dict)
    facts: Mapping[str, str] = field(default_factory=dict)
    """Paragraphs by heading. Like `importance`, only a server of ours can show them as they are."""
    figures: Sequence[Mapping[str, Any]] = ()
    """For plotly."""
    importance: Sequence[Mapping[str, float]] = ()
    """Each parameter's share, by objective."""


def write_study(connection: Connection, study: Study, notes: Notes | None = None) -> int:
    """Make the tables hold `study`, and return its id. Its notes stay, unless others are given."""
    notes = read_notes(connection, study) if notes is None else notes
    if (study_id := _find(connection, study)) is None:
        study_id = connection.execute(insert(_STUDIES), {"study_name": study.name}).lastrowid
    own = {"study_id": study_id}
    connection.execute(_STUDIES.update().filter_by(**own).values(study_name=study.name))
    connection.execute(delete(_DIRECTIONS).filter_by(**own))
    directions = ["MAXIMIZE" if up else "MINIMIZE" for up in study.objectives.values()]
    _add(
        connection,
        _DIRECTIONS,
        (own | {"objective": n, "direction": d} for n, d in enumerate(directions)),
    )
    ids = _write_trials(connection, study_id, study)

    earlier = _system_attributes(connection, study_id)
    system = {
        _KEY: study.key,
        "dllm:attributes": list(study.attributes),
        "study:metric_names": list(study.objectives),
        **{f"dashboard:plot_data:dllm-{n}:0": json.dumps(f) for n, f in enumerate(study.figures)},
        **{_note_key(number, part, ids): text for (number, part), text in notes.items()},
    }
    outdated = [k for k in earlier if k.startswith(_OUR_ATTRIBUTES) or _NOTE.fullmatch(k)]
    our_names = earlier.get("dllm:attributes", [])
    for table, old, new in [
        (_STUDY_SYSTEM, outdated, system),
        (_STUDY_USER, our_names, study.attributes),
    ]:
        connection.execute(delete(table).filter_by(**own).where(table.c.key.in_([*old, *new])))
        _add(connection, table, _attributes(own, new))
    return study_id


def read_notes(connection: Connection, study: Study) -> Notes:
    if not inspect(connection).has_table(_STUDY_SYSTEM.name):
        return {}
    if (study_id := _find(connection, study)) is None:
        return {}
    listed = select(_TRIALS.c.trial_id, _TRIALS.c.number).filter_by(study_id=study_id)
    numbers = {str(trial_id): number for trial_id, number in connection.execute(listed)}
    notes: dict[tuple[int | None, str], Any] = {}
    for key, text in _system_attributes(connection, study_id).items():
        if found := _NOTE.fullmatch(key):
            keeper, trial, part = found.groups()
            if trial is None or keeper == "dllm" or trial in numbers:
                notes[int(trial) if keeper == "dllm" else numbers.get(trial), part] = text
    return notes


def _note_key(number: int | None, part: str, ids: Mapping[int, int]) -> str:
    """Return a note's key.

    The dashboard uses trial ids, so we keep a removed trial's note by number.
    """
    if number is None:
        return f"dashboard:{part}"
    return f"dashboard:{ids[number]}:{part}" if number in ids else f"dllm:{number}:{part}"


def _find(connection: Connection, study: Study) -> int | None:
    keyed = select(_STUDY_SYSTEM.c.study_id).filter_by(key=_KEY, value_json=json.dumps(study.key))
    named = select(_STUDIES.c.study_id).filter_by(study_name=study.name)
    found: int | None = connection.scalar(keyed) or connection.scalar(named)
    return found


def _system_attributes(connection: Connection, study_id: int) -> dict[str, Any]:
    query = select(_STUDY_SYSTEM.c.key, _STUDY_SYSTEM.c.value_json).filter_by(study_id=study_id)
    return {key: json.loads(text) for key, text in connection.execute(query)}


def _write_trials(connection: Connection, study_id: int, study: Study) -> dict[int, int]:
    """Write those that differ from the tables, and return all their ids by number."""
    trials = _TRIALS.c
    marked = and_(_SYSTEM.c.trial_id == trials.trial_id, _SYSTEM.c.key == _DIGEST)
    query = select(trials.number, trials.trial_id, _SYSTEM.c.value_json).filter_by(
        study_id=study_id
    )
    stored = connection.execute(query.outerjoin(_SYSTEM, marked).order_by(trials.trial_id)).all()
    # Optuna lists trials by id, so those after the first that is out of place need new ones.
    ids: dict[int, int] = {}
    for trial, row in zip(study.trials, stored, strict=False):
        if trial.number != row.number:
            break
        ids[trial.number] = row.trial_id
    shared = digest([repr(study.distributions), str(study.started)])
    digests = {trial.number: digest([shared, repr(trial)]) for trial in study.trials}
    same = {
        row.number
        for row in stored[: len(ids)]
        if row.value_json == json.dumps(digests[row.number])
    }
    if gone := [{"id": row.trial_id} for row in stored if row.number not in same]:
        for table in (_PARAMETERS, _VALUES, _USER, _SYSTEM, _TRIALS):
            connection.execute(delete(table).where(table.c.trial_id == bindparam("id")), gone)
    last = max([connection.scalar(select(func.max(trials.trial_id))) or 0, *ids.values()])
    ids |= {trial.number: last + n for n, trial in enumerate(study.trials[len(ids) :], 1)}
    changed = [trial for trial in study.trials if trial.number not in same]
    for start in range(0, len(changed), 1000):  # which bounds the memory that their rows take
        _add_trials(connection, study_id, study, changed[start : start + 1000], ids, digests)
    return ids


def _add_trials(
    connection: Connection,
    study_id: int,
    study: Study,
    trials: Sequence[StudyTrial],
    ids: Mapping[int, int],
    digests: Mapping[int, str],
) -> None:
    as_json = cache(lambda name: distribution_to_json(study.distributions[name]))
    rows: dict[Table, list[dict[str, Any]]] = {
        table: [] for table in (_TRIALS, _PARAMETERS, _VALUES, _USER, _SYSTEM)
    }
    for trial in trials:
        own = {"trial_id": ids[trial.number]}
        end = None if trial.seconds is None else study.started + timedelta(seconds=trial.seconds)
        rows[_TRIALS].append(
            own
            | {"number": trial.number, "study_id": study_id, "state": trial.state}
            | {"datetime_start": end and study.started, "datetime_complete": end}
        )
        rows[_PARAMETERS] += (
            own
            | {"param_name": name, "distribution_json": as_json(name)}
            | {"param_value": study.distributions[name].to_internal_repr(value)}
            for name, value in trial.parameters.items()
        )
        stored = map(TrialValueModel.value_to_stored_repr, trial.values)
        rows[_VALUES] += (
            own | {"objective": n, "value": value, "value_type": kind}
            for n, (value, kind) in enumerate(stored)
        )
        rows[_USER] += _attributes(own, trial.attributes)
        system: dict[str, Any] = {_DIGEST: digests[trial.number]}
        if trial.excess:  # under this older key, the only one that the dashboard reads
            system["constraints"] = trial.excess
        if trial.state is TrialState.WAITING:  # whose page shows only these
            system["fixed_params"] = trial.parameters
        rows[_SYSTEM] += _attributes(own, system)
    for table, added in rows.items():
        _add(connection, table, added)


def _attributes(owner: dict[str, Any], values: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    return (owner | {"key": key, "value_json": json.dumps(value)} for key, value in values.items())


def _add(connection: Connection, table: Table, rows: Iterable[dict[str, Any]]) -> None:
    if listed := list(rows):
        connection.execute(insert(table), listed)


@contextmanager
def optuna_storage(folder: Path) -> Iterator[RDBStorage]:
    """Open the folder's study.db as an Optuna storage, and add Optuna's tables if it lacks them."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Our own connection, because a URL cannot carry every character that a path can.
    storage = RDBStorage(
        f"sqlite:///{FILE_NAME}", engine_kwargs={"creator": lambda: connect(folder / FILE_NAME)}
    )
    try:
        yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()


def dashboard_app(storage: RDBStorage) -> WSGIApplication:
    import optuna_dashboard

    app: WSGIApplication = optuna_dashboard.wsgi(storage)
    return app
