"""One launch's course: baselines, the search, then confirmation of the finalists."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from dashboards.terms import Phase, State
from runners.common.errors import InputError, RunError
from runners.workers.messages import Failure
from search.space.workload import Workload
from search.stats.metrics import Records
from search.store.writer import Writer
from search.strategies.searcher import Lane, Searcher
from search.strategies.trial import Trial
from search.sweep.budget import Budget, frontier_domains
from search.sweep.confirmation import Confirmation, Fixed, baselines_of
from search.sweep.failures import FailureWatch
from search.sweep.goals import aimed_goal
from search.sweep.ledger import Ledger, account_of
from search.sweep.progress import Progress, Status
from search.sweep.resuming import earlier_finalists, restored, would_choose_alike
from search.sweep.scheduler import Scheduler

log = logging.getLogger(__name__)
_CHOOSING_ROUNDS = 2


class Sweep:
    def __init__(
        self,
        workload: Workload,
        budget: Budget,
        writer: Writer,
        scheduler: Scheduler[Trial | Fixed | None],
        progress: Progress,
        on_step: Callable[[], None] = lambda: None,
    ) -> None:
        self._workload, self._budget, self._writer = workload, budget, writer
        self._scheduler = scheduler
        self._progress, self._on_step = progress, on_step
        space, rows = workload.space, scheduler.search_batch
        self._options, self._problems = space.search, workload.problems["search"]
        self._phase, self._watch = Phase.SEARCHING, FailureWatch(workload.domain)
        goal = replace(budget.goal, batch=rows // math.gcd(rows, budget.samples))
        self._searcher = searcher = Searcher(
            space.search.strategy,
            frontier_domains(space, workload.domain),
            aimed_goal(space, goal, workload.scored),
            restored(workload, writer, scheduler),
        )
        self._ledger = Ledger(workload, budget, writer, scheduler, searcher)
        self._confirmation = Confirmation(
            workload, writer, scheduler, searcher, self._ledger, self._drain
        )
        self._earlier = earlier_finalists(writer.earlier, searcher.trials)
        self._is_frozen = bool(writer.earlier and writer.earlier.is_frozen)

    def run(self) -> None:
        searcher, writer = self._searcher, self._writer
        self._check_budget()
        if searcher.trials:
            log.info("Resuming with %d trials from earlier launches.", len(searcher.trials))
        try:
            self._measure_baselines()
            ordered = searcher.ordered
            self._retry_failures()
            if not self._is_frozen:
                self._search()
            self._drain()
            is_unchanged = self._is_frozen or (
                searcher.ordered == ordered
                and would_choose_alike(
                    writer.earlier, self._workload, self._budget, searcher.trials
                )
            )
            finalists = self._earlier if is_unchanged else self._choose_finalists()
            writer.freeze_finalists([trial.number for trial in finalists])
        finally:
            self._save(
                [t for t in searcher.trials if self._state(t) is State.RUNNING], State.PRUNED
            )
        self._phase = Phase.CONFIRMING
        writer.set_phase(self._phase)
        self._confirmation.run(finalists, self._budget.confirmation, is_unchanged)

    def _check_budget(self) -> None:
        """Refuse a budget that cannot pay for the least run, or for the earlier finalists."""
        ledger, baselines = self._ledger, self._workload.baselines
        if not ledger.is_limited:
            return
        if self._options.max_worker_hours:
            self._take_paces()
        needed = self._confirmation.cost(self._earlier, has_begun=self._is_frozen)
        ledger.promise(self._confirmation.cost([]), needed, self._is_frozen)
        needed = needed + sum(ledger.cost(p, "search", len(self._problems)) for p in baselines)
        if not self._earlier and not any(trial.examples for trial in self._searcher.trials):
            needed += ledger.least_search()
        if ledger.fits(needed):
            return
        if self._writer.earlier:
            self._writer.withdraw()
            raise InputError(
                f"The budget cannot pay for this edit: {ledger.shortfall(needed)}. It counts all "
                "that this folder has spent on the space. The results were left as they are."
            )
        raise InputError(
            "The budget cannot pay for the baselines, one trial and its confirmation: "
            f"{ledger.shortfall(needed)}. Raise it, or lower search.examples or search.confirm."
        )

    def _take_paces(self) -> None:
        """Decode one batch under each baseline, and under a setting of each lane that has none."""
        first = self._problems[: self._workload.space.workers.batch_size]
        lanes = [lane for lane in self._searcher.lanes if not lane.measured]
        usual = {lane: lane.domain.distinct[len(lane.domain.distinct) // 2] for lane in lanes}
        for baseline in baselines_of(self._workload):
            self._scheduler.order(None, baseline.point, first, account=baseline.name)
        for lane, point in usual.items():
            self._scheduler.order(None, point, first, account=account_of(lane))
        self._drain()
        for lane, point in usual.items():
            records = self._scheduler.stored_records(point, first)
            self._ledger.first_paces[lane] = records["seconds"].sum() / len(first)

    def _measure_baselines(self) -> None:
        """Order them, and wait for the first if the goal is relative to it."""
        searcher, baselines = self._searcher, baselines_of(self._workload)
        for baseline in baselines:
            self._scheduler.order(baseline, baseline.point, self._problems, account=baseline.name)
        if any(constraint.is_relative for constraint in searcher.goal.constraints):
            self._drain()
            records = self._scheduler.stored_records(baselines[0].point, self._problems)
            if len(records) < len(self._problems):
                raise RunError(f"The search is judged against {baselines[0].name}, which failed.")
            searcher.aim_at(replace(searcher.goal, baseline=records))
        self._save(searcher.trials)

    def _retry_failures(self) -> None:
        """Try the earlier failures again, as far as the budget allows. The others stay failed."""
        searcher, goal, retried = self._searcher, self._searcher.goal, []
        for lane in searcher.lanes:
            failed = [trial for trial in lane.trials if trial.error]
            for underway, trial in enumerate(failed):
                wanted = goal.examples
                if self._options.strategy == "auto":
                    wanted = min(wanted, 2 * trial.examples + goal.least_examples)
                fits = wanted - trial.examples <= self._ledger.room(lane)
                if not (fits and searcher.may_start(lane, underway)):
                    break
                self._order(trial, wanted)
                retried.append(trial)
        if retried:
            self._drain()
        if self._is_frozen and (mended := sum(not trial.error for trial in retried)):
            log.warning(
                "%d trials that had failed now work, but the finalists stay as they were "
                "confirmed. To choose again, change search.finalists.",
                mended,
            )

    def _search(self) -> None:
        """The cycle: ask for trials while a worker has room, else decode, store and tell."""
        while True:
            has_room = self._scheduler.wants_work()
            lanes = sorted(self._searcher.lanes, key=lambda lane: lane.ordered)
            if has_room and any(map(self._order_a_wave, lanes)):
                continue
            if has_room and not self._scheduler.busy:
                return
            self._step()
            if self._ledger.is_overdrawn():
                self._scheduler.withdraw(lambda requester: isinstance(requester, Trial))

    def _order_a_wave(self, lane: Lane) -> bool:
        """Order trials, and say whether there were any. Those ordered together share passes."""
        size, ordered = lane.strategy.wave if self._writer.timing.modelled else 1, 0
        if self._options.max_worker_hours:  # the pace is only as sure as the trials behind it
            size = min(size, 1 + lane.measured // self._options.examples // 2)
        while ordered < size and (trial := self._searcher.ask(self._search_room(lane), lane)):
            self._order(trial, trial.requested)
            ordered += 1
        return bool(ordered)

    def _search_room(self, lane: Lane) -> float:
        """The lane's room, less what racing keeps back to give its finalists more examples."""
        room, goal = self._ledger.room(lane), self._searcher.goal
        if self._options.strategy != "auto" or math.isinf(room):
            return room
        whole = room + lane.ordered
        wanted = max(whole / 8, min(goal.finalists * goal.least_examples, whole / 4), goal.examples)
        return room - math.floor(
            max(min(wanted, goal.finalists * goal.examples, whole - goal.examples), 0)
        )

    def _order(self, trial: Trial, examples: int) -> None:
        self._searcher.extend(trial, examples)
        self._save([trial])
        account = account_of(self._searcher.lane_of(trial))
        self._scheduler.order(trial, trial.point, self._problems[:examples], account)

    def _step(self) -> None:
        for requester, outcome in self._scheduler.step():
            if isinstance(requester, Trial):
                self._tell(requester, outcome)
            elif requester and isinstance(outcome, Failure):
                log.warning(
                    "%s failed: %s", requester.name[0].upper() + requester.name[1:], outcome.reason
                )
                self._writer.add_error(requester.name, outcome.reason)
        self._progress.update(self._status)
        self._on_step()

    def _tell(self, trial: Trial, outcome: Records | Failure) -> None:
        is_retry = trial.error is not None
        if isinstance(outcome, Failure):
            log.warning("Trial %d failed: %s", trial.number, outcome.reason)
            self._searcher.fail(trial, outcome.reason)
        else:
            self._searcher.tell(trial, outcome)
        self._save([trial])
        if not is_retry:  # they come all together, which must not end every resumed run
            self._watch.check(trial, self._searcher.trials)

    def _choose_finalists(self) -> list[Trial]:
        """Pick each lane's, on enough examples, and keep as many as the budget can confirm."""
        searcher, goal, lanes = self._searcher, self._searcher.goal, self._searcher.lanes
        if not searcher.trials:
            least = self._confirmation.cost([]) + self._ledger.least_search()
            raise InputError(f"No trial fits the budget: {self._ledger.shortfall(least)}.")
        if all(trial.error for trial in searcher.trials):
            raise RunError(f"Every trial failed. The last: {searcher.trials[-1].error}")
        for _ in range(_CHOOSING_ROUNDS):  # a lucky start must first hold up
            if not self._top_up([searcher.finalists(lane) for lane in lanes], goal.least_examples):
                break
        chosen = [searcher.finalists(lane, goal.least_examples) for lane in lanes]
        self._top_up(chosen, goal.examples)
        wanted = [trial for trial in _in_turns(chosen) if not trial.error]
        kept = self._confirmation.affordable(wanted)
        if len(kept) < len(wanted) and self._earlier:
            log.warning("The budget cannot confirm all new finalists, so the earlier ones stay.")
            kept = self._confirmation.affordable(list(dict.fromkeys([*self._earlier, *wanted])))
        elif wanted and not kept:
            needed = self._ledger.shortfall(self._confirmation.cost(wanted[:1]))
            raise InputError(f"The budget cannot confirm any finalist: {needed}.")
        return kept

    def _top_up(self, by_lane: Sequence[Sequence[Trial]], examples: int) -> bool:
        """Give trials so many examples as the budget allows, and say whether any got more."""
        ordered = self._searcher.ordered
        for trial in _in_turns(by_lane):
            if 0 < examples - trial.examples <= self._ledger.room(self._searcher.lane_of(trial)):
                self._order(trial, examples)
        has_ordered = self._searcher.ordered > ordered
        self._drain()
        return has_ordered

    def _drain(self) -> None:
        while self._scheduler.busy:
            self._step()

    def _state(self, trial: Trial, if_partial: State = State.RUNNING) -> State:
        if trial.error:
            return State.FAIL
        return State.COMPLETE if trial.examples == self._options.examples else if_partial

    def _save(self, trials: Sequence[Trial], if_partial: State = State.RUNNING) -> None:
        rows = [(trial, self._state(trial, if_partial)) for trial in trials]
        self._writer.save_trials(rows)

    def _status(self) -> Status:
        searcher, budget, scheduler = self._searcher, self._budget, self._scheduler
        decodes, seconds = scheduler.outstanding()
        if self._phase is Phase.SEARCHING:
            room = sum(map(self._ledger.room, searcher.lanes))
            unordered = int(max(min(budget.search - searcher.ordered, room), 0)) * budget.samples
            timed = budget.confirmation + len(self._workload.baselines) * self._options.confirm
            decodes += unordered + timed * budget.samples
            seconds += unordered * scheduler.seconds / max(scheduler.decodes, 1)
            seconds += self._ledger.confirmation_seconds()
        planned = max(budget.trials, len(searcher.trials))
        return Status(self._phase, scheduler.decodes, decodes, seconds, searcher.trials, planned)


def _in_turns(by_lane: Sequence[Sequence[Trial]]) -> list[Trial]:
    """Each lane's first, then each one's second, so that a short budget favours none."""
    return [trial for trial in chain.from_iterable(zip_longest(*by_lane)) if trial]
