"""Gets a configuration's records on some examples, decoding and scoring only what is missing."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from itertools import product
from statistics import fmean

import joblib

from runners.backends.messages import Failure, Outcome
from runners.common.errors import InputError, RunError
from runners.common.records import Generation, Score
from runners.samplers.base import SAMPLERS
from runners.tasks.base import grade
from runners.tasks.prompts import Problem
from runners.workers.pool import Pool
from search.space.domain import Point
from search.space.workload import Workload
from search.stats.metrics import Records, check_counts_known, check_right_or_wrong
from search.store.decodes import DecodeKey
from search.store.writer import Writer
from search.strategies.restarts import Restarts
from search.sweep.batching import search_rows, untimed_rows
from search.sweep.calibration import modelled_costs
from search.sweep.dispatch import Dispatcher, Queued
from search.sweep.interrupts import interrupts_held
from search.sweep.spec import Account, Requester
from search.sweep.work import PendingOrder, Work

log = logging.getLogger(__name__)
# Long enough to hide the cost of a message, short enough that a kill loses little.
_CHUNK_SECONDS = 0.4
_MAX_CHUNK = 16
_POLL_SECONDS = 0.25
_CONFIRMATION_SCALE = 4
_RESTARTS_WORTH_SHARING = 4  # the length of a queue, in the time of so many restarts


_Output = tuple[int, DecodeKey, str]
"""A stored decode's id, key and text."""


class Scheduler:
    """A sweep's `Decoder`, over a pool of workers and the run's store."""

    def __init__(
        self, workload: Workload, writer: Writer, pool: Pool[tuple[Work, list[DecodeKey], bool]]
    ) -> None:
        self._space, self._problems = workload.space, workload.problems
        self._workload = workload
        self._splits = {p.example.key: split for split, own in self._problems.items() for p in own}
        self._store, self._pool, self._latency_model = (
            writer.decodes,
            pool,
            writer.timing.latency_model,
        )
        self.is_modelled, self.calibration_seconds = (
            writer.timing.modelled,
            writer.timing.seconds_spent,
        )
        self._dispatcher = Dispatcher(search_rows(workload, pool.conditions, pool.size))
        self._work: dict[str, Work] = {}
        self._done: deque[tuple[Requester, Records | RunError]] = deque()
        self._scoring: dict[Future[Score], tuple[Work, int, DecodeKey]] = {}
        self._scorers = ThreadPoolExecutor(joblib.cpu_count())
        self._seconds_per_decode: dict[str, float] = {}
        self._is_confirming = False
        self._random: set[str] = set()
        """The configurations that have drawn a random number."""
        self._notices: set[str] = set()
        self._chosen_by = workload.metrics_chosen_by
        self.accounts: dict[str, Account] = defaultdict(Account)
        self.decodes, self.seconds = 0, 0.0
        self.restarts = Restarts(workload.restart_key, pool.size)

    @property
    def busy(self) -> bool:
        return bool(self._work or self._done)

    @property
    def search_batch(self) -> int:
        return self._dispatcher.rows if self.is_modelled else self._space.workers.batch_size

    def wants_work(self) -> bool:
        self._dispatch(may_help=False)  # New work may be better than repeating another's passes.
        return self._pool.has_capacity and not self._done

    def begin_confirmation(self) -> None:
        # The batches of a longer turn would share a busy spell, yet count as independent.
        self._is_confirming = True
        rows = untimed_rows(self._workload, self._pool.conditions, _CONFIRMATION_SCALE)
        self._dispatcher.regroup(rows)

    def outstanding(self) -> tuple[int, float]:
        usual = self.seconds / self.decodes if self.decodes else 0.0
        counts = {config: len(work.claimed) for config, work in self._work.items()}
        return sum(counts.values()), sum(
            n * self._seconds_per_decode.get(c, usual) for c, n in counts.items()
        )

    def spent_before(self, configs: Collection[str]) -> dict[str, tuple[int, float]]:
        return {c: spent for c, spent in self._store.spending().items() if c in configs}

    def records(self, point: Point, split: str) -> Records:
        return self._stored_records(point, self._problems[split])

    def timed_together(self, points: Sequence[Point], split: str) -> set[int]:
        prompts = self._store.timed_together({point.config for point in points})
        return {n for n, p in enumerate(self._problems[split]) if p.example.key in prompts}

    def use_timings_of(self, points: Sequence[Point], split: str) -> None:
        prompts = {problem.example.key for problem in self._problems[split]}
        self._store.use_timings_of({point.config for point in points}, prompts)

    def order(
        self,
        requester: Requester,
        point: Point,
        split: str,
        examples: int,
        account: str = "",
        timed: Collection[int] = (),
    ) -> None:
        problems, stored = self._problems[split][:examples], self._store.find(point.config)
        samples = self._space.task.samples
        to_time = {problems[place].example.key for place in timed if place < len(problems)}
        missing: dict[DecodeKey, tuple[int, Problem]] = {}
        needs_timing = set(product(to_time, range(samples))).difference(stored.timed_now)
        for place, (problem, sample) in enumerate(product(problems, range(samples))):
            key = DecodeKey(problem.example.key, problem.scorer, sample)
            if (key.prompt, sample) in needs_timing or key not in stored.scored:
                missing.setdefault(key, (place, problem))
        if not missing:
            self._done.append(
                (requester, stored.records((p.example.key, p.scorer) for p in problems))
            )
            return
        new = Work(point, self.accounts[account], restart_key=self._workload.restart_key(point))
        work = self._work.setdefault(point.config, new)
        work.orders.append(PendingOrder(requester, problems, set(missing)))
        times_all, unscored = split == "search" and not self.is_modelled, []
        may_copy = not (point.parameters.get("temperature") or point.config in self._random)
        first_samples: dict[str, DecodeKey] = {}
        for key, (place, problem) in missing.items():
            if key in work.claimed:
                continue
            work.claimed[key] = problem
            is_timed = (key.prompt, key.sample) in needs_timing
            if work.joins_decode(key):
                continue
            if is_timed or (decode := stored.ids.get((key.prompt, key.sample))) is None:
                queued = Queued(key, place, times_all or is_timed)
                work.other_answers[key.prompt, key.sample] = []
                if may_copy and (first := first_samples.setdefault(key.prompt, key)) != key:
                    work.further_samples.setdefault(first, []).append(queued)
                else:
                    work.enqueue([queued._replace(place=place // samples) if may_copy else queued])
            else:
                unscored.append((decode, key, self._store.output(decode)))
        self._score(work, unscored)

    def step(self) -> Iterator[tuple[Requester, Records | RunError]]:
        self._dispatch(may_help=True)
        self._store.periods.save_if_due()
        self._pool.poll()
        stored = self._collect(self._patience())
        self._dispatch(may_help=False)
        for work, outputs in stored:
            self._score(work, outputs)
        for future in [future for future in self._scoring if future.done()]:
            work, decode, key = self._scoring.pop(future)
            self._store_scores(work, [(decode, key, future.result())])
        while self._done:
            yield self._done.popleft()

    def withdraw(self, is_meant: Callable[[Requester], bool]) -> None:
        for work in list(self._work.values()):
            if all(is_meant(order.requester) for order in work.orders):
                self._release(work, work.cancel())

    def close(self) -> None:
        """Store whatever is back, and stop scoring."""
        self._scorers.shutdown(wait=False, cancel_futures=True)
        with suppress(Exception):  # the store or the cluster may be what ended the run
            self._collect(timeout=0)
            self._store.periods.save()

    def _stored_records(self, point: Point, problems: Sequence[Problem]) -> Records:
        return self._store.find(point.config).records((p.example.key, p.scorer) for p in problems)

    def _dispatch(self, may_help: bool) -> None:
        while self._pool.has_capacity and (waiting := [w for w in self._work.values() if w.queued]):
            for work in waiting if self.restarts.count else ():
                seconds = len(work.queued) * self._seconds_per_decode.get(work.point.config, 0.0)
                work.is_worth_sharing = seconds > _RESTARTS_WORTH_SHARING * self.restarts.seconds
            free = self._pool.free_workers
            if not (chosen := self._dispatcher.next_queue(waiting, free, may_help)):
                if self._pool.busy or not may_help:
                    return
                self._dispatcher.forget_workers()
                continue
            work, worker = chosen
            is_timed = work.queued[0].is_timed
            keys = self._dispatcher.take(work, self._chunk_size(work, is_timed))
            problems = [work.claimed[key] for key in keys]
            chunk = self._workload.chunk(work.point, problems, (key.sample for key in keys))
            # A plugin may change the network or keep state, so what is reported of it comes from
            # decodes that share nothing.
            is_unshared = is_timed or (self._is_confirming and not _batches_freely(work.point))
            self._store.periods.mark(work.point.config, self._splits[keys[0].prompt])
            self._pool.submit((work, keys, is_timed), replace(chunk, is_timed=is_unshared), worker)

    def _chunk_size(self, work: Work, is_timed: bool) -> int:
        batch = self._space.workers.batch_size
        if declared := self._workload.backend_of(work.point.sampler).chunk_size(batch):
            return declared
        if not is_timed and _batches_freely(work.point):
            return self._dispatcher.rows
        if is_timed and self._is_confirming:
            return batch
        usual = self.seconds / self.decodes if self.decodes else _CHUNK_SECONDS
        fitting = min(
            _CHUNK_SECONDS / self._seconds_per_decode.get(work.point.config, usual), _MAX_CHUNK
        )
        return max(1, int(fitting // batch)) * batch

    def _patience(self) -> float:
        """Return the seconds to wait for a worker.

        If only scorers are busy, wait for those here.
        """
        if self._done:
            return 0
        if self._scoring and not self._pool.busy:
            wait(self._scoring, _POLL_SECONDS, FIRST_COMPLETED)
        return 0.02 if self._scoring else _POLL_SECONDS

    def _collect(self, timeout: float) -> list[tuple[Work, list[_Output]]]:
        """Store the chunks that are back, before anything else is done that could fail."""
        stored = []
        with interrupts_held():
            for (work, keys, is_timed), outcome in self._pool.collect(timeout):
                self._store.periods.mark(work.point.config, self._splits[keys[0].prompt])
                outcome = self._if_usable(work.point, outcome)
                if isinstance(outcome, Failure):
                    self._fail(work, outcome, keys)
                else:
                    stored.append((work, self._add(work, keys, outcome, is_timed)))
        return stored

    def _if_usable(self, point: Point, outcome: Outcome) -> Outcome:
        """Fail decodes that lack a count which settings are chosen by."""
        if isinstance(outcome, Failure):
            return outcome
        if not all(result.repeats for result in outcome):
            self._notify(
                f"'{point.label}' does not repeat: it keeps state between decodes, or has a source "
                "of randomness that the seed does not reach. None of its passes or outputs are "
                "reused, and another launch may give other results."
            )
        missing = {count for result in outcome for count in result.missing_counts}
        try:
            check_counts_known(self._chosen_by, missing, f"'{point.label}'")
        except InputError as error:
            return Failure(str(error))
        return outcome

    def _notify(self, notice: str) -> None:
        if notice not in self._notices:
            self._notices.add(notice)
            log.warning(notice)

    def _add(
        self, work: Work, keys: list[DecodeKey], results: list[Generation], is_timed: bool
    ) -> list[_Output]:
        seconds = sum(result.seconds_spent for result in results)
        self.decodes, self.seconds = self.decodes + len(keys), self.seconds + seconds
        self.restarts.note(
            len(keys) / self._space.task.samples,
            sum(result.seconds for result in results),
            sum(result.restart_seconds for result in results),
        )
        work.account.decoded += len(keys)
        work.account.seconds += seconds
        self._seconds_per_decode[work.point.config] = fmean(result.seconds for result in results)
        if any(result.used_seed for result in results):
            self._random.add(work.point.config)
        if copies := work.copies_of(dict(zip(keys, results, strict=True))):
            self._notify(
                f"'{work.point.label}' is greedy, so each example is decoded once and its pass@k "
                "equals its pass@1. For samples that differ, set a temperature above 0."
            )
        keys, results = [*keys, *copies], [*results, *copies.values()]
        costs = modelled_costs(self._latency_model, work.point, results)
        # A server's rows are timed under one load, which a new start may change.
        group = len(keys) if results[0].latency or work.restart_key else None
        ids = self._store.add(work.point.config, keys, results, costs, is_timed, len(copies), group)
        return [
            (decode, own, result.text or "")
            for decode, key, result in zip(ids, keys, results, strict=True)
            for own in work.take_answers(key)
        ]

    def _score(self, work: Work, outputs: list[_Output]) -> None:
        # Threads beside a worker in this process would take the interpreter from its timings.
        if self._space.task.scores_slowly and self._space.workers.ray:
            for decode, key, text in outputs:
                future = self._scorers.submit(self._grade, text, work.claimed[key])
                self._scoring[future] = work, decode, key
        elif outputs:
            self._store_scores(
                work, [(d, key, self._grade(text, work.claimed[key])) for d, key, text in outputs]
            )

    def _grade(self, output: str, problem: Problem) -> Score:
        try:
            return grade(self._space.task, output, problem.example)
        except RunError as error:
            advice = "Its decode is stored, and will be scored when you launch again."
            raise RunError(f"{error}\n{advice}") from error

    def _store_scores(self, work: Work, scored: list[tuple[int, DecodeKey, Score]]) -> None:
        """Store scores, and complete the orders that were waiting for them."""
        self._store.add_scores(scored)
        check_right_or_wrong(self._chosen_by, [score.value for _, _, score in scored])
        self._release(work, {key for _, key, _ in scored})

    def _release(self, work: Work, keys: set[DecodeKey]) -> None:
        for key in keys:
            del work.claimed[key]
        for order in list(work.orders):
            order.awaited -= keys
            if not order.awaited:
                work.orders.remove(order)
                self._done.append(
                    (order.requester, self._stored_records(work.point, order.problems))
                )
        self._forget_if_done(work)

    def _fail(self, work: Work, failure: Failure, keys: Sequence[DecodeKey]) -> None:
        """Fail a configuration's orders. Chunks that are still out are stored on return."""
        for key in work.cancel(keys):
            del work.claimed[key]
        self._done.extend((order.requester, RunError(failure.reason)) for order in work.orders)
        work.orders.clear()
        self._forget_if_done(work)

    def _forget_if_done(self, work: Work) -> None:
        if not work.claimed:
            del self._work[work.point.config]


def _batches_freely(point: Point) -> bool:
    return SAMPLERS[point.sampler].is_known_to_batch(point.parameters)
