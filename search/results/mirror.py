"""Keeps the Optuna studies in a run's study.db in step with its launch."""

import logging
import sqlite3
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import Connection

from dashboards.labels import counted
from search.results.studies import current_studies, replaced_study
from search.results.view import build_view
from search.store.notes import read_notes, store_notes
from search.store.optuna_study import (
    Study,
    optuna_storage,
    replace_studies,
    transaction,
)
from search.store.reader import Snapshot
from search.store.sqlite import driver, reading
from search.terms import State

log = logging.getLogger(__name__)
_REFRESH_SECONDS = 10
_SHARE_OF_TIME = 0.02


def studies_of(connection: Connection, folder: Path, with_replaced: bool = True) -> list[Study]:
    """Return a run's studies, of which the last is that of its results."""
    snapshot, replaced = Snapshot(connection, folder), []
    for number, search in enumerate(snapshot.searches() if with_replaced else (), 1):
        if search != snapshot.launch.study:
            earlier, name = Snapshot(connection, folder, search), snapshot.launch.space.name
            replaced.append(replaced_study(earlier, build_view(earlier), name, number))
    return [*replaced, *current_studies(snapshot, build_view(snapshot))]


class Mirror:
    """A launch's studies in its own study.db, for `optuna.load_study` and `optuna-dashboard`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._due, self._has_replaced = folder, 0.0, False

    def refresh_if_due(self) -> None:
        """Refresh, as often as takes a small share of the time: no worker is refilled meanwhile."""
        if (started := time.monotonic()) >= self._due:
            self.refresh(is_last=False)
            took = time.monotonic() - started
            self._due = started + max(_REFRESH_SECONDS, took / _SHARE_OF_TIME)

    def refresh(self, is_last: bool = True) -> None:
        # The replaced searches change only when a launch begins, or is withdrawn at its end.
        is_whole = is_last or not self._has_replaced
        try:
            with reading(self._folder) as connection:
                studies = studies_of(connection, self._folder, with_replaced=is_whole)
            if not is_last:
                studies = [_dated(_for_open_tabs(study)) for study in studies]
            with optuna_storage(self._folder) as storage, storage.engine.connect() as connection:
                _write(driver(connection), studies, is_whole)
            self._has_replaced = True
        except Exception as error:  # a picture is never worth a sweep
            log.warning("Optuna's studies were not updated: %s", error)


def _write(database: sqlite3.Connection, studies: list[Study], is_whole: bool) -> None:
    """Replace our studies. Unless the list `is_whole`, those of replaced searches stay."""
    with transaction(database):
        notes = read_notes(database)
        replace_studies(database, studies, keeps_earlier_searches=not is_whole)
        store_notes(database, notes)


def _for_open_tabs(study: Study) -> Study:
    """Hold back a growing study's failed and pruned trials, unless a running one precedes them.

    An open tab would keep them in their places and add newly complete trials after them, which
    makes its contour wrong.
    """
    if not study.is_growing or any(trial.state is State.RUNNING for trial in study.trials):
        return study
    complete = [trial for trial in study.trials if trial.state is State.COMPLETE]
    if not (held := len(study.trials) - len(complete)):
        return study
    remark = f"{counted([held], 'failed or pruned trial')}, until the search ends."
    return replace(study, trials=complete, attributes={"Not listed": remark, **study.attributes})


def _dated(study: Study) -> Study:
    """Say in a study when it was written, since it falls behind its launch until the next time."""
    updated = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC. Reload to see trials that have changed."
    return replace(study, attributes={"Updated": updated, **study.attributes})
