"""Gets a configuration's records on some examples, decoding and scoring only what is missing."""

import json
import random
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean

import joblib
from sqlalchemy import Engine

from runners.common.digests import decode_seed
from runners.common.errors import RunError, describe_error
from runners.generation import Generation
from runners.tasks.base import final_answer
from runners.workers.pool import Outcome, Pool
from runners.workers.worker import Chunk, Decoded, Failure
from search.space.domain import Point
from search.space.workload import Problem, Workload
from search.stats.metrics import Records
from search.store.decodes import DecodeKey, StoredDecodes, add_decodes, add_scores, read_output
from search.sweep.interrupts import interrupts_held

# Long enough to hide the cost of a message, short enough that a kill loses little.
_CHUNK_SECONDS = 0.4
_MAX_CHUNK = 16
OnDone = Callable[[Records | Failure], None]


@dataclass(eq=False)
class _Order:
    problems: Sequence[Problem]
    awaited: set[DecodeKey]
    on_done: OnDone


@dataclass(eq=False)
class _Work:
    """What is outstanding for one configuration, whoever asked for it."""

    point: Point
    orders: list[_Order] = field(default_factory=list)
    queued: deque[DecodeKey] = field(default_factory=deque)
    claimed: dict[DecodeKey, Problem] = field(default_factory=dict)
    """Queued, on a worker, or being scored."""
    sent: int = 0


Ticket = tuple[_Work, list[DecodeKey]]
_Output = tuple[DecodeKey, int, str]
"""With the id of its stored decode."""


class Scheduler:
    def __init__(self, engine: Engine, setup: int, workload: Workload, pool: Pool[Ticket]) -> None:
        self._engine, self._setup, self._pool = engine, setup, pool
        self._space, self._causal = workload.space, workload.model.causal
        self._task, self._seed = workload.space.task, workload.space.search.seed
        self._work: dict[str, _Work] = {}
        self._ready: deque[tuple[OnDone, Records | Failure]] = deque()
        self._scoring: dict[Future[bool], tuple[_Work, DecodeKey, int]] = {}
        self._scorers = ThreadPoolExecutor(joblib.cpu_count())
        self._pace: dict[str, float] = {}
        self._shuffler = random.Random(0)
        self.decodes = 0
        """Made by this launch."""
        self.seconds = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._work or self._ready)

    @property
    def wants_work(self) -> bool:
        """Whether a worker would otherwise run dry."""
        return self._pool.has_room and not self._ready

    def outstanding(self) -> tuple[int, float]:
        """Decodes that are ordered but not back, and the worker-seconds that they should take."""
        usual = self.seconds / self.decodes if self.decodes else 0.0
        counts = {config: len(work.claimed) for config, work in self._work.items()}
        return sum(counts.values()), sum(n * self._pace.get(c, usual) for c, n in counts.items())

    def stored_records(self, point: Point, problems: Sequence[Problem]) -> Records:
        return self._records(self._stored(point), problems)

    def order(self, point: Point, problems: Sequence[Problem], on_done: OnDone) -> None:
        """`on_done` is called from a later `advance`, with all the records or the failure."""
        stored = self._stored(point)
        missing = {
            item: problem
            for problem in problems
            for sample in range(self._task.samples)
            if not stored.is_scored(item := DecodeKey(problem.example.key, problem.scorer, sample))
        }
        if not missing:
            self._ready.append((on_done, self._records(stored, problems)))
            return
        work = self._work.setdefault(point.config, _Work(point))
        work.orders.append(_Order(problems, set(missing), on_done))
        unscored = []
        for item, problem in missing.items():
            if item in work.claimed:
                continue
            work.claimed[item] = problem
            if (decode := stored.decode_id(item)) is None:
                work.queued.append(item)
            else:
                with self._engine.connect() as connection:
                    unscored.append((item, decode, read_output(connection, decode)))
        self._score(work, unscored)

    def dispatch(self) -> None:
        """Fill the workers. Configurations take turns, so a slow worker or minute favours none."""
        while self._pool.has_room:
            waiting = [work for work in self._work.values() if work.queued]
            if not waiting:
                return
            work = min(waiting, key=lambda w: (w.sent, self._shuffler.random()))
            items = [
                work.queued.popleft() for _ in range(min(self._chunk_size(work), len(work.queued)))
            ]
            work.sent += len(items)
            chunk = Chunk(
                work.point.sampler,
                work.point.parameters,
                prompts=[work.claimed[item].token_ids for item in items],
                seeds=[decode_seed(self._seed, item.prompt, item.sample) for item in items],
            )
            self._pool.submit((work, items), chunk)

    def advance(self, timeout: float) -> None:
        """Store what has come back, waiting up to `timeout` for it, and make the calls now due."""
        self._pool.poll()
        self.dispatch()
        if self._ready:
            timeout = 0
        elif self._scoring:
            timeout = min(timeout, 0.02)
            if not self._pool.busy:
                wait(self._scoring, timeout, FIRST_COMPLETED)
        ended, outputs = self._collect(timeout)
        for (work, items), outcome in ended:
            if isinstance(outcome, Failure):
                self._fail(work, outcome, items)
        self.dispatch()
        for work, unscored in outputs:
            self._score(work, unscored)
        for future in [future for future in self._scoring if future.done()]:
            work, item, decode = self._scoring.pop(future)
            self._settle(work, [(item, decode, future.result())])
        while self._ready:
            on_done, result = self._ready.popleft()
            on_done(result)

    def close(self) -> None:
        self._scorers.shutdown(wait=False, cancel_futures=True)
        with suppress(Exception):  # the store or the cluster may be what ended the run
            self._collect(timeout=0)

    def _collect(
        self, timeout: float
    ) -> tuple[list[tuple[Ticket, Outcome]], list[tuple[_Work, list[_Output]]]]:
        """Decodes are stored before anything else is done that could fail."""
        with interrupts_held():
            ended = self._pool.collect(timeout)
            return ended, [
                (work, self._store(work, items, outcome))
                for (work, items), outcome in ended
                if isinstance(outcome, list)
            ]

    def _stored(self, point: Point) -> StoredDecodes:
        with self._engine.connect() as connection:
            return StoredDecodes(connection, self._setup, self._seed, point.config, self._causal)

    def _records(self, stored: StoredDecodes, problems: Sequence[Problem]) -> Records:
        return stored.records(((p.example.key, p.scorer) for p in problems), self._task.samples)

    def _chunk_size(self, work: _Work) -> int:
        batch = self._space.workers.batch_size
        usual = self.seconds / self.decodes if self.decodes else _CHUNK_SECONDS
        fitting = min(_CHUNK_SECONDS / self._pace.get(work.point.config, usual), _MAX_CHUNK)
        return max(1, int(fitting // batch)) * batch

    def _store(self, work: _Work, items: list[DecodeKey], results: list[Decoded]) -> list[_Output]:
        rows: list[dict[str, object]] = [
            {
                "setup": self._setup,
                "seed": self._seed,
                "config": work.point.config,
                "prompt": item.prompt,
                "sample": item.sample,
                "tokens": result.generation.tokens,
                "seconds": result.generation.seconds,
                "forward_passes": result.generation.forward_passes,
                "global_passes": result.generation.global_passes,
                "peak_memory": result.peak_memory,
                "output": result.generation.text,
                **_drafting(result.generation),
            }
            for item, result in zip(items, results, strict=True)
        ]
        with self._engine.begin() as connection:
            ids = add_decodes(connection, rows)
        seconds = sum(result.generation.seconds for result in results)
        self.decodes, self.seconds = self.decodes + len(rows), self.seconds + seconds
        self._pace[work.point.config] = seconds / len(rows)
        outputs = [result.generation.text or "" for result in results]
        return list(zip(items, ids, outputs, strict=True))

    def _score(self, work: _Work, outputs: list[_Output]) -> None:
        verdicts = []
        for item, decode, output in outputs:
            problem = work.claimed[item]
            # Threads beside a worker in this process would take the interpreter from its timings.
            if self._task.scores_slowly and self._space.workers.ray:
                future = self._scorers.submit(self._grade, output, problem)
                self._scoring[future] = (work, item, decode)
            else:
                verdicts.append((item, decode, self._grade(output, problem)))
        if verdicts:
            self._settle(work, verdicts)

    def _grade(self, output: str, problem: Problem) -> bool:
        try:
            return bool(
                self._task.score(final_answer(self._task, output), problem.example.reference)
            )
        except Exception as error:
            raise RunError(
                f"Scoring example {problem.example.name} failed: {describe_error(error)}\n"
                "Its decode is stored, and will be scored when you launch again."
            ) from error

    def _settle(self, work: _Work, verdicts: list[tuple[DecodeKey, int, bool]]) -> None:
        with self._engine.begin() as connection:
            add_scores(connection, ((decode, i.scorer, right) for i, decode, right in verdicts))
        items = {item for item, _, _ in verdicts}
        for item in items:
            del work.claimed[item]
        for order in list(work.orders):
            order.awaited -= items
            if not order.awaited:
                work.orders.remove(order)
                self._ready.append((order.on_done, self.stored_records(work.point, order.problems)))
        self._retire(work)

    def _fail(self, work: _Work, failure: Failure, items: Sequence[DecodeKey]) -> None:
        """Chunks of this configuration that are still out are stored when they come back."""
        for item in [*items, *work.queued]:
            del work.claimed[item]
        work.queued.clear()
        self._ready.extend((order.on_done, failure) for order in work.orders)
        work.orders.clear()
        self._retire(work)

    def _retire(self, work: _Work) -> None:
        if not work.claimed:
            del self._work[work.point.config]


def _drafting(generation: Generation) -> dict[str, object]:
    if (lengths := generation.acceptance_lengths) is None:
        return {}
    return {
        "acceptance_lengths": json.dumps(lengths),
        "acceptance_length": fmean(lengths or [1]),  # the prompt's pass alone yields one token
        "draft_seconds": generation.draft_seconds,
        "verify_seconds": generation.verify_seconds,
    }
