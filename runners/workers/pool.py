"""The interface of a pool of workers, the pool of one that needs no Ray, and how to open either."""

import logging
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, Generic, Protocol

import torch

from runners.backends import BACKENDS
from runners.backends.messages import Chunk, Failure, Outcome, Setup, Ticket
from runners.common.errors import InputError, RunError
from runners.common.records import Conditions, Generation
from runners.models.device import has_gpu
from runners.workers.capacity import Demand
from runners.workers.worker import Worker, inspect_host

log = logging.getLogger(__name__)


class Pool(Protocol[Ticket]):
    """Runs chunks. Each is submitted with a ticket, which comes back with its outcome."""

    @property
    def size(self) -> int: ...

    @property
    def conditions(self) -> Conditions:
        """What its workers are timed under. It waits until one has loaded the model."""

    @property
    def host_cpus(self) -> set[str]: ...

    @property
    def busy(self) -> bool: ...

    @property
    def has_capacity(self) -> bool: ...

    @property
    def free_workers(self) -> Sequence[Hashable]:
        """The workers that can take a chunk, the least busy first."""

    def submit(self, ticket: Ticket, chunk: Chunk, worker: Any = None) -> None:
        """Queue a chunk on one of the `free_workers`, by default the first."""

    def poll(self) -> None:
        """Keep the workers going, between collections. It raises if none is left."""

    def collect(self, timeout: float) -> list[tuple[Ticket, Outcome]]:
        """Return the chunks that have ended, after waiting up to `timeout` seconds for one."""


class InProcessPool(Generic[Ticket]):
    """One worker in this process. It decodes in `poll`, where Ctrl-C and debuggers reach it."""

    size = 1

    def __init__(self, setup: Setup, demand: Demand) -> None:
        uses_gpu = has_gpu() if demand.use_gpus is None else demand.use_gpus
        if setup.device == "auto" and not uses_gpu:
            setup = replace(setup, device="cpu")
        if demand.gpus > max(found := torch.cuda.device_count(), 1):
            raise InputError(f"workers.gpus is {demand.gpus}, but this machine has {found}.")
        host = inspect_host(setup)
        if host.warning:
            log.warning(host.warning)
        self.conditions, self.host_cpus = host.conditions, {host.cpu}
        self._threads_before = torch.get_num_threads()
        self._worker = Worker(setup)
        if notice := self._worker.graph_use.notice:
            log.warning(notice)
        self.conditions = self._worker.graph_use.applied_to(self.conditions)
        self._broken: Failure | None = None
        self._waiting: tuple[Ticket, Chunk] | None = None
        self._ended: list[tuple[Ticket, Outcome]] = []

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._ended)

    @property
    def has_capacity(self) -> bool:
        return not self.busy

    @property
    def free_workers(self) -> list[int]:
        return [] if self.busy else [0]

    def submit(self, ticket: Ticket, chunk: Chunk, worker: Any = None) -> None:
        self._waiting = ticket, chunk

    def poll(self) -> None:
        if self._waiting is None:
            return
        (ticket, chunk), self._waiting = self._waiting, None
        if self._broken:
            raise RunError(f"This process can no longer use its GPU: {self._broken.reason}")
        outcome = self._worker.decode(chunk)
        if isinstance(outcome, Failure) and outcome.broke_the_device:
            self._broken = outcome
        self._ended.append((ticket, outcome))

    def collect(self, timeout: float) -> list[tuple[Ticket, Outcome]]:
        ended, self._ended = self._ended, []
        return ended

    def close(self) -> None:
        self._worker.close()
        torch.set_num_threads(self._threads_before)


@contextmanager
def open_pool(
    setup: Setup, demand: Demand, device: str | None = None, address: str | None = None
) -> Iterator[Pool[Any]]:
    """Start the workers. Of several kinds of device, `device` is preferred."""
    kinds = [BACKENDS[name] for name in setup.backends if name in BACKENDS]
    versions = tuple((kind.name, kind.program_version()) for kind in kinds)
    setup = replace(setup, versions=versions, gpus=demand.gpus, timeout=demand.timeout)
    if any(kind.is_remote for kind in kinds):
        if (demand.count or 1) > 1:
            raise InputError(
                "Several workers would load one running server together, so workers.count must be "
                "1. workers.batch_size is the number of requests in flight."
            )
        demand = replace(demand, count=1)
    if demand.ray:
        from runners.workers.ray_pool import open_ray_pool

        with open_ray_pool(setup, demand, device, address) as pool:
            yield pool
    elif address:
        raise InputError("--address names a Ray cluster, but workers.ray is false.")
    else:
        with closing(InProcessPool[Any](setup, demand)) as local:
            yield local


def run_chunks(
    pool: Pool[Ticket], chunks: Iterable[tuple[Ticket, Chunk]], purpose: str
) -> Iterator[tuple[Ticket, list[Generation]]]:
    """Yield each chunk's decodes as they come. A failure is raised, as one of `purpose`."""
    waiting = iter(chunks)
    upcoming = next(waiting, None)
    while upcoming or pool.busy:
        pool.poll()
        while upcoming and pool.has_capacity:
            pool.submit(*upcoming)
            upcoming = next(waiting, None)
        for ticket, outcome in pool.collect(timeout=0.25):
            if isinstance(outcome, Failure):
                raise RunError(f"{purpose} failed: {outcome.reason}")
            yield ticket, outcome
