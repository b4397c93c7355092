"""The part of the step to format 6 that finds the setting behind each of Optuna's trials and notes.

Formats 1 and 2 had an Optuna study for each search, under its name. Formats 3 to 5 added one of the
results, whose notes stayed with a trial's number when an edit of the space gave that to another
setting. They kept the note of a trial that had left a study under `dllm:NUMBER:`.
"""

import json
import re
import sqlite3
from collections import defaultdict
from itertools import count
from typing import NamedTuple

_TABLES = """
CREATE TABLE dllm_periods (
    seed BIGINT NOT NULL, split TEXT NOT NULL, config TEXT NOT NULL, started DOUBLE NOT NULL,
    ended DOUBLE NOT NULL, PRIMARY KEY (seed, split, config)
) WITHOUT ROWID;
CREATE TABLE dllm_notes (subject TEXT NOT NULL PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE dllm_optuna_trials (
    id INTEGER NOT NULL PRIMARY KEY, study TEXT NOT NULL, source TEXT NOT NULL,
    number INTEGER NOT NULL, config TEXT NOT NULL, digest TEXT
)
"""
# Only formats 1 and 2, whose trials have no digest, wrote the times at which the trials ran.
_KEEP_TIMES = """
INSERT OR IGNORE INTO dllm_periods
    SELECT (SELECT json_extract(description, '$.space.search.seed') FROM dllm_launches
            WHERE study = study_name), 'search', config,
        (julianday(datetime_start) - 2440587.5) * 86400,
        (julianday(datetime_complete) - 2440587.5) * 86400
    FROM trials JOIN studies USING (study_id)
        JOIN dllm_trials AS ours ON study = study_name AND ours.number = trials.number
    WHERE datetime_complete IS NOT NULL
        AND trial_id NOT IN (SELECT trial_id FROM trial_system_attributes WHERE key = 'dllm:digest')
    ORDER BY trial_id
"""
_DROP_OUR_FIGURES = """
DELETE FROM study_system_attributes
    WHERE key GLOB 'dashboard:plot_data:dllm-*' OR key GLOB 'dashboard:plot_data:pareto:*'
"""
_SET = "REPLACE INTO study_system_attributes (study_id, key, value_json) VALUES (?, ?, ?)"
_LIST_TRIAL = "INSERT INTO dllm_optuna_trials VALUES (?, ?, '', ?, ?, NULL)"
_TRIAL_NOTE = re.compile(r"(dashboard|dllm):(-?\d+):note_(?:ver|str:(\d+))")
_DOUBT = (
    "\n\n*An earlier release filed this note under trial {} of the results. That number has stood "
    "for several settings, so check that the note is about this one.*"
)


class _OldNote(NamedTuple):
    number: int
    body: str
    is_shown: bool
    is_new: bool
    """Whether it was first written after the last launch had last written the study."""


def add_study_tables(database: sqlite3.Connection) -> None:
    """Add the tables, and list a setting for each trial id, so that its note counts as an edit."""
    for statement in _TABLES.split(";"):
        database.execute(statement)
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'studies'").fetchall():
        return
    database.execute(_KEEP_TIMES)
    database.execute(_DROP_OUR_FIGURES)
    launches = [
        (search, json.loads(finalists or "[]"))
        for search, finalists in database.execute(
            "SELECT study, finalists FROM dllm_launches "
            "WHERE NOT json_extract(description, '$.evaluation') ORDER BY id"
        )
    ]
    if not launches:
        return
    configs: dict[str, dict[int, str]] = {search: {} for search, _ in launches}
    for search, own in configs.items():
        own |= database.execute("SELECT number, config FROM dllm_trials WHERE study = ?", [search])
    current = launches[-1][0]
    keys = {search: f"replaced/{n}" for n, search in enumerate(configs, 1)}
    keys |= {current: "search", "/results": "results"}
    (last,) = database.execute("SELECT coalesce(max(trial_id), 0) FROM trials").fetchone()
    unused = count(last + 1)
    for study, name in database.execute(
        "SELECT study_id, coalesce((SELECT json_extract(value_json, '$') FROM "
        "study_system_attributes WHERE study_id = studies.study_id AND key = 'dllm:key'), "
        "study_name) FROM studies"
    ).fetchall():
        if (key := keys.get(name)) is None:
            continue
        database.execute(_SET, [study, "dllm:key", json.dumps(key)])
        query = "SELECT trial_id, number FROM trials WHERE study_id = ?"
        numbers, own = dict(database.execute(query, [study])), configs.get(name, configs[current])
        listed = [(trial, key, n, own[n]) for trial, n in numbers.items() if n in own]
        database.executemany(_LIST_TRIAL, listed)
        for note in _take_notes(database, study, numbers):
            if key == "results":
                settings, body = _settings_in_results(note, launches, configs)
            else:
                settings, body = [own[note.number]] if note.number in own else [], note.body
            # A note with no setting, as on the placeholder trial -1, joins the study's own.
            for config in settings or [f"study {'results' if key == 'results' else 'search'}"]:
                database.execute(_LIST_TRIAL, [trial := next(unused), key, note.number, config])
                database.execute(_SET, [study, f"dashboard:{trial}:note_ver", "1"])
                database.execute(_SET, [study, f"dashboard:{trial}:note_str:0", json.dumps(body)])


def _take_notes(
    database: sqlite3.Connection, study: int, numbers: dict[int, int]
) -> list[_OldNote]:
    """Remove the notes of a study's trials, and return them."""
    parts: dict[tuple[int, bool], dict[int, str]] = defaultdict(dict)
    query = "SELECT rowid, key, value_json FROM study_system_attributes WHERE study_id = ?"
    for row, key, value in database.execute(f"{query} ORDER BY rowid", [study]).fetchall():
        if found := _TRIAL_NOTE.fullmatch(key):
            is_shown, filed_under = found[1] == "dashboard", int(found[2])
            number = numbers.get(filed_under, -1) if is_shown else filed_under
            own = parts[number, is_shown]
            own[int(found[3] or -1)] = json.loads(value) if found[3] else ""
            database.execute("DELETE FROM study_system_attributes WHERE rowid = ?", [row])
    # The dashboard writes a note's version before its text, and a launch wrote it back after.
    return [
        _OldNote(number, body, is_shown, is_new=next(iter(own)) == -1)
        for (number, is_shown), own in parts.items()
        if (body := "".join(text for _, text in sorted(own.items())))
    ]


def _settings_in_results(
    note: _OldNote, launches: list[tuple[str, list[int]]], configs: dict[str, dict[int, str]]
) -> tuple[list[str], str]:
    """Return the settings that a note of the results may be about, and its text for them.

    A note that a launch has written back is taken to be older than that launch.
    """
    number = note.number
    current = configs[launches[-1][0]].get(number) if note.is_shown else None
    if current and note.is_new:
        return [current], note.body
    finalists = [configs[search][number] for search, own in launches[:-1] if number in own]
    leaders = [own[number] for own in configs.values() if number in own]
    settings = list(dict.fromkeys(finalists or ([current] if current else leaders)))
    is_certain = len({*settings, *([current] if current else [])}) <= 1
    return settings, note.body if is_certain else note.body + _DOUBT.format(number)
