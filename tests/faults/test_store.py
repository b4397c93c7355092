"""Run folders that are damaged, foreign, from the future, or on a network file system."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

import search
from runners import InputError
from search.store import connections
from search.store.run_store import RunStore
from search.store.sqlite import reading, writing
from tests.faults.project import query, wait_until
from tests.support import environment


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def overwrite_pages(path):
    content = bytearray(path.read_bytes())
    content[8192 : len(content) // 2] = b"\xa5" * (len(content) // 2 - 8192)
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (cut_short, "is damaged"),
        (overwrite_pages, "is damaged"),
        (lambda path: path.write_text("trial,accuracy\n" * 50), "is damaged"),
        (lambda path: query(path.parent, "PRAGMA user_version = 999"), "newer than this release"),
        (lambda path: query(path.parent, "PRAGMA application_id = 0"), "not written by"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_left_as_it_was(finished_run, tmp_path, harm, message):
    path = Path(shutil.copy(finished_run.folder / "study.db", tmp_path))
    harm(path)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        search.launch("prefix_scan_arithmetic", out=tmp_path)
    with pytest.raises(InputError, match=message):
        search.load_run(tmp_path).decodes()
    assert path.read_bytes() == before


@pytest.mark.parametrize("change", [{"device": "H100"}, {"dtype": "float16"}, {"threads": 2}])
def test_other_conditions_are_refused_by_name(finished_run, tmp_path, change):
    shutil.copy(finished_run.folder / "study.db", tmp_path)
    ((key, value),) = change.items()
    with pytest.raises(InputError, match=f"{key} changed .* {value}"):
        RunStore(tmp_path).check_setup(change)


def test_network_file_systems_are_told_by_the_innermost_mount(monkeypatch):
    table = [
        ("/", "ext4", "rw"),
        ("/a", "autofs", "rw"),
        ("/a", "nfs4", "rw,local_lock=none"),
        ("/a/local", "xfs", "rw"),
        ("/b", "lustre", "rw,localflock"),
        ("/c", "fuse.sshfs", "rw"),
    ]
    rows = [SimpleNamespace(mountpoint=m, fstype=kind, opts=opts) for m, kind, opts in table]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: rows)
    found = {
        p: connections.mount_of(Path(p)) for p in ("/a/x", "/a/local/x", "/ax", "/b/x", "/c/x")
    }
    assert [p for p, mount in found.items() if mount.is_network] == ["/a/x", "/b/x", "/c/x"]
    assert [p for p, mount in found.items() if not mount.shares_locks] == ["/b/x", "/c/x"]


NETWORK_WRITER = """
import itertools, pathlib, sys
from search.store import connections
from search.store.sqlite import reading, writing

connections.mount_of = lambda folder: connections.Mount("nfs4")
connections._NETWORK_LOG_PAGES = 200
folder = pathlib.Path(sys.argv[1])
with writing(folder) as engine:
    for n in itertools.count():
        with engine.begin() as connection:
            connection.exec_driver_sql("INSERT INTO dllm_prompts VALUES (?, '')", (str(n),))
            connection.exec_driver_sql("INSERT INTO dllm_studies VALUES (?, ?)", (str(n), str(n)))
        with reading(folder):  # as the sweep does, for its dashboard page
            print(n, flush=True)
"""


def test_on_a_network_readers_see_whole_commits_and_a_kill_loses_none(tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "mount_of", lambda folder: connections.Mount("nfs4"))
    folder, commits = tmp_path / "run", tmp_path / "commits"

    def count():
        with reading(folder) as connection:
            assert connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
            both = "SELECT count(*) FROM dllm_prompts UNION SELECT count(*) FROM dllm_studies"
            return connection.exec_driver_sql(both).scalar_one()

    with commits.open("w") as output:
        command = [sys.executable, "-c", NETWORK_WRITER, folder]
        writer = subprocess.Popen(command, env=environment(), stdout=output)
    try:
        wait_until(commits.read_text)
        wait_until(lambda: count() > 200)
        assert not (folder / "study.db-shm").exists()
        with closing(sqlite3.connect(folder / "study.db", timeout=0)) as stranger:  # noqa: SIM117
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                stranger.execute("SELECT * FROM dllm_prompts")
    finally:
        writer.kill()
        writer.wait()
    assert (committed := count()) >= len(commits.read_text().split())
    with writing(folder):
        pass
    assert not list(folder.glob("study.db-*"))
    assert count() == committed
