"""One sweep's course: the baselines, the search, then confirmation of the finalists."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from dashboards.terms import Phase, State
from runners.common.errors import InputError, RunError
from search.stats.metrics import Records
from search.strategies.searcher import Lane, Restored, Searcher
from search.strategies.trial import Trial
from search.sweep.confirmation import Confirmation
from search.sweep.failures import FailureWatch
from search.sweep.finalists import lane_finalists
from search.sweep.ledger import Ledger, account_of
from search.sweep.resuming import earlier_finalists, would_choose_alike
from search.sweep.spec import Decoder, Fixed, Journal, Status, SweepSpec

log = logging.getLogger(__name__)
_CHOOSING_ROUNDS = 3
OnStep = Callable[[Callable[[], Status]], None]
"""Is called whenever work may have come back, with a function that reads the status."""


class Sweep:
    def __init__(
        self,
        spec: SweepSpec,
        journal: Journal,
        decoder: Decoder,
        restored: Iterable[Restored] = (),
        on_step: OnStep = lambda read_status: None,
    ) -> None:
        """`restored` are the trials of earlier launches."""
        self._spec, self._options, self._budget = spec, spec.options, spec.budget
        self._journal, self._decoder, self._on_step = journal, decoder, on_step
        self._phase, self._watch = Phase.SEARCHING, FailureWatch(spec.domain)
        rows = decoder.search_batch
        self._searcher = searcher = Searcher(
            spec.options.strategy,
            spec.domain.by_frontier(spec.options.frontiers == "each"),
            replace(spec.goal, batch=rows // math.gcd(rows, spec.budget.samples)),
            restored,
        )
        self._ledger = Ledger(spec, decoder, searcher)
        self._confirmation = Confirmation(
            spec, journal, decoder, searcher, self._ledger, self._drain
        )
        self._earlier = earlier_finalists(journal.earlier, searcher.trials)
        self._is_frozen = bool(journal.earlier and journal.earlier.is_frozen)

    def run(self) -> list[Trial]:
        """Run the sweep to its end, and return its trials."""
        searcher, journal = self._searcher, self._journal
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
                and would_choose_alike(journal.earlier, self._spec, searcher.trials)
            )
            finalists = self._earlier if is_unchanged else self._choose_finalists()
            journal.freeze_finalists([trial.number for trial in finalists])
        finally:
            self._save(
                [t for t in searcher.trials if self._state(t) is State.RUNNING], State.PRUNED
            )
        self._phase = Phase.CONFIRMING
        journal.set_phase(self._phase)
        self._confirmation.run(finalists)
        return searcher.trials

    def _check_budget(self) -> None:
        """Refuse a budget that cannot pay for the least run, or for the earlier finalists."""
        ledger, baselines = self._ledger, self._spec.baselines
        if not ledger.is_limited or self._spec.limits_search_alone:
            return
        if self._options.max_worker_hours:
            self._take_paces()
        needed = self._confirmation.cost(self._earlier, has_begun=self._is_frozen)
        ledger.promise(self._confirmation.cost([]), needed, self._is_frozen)
        needed = needed + sum(ledger.cost(p, "search", self._options.examples) for p in baselines)
        if not self._earlier and not any(trial.examples for trial in self._searcher.trials):
            needed += ledger.least_search()
        if ledger.fits(needed):
            return
        if self._journal.earlier:
            self._journal.withdraw()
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
        first = min(self._spec.batch_size, self._options.examples)
        lanes = [lane for lane in self._searcher.lanes if not lane.measured]
        usual = {lane: lane.domain.distinct[len(lane.domain.distinct) // 2] for lane in lanes}
        for baseline in Fixed.baselines_of(self._spec):
            self._decoder.order(None, baseline.point, "search", first, baseline.name)
        for lane, point in usual.items():
            self._decoder.order(None, point, "search", first, account_of(lane))
        self._drain()
        for lane, point in usual.items():
            records = self._decoder.records(point, "search")[:first]
            self._ledger.first_paces[lane] = records["seconds"].sum() / first

    def _measure_baselines(self) -> None:
        """Order them, and wait for the first if the goal is relative to it."""
        searcher, baselines = self._searcher, Fixed.baselines_of(self._spec)
        for each in baselines:
            self._decoder.order(each, each.point, "search", self._options.examples, each.name)
        if any(constraint.is_relative for constraint in searcher.goal.constraints):
            if baselines[0].point.config in self._drain():
                raise RunError(f"The search is judged against {baselines[0].name}, which failed.")
            records = self._decoder.records(baselines[0].point, "search")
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
            has_room = self._decoder.wants_work()
            lanes = sorted(self._searcher.lanes, key=lambda lane: lane.ordered)
            if has_room and any(map(self._order_a_wave, lanes)):
                continue
            if has_room and not self._decoder.busy:
                return
            self._step()
            if self._ledger.is_overdrawn():
                self._decoder.withdraw(lambda requester: isinstance(requester, Trial))

    def _order_a_wave(self, lane: Lane) -> bool:
        """Order trials, and say whether there were any. Those ordered together share passes."""
        size, ordered = lane.strategy.wave if self._decoder.is_modelled else 1, 0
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
        self._decoder.order(trial, trial.point, "search", examples, account)

    def _step(self) -> list[str]:
        """Take in the orders that are back, and return the fixed settings that have failed."""
        failed = []
        for requester, outcome in self._decoder.step():
            if isinstance(requester, Trial):
                self._tell(requester, outcome)
            elif requester and isinstance(outcome, RunError):
                log.warning(
                    "%s failed: %s", requester.name[0].upper() + requester.name[1:], outcome
                )
                self._journal.add_error(requester.name, str(outcome))
                failed.append(requester.point.config)
        self._on_step(self._status)
        return failed

    def _tell(self, trial: Trial, outcome: Records | RunError) -> None:
        is_retry = trial.error is not None
        if isinstance(outcome, RunError):
            log.warning("Trial %d failed: %s", trial.number, outcome)
            self._searcher.fail(trial, str(outcome))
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
        point = self._spec.reference
        reference = self._decoder.records(point, "search") if point else None

        def choose(least: int) -> list[list[Trial]]:
            return [lane_finalists(self._spec, searcher, lane, reference, least) for lane in lanes]

        for _ in range(_CHOOSING_ROUNDS):  # a lucky start must first hold up
            if not self._top_up(choose(1), goal.least_examples):
                break
        self._top_up(choose(goal.least_examples), goal.examples)
        self._ledger.end_search()
        # A test that an earlier launch has begun or won would be lost with its setting.
        under_test = self._journal.earlier.under_test if self._journal.earlier else frozenset()
        begun = [trial for trial in self._earlier if trial.point.config in under_test]
        wanted = _one_for_each_config([*_in_turns(choose(goal.least_examples)), *begun])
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
            wanted = min(examples, self._searcher.goal.examples_for(trial.point))
            if 0 < wanted - trial.examples <= self._ledger.room(self._searcher.lane_of(trial)):
                self._order(trial, wanted)
        has_ordered = self._searcher.ordered > ordered
        self._drain()
        return has_ordered

    def _drain(self) -> list[str]:
        failed = []
        while self._decoder.busy:
            failed += self._step()
        return failed

    def _state(self, trial: Trial, if_partial: State = State.RUNNING) -> State:
        if trial.error:
            return State.FAIL
        return State.COMPLETE if trial.examples == self._options.examples else if_partial

    def _save(self, trials: Sequence[Trial], if_partial: State = State.RUNNING) -> None:
        rows = [(trial, self._state(trial, if_partial)) for trial in trials]
        self._journal.save_trials(rows)

    def _status(self) -> Status:
        searcher, budget, decoder = self._searcher, self._budget, self._decoder
        decodes, seconds = decoder.outstanding()
        if self._phase is Phase.SEARCHING:
            room = sum(map(self._ledger.room, searcher.lanes))
            unordered = int(max(min(budget.search - searcher.ordered, room), 0)) * budget.samples
            timed = budget.confirmation + len(self._spec.baselines) * self._spec.size.common
            decodes += unordered + timed * budget.samples
            seconds += unordered * decoder.seconds / max(decoder.decodes, 1)
            seconds += self._ledger.confirmation_seconds()
        planned = max(budget.trials, len(searcher.trials))
        return Status(self._phase, decoder.decodes, decodes, seconds, searcher.trials, planned)


def _in_turns(by_lane: Sequence[Sequence[Trial]]) -> list[Trial]:
    """Each lane's first, then each one's second, so that a short budget favours none."""
    return [trial for trial in chain.from_iterable(zip_longest(*by_lane)) if trial]


def _one_for_each_config(trials: Sequence[Trial]) -> list[Trial]:
    """Keep the first working trial of each entry's way of decoding."""
    first: dict[tuple[str, str], Trial] = {}
    for trial in trials:
        if not trial.error:
            first.setdefault((trial.point.label, trial.point.config), trial)
    return list(first.values())
