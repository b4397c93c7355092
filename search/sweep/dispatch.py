"""Chooses the next chunk for a worker, among all the decodes that are queued."""

import random
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import Any, NamedTuple, TypeVar

from search.store.decodes import DecodeKey


class Queued(NamedTuple):
    key: DecodeKey
    place: int
    """Among the decodes of its split."""
    is_timed: bool


@dataclass(eq=False, kw_only=True)
class Queue:
    """One configuration's decodes that wait for a worker."""

    queued: deque[Queued] = field(default_factory=deque)
    sent: int = 0
    restart_key: str = ""
    """Queues with different keys cannot follow one another on a worker without a restart."""
    is_worth_sharing: bool = False
    """Whether it is so long that a second worker should restart to help with it."""


Q = TypeVar("Q", bound=Queue)


class Dispatcher:
    def __init__(self, rows: int) -> None:
        """Send untimed decodes in groups of `rows` examples, the same for every setting."""
        self.rows = rows
        self._shuffler = random.Random(0)
        self._seen_by: dict[int, list[Hashable]] = defaultdict(list)
        """By group of examples, the workers that have decoded it. The first is its owner."""
        self._running: dict[Hashable, str] = {}
        """By worker, the restart key of its last chunk."""

    def regroup(self, rows: int) -> None:
        """Start on other examples, in groups of another size."""
        self.rows = rows
        self._seen_by.clear()

    def next_queue(
        self, waiting: Sequence[Q], workers: Sequence[Hashable], may_help: bool = True
    ) -> tuple[Q, Any] | None:
        """Choose the queue to decode from next, and which of these free workers does so.

        A worker keeps to the queues that need no restart until those are empty. It restarts only
        for settings that no other worker is running, unless their queue is worth sharing.
        Without `may_help`, it also leaves alone the examples whose passes another worker holds.
        """
        for worker in workers:
            running = self._running.get(worker)
            if not (candidates := [queue for queue in waiting if queue.restart_key == running]):
                elsewhere = {key for other, key in self._running.items() if other != worker} - {""}
                candidates = [queue for queue in waiting if queue.restart_key not in elsewhere]
            candidates = candidates or [queue for queue in waiting if queue.is_worth_sharing]
            if candidates and (queue := self._choose(candidates, worker, may_help)):
                self._running[worker] = queue.restart_key
                return queue, worker
        return None

    def forget_workers(self) -> None:
        """Assume nothing of what the workers run, since one may have left with its server."""
        self._running.clear()

    def _choose(self, waiting: Sequence[Q], worker: Hashable, may_help: bool) -> Q | None:
        """Interleave timed decodes, so that a slow worker or minute favours no setting.

        The others go to the worker that owns their examples, since it has the passes to share.
        They are moved to the front of their queue.
        """
        if timed := [queue for queue in waiting if queue.queued[0].is_timed]:
            return min(timed, key=lambda queue: (queue.sent, self._shuffler.random()))
        if waiting[0].restart_key:
            return waiting[0]
        first_with: dict[int, Q] = {}
        last_with: dict[int, Q] = {}
        for queue in waiting:
            for one in takewhile(lambda one: not one.is_timed, queue.queued):
                first_with.setdefault(self._group(one), queue)
                last_with[self._group(one)] = queue

        def rank(group: int) -> tuple[bool, bool, int, int]:
            seen_by = self._seen_by[group]
            is_anothers = seen_by[:1] not in ([], [worker])
            return is_anothers, worker not in seen_by, len(seen_by) if is_anothers else 0, group

        group = min(first_with, key=rank)
        if (is_helping := rank(group)[0]) and not may_help:
            return None
        if worker not in self._seen_by[group]:
            self._seen_by[group].append(worker)
        # Neighbouring settings share the most, so a helper starts from the far end.
        queue = (last_with if is_helping else first_with)[group]
        queue.queued = deque(sorted(queue.queued, key=lambda one: self._group(one) != group))
        return queue

    def take(self, queue: Queue, most: int) -> list[DecodeKey]:
        """Take up to `most` decodes that can go in one chunk."""
        first = queue.queued[0]

        def fits(one: Queued) -> bool:
            is_near = (
                one.is_timed or queue.restart_key != "" or self._group(one) == self._group(first)
            )
            return is_near and one.is_timed == first.is_timed

        count = len(list(takewhile(fits, islice(queue.queued, most))))
        queue.sent += count
        return [queue.queued.popleft().key for _ in range(count)]

    def _group(self, queued: Queued) -> int:
        return queued.place // self.rows
