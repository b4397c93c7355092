import os
import signal
import time

from tests.search.test_indicator_training import TRAIN
from tests.support import run_search, start_search

LONGER = [*TRAIN, "--trajectories=600", "--steps=300"]


def kill_once_it_has(out, pattern):
    process = start_search(*LONGER, "--out", out)
    try:
        while not (found := list(out.glob(f".*/{pattern}"))):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
    return found


def test_a_training_killed_in_each_stage_gives_the_same_file(tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    early = {path: path.stat().st_mtime_ns for path in kill_once_it_has(broken, "*.trajectories")}
    kill_once_it_has(broken, "*.checkpoint")
    resumed = run_search(*LONGER, "--out", broken)
    assert "Starting workers" not in resumed.stderr
    assert "from step 0." not in resumed.stderr
    assert {path: path.stat().st_mtime_ns for path in early} == early

    run_search(*LONGER, "--out", whole)
    name = "indicator.safetensors"
    assert (broken / name).read_bytes() == (whole / name).read_bytes()
