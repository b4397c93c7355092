"""Paths, and ways to run the real `search` command."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
BENCHMARKS = ROOT.parent / "shared" / "data"
COMMAND = [sys.executable, "-m", "search"]
IN_PROCESS = "--set=workers.ray=false"
"""For a launch in which Ray is not the subject."""

needs_benchmarks = pytest.mark.skipif(
    not BENCHMARKS.is_dir(), reason="the benchmark files are not at ../shared/data"
)

_home = tempfile.TemporaryDirectory(prefix="home")
Path(_home.name, "ray_bootstrap_config.yaml").write_text("{}")
# Even if our own start-up regresses, Ray in a test stays on loopback and probes nothing.
RAY_GUARD = {
    "HOME": _home.name,
    "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")),
    "HF_HUB_OFFLINE": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def environment():
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
    return inherited | RAY_GUARD | {"PYTHONPATH": str(ROOT)}


def run_search(*arguments, cwd=None, status=0, variables=None):
    """Runs the command to its end, and checks its exit status."""
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=environment() | (variables or {}),
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def start_search(*arguments, cwd=None):
    """Starts the command in its own process group. The caller must end it."""
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
