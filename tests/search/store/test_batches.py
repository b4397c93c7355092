"""Which timings were taken together, from the worker or an older file to the intervals."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from scipy import stats

import search
from search.results.run import snapshot_of
from search.results.view import view_of
from tests.support import DATA


def launch(folder, size, confirm):
    overrides = [
        "samplers={llada: {steps: 1}}",
        "baselines={slow: {sampler: llada, steps: 2}}",
        f"search={{examples: 10, confirm: {confirm}, timing: measured}}",
        f"workers={{ray: false, batch_size: {size}}}",
        "select={min_speed: 0.001}",
    ]
    return search.launch("prefix_scan_arithmetic", overrides=overrides, out=folder)


def stored(run, split):
    with snapshot_of(run.folder) as snapshot:
        found = snapshot.records(split)
        return [found.of(config)[:, 0] for config in found.spans]


def test_a_runs_speed_intervals_are_over_its_batches(tmp_path):
    run = launch(tmp_path, size=4, confirm=4)
    for records in stored(run, "search"):
        assert np.unique(records["batch"], return_counts=True)[1].tolist() == [4, 4, 2]
        assert len(np.unique(records[["batch", "seconds"]])) == 3
    assert run.results()["tokens_per_second_low"].isna().all()
    assert "Too few batches were timed" in view_of(run.folder).verdict
    assert "Seconds per example</" in (tmp_path / "report.html").read_text()

    run = launch(tmp_path, size=4, confirm=12)
    row = run.results().iloc[0]
    seconds = run.decodes().query("split == 'confirm' and label == 'llada'").seconds[::4]
    margin = stats.t.ppf(0.975, 2) * stats.sem(seconds) / seconds.mean()
    assert row.seconds_per_example_high == pytest.approx(seconds.mean() * np.exp(margin))
    assert "Too few" not in view_of(run.folder).verdict


def test_confirmation_takes_turns_one_batch_at_a_time(tmp_path):
    first, second = (r["batch"] for r in stored(launch(tmp_path, size=1, confirm=12), "confirm"))
    assert np.abs(first - second).tolist() == [1] * 12


@pytest.mark.parametrize(("size", "batches"), [(1, 6), (3, 2)])
def test_format_1_rows_with_equal_seconds_are_one_batch(size, batches, tmp_path):
    folder = shutil.copytree(DATA / "released" / "format1" / "raced", tmp_path / "run")
    run = search.load_run(folder)
    ids = [records["id"].tolist() for records in stored(run, "confirm")]
    with closing(sqlite3.connect(folder / "study.db")) as database, database:
        database.execute(
            "UPDATE dllm_setups SET description = json_set(description, '$.batch_size', ?)", [size]
        )
        database.executemany(
            "UPDATE dllm_decodes SET seconds = ? WHERE id = ?",
            [(1 + place // 3, decode) for own in ids for place, decode in enumerate(own)],
        )
    found = [set(records["batch"]) for records in stored(run, "confirm")]
    assert [len(own) for own in found] == [batches] * len(ids)
    assert len(set.union(*found)) == batches * len(ids)
