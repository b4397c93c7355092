"""Keeps Optuna's studies in step with a run: in its own file, or in a copy that is served."""

import logging
import time
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from optuna.storages import RDBStorage
from sqlalchemy import Connection

from dashboards.render.server import Page, Site
from runners.common.errors import InputError, RunError
from search.results.run import cells_of, snapshot_of
from search.results.studies import RESULTS, results_study, search_study, title
from search.results.view import build_view
from search.space.cells import INDEX, read_index
from search.store.optuna_study import Study, dashboard_app, optuna_storage, read_notes, write_study
from search.store.reader import Snapshot, has_launch
from search.store.sqlite import FILE_NAME, is_being_written, reading
from search.terms import LIVE_PHASES

log = logging.getLogger(__name__)
_REFRESH_SECONDS, _FOLLOW_SECONDS = 10, 2
_SHARE_OF_TIME = 0.02
PATIENCE_SECONDS = 30


def _studies(
    connection: Connection, folder: Path, may_resume: bool, with_earlier: bool = True
) -> list[Study]:
    """Yield the studies: earlier searches, the current one, and last the results, which sort first.

    `may_resume` keeps a stopped search's trials open, for tabs that nothing will reload.
    """
    snapshot = Snapshot(connection, folder)
    view = build_view(snapshot)
    may_change = may_resume or view.launch.phase in LIVE_PHASES
    found = []
    for name in snapshot.other_studies() if with_earlier else ():
        earlier = Snapshot(connection, folder, name)
        if not earlier.launch.is_evaluation:
            found.append(search_study(earlier, build_view(earlier), may_change=False))
    return [*found, search_study(snapshot, view, may_change), results_study(snapshot, view)]


class Mirror:
    """A launch's studies in its own study.db, where plain `optuna-dashboard` finds them."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._due, self._is_first = folder, 0.0, True

    def refresh_if_due(self) -> None:
        """Refresh, as often as takes a small share of the time: no worker is refilled meanwhile."""
        if (started := time.monotonic()) >= self._due:
            self.refresh()
            took = time.monotonic() - started
            self._due = started + max(_REFRESH_SECONDS, took / _SHARE_OF_TIME)

    def refresh(self) -> None:
        try:
            with reading(self._folder) as connection:
                studies = _studies(
                    connection, self._folder, may_resume=True, with_earlier=self._is_first
                )
            with optuna_storage(self._folder) as storage, storage.engine.begin() as connection:
                for study in studies:
                    write_study(connection, study)
            self._is_first = False
        except Exception as error:  # a picture is never worth a sweep
            log.warning("The dashboard's studies were not updated: %s", error)


class Follower:
    """A site that shows a run or a matrix, from a storage of its own. It only reads the folder."""

    def __init__(self, folder: Path, storage: RDBStorage) -> None:
        self._folder, self._storage = folder, storage
        self._stamps: dict[str, object] = {}
        self._shown: dict[str, dict[int, Study]] = {}
        self._revisions: dict[int, int] = {}
        self.site = Site(dashboard_app(storage), {}, "/dashboard")

    def follow(self) -> None:
        """Refresh until interrupted, leaving most of the time to the sweep."""
        said = ""
        while True:
            started = time.monotonic()
            try:
                self.refresh()
            except (InputError, RunError) as error:  # such as a folder that is being replaced
                if str(error) != said:
                    log.warning("The dashboard was not updated: %s", said := str(error))
            time.sleep(max(_FOLLOW_SECONDS, 10 * (time.monotonic() - started)))

    def refresh(self) -> None:
        """Take in what has changed."""
        cells = cells_of(self._folder) or {"": self._folder}
        stamps = {name: _stamp(run) for name, run in cells.items() if run}
        if stamps == self._stamps:
            return
        earlier = {n: study for own in self._shown.values() for n, study in own.items()}
        self._shown = {
            name: self._shown[name] if stamp == self._stamps.get(name) else self._copy(name)
            for name, stamp in stamps.items()
        }
        self._stamps, pages = stamps, {}
        for studies in self._shown.values():
            for number, study in studies.items():
                if number in earlier and _outdates_tabs(earlier[number], study):
                    self._revisions[number] = self._revisions.get(number, 0) + 1
                links = {n: other.name for n, other in studies.items() if n != number}
                revision, is_results = self._revisions.get(number, 0), study.key.endswith(RESULTS)
                pages[number] = Page(study.facts, links, study.importance, is_results, revision)
        for number in earlier.keys() - pages.keys():
            self._storage.delete_study(number)
        home = f"/dashboard/studies/{list(pages)[-1]}" if "" in cells else "/dashboard"
        self.site = Site(dashboard_app(self._storage), pages, home)  # the old app has old caches

    def _copy(self, cell: str) -> dict[int, Study]:
        folder, shown = self._folder / cell, {}
        with reading(folder) as source, self._storage.engine.begin() as target:
            for study in _studies(source, folder, may_resume=False):
                name = study.name + (
                    ": search scores (unconfirmed)" if study.key != RESULTS else ""
                )
                name = title(f"[{cell}] {name}" if cell else name)
                renamed = replace(study, key=f"{cell}:{study.key}", name=name)
                shown[write_study(target, renamed, read_notes(source, study))] = renamed
        return shown


def _stamp(folder: Path) -> object:
    """Return a stamp that changes when the run does.

    It ignores the empty logs that readers make.
    """
    found = []
    for name in (FILE_NAME, f"{FILE_NAME}-wal"):
        with suppress(FileNotFoundError):
            if (status := (folder / name).stat()).st_size:
                found.append((status.st_mtime_ns, status.st_size))
    return found, len(found) > 1 and is_being_written(folder)  # a kill changes no file


def _outdates_tabs(old: Study, new: Study) -> bool:
    """Say whether trials have changed that an open tab would not fetch again."""
    kept = list(takewhile(lambda trial: trial.state.is_finished(), old.trials))
    return kept != new.trials[: len(kept)]


def wait_for_sweep(folder: Path) -> None:
    """Wait until the folder has a launch to show: while one is starting, or else for a while."""
    deadline, said = time.monotonic() + PATIENCE_SECONDS, None
    while not _has_sweep(folder):
        in_matrix = (folder.parent / INDEX).exists()
        if is_being_written(folder) or (in_matrix and is_being_written(folder.parent)):
            deadline = time.monotonic() + PATIENCE_SECONDS
            message = f"Waiting for the launch in {folder} to start its workers and its search."
        elif time.monotonic() >= deadline:
            raise InputError(f"{folder} has no results yet, and no launch is running in it.")
        else:
            message = f"{folder} has no results yet. Waiting {PATIENCE_SECONDS} s for a launch."
        if message != said:
            log.info("%s", said := message)
        time.sleep(0.5)


def _has_sweep(folder: Path) -> bool:
    if index := read_index(folder):
        is_evaluation, has_begun = index.is_evaluation, any(cells_of(folder).values())
    elif has_begun := has_launch(folder):
        with snapshot_of(folder) as snapshot:
            is_evaluation = snapshot.launch.is_evaluation
    if has_begun and is_evaluation:
        raise InputError(f"{folder} is an evaluation, which has no study. Use `search report`.")
    return has_begun
