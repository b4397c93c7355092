"""The step to format 5, which writes down as data what earlier releases kept in their code."""

import json
import sqlite3
from typing import Any

from search.stats.columns import RESERVED_COLUMNS

_TABLES = """
UPDATE dllm_conditions SET description = json_set(description, '$.short_batches', json('true'))
    WHERE id IN (SELECT conditions FROM dllm_timings WHERE NOT whole_batch);

CREATE TABLE new_timings (
    decode INTEGER NOT NULL REFERENCES dllm_decodes (id),
    conditions INTEGER NOT NULL REFERENCES dllm_conditions (id), modelled BOOLEAN NOT NULL,
    round INTEGER NOT NULL, seconds DOUBLE NOT NULL, peak_memory BIGINT, batch INTEGER NOT NULL,
    extras TEXT, seconds_spent DOUBLE NOT NULL, passes_run INTEGER, modelled_seconds DOUBLE,
    latency DOUBLE NOT NULL, in_use BOOLEAN NOT NULL, is_comparable BOOLEAN NOT NULL,
    PRIMARY KEY (decode, conditions, modelled, round)
) WITHOUT ROWID;
INSERT INTO new_timings
    SELECT decode, conditions, modelled, round, seconds, peak_memory, batch, extras, seconds_spent,
        passes_run, price, latency, in_use, is_comparable
    FROM dllm_timings;
DROP TABLE dllm_timings;
ALTER TABLE new_timings RENAME TO dllm_timings;

CREATE TABLE new_decodes (
    id INTEGER NOT NULL PRIMARY KEY, setup INTEGER NOT NULL REFERENCES dllm_setups (id),
    seed BIGINT NOT NULL, config TEXT NOT NULL,
    prompt TEXT NOT NULL REFERENCES dllm_prompts ("key"), sample INTEGER NOT NULL,
    tokens INTEGER, forward_passes INTEGER, global_passes INTEGER, tokens_fed BIGINT,
    output TEXT NOT NULL, token_ids TEXT, passes TEXT, acceptance_lengths TEXT, extras TEXT,
    used_seed BOOLEAN, digest BIGINT NOT NULL,
    UNIQUE (setup, seed, config, prompt, sample, digest)
);
INSERT INTO new_decodes SELECT * FROM dllm_decodes;
DROP TABLE dllm_decodes;
ALTER TABLE new_decodes RENAME TO dllm_decodes;

CREATE TABLE new_scores (
    decode INTEGER NOT NULL REFERENCES dllm_decodes (id), scorer TEXT NOT NULL, extras TEXT,
    value DOUBLE, PRIMARY KEY (decode, scorer)
) WITHOUT ROWID;
INSERT INTO new_scores SELECT decode, scorer, extras, coalesce(value, correct) FROM dllm_scores;
DROP TABLE dllm_scores;
ALTER TABLE new_scores RENAME TO dllm_scores;

ALTER TABLE dllm_launches DROP COLUMN search_key;
UPDATE dllm_launches SET timing = json_object('reason', 'the run began that way')
    WHERE timing IS NULL;
UPDATE dllm_launches SET timing =
    json_set(json_remove(timing, '$.prices'), '$.latency_model', json_extract(timing, '$.prices'))
"""
# A new scorer and study make the next launch treat the task as edited, and so score it again.
_RETIRE_SCORES = """
UPDATE dllm_scores SET scorer = scorer || ' as true or false';
UPDATE dllm_examples SET scorer = scorer || ' as true or false';
UPDATE dllm_studies SET key = key || ' as true or false'
"""
# Formats 1 and 2 kept no list of which attributes of Optuna's studies are ours to replace.
_LIST_OUR_ATTRIBUTES = """
INSERT OR IGNORE INTO study_system_attributes (study_id, key, value_json)
    SELECT study_id, 'dllm:attributes', '["Measured on", "Verdict"]' FROM studies
"""
_TASKS_WITHOUT_NUMBERS = (
    "arithmetic gsm8k math math500 humaneval mbpp file worksheet hometowns recall"
)

_ALWAYS = ["gen_length", "temperature"]
_PIECES = {
    "rule": "quota threshold factor hierarchical entropy_bound ni klass credit policy prophet wino",
    "cache": "none prefix dual dkv_cache",
    "order": "blocks adablock dpad",
}
_SAMPLERS = {
    "llada": "block_size steps remasking cfg_scale logits_eos_inf confidence_eos_eot_inf "
    "early_stop",
    "dream": "steps alg alg_temp top_p top_k",
    "fast_dllm": "block_size cache steps factor alg threshold early_stop",
    "scan": "block_size topology cache_strategy remask_ratio merge_steps threshold remasking "
    "drafting aggregation",
    "ni": "block_size steps threshold indicator indicator_threshold cache early_stop",
    "oracle": "block_size steps threshold order",
    **dict.fromkeys(["autoregressive", "eagle3"], "stop_token_ids top_p top_k"),
    **dict.fromkeys(["sdar", "llada2", "llada21", "diffusion_gemma"], ""),
}
KNOWN_PARAMETERS = {
    **{f"sampler {name}": [*_ALWAYS, *own.split()] for name, own in _SAMPLERS.items()},
    **{f"{kind} {name}": [] for kind, names in _PIECES.items() for name in names.split()},
}
"""The parameters that the keys of formats 1 to 4 held even at their defaults."""

_RESERVED = RESERVED_COLUMNS - {"sampler"}  # In an entry, that key names its sampler.


def to_format_5(database: sqlite3.Connection) -> None:
    """Let a count be missing, and move the quirks of older formats out of the code that reads.

    Format 1 did not fill a short batch. Formats 1 and 2 stored any score but 0 as right, though a
    plugin's task could return 0.86. A plugin's parameter could have the name of one of our columns.
    """
    launches = [
        (launch, json.loads(text))
        for launch, text in database.execute("SELECT id, description FROM dllm_launches")
    ]
    tasks = {description["space"]["task"]["name"] for _, description in launches}
    lost_numbers = database.execute("SELECT 1 FROM dllm_scores WHERE value IS NULL AND correct")
    retires = lost_numbers.fetchall() and tasks.difference(_TASKS_WITHOUT_NUMBERS.split())
    for statement in [*(_RETIRE_SCORES.split(";") if retires else ()), *_TABLES.split(";")]:
        database.execute(statement)
    for launch, description in launches:
        text = json.dumps(_described_anew(description))
        database.execute("UPDATE dllm_launches SET description = ? WHERE id = ?", [text, launch])
    for row, text in database.execute("SELECT rowid, parameters FROM dllm_trials").fetchall():
        if not _RESERVED.isdisjoint(parameters := json.loads(text)):
            text = json.dumps(_renamed(parameters))
            database.execute("UPDATE dllm_trials SET parameters = ? WHERE rowid = ?", [text, row])
    if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'studies'").fetchall():
        database.execute(_LIST_OUR_ATTRIBUTES)


def _described_anew(description: dict[str, Any]) -> dict[str, Any]:
    space, searched = description["space"], description["searched"]
    for section in ("samplers", "baselines"):
        space[section] = {label: _renamed(entry) for label, entry in space[section].items()}
    for baseline in description["baselines"]:
        baseline["parameters"] = _renamed(baseline["parameters"])
    return {"given_task": space["task"], **description} | {
        "searched": {label: list(map(_free_name, names)) for label, names in searched.items()},
        "known_parameters": KNOWN_PARAMETERS,
    }


def _renamed(parameters: dict[str, Any]) -> dict[str, Any]:
    return {_free_name(name): value for name, value in parameters.items()}


def _free_name(parameter: str) -> str:
    return f"parameter_{parameter}" if parameter in _RESERVED else parameter
