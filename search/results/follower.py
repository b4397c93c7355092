"""What `search dashboard` serves: a copy of the studies of a run or a matrix, kept up to date."""

import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

import optuna_dashboard
from optuna.storages import RDBStorage

from dashboards.render.server import NoteEdit, Page, Site
from runners.common.errors import InputError, RunError
from search.results.mirror import studies_of
from search.results.run import cells_of, snapshot_of
from search.space.cells import INDEX, read_index
from search.store import schema
from search.store.connections import connect
from search.store.notes import NotePlace, Notes, copy_at, read_notes, save_note, show_notes
from search.store.optuna_study import (
    SEARCH,
    Study,
    optuna_storage,
    replace_studies,
    transaction,
)
from search.store.reader import has_launch
from search.store.sqlite import FILE_NAME, driver, is_being_written, reading
from search.terms import State

log = logging.getLogger(__name__)
_FOLLOW_SECONDS = 2
PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class _CopiedRun:
    stamp: object
    studies: dict[int, Study]
    """By their ids in the copy."""
    notes: Notes


@contextmanager
def following(folder: Path) -> Iterator["Follower"]:
    with TemporaryDirectory() as scratch, optuna_storage(Path(scratch)) as storage:
        schema.optuna_trials.create(storage.engine)
        with closing(connect(Path(scratch, FILE_NAME))) as copy:
            copy.execute("PRAGMA journal_mode = WAL")  # so that a slow page holds up no refresh
            follower = Follower(folder, storage, copy)
            follower.refresh()
            yield follower


class Follower:
    """A site that shows a run or a matrix. It writes nothing to the folder but users' notes."""

    site: Site

    def __init__(self, folder: Path, storage: RDBStorage, copy: sqlite3.Connection) -> None:
        """`storage` and `copy` are both the temporary database that is served."""
        self._folder, self._storage, self._copy = folder, storage, copy
        self._runs: dict[str, _CopiedRun] = {}
        """By cell. A plain run is the cell with no name."""
        self._revisions = Counter[int]()
        self._checked = time.monotonic()
        self._lock = Lock()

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
            time.sleep(max(_FOLLOW_SECONDS, 5 * (time.monotonic() - started)))

    def refresh(self) -> None:
        """Take in what has changed."""
        started, cells = time.monotonic(), cells_of(self._folder) or {"": self._folder}
        stamps = {name: _stamp(run) for name, run in cells.items() if run}
        earlier = {cell: run.stamp for cell, run in self._runs.items()}
        for cell in dict.fromkeys([*earlier, *stamps]):
            if stamps.get(cell) != earlier.get(cell):
                with self._lock:
                    self._copy_run(cell, stamps.get(cell))
                run = self._runs.get("")
                home = f"/dashboard/studies/{list(run.studies)[-1]}" if run else "/dashboard"
                dashboard = optuna_dashboard.wsgi(self._storage)  # The old one has old caches.
                self.site = Site(dashboard, home, self._page, self._saving)
        self._checked = started

    def _copy_run(self, cell: str, stamp: object) -> None:
        """Copy a cell's studies and notes or, if it has no stamp, remove them."""
        folder, prefix, studies, notes = self._folder / cell, _prefix(cell), [], {}
        if stamp is not None:
            with reading(folder) as run:
                studies, notes = studies_of(run, folder), read_notes(driver(run))
        # A name goes unquoted into the header of a download, which a comma would split.
        named = [replace(study, name=(prefix + study.name).replace(",", ";")) for study in studies]
        with transaction(self._copy):
            shown = replace_studies(self._copy, named, prefix)
            show_notes(self._copy, notes, prefix)
        old = self._runs.get(cell, _CopiedRun(None, {}, {}))
        for study_id, study in old.studies.items():
            if notes != old.notes or _outdates_tabs(study, shown.get(study_id)):
                self._revisions[study_id] += 1
        runs = self._runs | {cell: _CopiedRun(stamp, shown, notes)}
        self._runs = {name: run for name, run in runs.items() if run.stamp is not None}

    def _page(self, study_id: int) -> Page | None:
        for run in self._runs.values():
            if study := run.studies.get(study_id):
                links = [(n, other.name) for n, other in run.studies.items() if n != study_id]
                age = time.monotonic() - self._checked
                return Page(study.attributes, links[::-1], self._revisions[study_id], age)
        return None

    @contextmanager
    def _saving(self, edit: NoteEdit) -> Iterator[None]:
        """Save a note in the run before the dashboard saves it in the copy, and then spread it."""
        with self._lock:
            cell = next((c for c, run in self._runs.items() if edit.study_id in run.studies), None)
            place = NotePlace(edit.study_id, edit.trial_id)
            if cell is None or not (shown := copy_at(self._copy, place, _prefix(cell))):
                raise InputError("The run no longer has this study or trial.")
            if edit.version != shown.version + 1:  # The dashboard reports the conflict.
                yield
                return
            notes = save_note(self._folder / cell, shown, edit.body)
            yield
            with transaction(self._copy):
                show_notes(self._copy, notes, _prefix(cell))
            self._runs[cell] = replace(self._runs[cell], notes=notes)
            self._revisions.update(self._runs[cell].studies.keys() - {edit.study_id})


def _prefix(cell: str) -> str:
    return f"[{cell}] " if cell else ""


def _outdates_tabs(old: Study, new: Study | None) -> bool:
    """Say whether an open tab is now wrong. It never fetches a finished trial a second time."""
    if new is None or new.key != SEARCH:
        return new is None or new.trials != old.trials
    kept = list(takewhile(lambda trial: trial.state is not State.RUNNING, old.listed_trials))
    return kept != new.listed_trials[: len(kept)]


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
