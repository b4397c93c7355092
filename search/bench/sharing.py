"""Counts the passes that sharing saves, when a search is divided among several workers."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from runners.backends.messages import Chunk, Failure, Outcome
from runners.workers.pool import InProcessPool, Pool
from search.results.run import snapshot_of
from search.space.workload import Workload
from search.store.run_store import RunStore
from search.sweep.launch import sweep
from search.sweep.session import Job


class _WorkersInTurn:
    """Real workers in one process. Each decodes when it would have, had they run side by side."""

    def __init__(self, pools: Sequence[InProcessPool[Any]]) -> None:
        self._clocks = dict.fromkeys(pools, 0.0)
        self._now, self.passes_run = 0.0, 0
        self._finished: dict[InProcessPool[Any], list[tuple[Any, Outcome]]] = {}
        self.size, self.conditions, self.host_cpus = len(pools), pools[0].conditions, set[str]()

    @property
    def free_workers(self) -> list[InProcessPool[Any]]:
        return [pool for pool in self._clocks if pool not in self._finished]

    @property
    def has_capacity(self) -> bool:
        return bool(self.free_workers)

    @property
    def busy(self) -> bool:
        return bool(self._finished)

    def submit(self, ticket: Any, chunk: Chunk, worker: Any = None) -> None:
        pool = worker or self.free_workers[0]
        pool.submit(ticket, chunk)
        pool.poll()
        ((_, outcome),) = self._finished[pool] = pool.collect(timeout=0)
        rows = [] if isinstance(outcome, Failure) else outcome
        self.passes_run += sum(row.passes_run for row in rows)
        self._clocks[pool] = self._now + sum(row.seconds - row.preempted_seconds for row in rows)

    def poll(self) -> None:
        """Do nothing, since a chunk is decoded as it is submitted."""

    def collect(self, timeout: float) -> list[tuple[Any, Outcome]]:
        if not self._finished:
            return []
        first = min(self._finished, key=self._clocks.__getitem__)
        self._now = self._clocks[first]
        return self._finished.pop(first)


def passes_saved(workload: Workload, workers: int) -> float:
    """Return the passes that a search's decodes contain, over those run, calibration included."""
    setup, demand = workload.worker_setup(), workload.worker_demand()
    with ExitStack() as stack:
        pools = [closing(InProcessPool[Any](setup, demand)) for _ in range(workers)]
        pool = _WorkersInTurn(list(map(stack.enter_context, pools)))

        @contextmanager
        def opened(*_: Any) -> Iterator[Pool[Any]]:
            yield pool

        folder = Path(stack.enter_context(TemporaryDirectory()))
        sweep(Job(workload, RunStore(folder), opened))
        with snapshot_of(folder) as snapshot:
            return float(
                snapshot.records("search").records["forward_passes"].sum() / pool.passes_run
            )
