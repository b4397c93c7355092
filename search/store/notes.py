"""Users' notes on settings and studies.

`dllm_notes` holds each note once, under its subject. Optuna Dashboard reads and edits copies, which
it files under trial ids. All copies are brought into line whenever a note is stored, so a copy that
differs from the stored note has been edited since.
"""

import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from search.store.optuna_study import (
    EARLIER_SEARCH,
    ID_OFFSETS,
    ID_RANGE,
    SEARCH,
    our_studies,
    transaction,
)
from search.store.sqlite import driver, reading, writing_beside_launch

Notes = Mapping[str, str]
"""Markdown by subject: a setting's configuration, or "study" and a study's key."""
_PART = re.compile(r"dashboard:(?:(\d+):)?note_(?:ver|str:(\d+))")
_DIVIDER = "\n\n---\n\n"


class NotePlace(NamedTuple):
    """Where the dashboard shows a note: on a trial of a study or, with no trial, on the study."""

    study_id: int
    trial_id: int | None


@dataclass(frozen=True)
class NoteCopy:
    subject: str
    version: int = 0
    """The dashboard refuses to save over a version that its editor has not seen."""
    body: str = ""


def read_notes(database: sqlite3.Connection) -> dict[str, str]:
    """Return the stored notes, with the edits that were made to their copies."""
    notes = dict(database.execute("SELECT subject, body FROM dllm_notes"))
    edits = defaultdict(list)
    for copy in _copies(database, our_studies(database)).values():
        if copy.body != notes.get(copy.subject, ""):
            edits[copy.subject].append(copy.body)
    return notes | {subject: _merged(bodies) for subject, bodies in edits.items()}


def store_notes(database: sqlite3.Connection, notes: Notes) -> None:
    """Store what `read_notes` returned in this same transaction, and update every copy."""
    database.executemany("REPLACE INTO dllm_notes (subject, body) VALUES (?, ?)", notes.items())
    show_notes(database, notes)


def save_note(folder: Path, edited: NoteCopy, body: str) -> Notes:
    """Save an edit of a copy in the run, and return all of the run's notes.

    If the note was changed elsewhere meanwhile, both texts are kept.
    """
    with writing_beside_launch(folder) as database, transaction(database):
        notes = read_notes(database)
        stored = notes.get(edited.subject, "")
        notes[edited.subject] = body if stored == edited.body else _merged([stored, body])
        store_notes(database, notes)
    return notes


def carry_notes(earlier: Path, later: Path) -> None:
    """Add the notes of one copy of a run to the later copy that is about to replace it."""
    with reading(earlier) as connection:
        carried = read_notes(driver(connection))
    if not any(carried.values()):
        return
    with writing_beside_launch(later) as database, transaction(database):
        notes = read_notes(database)
        for subject, body in carried.items():
            if body not in (own := notes.get(subject, "")):
                notes[subject] = body if own in body else _merged([own, body])
        store_notes(database, notes)


def show_notes(database: sqlite3.Connection, notes: Notes, prefix: str = "") -> None:
    """Put each note on every study and trial of its subject, among the studies under `prefix`.

    Every id that a trial may have had gets a copy, even if the trial has left its study, since an
    open tab may still show and edit it.
    """
    studies = our_studies(database, prefix)
    copies = {NotePlace(study, None): NoteCopy(_subject(key)) for key, study in studies.items()}
    noted = database.execute(
        "SELECT study, id, config FROM dllm_optuna_trials "
        "WHERE config IN (SELECT value FROM json_each(?))",
        [json.dumps(list(notes))],
    )
    ids = {prefix + key: study for key, study in studies.items()}
    copies |= {
        NotePlace(ids[key], own_id + offset): NoteCopy(config)
        for key, own_id, config in noted
        if key in ids
        for offset in ID_OFFSETS.values()
    }
    for (study, trial), copy in (copies | _copies(database, studies)).items():
        if (body := notes.get(copy.subject, "")) != copy.body:
            stem = "dashboard:note_" if trial is None else f"dashboard:{trial}:note_"
            database.execute(
                "DELETE FROM study_system_attributes WHERE study_id = ? AND key GLOB ?",
                [study, f"{stem}*"],
            )
            database.executemany(
                "INSERT INTO study_system_attributes (study_id, key, value_json) VALUES (?, ?, ?)",
                [
                    (study, f"{stem}ver", json.dumps(copy.version + 1)),
                    (study, f"{stem}str:0", json.dumps(body)),
                ],
            )


def copy_at(database: sqlite3.Connection, place: NotePlace, prefix: str) -> NoteCopy | None:
    """Return the note that is shown in a place, which may be empty, if there is such a place."""
    studies = our_studies(database, prefix)
    subject = _subject_at(database, place, studies)
    return _copies(database, studies).get(place, NoteCopy(subject)) if subject else None


def _copies(database: sqlite3.Connection, studies: Mapping[str, int]) -> dict[NotePlace, NoteCopy]:
    """Read the dashboard's notes. It stores each as a version and numbered pieces of text."""
    versions: dict[NotePlace, int] = {}
    pieces: dict[NotePlace, dict[int, str]] = defaultdict(dict)
    for study in studies.values():
        for key, value in database.execute(
            "SELECT key, value_json FROM study_system_attributes "
            "WHERE study_id = ? AND key GLOB 'dashboard:*note_*'",
            [study],
        ):
            if part := _PART.fullmatch(key):
                place = NotePlace(study, int(part[1]) if part[1] else None)
                if part[2]:
                    pieces[place][int(part[2])] = json.loads(value)
                else:
                    versions[place] = json.loads(value)
    return {
        place: NoteCopy(subject, version, "".join(v for _, v in sorted(pieces[place].items())))
        for place, version in versions.items()
        if (subject := _subject_at(database, place, studies))
    }


def _subject_at(
    database: sqlite3.Connection, place: NotePlace, studies: Mapping[str, int]
) -> str | None:
    if place.trial_id is None:
        return next((_subject(k) for k, study in studies.items() if study == place.study_id), None)
    found = database.execute(
        "SELECT config FROM dllm_optuna_trials WHERE id = ?", [place.trial_id % ID_RANGE]
    )
    return next((config for (config,) in found), None)


def _subject(study_key: str) -> str:
    """Return the subject of a study's own note. All the searches of a run share one."""
    return f"study {SEARCH if study_key.startswith(EARLIER_SEARCH) else study_key}"


def _merged(bodies: Iterable[str]) -> str:
    return _DIVIDER.join(dict.fromkeys(filter(None, bodies)))
