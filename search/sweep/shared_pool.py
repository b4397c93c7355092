"""Keeps one pool open across the cells of a matrix that can use the same workers."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from runners.backends.messages import Setup
from runners.common.digests import digest
from runners.workers.capacity import Demand
from runners.workers.pool import Pool, open_pool
from search.space.workload import Workload

log = logging.getLogger(__name__)
OpenPool = Callable[[Setup, Demand, str | None], AbstractContextManager[Pool[Any]]]
"""Opens a pool, as `open_pool` does."""


def workers_key(workload: Workload) -> str:
    """Return a key that workloads share if one loaded model serves them all."""
    space = workload.space
    loaded = [workload.setup["model"], [backend.name for backend in workload.backends]]
    return digest([space.model.model_dump(), space.workers.model_dump(), loaded])


class SharedPool(ExitStack):
    """Opens a pool for the first workload that needs it, and closes it for one that cannot."""

    def __init__(self, workloads: Sequence[Workload], address: str | None) -> None:
        super().__init__()
        self._address = address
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
                log.info("Starting workers.")
                whole = replace(setup, trained=tuple(self._trained[key].values()))
                self._open = (
                    key,
                    self.enter_context(open_pool(whole, demand, device, self._address)),
                )
            yield self._open[1]

        return borrow

    def release(self) -> None:
        """End the workers, with any chunks that a failed run left on them."""
        self._open = None
        self.close()
