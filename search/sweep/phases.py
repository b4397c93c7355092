"""One launch's course: baselines, the search, then confirmation of the finalists."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from optuna.storages import RDBStorage

from runners.common.errors import RunError
from runners.workers.worker import Failure
from search.space.domain import Point
from search.space.workload import Workload
from search.stats.metrics import SECONDS, Records, reported_metrics, summarise
from search.store.optuna_study import StudyMirror
from search.store.writer import Writer
from search.strategies.searcher import Searcher
from search.strategies.trial import Trial
from search.sweep.budget import Budget
from search.sweep.failures import FailureWatch
from search.sweep.progress import Progress, Snapshot
from search.sweep.scheduler import Scheduler

log = logging.getLogger(__name__)
_POLL_SECONDS = 0.25


class Sweep:
    def __init__(
        self,
        workload: Workload,
        budget: Budget,
        writer: Writer,
        storage: RDBStorage,
        scheduler: Scheduler,
        progress: Progress,
        on_advance: Callable[[], None] = lambda: None,
    ) -> None:
        self._workload, self._budget, self._writer = workload, budget, writer
        self._scheduler, self._progress, self._on_advance = scheduler, progress, on_advance
        space, goal = workload.space, budget.goal
        self._options = space.search
        self._problems = workload.problems["search"]
        metrics = reported_metrics(
            [*(m.name for m in goal.objectives), *space.constraints],
            space.task.samples,
            workload.model.causal,
        )
        self._metrics = [metric for metric in metrics if workload.scored or not metric.is_share]
        self._baseline_pace: dict[str, float] = {}
        self._phase = "searching"
        failed_before = writer.failed_trials()
        self._watch = FailureWatch(workload.domain, failed_before)
        self._frozen = None if failed_before else writer.frozen_finalists
        writer.freeze_finalists(self._frozen)  # before saving makes the failed trials look new
        self._searcher = Searcher(space.search.strategy, workload.domain, goal, self._restored())
        trials = self._searcher.trials
        self._mirror = StudyMirror(storage, writer.study, workload.domain, goal)
        self._save(trials)
        if trials:
            log.info("Resuming with %d trials from earlier launches.", len(trials))

    def run(self) -> None:
        try:
            finalists = self._search()
        finally:
            self._save([t for t in self._searcher.trials if self._state(t) == "RUNNING"], "PRUNED")
        self._confirm(finalists)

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

    def _search(self) -> list[Trial]:
        searcher, scheduler = self._searcher, self._scheduler
        for point in self._workload.baselines:
            scheduler.order(point, self._problems, partial(self._baseline_done, point))
        if self._frozen is not None:
            self._drain()
            return [searcher.trials[number] for number in self._frozen]

        while True:
            scheduler.dispatch()
            if scheduler.wants_work and (
                trial := searcher.next(self._room(self._budget.completion))
            ):
                self._measure(trial)
            elif scheduler.busy or not scheduler.wants_work:
                self._advance()
            else:
                break
        if searcher.failures == len(searcher.trials):
            raise RunError(self._why_nothing_ran())
        finalists = searcher.finalists()
        for trial in finalists:  # only a whole trial can be a best trial in Optuna's eyes
            if 0 < self._options.examples - trial.examples <= self._room():
                searcher.complete(trial)
                self._measure(trial)
        self._drain()
        finalists = [trial for trial in finalists if not trial.error]
        self._writer.freeze_finalists([trial.number for trial in finalists])
        return finalists

    def _measure(self, trial: Trial) -> None:
        self._save([trial])
        problems = self._problems[: trial.requested]
        self._scheduler.order(trial.point, problems, partial(self._trial_done, trial))

    def _confirm(self, finalists: Sequence[Trial]) -> None:
        self._phase = "confirming"
        self._writer.set_phase(self._phase)
        subjects = {f"trial {trial.number}": trial.point for trial in finalists}
        subjects |= {f"baseline {point.label}": point for point in self._workload.baselines}
        for subject, point in subjects.items():
            problems = self._workload.problems["confirm"]
            self._scheduler.order(point, problems, partial(self._note_failure, subject))
        self._drain()

    def _drain(self) -> None:
        while self._scheduler.busy:
            self._advance()

    def _advance(self) -> None:
        self._scheduler.advance(_POLL_SECONDS)
        self._progress.update(self._snapshot)
        self._on_advance()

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

    def _baseline_done(self, point: Point, outcome: Records | Failure) -> None:
        self._note_failure(f"baseline {point.label}", outcome)
        pace = 0.0 if isinstance(outcome, Failure) else outcome[:, :, SECONDS].sum(1).mean()
        self._baseline_pace[point.key] = pace

    def _note_failure(self, subject: str, outcome: Records | Failure) -> None:
        if isinstance(outcome, Failure):
            log.warning("%s failed: %s", subject[0].upper() + subject[1:], outcome.reason)
            self._writer.add_error(subject, outcome.reason)

    def _trial_done(self, trial: Trial, outcome: Records | Failure) -> None:
        if isinstance(outcome, Failure):
            log.warning("Trial %d failed: %s", trial.number, outcome.reason)
            self._searcher.fail(trial, outcome.reason)
        else:
            self._searcher.report(trial, outcome)
        self._save([trial])
        self._watch.check(trial, self._searcher.trials)

    def _why_nothing_ran(self) -> str:
        trials = self._searcher.trials
        return (
            f"Every trial failed. The last: {trials[-1].error}"
            if trials
            else "No trial fits the budget."
        )

    def _state(self, trial: Trial, if_partial: str = "RUNNING") -> str:
        if trial.error:
            return "FAIL"
        return "COMPLETE" if trial.examples == self._options.examples else if_partial

    def _save(self, trials: Sequence[Trial], if_partial: str = "RUNNING") -> None:
        rows = [
            (t, self._state(t, if_partial), summarise(t.records, self._metrics)) for t in trials
        ]
        self._writer.save_trials(rows, self._mirror)

    def _snapshot(self) -> Snapshot:
        searcher, budget, options = self._searcher, self._budget, self._options
        decodes, seconds = self._scheduler.outstanding()
        if self._phase == "searching":
            unordered = max(min(budget.search - searcher.ordered, self._room()), 0)
            examples = unordered + budget.confirmation
            decodes += (
                int(examples + len(self._workload.baselines) * options.confirm) * budget.samples
            )
            seconds += examples * searcher.seconds / max(searcher.measured, 1)
            seconds += sum(self._baseline_pace.values()) * options.confirm
        return Snapshot(
            phase=self._phase,
            trials=searcher.trials,
            planned_trials=max(budget.trials, len(searcher.trials)),
            decodes_done=self._scheduler.decodes,
            decodes_left=decodes,
            worker_seconds_left=seconds,
        )
