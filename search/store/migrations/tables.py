"""The steps to formats 2, 3 and 4. Each is plain SQL, so that it stays as schema.py changes."""

import json
import sqlite3

from search.store.schema import output_digest

_FORMAT_2 = """
CREATE TABLE dllm_conditions (id INTEGER NOT NULL PRIMARY KEY, description JSON NOT NULL);
INSERT INTO dllm_conditions
    SELECT id, json_remove(description, '$.model', '$.task') FROM dllm_setups;
ALTER TABLE dllm_launches ADD COLUMN conditions INTEGER REFERENCES dllm_conditions (id);
UPDATE dllm_launches SET conditions = setup;

CREATE TABLE dllm_timings (
    decode INTEGER NOT NULL REFERENCES dllm_decodes (id),
    conditions INTEGER NOT NULL REFERENCES dllm_conditions (id),
    seconds DOUBLE NOT NULL, peak_memory BIGINT NOT NULL, batch INTEGER NOT NULL,
    whole_batch BOOLEAN NOT NULL, extras TEXT, PRIMARY KEY (decode, conditions)
) WITHOUT ROWID;
INSERT INTO dllm_timings
    SELECT d.id, setup, seconds, peak_memory,
        CASE json_extract(description, '$.batch_size') WHEN 1 THEN d.id
            ELSE min(d.id) OVER (PARTITION BY setup, seed, config, seconds) END,
        json_extract(description, '$.batch_size') = 1,
        extras('draft_seconds', draft_seconds, 'verify_seconds', verify_seconds)
    FROM dllm_decodes AS d JOIN dllm_setups AS s ON s.id = setup;
UPDATE dllm_setups SET description =
    json_remove(description, '$.device', '$.threads', '$.batch_size', '$.compiled');

CREATE TABLE new_decodes (
    id INTEGER NOT NULL PRIMARY KEY, setup INTEGER NOT NULL REFERENCES dllm_setups (id),
    seed BIGINT NOT NULL, config TEXT NOT NULL,
    prompt TEXT NOT NULL REFERENCES dllm_prompts ("key"), sample INTEGER NOT NULL,
    tokens INTEGER NOT NULL, forward_passes INTEGER NOT NULL, global_passes INTEGER NOT NULL,
    tokens_fed BIGINT, output TEXT NOT NULL, token_ids TEXT, passes TEXT, acceptance_lengths TEXT,
    extras TEXT, UNIQUE (setup, seed, config, prompt, sample)
);
INSERT INTO new_decodes
    SELECT id, setup, seed, config, prompt, sample, tokens, forward_passes, global_passes, NULL,
        output, NULL, NULL, acceptance_lengths, extras('acceptance_length', acceptance_length)
    FROM dllm_decodes;
DROP TABLE dllm_decodes;
ALTER TABLE new_decodes RENAME TO dllm_decodes;
ALTER TABLE dllm_scores ADD COLUMN extras TEXT;

CREATE TABLE new_trials (
    study TEXT NOT NULL REFERENCES dllm_studies (name), number INTEGER NOT NULL,
    label TEXT NOT NULL, sampler TEXT NOT NULL, parameters JSON NOT NULL, config TEXT NOT NULL,
    state TEXT NOT NULL, error TEXT, PRIMARY KEY (study, number)
);
INSERT INTO new_trials
    SELECT study, number, label, sampler, parameters, config, state, error FROM dllm_trials;
DROP TABLE dllm_trials;
ALTER TABLE new_trials RENAME TO dllm_trials
"""


def to_format_2(database: sqlite3.Connection) -> None:
    """Split timings from outputs, turn DFlash's columns into extras, and drop cached metrics.

    Format 1 did not record batches. They are found by their rows' exactly equal seconds.
    """

    def extras(*pairs: str | float | None) -> str | None:  # SQLite's JSON would round the floats
        given = {k: v for k, v in zip(pairs[::2], pairs[1::2], strict=True) if v is not None}
        return json.dumps(given) if given else None

    database.create_function("extras", -1, extras)
    for statement in _FORMAT_2.split(";"):  # `executescript` would commit first
        database.execute(statement)


_FORMAT_3 = """
CREATE TABLE new_timings (
    decode INTEGER NOT NULL REFERENCES dllm_decodes (id),
    conditions INTEGER NOT NULL REFERENCES dllm_conditions (id), modelled BOOLEAN NOT NULL,
    seconds DOUBLE NOT NULL, peak_memory BIGINT NOT NULL, batch INTEGER NOT NULL,
    whole_batch BOOLEAN NOT NULL, extras TEXT, seconds_spent DOUBLE NOT NULL,
    passes_run INTEGER NOT NULL, price DOUBLE, PRIMARY KEY (decode, conditions, modelled)
) WITHOUT ROWID;
INSERT INTO new_timings
    SELECT decode, conditions, 0, seconds, peak_memory, batch, whole_batch, t.extras, seconds,
        forward_passes, NULL
    FROM dllm_timings AS t JOIN dllm_decodes ON id = decode;
DROP TABLE dllm_timings;
ALTER TABLE new_timings RENAME TO dllm_timings;
ALTER TABLE dllm_launches ADD COLUMN timing JSON;
ALTER TABLE dllm_launches ADD COLUMN confirmed JSON;
ALTER TABLE dllm_decodes ADD COLUMN used_seed BOOLEAN;
ALTER TABLE dllm_scores ADD COLUMN value DOUBLE;
ALTER TABLE dllm_examples ADD COLUMN data JSON
"""


def to_format_3(database: sqlite3.Connection) -> None:
    for statement in _FORMAT_3.split(";"):
        database.execute(statement)


_FORMAT_4 = """
CREATE TABLE new_timings (
    decode INTEGER NOT NULL REFERENCES dllm_decodes (id),
    conditions INTEGER NOT NULL REFERENCES dllm_conditions (id), modelled BOOLEAN NOT NULL,
    round INTEGER NOT NULL, seconds DOUBLE NOT NULL, peak_memory BIGINT NOT NULL,
    batch INTEGER NOT NULL, whole_batch BOOLEAN NOT NULL, extras TEXT,
    seconds_spent DOUBLE NOT NULL, passes_run INTEGER NOT NULL, price DOUBLE,
    latency DOUBLE NOT NULL, in_use BOOLEAN NOT NULL, is_comparable BOOLEAN NOT NULL,
    PRIMARY KEY (decode, conditions, modelled, round)
) WITHOUT ROWID;
INSERT INTO new_timings
    SELECT decode, conditions, modelled,
        CASE WHEN modelled THEN 0 WHEN seconds_spent = 0 THEN -1 ELSE 1 END,
        seconds, peak_memory, batch, whole_batch, extras, seconds_spent, passes_run, price,
        CASE WHEN whole_batch THEN seconds * json_extract(description, '$.batch_size')
            ELSE total(seconds) OVER (PARTITION BY batch, modelled) END,
        1, 1
    FROM dllm_timings JOIN dllm_conditions ON id = conditions;
DROP TABLE dllm_timings;
ALTER TABLE new_timings RENAME TO dllm_timings;

CREATE TABLE new_decodes (
    id INTEGER NOT NULL PRIMARY KEY, setup INTEGER NOT NULL REFERENCES dllm_setups (id),
    seed BIGINT NOT NULL, config TEXT NOT NULL,
    prompt TEXT NOT NULL REFERENCES dllm_prompts ("key"), sample INTEGER NOT NULL,
    tokens INTEGER NOT NULL, forward_passes INTEGER NOT NULL, global_passes INTEGER NOT NULL,
    tokens_fed BIGINT, output TEXT NOT NULL, token_ids TEXT, passes TEXT, acceptance_lengths TEXT,
    extras TEXT, used_seed BOOLEAN, digest BIGINT NOT NULL,
    UNIQUE (setup, seed, config, prompt, sample, digest)
);
INSERT INTO new_decodes
    SELECT *, output_digest(output, token_ids, coalesce(passes, config), extras) FROM dllm_decodes;
DROP TABLE dllm_decodes;
ALTER TABLE new_decodes RENAME TO dllm_decodes;

ALTER TABLE dllm_launches ADD COLUMN proof JSON;
ALTER TABLE dllm_launches ADD COLUMN chosen JSON;
UPDATE dllm_launches SET description = json_set(description, '$.space.search.span', 1),
    timing = json_set(timing, '$.calibrated_for', json('{}'))
"""


def to_format_4(database: sqlite3.Connection) -> None:
    """Let a decode have several timings, and an example several outputs.

    Format 3 did not record which launch took a timing, so all of a folder's own count as one round,
    and those copied from another run as a second. Its searches covered the whole range of scores.
    A decode from format 1 has no pass log, and so never counts as equal to another setting's.
    """
    database.create_function("output_digest", 4, output_digest)
    for statement in _FORMAT_4.split(";"):
        database.execute(statement)
