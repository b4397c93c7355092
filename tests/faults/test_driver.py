"""The driver is interrupted, killed, or runs out of disk, and the same command carries on."""

import os
import random
import shutil
import signal
import subprocess
import time

import psutil
import pytest

import search
from tests.faults.project import is_alive, query, wait_until
from tests.support import COMMAND

OUTPUTS = ["trial", "variant", "split", "example", "output", "tokens", "forward_passes", "correct"]
IN_FLIGHT = 2 * 2  # two chunks on the one worker, of at most two decodes at this pace
OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]


def test_after_signals_and_kills_the_run_equals_an_undisturbed_one(cluster, project):
    sections = {
        # Measured, so that the diary has no calibration in it.
        "search": {"strategy": "grid", "examples": 5, "confirm": 4, "finalists": 2}
        | {"timing": "measured"},
        "baselines": {"plain": {"sampler": "llada"}},
        "workers": {"count": 1, "gpus": 0},
    }
    project.write_space({"variant": list(range(12)), "pause": 0.15}, **sections)
    joined, moments, kept = ("--address", cluster.address), random.Random(0), set()
    for send, number, where in [
        (os.killpg, signal.SIGINT, ()),  # as a terminal sends it
        (os.killpg, signal.SIGTERM, ()),  # as a scheduler does, to Ray's processes too
        (os.kill, signal.SIGKILL, ()),
        (os.kill, signal.SIGKILL, joined),
    ]:
        made = len(project.diary())
        launch = project.launch(*where)
        wait_until(lambda enough=made + 4: len(project.diary()) >= enough, launch)
        family = psutil.Process(launch.process.pid).children(recursive=True)
        family.append(psutil.Process(project.diary()[-1]["pid"]))
        seen = project.stored()
        time.sleep(moments.uniform(0, 0.6))
        send(launch.process.pid, number)
        if number == signal.SIGKILL:
            launch.ends_with(-number)
        else:
            assert "run the same command to resume" in launch.ends_with(130)
            assert "RUNNING" not in project.states()
        wait_until(lambda family=family: not any(map(is_alive, family)))
        assert kept <= seen <= project.stored()
        kept = project.stored()

    project.launch(*joined).ends_with(0)
    assert kept < project.stored()
    assert project.states() == {"COMPLETE"}
    assert not list(project.run.glob("study.db-*"))
    disturbed = search.load_run(project.run).decodes()
    warm_ups = 5
    redone = len(project.diary()) - warm_ups - (disturbed.sampler == "moody").sum()
    assert 0 <= redone <= 4 * IN_FLIGHT

    project.run = project.root / "undisturbed"
    project.launch(*joined, "--set", "samplers.moody.pause=0").ends_with(0)
    assert disturbed[OUTPUTS].equals(search.load_run(project.run).decodes()[OUTPUTS])


def can_mount():
    probe = [*OWN_MOUNTS, "mount", "-t", "tmpfs", "small", "/mnt"]
    return shutil.which("unshare") and not subprocess.run(probe, capture_output=True).returncode


@pytest.mark.skipif(not can_mount(), reason="needs to mount a small disk")
def test_a_full_disk_or_a_read_only_one_gets_a_clear_error_and_loses_nothing(cluster, project):
    # With one finalist, nothing has to be timed again beside another.
    grid = {"strategy": "grid", "examples": 4, "confirm": 0, "finalists": 1}
    project.write_space({"variant": list(range(60))}, workers={"count": 1}, search=grid)
    script = """
        disk=$1; shift; mkdir $disk && mount -t tmpfs -o size=2m small $disk
        "$@" --out $disk; echo "full: $?"
        cp -r $disk ../run
        mount -o remount,ro,bind $disk
        "$@" --out $disk; echo "read-only: $?"
    """
    log = project.start(
        *(project.root / "disk", *COMMAND, "launch", "space.yaml", "--address", cluster.address),
        command=[*OWN_MOUNTS, "sh", "-c", script, "sh"],
    ).ends_with(0)
    assert "disk is full. What was stored is safe." in log
    assert "full: 1" in log
    assert "Read-only file system.\nread-only: 2" in log
    assert query(project.run, "PRAGMA integrity_check") == [("ok",)]
    kept = project.stored()
    assert kept

    # As if it had also been cut off between storing decodes and scoring them.
    query(project.run, "DELETE FROM dllm_scores")
    made = len(project.diary())
    project.launch("--address", cluster.address).ends_with(0)
    assert kept < project.stored()
    # A worker decodes once to warm up, and once to check that the plugin repeats.
    assert len(project.diary()) - made == 2 + 60 * 4 - len(kept)
    assert project.states() == {"COMPLETE"}
