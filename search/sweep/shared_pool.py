"""Keeps one pool open across the cells of a matrix that can use the same workers."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, cast

from runners.common.digests import digest
from runners.workers.capacity import Demand
from runners.workers.messages import Chunk, Setup
from runners.workers.pool import Pool
from search.space.workload import Workload
from search.sweep.session import OpenPool, workers_at


def workers_key(workload: Workload) -> str:
    """A key that workloads share if one loaded model serves them all."""
    space = workload.space
    return digest([space.model.model_dump(), space.workers.model_dump(), workload.setup["model"]])


class SharedPool(ExitStack):
    """Opens a pool for the first workload that needs it, and closes it for one that cannot."""

    def __init__(self, workloads: Sequence[Workload], address: str | None) -> None:
        super().__init__()
        self._start = workers_at(address)
        self._open: tuple[str, Pool[Any]] | None = None
        self._trained: dict[str, dict[str, Any]] = {}
        for workload in workloads:
            files = {artifact.source: artifact for artifact in workload.worker_setup().trained}
            self._trained.setdefault(workers_key(workload), {}).update(files)

    def opener(self, workload: Workload) -> OpenPool:
        key = workers_key(workload)

        @contextmanager
        def borrow(setup: Setup, demand: Demand, device: str | None) -> Iterator[Pool[Any]]:
            if self._open is None or self._open[0] != key:
                self.release()
                whole = replace(setup, trained=tuple(self._trained[key].values()))
                self._open = (
                    key,
                    self.enter_context(self._start(whole, demand, device)),
                )
            yield cast(Pool[Any], _TaskPool(self._open[1], setup.stops))

        return borrow

    def release(self) -> None:
        """End the workers, with any chunks that a failed run left on them."""
        self._open = None
        self.close()


class _TaskPool:
    """A pool whose chunks all end at one task's stop strings."""

    def __init__(self, pool: Pool[Any], stops: tuple[str, ...]) -> None:
        self._pool, self._stops = pool, stops

    def submit(self, ticket: Any, chunk: Chunk) -> None:
        self._pool.submit(ticket, replace(chunk, stops=self._stops))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pool, name)
