"""What one driver can carry. The workers are simulated; the driver, Ray and SQLite are not."""

import math
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import optuna

from search.bench.opening import seconds_to_open
from search.bench.simulated_workers import SimulatedWorkers
from search.results.report import REPORT, write_outputs
from search.space.distributions import Distributions
from search.space.load import load_space
from search.space.preparing import prepare_sweep
from search.space.workload import Workload
from search.stats.metrics import DECODE_NUMBERS, make_records, summarise
from search.store.connections import connect
from search.store.optuna_study import (
    SEARCH,
    Study,
    StudyTrial,
    optuna_storage,
    transaction,
    write_study,
)
from search.store.run_store import RunStore
from search.store.sqlite import FILE_NAME, writing
from search.sweep.launch import sweep
from search.sweep.session import Job
from search.terms import State

EXAMPLES = 25
_DECODES_PER_WORKER = 12
_SPACE = [
    *(
        "samplers.scan.threshold={low: 0.5, high: 0.99, step: 0.000001}",
        "baselines={}",
        "select=null",
    ),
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
    opening: float | None
    """The seconds in which Chromium starts and shows the report, if it is installed."""
    peak_memory: int
    """Bytes, of this process so far."""
    status: Cost
    pareto: Cost
    resume: Cost
    """Of the finished run."""


def long_run(trials: int) -> LongRun:
    """Time the driver over a long run, on decodes that take no time."""
    with TemporaryDirectory() as folder:
        workers, workload = SimulatedWorkers(8, seconds=0), _workload(trials)
        # What is paid once, as for imports, must not flatter the longer of two runs.
        sweep(Job(_workload(2), RunStore(Path(folder, "warm-up")), workers.open_pool))
        costs: list[Cost] = []
        with _timed(resource.RUSAGE_SELF, costs):
            sweep(Job(workload, RunStore(Path(folder)), workers.open_pool))
        with _timed(resource.RUSAGE_SELF, costs):
            write_outputs(Path(folder))
        opening = seconds_to_open(Path(folder, REPORT))
        for command in ("status", "pareto"):
            with _timed(resource.RUSAGE_CHILDREN, costs):
                arguments = [sys.executable, "-m", "_dllm_search", command, folder]
                subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
        with _timed(resource.RUSAGE_SELF, costs):
            sweep(Job(workload, RunStore(Path(folder)), workers.open_pool))
    search, report, status, pareto, resume = costs
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    per_trial = Cost(search.wall / trials, search.cpu / trials)
    return LongRun(per_trial, report, opening, peak, status, pareto, resume)


def optuna_costs(trials: int, timed: int = 200) -> tuple[float, float]:
    """Return seconds to write a trial in a study of `trials`: our way, and by Optuna's calls."""
    workload = _workload(trials)
    points, space = workload.domain.distinct, Distributions(workload.domain)
    records = make_records(
        correct=np.ones((EXAMPLES, 1)), **dict.fromkeys([*DECODE_NUMBERS, "latency"], 1)
    )
    scores, axes = summarise(records, workload.metrics.values()), space.of("scan")
    objectives = {metric.name: metric.maximise for metric in workload.space.objectives}
    values, costs = [1.0] * len(objectives), list[Cost]()
    listed = [
        StudyTrial(n, point.config, State.COMPLETE, space.at(point)[0], scores, values)
        for n, point in zip(range(trials), cycle(points))
    ]
    with TemporaryDirectory() as name, writing(Path(name)), optuna_storage(Path(name)) as storage:
        with (
            _timed(resource.RUSAGE_SELF, costs),
            closing(connect(Path(name, FILE_NAME))) as database,
            transaction(database),
        ):
            write_study(database, Study(SEARCH, "scale", "", objectives, axes, listed))
        study = optuna.load_study(study_name="scale", storage=storage)
        with _timed(resource.RUSAGE_SELF, costs):
            study.add_trials(
                optuna.create_trial(
                    params=dict(trial.parameters),
                    distributions=axes,
                    values=values,
                    user_attrs=scores,
                )
                for trial in islice(cycle(listed), timed)
            )
    return costs[0].wall / trials, costs[1].wall / timed


def busy_share(count: int, seconds: float) -> float:
    """Return the share of time that `count` workers decode, if a decode takes `seconds`."""
    with TemporaryDirectory() as folder:
        workers = SimulatedWorkers(count, seconds)
        trials = math.ceil(count * _DECODES_PER_WORKER / EXAMPLES)
        sweep(Job(_workload(trials), RunStore(Path(folder)), workers.open_pool))
        return workers.busy_share()


def _workload(trials: int) -> Workload:
    return prepare_sweep(load_space("prefix_scan_arithmetic", [*_SPACE, f"search.trials={trials}"]))


@contextmanager
def _timed(who: int, costs: list[Cost]) -> Iterator[None]:
    def cpu() -> float:
        usage = resource.getrusage(who)
        return usage.ru_utime + usage.ru_stime

    wall_before, cpu_before = time.monotonic(), cpu()
    yield
    costs.append(Cost(time.monotonic() - wall_before, cpu() - cpu_before))
