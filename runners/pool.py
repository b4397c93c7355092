"""Long-lived Ray actors, one for each GPU or core, each refilled as it frees."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from runners.errors import InputError, RunError
from runners.local_ray import ray_session
from runners.worker import Chunk, Conditions, Decoded, Failure, Setup, Worker

log = logging.getLogger(__name__)
Ticket = TypeVar("Ticket")

_QUEUE_DEPTH = 2  # one chunk running and one waiting, so that a worker never waits for the driver
_ATTEMPTS = 3


@dataclass(frozen=True)
class Demand:
    count: int | None
    """None for as many as fit."""
    use_gpus: bool | None
    """None to use them if there are any."""
    parameters: int
    """The model's size, which limits how many CPU workers fit in memory."""
    timeout: float
    """Seconds allowed for one decode."""


class _Actor:
    """Loads in a method, not the constructor, so that an error comes back whole."""

    def load(self, setup: Setup) -> Conditions:
        self._worker = Worker(setup)
        return self._worker.conditions

    def decode(self, chunk: Chunk) -> list[Decoded] | Failure:
        return self._worker.decode(chunk)


@dataclass
class _Job(Generic[Ticket]):
    ticket: Ticket
    chunk: Chunk
    attempts: int = 0
    result: Any = None


@dataclass(eq=False)
class _Slot(Generic[Ticket]):
    actor: Any
    loading: Any
    """The pending result of `load`, or None once the worker is ready."""
    jobs: deque[_Job[Ticket]] = field(default_factory=deque)
    busy_since: float = 0.0


class Pool(Generic[Ticket]):
    """Runs chunks. Each is submitted with a ticket, which comes back with its result."""

    def __init__(self, setup: Setup, demand: Demand) -> None:
        import ray

        self._ray = ray
        count, self._use_gpus = _fit(setup, demand, ray.nodes())
        if setup.device == "auto":
            setup = replace(setup, device="cuda" if self._use_gpus else "cpu")
        self._setup, self._timeout = setup, demand.timeout
        self._retries: deque[_Job[Ticket]] = deque()
        self._set_aside: list[_Slot[Ticket]] = []
        self._failed_starts = 0
        self._conditions: Conditions | None = None
        self._slots: list[_Slot[Ticket]] = [self._start_worker() for _ in range(count)]

    @property
    def size(self) -> int:
        return len(self._slots)

    @property
    def conditions(self) -> Conditions:
        """Waits for the first worker, whose device is then the run's."""
        while self._conditions is None:
            self.collect(timeout=1.0)
        return self._conditions

    @property
    def busy(self) -> bool:
        return bool(self._retries) or any(slot.jobs for slot in self._slots)

    @property
    def has_room(self) -> bool:
        return self._freest() is not None

    def submit(self, ticket: Ticket, chunk: Chunk) -> None:
        self._dispatch(_Job(ticket, chunk))

    def collect(self, timeout: float) -> list[tuple[Ticket, list[Decoded] | Failure]]:
        """The chunks that have finished, after waiting up to `timeout` seconds for one."""
        awaited = {
            slot.loading or slot.jobs[0].result: slot
            for slot in self._slots
            if slot.loading or slot.jobs
        }
        ready: list[Any] = []
        if awaited and self._ray.wait(list(awaited), timeout=timeout)[0]:
            ready = self._ray.wait(list(awaited), num_returns=len(awaited), timeout=0)[0]
        finished = []
        for result, slot in awaited.items():
            if result in ready and slot.loading:
                self._admit(slot)
            elif result in ready:
                finished += self._take_result(slot)
            elif slot.jobs and self._overdue(slot):
                reason = f"A decode took over {self._timeout:g} seconds (workers.timeout)."
                finished.append((slot.jobs.popleft().ticket, Failure(reason)))
                self._replace(slot)
        while self._retries and self.has_room:
            self._dispatch(self._retries.popleft())
        return finished

    def close(self) -> None:
        for slot in self._slots + self._set_aside:
            self._ray.kill(slot.actor)

    def _start_worker(self) -> _Slot[Ticket]:
        kind: Any = self._ray.remote(_Actor)
        actor = kind.options(num_cpus=self._setup.threads, num_gpus=int(self._use_gpus)).remote()
        return _Slot(actor, actor.load.remote(self._setup))

    def _admit(self, slot: _Slot[Ticket]) -> None:
        try:
            conditions = self._ray.get(slot.loading)
        except self._ray.exceptions.RayTaskError as error:
            kind = InputError if isinstance(error.cause, InputError) else RunError
            raise kind(f"A worker could not load the model: {error.cause}") from None
        except self._ray.exceptions.RayError as error:
            self._failed_starts += 1
            if self._failed_starts >= _ATTEMPTS * self.size:
                raise RunError(f"Workers keep dying as they start: {error}") from None
            self._replace(slot)
            return
        slot.loading, self._failed_starts = None, 0
        self._conditions = self._conditions or conditions
        if conditions != self._conditions:
            log.warning(
                "Not using a %s: this run is timed on %s.",
                conditions.device,
                self._conditions.device,
            )
            # Its actor stays, idle, so that no replacement is placed on that device.
            self._slots.remove(slot)
            self._set_aside.append(slot)
            if not self._slots:
                raise RunError(f"No worker is left on a {self._conditions.device}.")

    def _take_result(self, slot: _Slot[Ticket]) -> list[tuple[Ticket, list[Decoded] | Failure]]:
        job = slot.jobs[0]
        try:
            result = self._ray.get(job.result)
        except self._ray.exceptions.RayError as error:
            job.attempts += 1
            gave_up = job.attempts >= _ATTEMPTS
            if gave_up:
                slot.jobs.popleft()
            log.warning("A worker died. Starting another.")
            self._replace(slot)
            reason = f"The worker died on each of {_ATTEMPTS} attempts: {error}"
            return [(job.ticket, Failure(reason))] if gave_up else []
        slot.jobs.popleft()
        slot.busy_since = time.monotonic()
        return [(job.ticket, result)]

    def _replace(self, slot: _Slot[Ticket]) -> None:
        self._ray.kill(slot.actor)
        self._retries.extend(slot.jobs)
        self._slots[self._slots.index(slot)] = self._start_worker()

    def _overdue(self, slot: _Slot[Ticket]) -> bool:
        decodes = len(slot.jobs[0].chunk.prompts) + 1  # one more for a warm-up
        return time.monotonic() - slot.busy_since > self._timeout * decodes

    def _freest(self) -> _Slot[Ticket] | None:
        free = (s for s in self._slots if not s.loading and len(s.jobs) < _QUEUE_DEPTH)
        return min(free, key=lambda slot: len(slot.jobs), default=None)

    def _dispatch(self, job: _Job[Ticket]) -> None:
        slot = self._freest()
        assert slot is not None, "check has_room first"
        if not slot.jobs:
            slot.busy_since = time.monotonic()
        job.result = slot.actor.decode.remote(job.chunk)
        slot.jobs.append(job)


def _fit(setup: Setup, demand: Demand, nodes: list[dict[str, Any]]) -> tuple[int, bool]:
    """How many workers to start, and whether each takes a GPU. Ray itself would wait for ever."""
    resources = [node["Resources"] for node in nodes if node["Alive"]]
    cpus, gpus, memory = (sum(r.get(k, 0) for r in resources) for k in ("CPU", "GPU", "memory"))
    use_gpus = demand.use_gpus
    if use_gpus is None:
        use_gpus = setup.device == "cuda" or (setup.device == "auto" and gpus > 0)
    weights = demand.parameters * (4 if setup.dtype in ("auto", "float32") else 2)
    fits = 0
    for node in resources:
        limit = node.get("GPU", 0) if use_gpus else node.get("memory", 0) // weights
        fits += int(min(node.get("CPU", 0) // setup.threads, limit))
    count = demand.count or max(fits, 1)
    if count > fits:
        needs = "1 GPU" if use_gpus else f"{weights / 2**30:.1f} GiB for the weights"
        raise InputError(
            f"Cannot run {count} worker(s), each with {setup.threads} CPU(s) and {needs}: Ray has "
            f"{cpus:g} CPUs, {gpus:g} GPUs and {memory / 2**30:.0f} GiB. See the space's `workers`."
        )
    return count, use_gpus


@contextmanager
def open_pool(setup: Setup, demand: Demand, address: str | None) -> Iterator[Pool[Any]]:
    with ray_session(address):
        pool: Pool[Any] = Pool(setup, demand)
        try:
            yield pool
        finally:
            pool.close()
