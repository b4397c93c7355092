"""Input far beyond real use is refused with status 2, under a cap on memory."""

import gzip
import resource
import subprocess

import pytest

from tests.support import COMMAND, environment

CAP = 3 * 2**30
LAUNCH = ["launch", "prefix_scan_arithmetic", "--set"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*LAUNCH, "task.samples=1000000000"], "task.samples"),
        ([*LAUNCH, "task.problems=1000000000"], "task.problems"),
        ([*LAUNCH, "workers.batch_size=20000"], "workers.batch_size"),
        ([*LAUNCH, "workers.threads=100000"], "workers.threads"),
        (["replay", "large.csv.gz", "--budget=100"], "expands to over 2 GiB"),
    ],
)
def test_it_is_refused_before_memory_runs_out(tmp_path, arguments, cause):
    (tmp_path / "large.csv.gz").write_bytes(gzip.compress(bytes(2**24)) * 400)
    done = subprocess.run(
        [*COMMAND, *arguments],
        cwd=tmp_path,
        env=environment(),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP)),
        check=False,
    )
    assert done.returncode == 2, done.stderr
    assert cause in done.stderr
