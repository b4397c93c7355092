"""Long-lived Ray actors, one for each GPU or core, each refilled as it frees."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from runners.capacity import Demand
from runners.crew import Crew, Member
from runners.local_ray import ray_session
from runners.worker import Chunk, Conditions, Decoded, Failure, Setup

log = logging.getLogger(__name__)
Ticket = TypeVar("Ticket")

_QUEUE_DEPTH = 2  # one chunk running and one waiting, so that a worker never waits for the driver


@dataclass(frozen=True)
class Lost:
    """The chunk's worker is gone. It may be sent again."""

    death: str | None
    """How the worker died on it. None if the chunk had not begun, and so cannot be the cause."""


Outcome = list[Decoded] | Failure | Lost


@dataclass(frozen=True)
class _Job(Generic[Ticket]):
    ticket: Ticket
    decodes: int
    result: Any


class Pool(Generic[Ticket]):
    """Runs chunks. Each is submitted with a ticket, which comes back with its outcome."""

    def __init__(self, crew: Crew, timeout: float, working_folder: Path) -> None:
        import ray

        self._ray, self._crew, self._timeout = ray, crew, timeout
        self._working_folder = working_folder

    @property
    def size(self) -> int:
        return max(len(self._crew.members), 1)

    @property
    def conditions(self) -> Conditions:
        """Waits until a worker has loaded the model."""
        while not (self._crew.ready and self._crew.conditions):
            self.tend()
            self.collect(timeout=0.25)
        return self._crew.conditions

    @property
    def busy(self) -> bool:
        return any(member.jobs for member in self._crew.members)

    @property
    def has_room(self) -> bool:
        return any(len(member.jobs) < _QUEUE_DEPTH for member in self._crew.ready)

    def submit(self, ticket: Ticket, chunk: Chunk) -> None:
        """Only while `has_room`."""
        member = min(self._crew.ready, key=lambda member: len(member.jobs))
        if not member.jobs:
            member.busy_since = time.monotonic()
        member.jobs.append(_Job(ticket, len(chunk.prompts), member.actor.decode.remote(chunk)))

    def tend(self) -> None:
        """Call it between collections. It raises if the run is left without workers."""
        self._regain_working_folder()
        for member in self._finished({m.awaited: m for m in self._crew.members if m.awaited}):
            self._crew.advance(member)
        self._crew.tend()

    def collect(self, timeout: float) -> list[tuple[Ticket, Outcome]]:
        """The chunks that have ended, after waiting up to `timeout` seconds for one."""
        members = self._crew.members
        running = {member.jobs[0].result: member for member in members if member.jobs}
        if awaited := [*running, *(member.awaited for member in members if member.awaited)]:
            self._ray.wait(awaited, timeout=timeout)
        elif not self._crew.ready:
            time.sleep(timeout)
        now, finished = time.monotonic(), self._finished(running)
        ended = [outcome for member in finished for outcome in self._take_result(member)]
        for member in running.values():
            if member.jobs and self._overdue(member, now):
                reason = f"A decode took over {self._timeout:g} seconds (workers.timeout)."
                ended += self._replace(member, Failure(reason))
        return ended

    def _regain_working_folder(self) -> None:
        """A node that shares our disk deletes a job's working folder, and unpacks it anew."""
        try:
            Path.cwd()
        except FileNotFoundError:
            with suppress(OSError):
                os.chdir(self._working_folder)

    def _finished(self, awaited: dict[Any, Member]) -> list[Member]:
        if not awaited:
            return []
        ready = self._ray.wait(list(awaited), num_returns=len(awaited), timeout=0)[0]
        return [awaited[result] for result in ready]

    def _take_result(self, member: Member) -> list[tuple[Ticket, Outcome]]:
        try:
            result = self._ray.get(member.jobs[0].result)
        except self._ray.exceptions.RayError as error:
            log.warning("A worker died. Starting another.")
            self._crew.call_roll()
            return self._replace(member, Lost(self._cause_of_death(error)))
        if isinstance(result, Failure) and result.broke_the_device:
            return self._replace(member, result)
        member.busy_since = time.monotonic()
        return [(member.jobs.popleft().ticket, result)]

    def _cause_of_death(self, error: Exception) -> str:
        if isinstance(error, self._ray.exceptions.OutOfMemoryError):
            return "its node ran out of memory"
        if "Worker exit type" in str(error):  # Ray goes on to guess, at length
            return "its process crashed or was killed, perhaps for want of memory"
        return str(error).strip().split("\n")[-1].strip()

    def _replace(self, member: Member, outcome: Outcome) -> list[tuple[Ticket, Outcome]]:
        """`outcome` is that of its running chunk."""
        running, *waiting = member.jobs
        member.jobs.clear()
        self._crew.replace(member)
        return [(running.ticket, outcome), *((job.ticket, Lost(None)) for job in waiting)]

    def _overdue(self, member: Member, now: float) -> bool:
        decodes: int = member.jobs[0].decodes + 1  # one more for a warm-up
        return now - member.busy_since > self._timeout * decodes


@contextmanager
def open_pool(
    setup: Setup, demand: Demand, device: str | None = None, address: str | None = None
) -> Iterator[Pool[Any]]:
    """Of several kinds of device, `device` is preferred."""
    working_folder = Path.cwd()
    with ray_session(address) as ends_with_us:
        crew = Crew(setup, demand, device)
        try:
            yield Pool(crew, demand.timeout, working_folder)
        finally:
            if not ends_with_us:  # otherwise Ray does it, and may by now be too dead to ask
                crew.dismiss()
