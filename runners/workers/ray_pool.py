"""Runs chunks on long-lived Ray actors, and tells a bad worker from a bad setting.

A chunk that meets a device failure is tried once on another worker. If it succeeds there, the
failure counts against the first worker, which is retired after a few such failures in a row.
"""

import logging
import os
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

from runners.backends.messages import Chunk, Failure, GraphUse, Outcome, Setup, Ticket
from runners.common.records import Conditions
from runners.workers.actors import Actors, Slot, Stage
from runners.workers.capacity import Demand
from runners.workers.ray_session import ray_session

log = logging.getLogger(__name__)
Ended = list[tuple[Ticket, Outcome]]

_QUEUE_DEPTH = 2  # one chunk running and one waiting, so that a worker never waits for the driver
_DEATHS_PER_CHUNK = 3
_FAULTS_TO_RETIRE = 3
_SECOND_WORKER_SECONDS = 120  # that a retry waits for a worker which Ray has not yet placed


@dataclass(eq=False)
class _PendingChunk(Generic[Ticket]):
    ticket: Ticket
    chunk: Chunk
    result: Any = None
    deaths: int = 0
    failed_on: Slot | None = None
    """The worker on which it met a device failure, with that `failure`, at time `failed_at`."""
    failure: Failure | None = None
    failed_at: float = 0.0


@dataclass
class _Activity:
    """One worker's queue and health."""

    jobs: deque[_PendingChunk[Any]] = field(default_factory=deque)
    busy_since: float = 0.0
    is_working: bool = False
    """Whether its last chunk ended with no device failure."""
    under_retry: int = 0
    """Its device failures that are being tried elsewhere. It gets no new work meanwhile."""
    faults: int = 0
    """Its latest failures in a row that another worker did not meet."""


class RayPool(Generic[Ticket]):
    def __init__(self, actors: Actors, timeout: float, working_folder: Path) -> None:
        import ray

        self._ray, self._actors, self._timeout = ray, actors, timeout
        self._working_folder = working_folder
        self._activity: dict[Slot, _Activity] = defaultdict(_Activity)
        self._unsent: list[_PendingChunk[Ticket]] = []
        self._ended: Ended[Ticket] = []

    @property
    def size(self) -> int:
        return max(len(self._actors.slots), 1)

    @property
    def conditions(self) -> Conditions:
        while not (self._actors.ready and self._actors.conditions):
            self.poll()
            self.collect(timeout=0.25)
        return (self._actors.graph_use or GraphUse()).applied_to(self._actors.conditions)

    @property
    def host_cpus(self) -> set[str]:
        return self._actors.host_cpus

    @property
    def busy(self) -> bool:
        return bool(self._unsent or self._ended or self._running())

    @property
    def has_capacity(self) -> bool:
        return any(map(self._takes_work, self._actors.ready))

    @property
    def free_workers(self) -> list[Slot]:
        return sorted(filter(self._takes_work, self._actors.ready), key=self._queue_length)

    def submit(self, ticket: Ticket, chunk: Chunk, worker: Slot | None = None) -> None:
        self._send(_PendingChunk(ticket, chunk), [worker] if worker else self.free_workers)

    def poll(self) -> None:
        self._regain_working_folder()
        self._actors.poll()
        self._resend()

    def collect(self, timeout: float) -> Ended[Ticket]:
        running = {self._activity[slot].jobs[0].result: slot for slot in self._running()}
        starting = [slot.awaited for slot in self._actors.slots if slot.awaited]
        if (running or starting) and not self._ended:
            self._ray.wait([*running, *starting], timeout=timeout)
        elif not self._actors.ready:
            time.sleep(timeout)
        now = time.monotonic()
        done = set(
            self._ray.wait(list(running), num_returns=len(running), timeout=0)[0] if running else ()
        )
        for result, slot in running.items():
            if slot not in self._actors.slots:  # retired just now, and its chunks sent elsewhere
                continue
            if result in done:
                self._take_result(slot)
            elif self._is_overdue(slot, now):
                reason = f"A decode took over {self._timeout:g} seconds (workers.timeout)."
                self._finish(self._restart(slot), slot, Failure(reason, of_the_device=True))
        self._resend()
        ended, self._ended = self._ended, []
        return ended

    def _is_overdue(self, slot: Slot, now: float) -> bool:
        assert slot.conditions is not None
        activity, batch = self._activity[slot], slot.conditions.batch_size
        # A short batch is filled, and one more batch may run as a warm-up.
        decodes = len(activity.jobs[0].chunk.prompts) + 2 * batch - 1
        return now - activity.busy_since > self._timeout * decodes

    def _running(self) -> list[Slot]:
        return [slot for slot, activity in self._activity.items() if activity.jobs]

    def _takes_work(self, slot: Slot) -> bool:
        activity = self._activity[slot]
        return len(activity.jobs) < _QUEUE_DEPTH and not activity.under_retry

    def _queue_length(self, slot: Slot) -> int:
        return len(self._activity[slot].jobs)

    def _send(self, job: _PendingChunk[Ticket], slots: list[Slot]) -> None:
        slot = min(slots, key=self._queue_length)
        activity = self._activity[slot]
        if not activity.jobs:
            activity.busy_since = time.monotonic()
        job.result = slot.actor.decode.remote(job.chunk)
        activity.jobs.append(job)

    def _resend(self) -> None:
        for job in list(self._unsent):
            if job not in self._unsent:  # it failed with another of its setting
                continue
            if job.failure is None:
                slots = list(filter(self._takes_work, self._actors.ready))
            elif (found := self._second_workers(job)) is None:
                continue
            elif not (slots := found):
                self._unsent.remove(job)
                self._end(job, job.failure)
            if slots:
                self._unsent.remove(job)
                self._send(job, slots)

    def _second_workers(self, job: _PendingChunk[Ticket]) -> list[Slot] | None:
        """List the workers on which to retry a device failure, preferring proven ones.

        None means wait.
        """
        others = [slot for slot in self._actors.slots if slot is not job.failed_on]
        ready = [slot for slot in others if slot.stage is Stage.READY]
        if working := [slot for slot in ready if self._activity[slot].is_working]:
            return working
        if any(self._activity[slot].jobs or slot.stage is Stage.LOADING for slot in others):
            return None
        is_early = time.monotonic() - job.failed_at < _SECOND_WORKER_SECONDS
        if len(ready) < len(others) and is_early:
            return None
        return [slot for slot in ready if not self._activity[slot].under_retry] or ready

    def _take_result(self, slot: Slot) -> None:
        activity = self._activity[slot]
        try:
            result = self._ray.get(activity.jobs[0].result)
        except self._ray.exceptions.RayError as error:
            self._handle_death(slot, error)
            return
        activity.busy_since = time.monotonic()
        is_broken = isinstance(result, Failure) and result.broke_the_device
        self._finish(self._restart(slot) if is_broken else activity.jobs.popleft(), slot, result)

    def _handle_death(self, slot: Slot, error: Exception) -> None:
        log.warning("A worker died. Starting another.")
        for other in self._actors.ready:  # idle ones may have died unseen, and would get the blame
            if not self._activity[other].jobs:
                self._actors.ping(other)
        job = self._restart(slot)
        job.deaths += 1
        if job.deaths < _DEATHS_PER_CHUNK:
            self._unsent.insert(0, job)
            return
        reason = f"The worker died on each of {job.deaths} attempts: {self._cause_of_death(error)}"
        self._end(job, Failure(reason))

    def _finish(self, job: _PendingChunk[Ticket], slot: Slot, outcome: Outcome) -> None:
        activity = self._activity[slot]
        if isinstance(outcome, Failure) and outcome.of_the_device:
            activity.is_working = False
            if job.failed_on is None:
                job.failed_on, job.failure, job.failed_at = slot, outcome, time.monotonic()
                activity.under_retry += 1
                self._unsent.append(job)
                return
        else:
            activity.is_working, activity.faults = True, 0
            if job.failed_on and job.failure:
                self._count_fault(job.failed_on, job.failure)
        self._end(job, outcome)

    def _count_fault(self, slot: Slot, failure: Failure) -> None:
        activity = self._activity[slot]
        activity.faults += 1
        if activity.faults >= _FAULTS_TO_RETIRE and slot in self._actors.slots:
            log.warning(
                "Retiring a worker that keeps failing where others work: %s", failure.reason
            )
            self._actors.retire(slot)
            self._unsent += activity.jobs
            activity.jobs.clear()

    def _end(self, job: _PendingChunk[Ticket], outcome: Outcome) -> None:
        """Hand back a chunk's outcome. A failure also ends the unsent chunks of its setting."""
        ended = [job]
        if isinstance(outcome, Failure):
            setting = job.chunk.sampler, job.chunk.settings
            ended += [j for j in self._unsent if (j.chunk.sampler, j.chunk.settings) == setting]
            self._unsent = [j for j in self._unsent if j not in ended]
        for each in ended:
            if each.failed_on:
                self._activity[each.failed_on].under_retry -= 1
            self._ended.append((each.ticket, outcome))

    def _restart(self, slot: Slot) -> _PendingChunk[Ticket]:
        """Replace the worker's actor. Returns its running job; those behind it are sent again."""
        jobs = self._activity[slot].jobs
        running = jobs.popleft()
        self._unsent += jobs
        jobs.clear()
        self._actors.restart(slot)
        return running

    def _cause_of_death(self, error: Exception) -> str:
        if isinstance(error, self._ray.exceptions.OutOfMemoryError):
            return "its node ran out of memory"
        if "Worker exit type" in str(error):  # Ray goes on to guess, at length
            return "its process crashed or was killed, perhaps for want of memory"
        return str(error).strip().split("\n")[-1].strip()

    def _regain_working_folder(self) -> None:
        """Enter it again after a node that shares our disk has deleted it and unpacked it anew."""
        try:
            Path.cwd()
        except FileNotFoundError:
            with suppress(OSError):
                os.chdir(self._working_folder)


@contextmanager
def open_ray_pool(
    setup: Setup, demand: Demand, device: str | None, address: str | None
) -> Iterator[RayPool[Any]]:
    working_folder = Path.cwd()
    with ray_session(address) as ends_with_us:
        actors = Actors(setup, demand, device)
        try:
            yield RayPool(actors, demand.timeout, working_folder)
        finally:
            if not ends_with_us:  # otherwise Ray does it, and may by now be too dead to ask
                actors.kill_all()
