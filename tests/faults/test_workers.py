"""Workers and nodes die, hang and join, and configurations fail, while the sweep goes on."""

import re
import shutil
import signal
import sqlite3
from contextlib import ExitStack, closing

import pytest
import torch

import search
from runners import InputError, RunError
from runners.models.artifacts import Artifact, unpack_model
from runners.models.checkpoint import Checkpoint
from search.cluster.transfer import pack, unpack
from search.results.view import view_of
from search.space.load import load_space
from search.strategies.trial import Trial
from search.sweep.failures import FailureWatch
from tests.faults.project import query, wait_until
from tests.support import DATA, run_search


def test_nodes_come_and_go_under_a_live_run(cluster, project):
    project.write_space({"variant": list(range(5000)), "pause": 0.2}, model="builtin")
    launch = project.launch("--address", cluster.address)

    def nodes():
        return {entry["node"] for entry in project.diary()}

    wait_until(lambda: len(nodes()) == 2, launch)
    assert {entry["gpus"] for entry in project.diary()} == {"0"}
    assert "The built-in model runs on the CPU" in launch.log
    assert "Another launch is running" in project.launch().ends_with(2)
    unpack(pack(project.run), project.root / "copy")
    assert view_of(project.root / "copy").launch.phase == "copied unfinished"

    with closing(sqlite3.connect(project.run / "study.db")) as long_reader:
        long_reader.execute("BEGIN")
        (before,) = long_reader.execute("SELECT count(*) FROM dllm_decodes").fetchone()
        cluster.kill_node(cluster.second_node)
        launch.says("A worker died")
        other_type = cluster.add_node("B")
        cluster.second_node = cluster.add_node("A")
        launch.says("its B: this run is timed on")
        wait_until(lambda: cluster.second_node in nodes(), launch)
        assert len(project.stored()) > before
    cluster.kill_node(other_type)
    assert other_type not in nodes()

    with closing(sqlite3.connect(project.run / "study.db")) as idle_reader:
        idle_reader.execute("SELECT count(*) FROM dllm_decodes").fetchall()
        launch.process.send_signal(signal.SIGTERM)
        launch.ends_with(130)
        (project.root / "alone").mkdir()
        shutil.copy(project.run / "study.db", project.root / "alone")
    assert set(query(project.root / "alone", "SELECT * FROM dllm_decodes")) == project.stored()
    # Only the last few were cut short, so the chunks that died with the node were made again.
    trials = search.load_run(project.run).trials()
    assert set(trials.state[:-5]) == {"COMPLETE"}


def test_a_fault_fails_its_own_configuration_only(cluster, project):
    faults = ["raise", "memory", "hang", "crash", "none"]
    project.write_space(
        {"fault": faults},
        search={"strategy": "grid", "examples": 1, "confirm": 0},
        workers={"timeout": 5},
    )
    assert "\x1b" not in project.launch("--address", cluster.address).ends_with(0)
    assert list(search.load_run(project.run).trials().state) == ["FAIL"] * 4 + ["COMPLETE"]
    status = " ".join(run_search("status", project.run).stdout.split())
    for reason in (
        "moody.py:",
        "ValueError: a bug",
        "allocate",
        "took over 5 seconds",
        "each of 3 attempts",
    ):
        assert reason in status
    assert "\x1b" not in status


def test_a_bad_device_fails_no_setting_and_its_worker_is_retired(cluster, project):
    project.write_space({"fault": "one_device", "variant": list(range(12)), "pause": 0.05})
    log = project.launch("--address", cluster.address).ends_with(0)
    assert log.count("Retiring a worker that keeps failing") == 1
    assert list(search.load_run(project.run).trials().state) == ["COMPLETE"] * 12


@pytest.mark.skipif(torch.cuda.is_available(), reason="PyTorch can use this machine's GPU")
def test_gpus_that_torch_cannot_use_are_refused_and_leave_the_folder_free(cluster, project):
    project.write_space({}, model="weights")
    log = project.launch("--address", cluster.address).ends_with(2)
    assert "Install a build of PyTorch for this machine's driver" in log
    assert not project.diary()
    assert not query(project.run, "SELECT * FROM dllm_setups")


def test_when_everything_fails_the_run_stops_early_with_the_cause(cluster, project):
    project.write_space({"fault": "raise", "variant": list(range(100))}, workers={"count": 1})
    log = project.launch("--address", cluster.address).ends_with(1)
    assert re.search(r"first 8 trials all failed. The last: \S+moody.py:\d+: ValueError: a", log)
    assert len(search.load_run(project.run).trials()) < 12
    assert "RUNNING" not in project.states()


def fail_in_turn(working=()):
    """How many trials of the paper's grid fail before the sweep gives up."""
    domain = load_space("prefix_scan_arithmetic").domain()
    watch, trials = FailureWatch(domain), []
    for number, point in enumerate(domain.points):
        trials.append(Trial(number, point, error=None if number in working else "no"))
        try:
            watch.check(trials[-1], trials)
        except RunError:
            break
    return sum(bool(trial.error) for trial in trials)


def test_a_bad_corner_does_not_end_a_sweep():
    assert fail_in_turn() == 200
    assert fail_in_turn(working=range(100, 972)) == 100


def test_a_worker_refuses_a_large_model_that_its_node_lacks_or_has_another_of(tmp_path):
    identity = Checkpoint.find(DATA / "llada").identity()
    for source, cause in [(tmp_path / "absent", "on every node"), (DATA / "dream", "not the one")]:
        with pytest.raises(InputError, match=cause):
            unpack_model([Artifact(str(source), identity)], ExitStack())
