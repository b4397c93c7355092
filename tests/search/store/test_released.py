"""Runs and keys that released versions wrote. Never write these fixtures again with newer code."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pandas as pd
import pytest
from pydantic import create_model

import search
from runners.common.digests import decode_seed, digest
from runners.common.errors import InputError
from runners.models.checkpoint import Checkpoint
from runners.samplers import sampler
from runners.samplers.base import SAMPLERS
from runners.tasks import TASKS
from search.results.view import view_of
from search.space.layers import shipped_spaces
from search.space.load import load_space
from search.space.preparing import prepare_sweep
from search.space.record import EarlierRun
from search.store.migrations import format_of, migrate
from search.store.migrations.format_5 import KNOWN_PARAMETERS
from search.store.migrations.protocols import released_protocol
from search.store.run_store import RunStore
from search.store.schema import FORMAT_VERSION
from search.store.sqlite import writing
from tests.search.store.support import RELEASED, RUNS, copy_run
from tests.support import DATA, IN_PROCESS, environment, run_search

KEYS = json.loads((RELEASED / "format1" / "keys.json").read_text())
KEYS_OF_FORMAT_3 = json.loads((RELEASED / "format3" / "keys.json").read_text())
DECODED_ANEW = ["format3/aimed", "format3/tuned", "format1/dflash"]
"""The first two are confirmed on further examples, and `dflash` has a new version."""
SCORED_ANEW = ["format1/plugin"]
RELEASED_FOLDER = EarlierRun(known_parameters=KNOWN_PARAMETERS)


def assert_reads_whole(folder):
    """Later releases may add columns, but each released one keeps its values."""
    run = search.load_run(folder)
    for table in ("results", "trials", "decodes"):
        expected = pd.read_parquet(folder / f"{table}.parquet")
        # The pick is judged anew. Where contenders were dropped, so are intervals and the frontier.
        judged = "recommended" + "|dropped|on_frontier|_low$|_high$" * ("dropped" in expected)
        expected = expected.drop(columns=expected.filter(regex=judged).columns)
        found = getattr(run, table)()[expected.columns]
        found, expected = (t.astype(object).where(t.notna(), None) for t in (found, expected))
        pd.testing.assert_frame_equal(found, expected, rtol=1e-9)


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_reads_whole_and_is_left_unchanged(name, tmp_path):
    folder = shutil.copytree(RELEASED / name, tmp_path / name)
    assert_reads_whole(folder)
    run_search("report", folder)
    for file in folder.rglob("study.db"):
        assert file.read_bytes() == (RELEASED / name / file.relative_to(folder)).read_bytes()


@pytest.mark.parametrize("name", DECODED_ANEW)
def test_a_released_run_that_decodes_more_keeps_every_decode(name, tmp_path):
    folder, released_copy = copy_run(name, tmp_path), copy_run(name, tmp_path / "released")
    run = search.launch(
        folder / "space.yaml", overrides=["model.device=cpu", "workers.ray=false"], out=folder
    )
    before, kept = pd.read_parquet(folder / "decodes.parquet"), ["label", "example", "output"]
    after = set(run.decodes()[kept].itertuples(index=False))
    assert set(before.query("split == 'search'")[kept].itertuples(index=False)) <= after
    for file in folder.rglob("study.db"):
        released = tables(released_copy / file.parent.relative_to(folder))
        assert tables(file.parent)["dllm_decodes"][1] >= released["dllm_decodes"][1]
    assert set(run.results().split) == {"confirm"}


@pytest.mark.parametrize("name", [name for name in RUNS if name not in DECODED_ANEW])
def test_a_released_run_resumes_without_decoding(name, tmp_path):
    folder = copy_run(name, tmp_path)
    counts = "SELECT count(*), (SELECT count(*) FROM dllm_studies) FROM dllm_decodes"

    def count():
        with closing(sqlite3.connect(max(folder.rglob("study.db")))) as database:
            return database.execute(counts).fetchone()

    decodes, studies = count()
    overrides = "--set=model.device=cpu", "--set=search.span=1", IN_PROCESS
    run_search("launch", folder / "space.yaml", "--out", folder, *overrides)
    assert count() == (decodes, studies + (name in SCORED_ANEW))
    assert_reads_whole(folder)


@pytest.mark.parametrize("name", [name for name in KEYS["spaces"] if name != "dflash"])
def test_a_shipped_space_finds_its_stored_decodes(name, tmp_path):
    moved = "prefix_scan_arithmetic" if name == "prefix_scan" else name
    workload = prepare_sweep(load_space(moved), RELEASED_FOLDER)
    store = RunStore(tmp_path)
    store.earlier = EarlierRun(KEYS["spaces"][name]["setup"])
    store.check_setup(workload.setup, workload.setup_defaults)
    points = [*workload.domain.points, *workload.baselines]
    assert KEYS["spaces"][name]["configs"] == digest([point.config for point in points])


@pytest.mark.parametrize("name", [name for name in KEYS["configs"] if name != "dflash"])
def test_a_sampler_keeps_the_digest_of_its_defaults(name):
    space = load_space(None, ["model=builtin", "task=arithmetic", f"samplers.{name}={{}}"])
    (entry,) = [*space.samplers, *space.baselines]
    assert (
        replace(entry, known=KNOWN_PARAMETERS).point({}, lambda *_: None).config
        == KEYS["configs"][name]
    )


def test_protocols_seeds_weights_and_names_stay():
    assert {name: released_protocol(TASKS[name]()) for name in KEYS["protocols"]} == KEYS[
        "protocols"
    ]
    assert [[given, decode_seed(*given)] for given, _ in KEYS["seeds"]] == KEYS["seeds"]
    assert {n: Checkpoint.find(DATA / n).identity() for n in KEYS["weights"]} == KEYS["weights"]
    assert set(KEYS["shipped"]) <= set(shipped_spaces())


def test_an_evaluation_keeps_its_default_folder(tmp_path):
    (tmp_path / "runs" / "eval-arithmetic-c21a6e19").mkdir(parents=True)
    run_search("eval", "--sampler", "llada", "--examples", 1, IN_PROCESS, cwd=tmp_path)
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["eval-arithmetic-c21a6e19"]


def tables(folder):
    """Each table's columns, in order, and its count of rows."""
    with closing(sqlite3.connect(folder / "study.db")) as database:
        names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {
            name: (
                database.execute(f"PRAGMA table_info({name})").fetchall(),
                database.execute(f"SELECT count(*) FROM {name}").fetchone()[0],
            )
            for (name,) in names
        }


KILLED_HALF_WAY = """
import os, sqlite3, sys
from search.store.migrations import migrate

database = sqlite3.connect(sys.argv[1])
database.execute("PRAGMA cache_size = 1")  # so that changed pages reach the disk
database.set_trace_callback(lambda sql: "DROP TABLE dllm_trials" in sql and os._exit(9))
migrate(database)
"""


def test_a_migration_survives_a_kill_keeps_every_row_and_gives_todays_tables(tmp_path):
    folder = shutil.copytree(RELEASED / "format1" / "dflash", tmp_path / "run")
    before = tables(folder)
    command = [sys.executable, "-c", KILLED_HALF_WAY, folder / "study.db"]
    assert subprocess.run(command, env=environment(), check=False).returncode == 9
    assert tables(folder) == before
    assert_reads_whole(folder)

    with closing(sqlite3.connect(folder / "study.db")) as database:
        migrate(database)
        assert format_of(database) == FORMAT_VERSION
        assert not database.execute("PRAGMA foreign_key_check").fetchall()
    after = tables(folder)
    added = {name: after[name][1] - rows for name, (_, rows) in before.items()}
    added.pop("study_system_attributes")  # which are ours to replace, but for notes
    assert set(added.values()) == {0}
    assert_reads_whole(folder)
    with writing(tmp_path / "new"):
        pass
    for name, (columns, _) in tables(tmp_path / "new").items():
        assert after[name][0] == columns


def test_a_refused_launch_leaves_a_released_run_in_its_format(tmp_path):
    folder = copy_run("format1/raced", tmp_path)
    before = tables(folder)
    with pytest.raises(InputError, match="threads changed"):
        search.launch(
            folder / "space.yaml", overrides=["workers={ray: false, threads: 2}"], out=folder
        )
    assert tables(folder) == before


def test_a_released_run_above_batch_1_does_not_claim_whole_batches(tmp_path):
    folder = copy_run("format1/raced", tmp_path)
    with closing(sqlite3.connect(folder / "study.db")) as database, database:
        database.execute(
            "UPDATE dllm_setups SET description = json_set(description, '$.batch_size', 32)"
        )
    assert "batch up to 32" in view_of(search.load_run(folder).folder).caption


@pytest.mark.parametrize("name", KEYS_OF_FORMAT_3)
def test_a_later_sampler_keeps_its_keys_in_a_released_folder(name):
    entry, config = KEYS_OF_FORMAT_3[name]
    space = load_space({"model": "builtin", "task": "arithmetic", "samplers": {"entry": entry}})
    entry = replace(space.samplers[0], known=KNOWN_PARAMETERS)
    assert entry.point({}, lambda *_: None).config == config


def test_a_parameter_or_option_that_we_add_orphans_no_decode(tmp_path):
    space = {
        "model": "builtin",
        "task": "arithmetic",
        "samplers": {"llada": {"steps": 2}},
        "search": {"examples": 2, "confirm": 0},
        "workers": {"ray": False},
    }
    search.launch(space, out=tmp_path / "run")
    module, llada = "runners.samplers.llada", SAMPLERS["llada"]
    renamed = create_model("Renamed", __base__=llada.settings, __module__=module, novelty=(int, 0))
    sampler("llada", renamed)(llada.decode)
    module, task = "runners.tasks.arithmetic", TASKS["arithmetic"]
    TASKS.add(
        "arithmetic", create_model("T", __base__=task, __module__=module, new=(int, 0)), module
    )

    def decodes(folder, *overrides, reuse=()):
        search.launch(space, overrides=overrides, out=tmp_path / folder, reuse=reuse)
        with closing(sqlite3.connect(tmp_path / folder / "study.db")) as database:
            return database.execute(
                "SELECT count(*) FROM dllm_timings WHERE seconds_spent"
            ).fetchone()

    assert decodes("run") == (2,)
    assert decodes("other", reuse=tmp_path / "run") == (0,)
    assert decodes("run", "samplers.llada.novelty=1") == (4,)
    with pytest.raises(InputError, match=r"task\.new changed from its default to 1"):
        decodes("run", "task.new=1")


@pytest.mark.parametrize("name", ["verdict", "plugin_version"])
def test_a_released_parameter_with_the_name_of_one_of_our_columns_gets_a_prefix(tmp_path, name):
    folder = copy_run("format1/plugin", tmp_path)
    with closing(sqlite3.connect(folder / "study.db")) as database, database:
        for table, column in [("dllm_trials", "parameters"), ("dllm_launches", "description")]:
            database.execute(f"UPDATE {table} SET {column} = replace({column}, 'height', '{name}')")
    results = search.load_run(folder).results()
    expected = pd.read_parquet(folder / "results.parquet")["height"]
    pd.testing.assert_series_equal(results[f"parameter_{name}"], expected, check_names=False)
    run_search("report", folder)
