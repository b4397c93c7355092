"""What one driver can carry. The workers are simulated; the driver, Ray and SQLite are not."""

import math
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from search.bench.simulated_workers import SimulatedWorkers
from search.results.report import write_outputs
from search.space.load import load_space
from search.space.workload import Workload, prepare_sweep
from search.sweep.launch import sweep

EXAMPLES = 25
_DECODES_PER_WORKER = 12
_SPACE = [
    *("samplers.scan.threshold={low: 0.5, high: 0.99}", "baselines={}", "select=null"),
    *("search.strategy=random", f"search.examples={EXAMPLES}", "search.confirm=0"),
]


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float


@dataclass(frozen=True)
class LongRun:
    per_trial: Cost
    report: Cost
    peak_memory: int
    """Bytes, of this process so far."""
    status: Cost
    pareto: Cost


def long_run(trials: int) -> LongRun:
    """Time the driver over a long run, on decodes that take no time."""
    with TemporaryDirectory() as folder:
        workers, workload = SimulatedWorkers(8, seconds=0), _workload(trials)
        # What is paid once, as for imports, must not flatter the longer of two runs.
        sweep(_workload(2), Path(folder, "warm-up"), workers.open_pool)
        costs: list[Cost] = []
        with _timed(resource.RUSAGE_SELF, costs):
            run = sweep(workload, Path(folder), workers.open_pool)
        with _timed(resource.RUSAGE_SELF, costs):
            write_outputs(run)
        for command in ("status", "pareto"):
            with _timed(resource.RUSAGE_CHILDREN, costs):
                arguments = [sys.executable, "-m", "_dllm_search", command, folder]
                subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
    search, report, status, pareto = costs
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    return LongRun(Cost(search.wall / trials, search.cpu / trials), report, peak, status, pareto)


def busy_share(count: int, seconds: float) -> float:
    """How much of their time `count` workers spend decoding, at `seconds` for each decode."""
    with TemporaryDirectory() as folder:
        workers = SimulatedWorkers(count, seconds)
        trials = math.ceil(count * _DECODES_PER_WORKER / EXAMPLES)
        sweep(_workload(trials), Path(folder), workers.open_pool)
        return workers.busy_share()


def _workload(trials: int) -> Workload:
    return prepare_sweep(load_space("prefix_scan", [*_SPACE, f"search.trials={trials}"]))


@contextmanager
def _timed(who: int, costs: list[Cost]) -> Iterator[None]:
    def cpu() -> float:
        usage = resource.getrusage(who)
        return usage.ru_utime + usage.ru_stime

    wall_before, cpu_before = time.monotonic(), cpu()
    yield
    costs.append(Cost(time.monotonic() - wall_before, cpu() - cpu_before))
