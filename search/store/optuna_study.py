"""Writes studies into Optuna's database schema, for Optuna Dashboard and `optuna.load_study`.

Optuna's own calls create the tables, but not the rows. They cannot change a finished trial, as a
race does, nor give a trial its number, nor write a study in one transaction.
"""

import json
import math
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, distribution_to_json
from optuna.storages import RDBStorage

from runners.common.digests import digest
from search.store.connections import connect
from search.store.periods import Period
from search.store.sqlite import FILE_NAME
from search.terms import State

RESULTS, FRONTIER, SEARCH, EARLIER_SEARCH = "results", "frontier/", "search", "replaced/"
"""The keys of a run's studies. An entry's label or a search's number follows a slash."""
_KEY, _ATTRIBUTES, _FIGURE = "dllm:key", "dllm:attributes", "dashboard:plot_data:dllm-0:0"
_OF_TRIAL = ("trial_params", "trial_values", "trial_user_attributes", "trial_system_attributes")
_OF_STUDY = ("study_directions", "study_user_attributes", "study_system_attributes")
_INFINITIES = {math.inf: "INF_POS", -math.inf: "INF_NEG"}
ID_RANGE = 10**9
ID_OFFSETS = {
    State.COMPLETE: 0,
    State.RUNNING: ID_RANGE,
    State.PRUNED: 2 * ID_RANGE,
    State.FAIL: 2 * ID_RANGE,
}
"""A trial's id in Optuna's tables is its id in `dllm_optuna_trials` plus its state's offset.

The dashboard lists trials by id, and its contour pairs the nth complete trial's value with the nth
trial's parameters, so the complete ones must come first. An open tab fetches the list again only
from its first running trial on, so those come next, and a newly complete trial lands before them.
"""


@dataclass(frozen=True)
class StudyTrial:
    number: int
    config: str
    state: State
    parameters: Mapping[str, Any]
    attributes: Mapping[str, Any]
    values: Sequence[float] = ()
    excess: Sequence[float] = ()
    """How far it is past each constraint."""
    period: Period | None = None


@dataclass(frozen=True)
class Study:
    key: str
    """Says which of a run's studies this is, whatever the space is called."""
    name: str
    source: str
    """The search and the split that its trials are from. Within one, a number is one setting."""
    objectives: Mapping[str, bool]
    """Whether each is maximised."""
    distributions: Mapping[str, BaseDistribution]
    trials: Sequence[StudyTrial]
    attributes: Mapping[str, str] = field(default_factory=dict)
    figure: Mapping[str, Any] | None = None
    """For plotly."""
    is_growing: bool = False
    """Whether its search is still adding trials."""

    @property
    def listed_trials(self) -> list[StudyTrial]:
        """The trials in the order of the dashboard's list."""
        return sorted(self.trials, key=lambda trial: ID_OFFSETS[trial.state])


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


@contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    """Keep other writers out from the start, so that none saves a note between our steps."""
    with database:
        database.execute("BEGIN IMMEDIATE")
        yield


def our_studies(database: sqlite3.Connection, prefix: str = "") -> dict[str, int]:
    """Return the ids of the studies that were written under `prefix`, by key."""
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'studies'").fetchall():
        return {}
    query = "SELECT value_json, study_id FROM study_system_attributes WHERE key = ? ORDER BY 2"
    keys = {json.loads(key): study for key, study in database.execute(query, [_KEY])}
    return {k.removeprefix(prefix): study for k, study in keys.items() if k.startswith(prefix)}


def replace_studies(
    database: sqlite3.Connection,
    studies: Sequence[Study],
    prefix: str = "",
    keeps_earlier_searches: bool = False,
) -> dict[int, Study]:
    """Make these the studies under `prefix`, and return them by id."""
    keys = {study.key for study in studies}
    for key, study_id in our_studies(database, prefix).items():
        if key not in keys and not (keeps_earlier_searches and key.startswith(EARLIER_SEARCH)):
            delete_study(database, study_id)
    return {write_study(database, study, prefix): study for study in studies}


def delete_study(database: sqlite3.Connection, study_id: int) -> None:
    _delete_trials(database, _trial_ids(database, study_id))
    for table in (*_OF_STUDY, "studies"):
        database.execute(f"DELETE FROM {table} WHERE study_id = ?", [study_id])


def write_study(database: sqlite3.Connection, study: Study, prefix: str = "") -> int:
    """Make the tables hold `study`, with `prefix` before its key, and return its id."""
    if (study_id := our_studies(database, prefix).get(study.key)) is None:
        # The dashboard renames by copying, so one of ours that was renamed back has no key.
        database.execute("INSERT OR IGNORE INTO studies (study_name) VALUES (?)", [study.name])
        named = database.execute("SELECT study_id FROM studies WHERE study_name = ?", [study.name])
        (study_id,) = named.fetchone()
    database.execute("UPDATE studies SET study_name = ? WHERE study_id = ?", [study.name, study_id])
    database.execute("DELETE FROM study_directions WHERE study_id = ?", [study_id])
    directions = ["MAXIMIZE" if up else "MINIMIZE" for up in study.objectives.values()]
    rows = [(study_id, *direction) for direction in enumerate(directions)]
    _add(database, "study_directions", "study_id, objective, direction", rows)

    database.execute(  # Attributes that a user has set stay.
        "DELETE FROM study_user_attributes WHERE study_id = :id AND key IN (SELECT value FROM "
        "json_each((SELECT value_json FROM study_system_attributes "
        "WHERE study_id = :id AND key = :listed)))",
        {"id": study_id, "listed": _ATTRIBUTES},
    )
    database.execute(
        "DELETE FROM study_system_attributes WHERE study_id = ? AND key = ?", [study_id, _FIGURE]
    )
    system: dict[str, Any] = {
        _KEY: prefix + study.key,
        _ATTRIBUTES: list(study.attributes),
        "study:metric_names": list(study.objectives),
    }
    if study.figure:
        system[_FIGURE] = json.dumps(study.figure)
    for kind, values in [("system", system), ("user", study.attributes)]:
        pairs = _attributes(study_id, values)
        _add(database, f"study_{kind}_attributes", "study_id, key, value_json", pairs)
    _write_trials(database, study_id, study, prefix + study.key)
    return int(study_id)


def _write_trials(database: sqlite3.Connection, study_id: int, study: Study, key: str) -> None:
    """Write the trials that differ from the tables.

    An id stands for one setting for good, because the dashboard files a note under it. Within a
    state, ids rise in the order of `study.trials`.
    """
    # A user's own study in this file may have taken an id that one of our trials needs.
    listed = database.execute(
        "SELECT number, config, id, digest FROM dllm_optuna_trials WHERE study = ? AND source = ? "
        "AND id NOT IN (SELECT trial_id % ? FROM trials WHERE study_id != ?) ORDER BY id",
        [key, study.source, ID_RANGE, study_id],
    )
    known = {(number, config): (own_id, written) for number, config, own_id, written in listed}
    (last,) = database.execute(
        "SELECT max(coalesce((SELECT max(id) FROM dllm_optuna_trials), 0), "
        "coalesce((SELECT max(trial_id % ?) FROM trials), 0))",
        [ID_RANGE],
    ).fetchone()
    unused, outdated = count(last + 1), _trial_ids(database, study_id)
    shared, changed, records = repr(study.distributions), {}, []
    own_id = 0
    for trial in study.trials:
        earlier = known.get((trial.number, trial.config))
        own_id, written = earlier if earlier and earlier[0] > own_id else (next(unused), None)
        trial_id = own_id + ID_OFFSETS[trial.state]
        if (current := digest([shared, repr(trial)])) == written and trial_id in outdated:
            outdated.remove(trial_id)
        else:
            changed[trial_id] = trial
            records.append((own_id, key, study.source, trial.number, trial.config, current))
    _delete_trials(database, outdated)
    _add(database, "dllm_optuna_trials", "id, study, source, number, config, digest", records)
    _add_trials(database, study_id, study, changed)


def _add_trials(
    database: sqlite3.Connection, study_id: int, study: Study, trials: Mapping[int, StudyTrial]
) -> None:
    as_json = cache(lambda name: distribution_to_json(study.distributions[name]))
    _add(
        database,
        "trials",
        "trial_id, study_id, number, state, datetime_start, datetime_complete",
        ((own, study_id, t.number, t.state.value, *_times(t)) for own, t in trials.items()),
    )
    _add(
        database,
        "trial_params",
        "trial_id, param_name, param_value, distribution_json",
        (
            (own, name, study.distributions[name].to_internal_repr(value), as_json(name))
            for own, trial in trials.items()
            for name, value in trial.parameters.items()
        ),
    )
    _add(
        database,
        "trial_values",
        "trial_id, objective, value, value_type",
        (
            (own, n, None if value in _INFINITIES else value, _INFINITIES.get(value, "FINITE"))
            for own, trial in trials.items()
            for n, value in enumerate(trial.values)
        ),
    )
    user = (row for own, trial in trials.items() for row in _attributes(own, trial.attributes))
    _add(database, "trial_user_attributes", "trial_id, key, value_json", user)
    # Optuna reads constraints as this list or by name, and its dashboard only as the list.
    system = ((own, "constraints", json.dumps(t.excess)) for own, t in trials.items() if t.excess)
    _add(database, "trial_system_attributes", "trial_id, key, value_json", system)


def _times(trial: StudyTrial) -> tuple[str | None, str | None]:
    if trial.period is None:
        return None, None
    started, ended = (f"{moment:%Y-%m-%d %H:%M:%S.%f}" for moment in trial.period)
    return started, None if trial.state is State.RUNNING else ended


def _trial_ids(database: sqlite3.Connection, study_id: int) -> set[int]:
    rows = database.execute("SELECT trial_id FROM trials WHERE study_id = ?", [study_id])
    return {trial_id for (trial_id,) in rows}


def _delete_trials(database: sqlite3.Connection, ids: set[int]) -> None:
    for table in (*_OF_TRIAL, "trials"):
        database.executemany(f"DELETE FROM {table} WHERE trial_id = ?", ([own] for own in ids))


def _attributes(owner: int, values: Mapping[str, Any]) -> Iterator[tuple[int, str, str]]:
    return ((owner, key, json.dumps(value)) for key, value in values.items())


def _add(
    database: sqlite3.Connection, table: str, columns: str, rows: Iterable[Sequence[Any]]
) -> None:
    marks = ", ".join("?" for _ in columns.split(","))
    database.executemany(f"REPLACE INTO {table} ({columns}) VALUES ({marks})", rows)
