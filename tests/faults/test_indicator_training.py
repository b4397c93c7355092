import os
import signal
import time

import pytest

import search
from tests.search.training.support import TRAIN
from tests.support import run_search, start_search

LONGER = [*TRAIN, "--trajectories=600", "--steps=700"]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    run_search(*LONGER, "--out", out)
    return out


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


def test_a_training_killed_in_each_stage_gives_the_same_file(whole, tmp_path):
    broken = tmp_path / "broken"
    early = {path: path.stat().st_mtime_ns for path in kill_once_it_has(broken, "*.trajectories")}
    kill_once_it_has(broken, "*.checkpoint")
    resumed = run_search(*LONGER, "--out", broken)
    assert "Starting workers" not in resumed.stderr
    assert "from step 0." not in resumed.stderr
    assert {path: path.stat().st_mtime_ns for path in early} == early
    name = "indicator.safetensors"
    assert (broken / name).read_bytes() == (whole / name).read_bytes()


def test_a_sweep_uses_it_beside_the_oracles(whole, tmp_path):
    changes = [f"samplers.ni.indicator={whole}", "samplers.ni.indicator_threshold=[0.6, 1]"]
    changes += ["samplers.threshold=null", "samplers.ni.block_size=64", "workers.count=1"]
    changes += ["search.examples=2", "search.confirm=2"]
    done = run_search("launch", "ni_sampling", "--out", tmp_path, *(f"--set={c}" for c in changes))
    run = search.load_run(tmp_path)
    assert list(run.trials()["state"]) == ["COMPLETE"] * 2
    assert set(run.pareto()["sampler"]) == {"ni"}
    assert done.stdout.count("Bound: ") == 2
