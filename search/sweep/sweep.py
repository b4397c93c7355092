"""Runs one sweep: the baselines, the search, then confirmation of the finalists."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from dashboards.labels import capitalised, counted
from runners.common.errors import InputError, RunError
from search.stats.metrics import Records
from search.strategies.searcher import FrontierSearch, Restored, Searcher
from search.strategies.trial import Trial
from search.sweep.budget import Budget, account_of
from search.sweep.confirmation import Confirmation
from search.sweep.failures import FailureWatch
from search.sweep.finalists import frontier_finalists
from search.sweep.resuming import earlier_finalists, would_choose_alike
from search.sweep.spec import Decoder, Fixed, Journal, Status, SweepSpec
from search.terms import Phase, State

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
        self._spec, self._options, self._allocation = spec, spec.options, spec.allocation
        self._journal, self._decoder, self._on_step = journal, decoder, on_step
        self._phase, self._watch = Phase.SEARCHING, FailureWatch(spec.domain)
        rows = decoder.search_batch
        self._searcher = searcher = Searcher(
            spec.options.strategy,
            spec.domain.by_frontier(spec.options.frontiers == "each"),
            replace(
                spec.goal,
                batch=rows // math.gcd(rows, spec.allocation.samples),
                restarts=decoder.restarts,
            ),
            restored,
        )
        self._budget = Budget(spec, decoder, searcher)
        self._confirmation = Confirmation(
            spec, journal, decoder, searcher, self._budget, self._drain
        )
        self._earlier = earlier_finalists(journal.earlier, searcher.trials)
        self._is_frozen = bool(journal.earlier and journal.earlier.is_frozen)

    def run(self) -> list[Trial]:
        """Run the sweep to its end, and return its trials."""
        searcher, journal = self._searcher, self._journal
        self._check_budget()
        if searcher.trials:
            earlier = counted([len(searcher.trials)], "trial")
            log.info("Resuming with %s from earlier launches.", earlier)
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
            # All of them, since Ctrl-C may have come between a trial's result and its saving.
            self._save(searcher.trials, State.PRUNED)
        self._phase = Phase.CONFIRMING
        journal.set_phase(self._phase)
        self._confirmation.run(finalists)
        return searcher.trials

    def _check_budget(self) -> None:
        """Refuse a budget that cannot pay for the least run, or for the earlier finalists."""
        budget, baselines = self._budget, self._spec.baselines
        if not budget.is_limited or self._spec.limits_search_alone:
            return
        if self._options.max_worker_hours:
            self._measure_latency()
        needed = self._confirmation.cost(self._earlier, has_begun=self._is_frozen)
        budget.reserve_confirmation(self._confirmation.cost([]), needed, self._is_frozen)
        needed = needed + sum(budget.cost(p, "search", self._options.examples) for p in baselines)
        if not self._earlier and not any(trial.examples for trial in self._searcher.trials):
            needed += budget.least_search()
        if budget.fits(needed):
            return
        if self._journal.earlier:
            self._journal.withdraw()
            raise InputError(
                f"The budget cannot pay for this edit: {budget.shortfall(needed)}. It counts all "
                "that this folder has spent on the space. The results were left as they are."
            )
        raise InputError(
            "The budget cannot pay for the baselines, one trial and its confirmation: "
            f"{budget.shortfall(needed)}. Raise it, or lower search.examples or search.confirm."
        )

    def _measure_latency(self) -> None:
        """Time one batch of each baseline, and of one setting for each frontier with no result."""
        first = min(self._spec.batch_size, self._options.examples)
        frontiers = [frontier for frontier in self._searcher.frontiers if not frontier.measured]
        usual = {
            frontier: frontier.domain.distinct[len(frontier.domain.distinct) // 2]
            for frontier in frontiers
        }
        for baseline in Fixed.baselines_of(self._spec):
            self._decoder.order(None, baseline.point, "search", first, baseline.name)
        for frontier, point in usual.items():
            self._decoder.order(None, point, "search", first, account_of(frontier))
        self._drain()
        for frontier, point in usual.items():
            records = self._decoder.records(point, "search")[:first]
            self._budget.first_latencies[frontier] = records["seconds"].sum() / first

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
        for frontier in searcher.frontiers:
            failed = [trial for trial in frontier.trials if trial.error]
            for underway, trial in enumerate(failed):
                wanted = goal.examples
                if self._options.strategy == "auto":
                    wanted = min(wanted, 2 * trial.examples + goal.least_examples)
                fits = wanted - trial.examples <= self._budget.examples_left(frontier)
                if not (fits and searcher.may_start(frontier, underway)):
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
        """Ask for trials while a worker has capacity, and otherwise decode, store and tell."""
        while True:
            has_capacity = self._decoder.wants_work()
            frontiers = sorted(self._searcher.frontiers, key=lambda frontier: frontier.ordered)
            if has_capacity and any(map(self._order_a_wave, frontiers)):
                continue
            if has_capacity and not self._decoder.busy:
                return
            self._step()
            if self._budget.is_overdrawn():
                self._decoder.withdraw(lambda requester: isinstance(requester, Trial))

    def _order_a_wave(self, frontier: FrontierSearch) -> bool:
        """Order trials, and say whether there were any. Those ordered together share passes."""
        size, ordered = frontier.strategy.wave if self._decoder.is_modelled else 1, 0
        if self._options.max_worker_hours:  # Few trials give only a rough latency.
            size = min(size, 1 + frontier.measured // self._options.examples // 2)
        while ordered < size and (
            trial := self._searcher.ask(self._examples_left_to_search(frontier), frontier)
        ):
            self._order(trial, trial.requested)
            ordered += 1
        return bool(ordered)

    def _examples_left_to_search(self, frontier: FrontierSearch) -> float:
        """Count the examples left to search a frontier, less those kept for its finalists."""
        examples_left, goal = self._budget.examples_left(frontier), self._searcher.goal
        if self._options.strategy != "auto" or math.isinf(examples_left):
            return examples_left
        whole = examples_left + frontier.ordered
        wanted = max(whole / 8, min(goal.finalists * goal.least_examples, whole / 4), goal.examples)
        return examples_left - math.floor(
            max(min(wanted, goal.finalists * goal.examples, whole - goal.examples), 0)
        )

    def _order(self, trial: Trial, examples: int) -> None:
        self._searcher.extend(trial, examples)
        self._save([trial])
        account = account_of(self._searcher.frontier_of(trial))
        self._decoder.order(trial, trial.point, "search", examples, account)

    def _step(self) -> list[str]:
        """Take in the orders that are back, and return the fixed settings that have failed."""
        failed = []
        for requester, outcome in self._decoder.step():
            if isinstance(requester, Trial):
                self._tell(requester, outcome)
            elif requester and isinstance(outcome, RunError):
                log.warning("%s failed: %s", capitalised(requester.name), outcome)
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
        """Choose every frontier's finalists, and keep as many as the budget can confirm."""
        searcher, goal, frontiers = self._searcher, self._searcher.goal, self._searcher.frontiers
        if not searcher.trials:
            least = self._confirmation.cost([]) + self._budget.least_search()
            raise InputError(f"No trial fits the budget: {self._budget.shortfall(least)}.")
        if all(trial.error for trial in searcher.trials):
            raise RunError(f"Every trial failed. The last: {searcher.trials[-1].error}")
        point = self._spec.reference
        reference = self._decoder.records(point, "search") if point else None

        def choose(least: int) -> list[list[Trial]]:
            return [
                frontier_finalists(self._spec, searcher, frontier, reference, least)
                for frontier in frontiers
            ]

        for _ in range(_CHOOSING_ROUNDS):  # A trial that began well may just be lucky.
            if not self._top_up(choose(1), goal.least_examples):
                break
        self._top_up(choose(goal.least_examples), goal.examples)
        self._budget.end_search()
        # A test that an earlier launch has begun or won would be lost with its setting.
        under_test = self._journal.earlier.under_test if self._journal.earlier else frozenset()
        begun = [trial for trial in self._earlier if trial.point.config in under_test]
        wanted = _one_for_each_config([*_interleaved(choose(goal.least_examples)), *begun])
        kept = self._confirmation.affordable(wanted)
        if len(kept) < len(wanted) and self._earlier:
            log.warning("The budget cannot confirm all new finalists, so the earlier ones stay.")
            kept = self._confirmation.affordable(list(dict.fromkeys([*self._earlier, *wanted])))
        elif wanted and not kept:
            needed = self._budget.shortfall(self._confirmation.cost(wanted[:1]))
            raise InputError(f"The budget cannot confirm any finalist: {needed}.")
        return kept

    def _top_up(self, by_frontier: Sequence[Sequence[Trial]], examples: int) -> bool:
        """Give trials so many examples as the budget allows, and say whether any got more."""
        ordered = self._searcher.ordered
        for trial in _interleaved(by_frontier):
            wanted = min(examples, self._searcher.goal.examples_for(trial.point))
            if (
                0
                < wanted - trial.examples
                <= self._budget.examples_left(self._searcher.frontier_of(trial))
            ):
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
        searcher, allocation, decoder = self._searcher, self._allocation, self._decoder
        decodes, seconds = decoder.outstanding()
        if self._phase is Phase.SEARCHING:
            examples_left = sum(map(self._budget.examples_left, searcher.frontiers))
            unordered = (
                int(max(min(allocation.search - searcher.ordered, examples_left), 0))
                * allocation.samples
            )
            timed = allocation.confirmation + len(self._spec.baselines) * self._spec.size.common
            decodes += unordered + timed * allocation.samples
            seconds += unordered * decoder.seconds / max(decoder.decodes, 1)
            seconds += self._budget.confirmation_seconds()
        # Racing, or a budget, may end the search at any number of trials.
        is_known = not self._budget.is_limited and self._options.strategy != "auto"
        planned = max(allocation.trials, len(searcher.trials)) if is_known else None
        trials, goal = searcher.trials, searcher.goal
        return Status(self._phase, decoder.decodes, decodes, seconds, trials, planned, goal)


def _interleaved(by_frontier: Sequence[Sequence[Trial]]) -> list[Trial]:
    """List every frontier's first trial, then every second, so that a short budget favours none."""
    return [trial for trial in chain.from_iterable(zip_longest(*by_frontier)) if trial]


def _one_for_each_config(trials: Sequence[Trial]) -> list[Trial]:
    """Keep the first working trial of each entry's way of decoding."""
    first: dict[tuple[str, str], Trial] = {}
    for trial in trials:
        if not trial.error:
            first.setdefault((trial.point.label, trial.point.config), trial)
    return list(first.values())
