"""A whole sweep on real workers: how soon they start, and how busy they stay."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from runners.backends.messages import Chunk, Outcome, Setup
from runners.workers.actors import Actors, Slot, Stage
from runners.workers.capacity import Demand
from runners.workers.pool import Pool
from runners.workers.ray_pool import RayPool
from search.results.run import snapshot_of
from search.space.load import load_space
from search.space.preparing import prepare_sweep
from search.space.workload import Workload
from search.store.run_store import RunStore
from search.sweep.launch import sweep
from search.sweep.session import Job

WORKERS = 2


@dataclass(frozen=True)
class Timing:
    """When a sweep's results arrived, in seconds since Ray was ready."""

    first_result: float
    finished: float
    loads: int


@dataclass(frozen=True)
class Swept:
    timing: Timing
    busy: float
    """The share of the workers' time inside samplers, from the first chunk to the last result."""
    tried: list[dict[str, Any]]


def workload(strategy: str, device: str, trials: int = 60) -> Workload:
    """Return the demo's search. Ray Tune has no baselines or confirmation, so they are left out."""
    overrides = [
        *(f"search.strategy={strategy}", f"search.trials={trials}", "search.confirm=0"),
        *("baselines={}", "select=null", f"workers.count={WORKERS}", f"model.device={device}"),
    ]
    return prepare_sweep(load_space("prefix_scan_arithmetic", overrides))


def run_ours(work: Workload) -> Swept:
    """Time our own sweep. Ray must be running."""
    pools: list[_WatchedPool] = []

    @contextmanager
    def workers(setup: Setup, demand: Demand, device: str | None) -> Iterator[Pool[Any]]:
        pools.append(_WatchedPool(_CountingActors(setup, demand, device), demand.timeout))
        yield pools[0]

    with TemporaryDirectory() as folder:
        started = time.monotonic()
        sweep(Job(work, RunStore(run := Path(folder)), workers))
        finished = time.monotonic() - started
        with snapshot_of(run) as snapshot:
            tried = [trial.parameters for trial in snapshot.trials]
    (pool,) = pools
    busy = pool.decoding / (pool.size * (pool.arrivals[-1] - pool.first_sent))
    return Swept(Timing(pool.arrivals[0] - started, finished, pool.actors.loads), busy, tried)


class _CountingActors(Actors):
    loads = 0

    def _load_or_retire(self, slot: Slot) -> None:
        super()._load_or_retire(slot)
        self.loads += slot.stage is Stage.LOADING


class _WatchedPool(RayPool[Any]):
    def __init__(self, actors: _CountingActors, timeout: float) -> None:
        super().__init__(actors, timeout, Path.cwd())
        self.actors, self.decoding, self.first_sent = actors, 0.0, 0.0
        self.arrivals: list[float] = []

    def submit(self, ticket: Any, chunk: Chunk, worker: Any = None) -> None:
        self.first_sent = self.first_sent or time.monotonic()
        super().submit(ticket, chunk, worker)

    def collect(self, timeout: float) -> list[tuple[Any, Outcome]]:
        ended = super().collect(timeout)
        for _, outcome in ended:
            if isinstance(outcome, list):
                self.decoding += sum(decoded.seconds for decoded in outcome)
                self.arrivals.append(time.monotonic())
        return ended
