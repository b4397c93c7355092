"""One launch's course: baselines, the search, then confirmation of the finalists."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from optuna.storages import RDBStorage

from dashboards.terms import Phase, State
from runners.common.errors import RunError
from runners.workers.messages import Failure
from search.space.domain import Point
from search.space.workload import Workload
from search.stats.metrics import Records
from search.store.optuna_study import StudyMirror
from search.store.writer import Writer
from search.strategies.searcher import Searcher
from search.strategies.trial import Trial
from search.sweep.budget import Budget
from search.sweep.failures import FailureWatch
from search.sweep.progress import Progress, Status
from search.sweep.scheduler import Scheduler

log = logging.getLogger(__name__)


class Fixed(NamedTuple):
    """A setting that is measured whatever the strategy thinks: a baseline, or a finalist."""

    name: str
    point: Point


class Sweep:
    def __init__(
        self,
        workload: Workload,
        budget: Budget,
        writer: Writer,
        storage: RDBStorage,
        scheduler: Scheduler[Trial | Fixed],
        progress: Progress,
        on_step: Callable[[], None] = lambda: None,
    ) -> None:
        self._workload, self._budget, self._writer = workload, budget, writer
        self._scheduler, self._progress, self._on_step = scheduler, progress, on_step
        space, rows = workload.space, scheduler.search_batch
        goal = replace(budget.goal, batch=rows // math.gcd(rows, budget.samples))
        self._options = space.search
        self._problems = workload.problems["search"]
        self._baseline_pace: dict[str, float] = {}
        self._phase = Phase.SEARCHING
        failed_before = writer.failed_trials()
        self._watch = FailureWatch(workload.domain, failed_before)
        self._frozen = None if failed_before else writer.frozen_finalists
        writer.freeze_finalists(self._frozen)  # before saving makes the failed trials look new
        self._searcher = Searcher(space.search.strategy, workload.domain, goal, self._restored())
        trials = self._searcher.trials
        self._mirror = StudyMirror(
            storage, writer.study, workload.domain, goal, workload.metrics.values()
        )
        self._save(trials)
        if trials:
            log.info("Resuming with %d trials from earlier launches.", len(trials))

    def run(self) -> None:
        for baseline in self._baselines():
            self._scheduler.order(baseline, baseline.point, self._problems)
        try:
            if self._frozen is None:
                self._search()
                finalists = self._choose_finalists()
            else:
                self._drain()
                finalists = [self._searcher.trials[number] for number in self._frozen]
        finally:
            paused = [t for t in self._searcher.trials if self._state(t) is State.RUNNING]
            self._save(paused, State.PRUNED)
        self._confirm(finalists)

    def _search(self) -> None:
        """The cycle: ask for a trial while a worker has room, else decode, store and tell."""
        while True:
            has_room = self._scheduler.wants_work()
            if has_room and self._order_a_wave():
                continue
            if has_room and not self._scheduler.busy:
                return
            self._step()

    def _order_a_wave(self) -> bool:
        """Order trials, and say whether there were any. Those ordered together share passes."""
        size, ordered = self._searcher.wave if self._writer.timing.modelled else 1, 0
        while ordered < size and (trial := self._searcher.ask(self._room(self._budget.completion))):
            self._order(trial)
            ordered += 1
        return bool(ordered)

    def _order(self, trial: Trial) -> None:
        self._save([trial])
        self._scheduler.order(trial, trial.point, self._problems[: trial.requested])

    def _step(self) -> None:
        for requester, outcome in self._scheduler.step():
            if isinstance(requester, Trial):
                self._tell(requester, outcome)
            else:
                self._note(requester, outcome)
        self._progress.update(self._status)
        self._on_step()

    def _tell(self, trial: Trial, outcome: Records | Failure) -> None:
        if isinstance(outcome, Failure):
            log.warning("Trial %d failed: %s", trial.number, outcome.reason)
            self._searcher.fail(trial, outcome.reason)
        else:
            self._searcher.tell(trial, outcome)
        self._save([trial])
        self._watch.check(trial, self._searcher.trials)

    def _note(self, fixed: Fixed, outcome: Records | Failure) -> None:
        """Record a baseline's pace, and a baseline's or a finalist's failure."""
        if isinstance(outcome, Failure):
            log.warning("%s failed: %s", fixed.name[0].upper() + fixed.name[1:], outcome.reason)
            self._writer.add_error(fixed.name, outcome.reason)
        if self._phase is Phase.SEARCHING:
            pace = 0.0 if isinstance(outcome, Failure) else outcome["seconds"].sum(1).mean()
            self._baseline_pace[fixed.point.key] = pace

    def _choose_finalists(self) -> list[Trial]:
        """Pick them, give them all the search examples as far as the budget allows, and freeze."""
        searcher = self._searcher
        if searcher.failures == len(searcher.trials):
            raise RunError(self._why_nothing_ran())
        finalists = searcher.finalists()
        for trial in finalists:  # only a whole trial can be a best trial in Optuna's eyes
            if 0 < self._options.examples - trial.examples <= self._room():
                searcher.complete(trial)
                self._order(trial)
        self._drain()
        finalists = [trial for trial in finalists if not trial.error]
        self._writer.freeze_finalists([trial.number for trial in finalists])
        return finalists

    def _confirm(self, finalists: Sequence[Trial]) -> None:
        """Measure the finalists and the baselines, in turns, on unseen examples."""
        self._phase = Phase.CONFIRMING
        self._writer.set_phase(self._phase)
        self._scheduler.take_turns_by_batch()
        named = [Fixed(f"trial {trial.number}", trial.point) for trial in finalists]
        for fixed in [*named, *self._baselines()]:
            self._scheduler.order(fixed, fixed.point, self._workload.problems["confirm"])
        self._drain()

    def _drain(self) -> None:
        while self._scheduler.busy:
            self._step()

    def _baselines(self) -> list[Fixed]:
        return [Fixed(f"baseline {point.label}", point) for point in self._workload.baselines]

    def _restored(self) -> Iterator[tuple[Point, Records]]:
        """The earlier trials that lie in this space, with whatever they have of its examples."""
        domain = self._workload.domain
        by_key = {point.key: point for point in domain.points}
        by_config = {point.config: point for point in domain.distinct}
        configs: set[str] = set()
        for old, in_this_study in self._writer.earlier_points():
            point = by_key.get(old.key) or domain.locate(old.label, old.parameters)
            if point is None or point.config != old.config:
                point = by_config.get(old.config)
            if point is None or (point.config in configs and not in_this_study):
                continue
            records = self._scheduler.stored_records(point, self._problems)
            if len(records) or in_this_study:
                configs.add(point.config)
                yield point, records

    def _room(self, kept_back: int = 0) -> float:
        """How many more examples the search may order, with confirmation kept in reserve."""
        searcher, options = self._searcher, self._options
        room = (
            self._budget.search - kept_back - searcher.ordered if options.max_decodes else math.inf
        )
        if options.max_worker_hours is None:
            return room
        if not searcher.measured or len(self._baseline_pace) < len(self._workload.baselines):
            return 0 if searcher.ordered else min(room, options.examples)  # until there is a pace
        allowed = options.max_worker_hours * 3600
        baselines = sum(self._baseline_pace.values()) * (options.examples + options.confirm)
        affordable = (allowed - baselines) / (searcher.seconds / searcher.measured)
        return min(room, affordable - self._budget.confirmation - kept_back - searcher.ordered)

    def _why_nothing_ran(self) -> str:
        trials = self._searcher.trials
        return (
            f"Every trial failed. The last: {trials[-1].error}"
            if trials
            else "No trial fits the budget."
        )

    def _state(self, trial: Trial, if_partial: State = State.RUNNING) -> State:
        if trial.error:
            return State.FAIL
        return State.COMPLETE if trial.examples == self._options.examples else if_partial

    def _save(self, trials: Sequence[Trial], if_partial: State = State.RUNNING) -> None:
        rows = [(trial, self._state(trial, if_partial)) for trial in trials]
        self._writer.save_trials(rows, self._mirror)

    def _status(self) -> Status:
        searcher, budget, options = self._searcher, self._budget, self._options
        decodes, seconds = self._scheduler.outstanding()
        if self._phase is Phase.SEARCHING:
            unordered = max(min(budget.search - searcher.ordered, self._room()), 0)
            examples = unordered + budget.confirmation
            decodes += (
                int(examples + len(self._workload.baselines) * options.confirm) * budget.samples
            )
            seconds += examples * searcher.seconds / max(searcher.measured, 1)
            seconds += sum(self._baseline_pace.values()) * options.confirm
        return Status(
            phase=self._phase,
            trials=searcher.trials,
            planned_trials=max(budget.trials, len(searcher.trials)),
            decodes_done=self._scheduler.decodes,
            decodes_left=decodes,
            worker_seconds_left=seconds,
        )
