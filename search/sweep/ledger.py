"""Holds a sweep to `max_decodes` and `max_worker_hours`, over all the launches in its folder.

A cost is a pair: decodes, and worker-seconds.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from search.space.domain import Point
from search.space.workload import Workload
from search.stats.metrics import Floats
from search.store.writer import Writer
from search.strategies.searcher import Lane, Searcher
from search.sweep.budget import Budget
from search.sweep.scheduler import Account, Scheduler

_MARGIN = 1.5  # on the hours that a refusal asks for, whose pace is from very few decodes


class Ledger:
    def __init__(
        self,
        workload: Workload,
        budget: Budget,
        writer: Writer,
        scheduler: Scheduler[Any],
        searcher: Searcher,
    ) -> None:
        self._workload, self._budget = workload, budget
        self._scheduler, self._searcher = scheduler, searcher
        self._options = options = workload.space.search
        hours = options.max_worker_hours or math.inf
        self._limit = np.array([options.max_decodes or math.inf, hours * 3600])
        self.is_limited = bool(np.isfinite(self._limit).any())
        spent = writer.decodes.spending() if self.is_limited else {}
        in_space = {p.config for p in [*workload.baselines, *workload.domain.distinct]}
        in_space |= {trial.point.config for trial in searcher.trials}
        self._before = total_cost(spent.get(config, (0, 0)) for config in in_space)
        self._before[1] += writer.timing.seconds_spent
        self._lanes_before = {
            lane: sum(spent.get(config, (0, 0))[1] for config in lane.payers)
            for lane in searcher.lanes
        }
        self.first_paces: dict[Lane, float] = {}
        """The seconds of an example in a lane that has no result yet."""
        self._for_baselines = self._for_earlier = np.zeros(2)
        self._is_frozen = False

    def promise(self, baselines: Floats, with_earlier: Floats, is_frozen: bool) -> None:
        """Keep back the cost of confirming the baselines, and of the earlier finalists beside them.

        Unless those are frozen, enough for new finalists is kept back too.
        """
        self._for_baselines, self._for_earlier, self._is_frozen = baselines, with_earlier, is_frozen

    def cost(self, point: Point, split: str, examples: int) -> Floats:
        """What is still to pay for a setting's first so many examples, at its measured pace."""
        stored = {
            name: self._scheduler.stored_records(point, problems)
            for name, problems in self._workload.problems.items()
        }
        known = stored["confirm"] if len(stored["confirm"]) > 1 else stored["search"]
        pace = known["seconds"].sum(1).mean() if len(known) else 0.0
        missing = max(examples - len(stored[split]), 0)
        return np.array([missing * self._budget.samples, missing * pace])

    def fits(self, cost: Floats, slack: float = 0.0) -> bool:
        """Whether `cost` can be paid, with a share of `slack` on the hours. Nothing always can."""
        left = self._limit * [1, 1 + slack] - self._committed()
        return bool(((cost <= left) | (cost == 0)).all())

    def shortfall(self, cost: Floats) -> str:
        """Name the limit that `cost` would break, and a figure that would do."""
        decodes, seconds = self._committed() + cost
        if decodes > self._limit[0]:
            return f"search.max_decodes is {self._options.max_decodes}, and {decodes:.0f} would do"
        hours = (seconds + (_MARGIN - 1) * cost[1]) / 3600
        needed = np.format_float_positional(hours, 2, fractional=False, trim="-")
        return (
            f"search.max_worker_hours is {self._options.max_worker_hours:g}, and {needed} would do"
        )

    def least_search(self) -> Floats:
        """The cost of one whole trial and its confirmation, in each lane."""
        options = self._options
        return total_cost(
            max(options.examples - lane.ordered, 0) * self._search_unit(lane)
            + options.confirm * self._timed_unit(lane)
            for lane in self._searcher.lanes
        )

    def room(self, lane: Lane) -> float:
        """How many more examples a lane may order, with confirmation kept in reserve."""
        if not self.is_limited:
            return math.inf
        free, lanes = self._limit - self._committed() - self._reserve(), self._searcher.lanes
        share = (free + total_cost(map(self._spent_by, lanes))) / len(lanes) - self._spent_by(lane)
        unit = self._search_unit(lane)
        room = float((np.minimum(free, share) / unit.clip(1e-12)).min())
        if self._options.max_worker_hours and not unit[1]:  # one trial at a time, until a pace
            return 0 if lane.ordered else min(room, self._options.examples)
        return room

    def is_overdrawn(self) -> bool:
        """Whether the search has taken longer than foreseen, and eats into confirmation's time."""
        spent = self._before[1] + self._scheduler.seconds
        return self.is_limited and spent + self._reserve()[1] > self._limit[1]

    def confirmation_seconds(self) -> float:
        """The worker time that confirmation should take."""
        baselines = sum(
            self.cost(p, "confirm", self._options.confirm) for p in self._workload.baselines
        )
        return float((self._reserve() - self._for_baselines + baselines)[1])

    def _committed(self) -> Floats:
        return total_cost([self._before, *map(_with_orders, self._scheduler.accounts.values())])

    def _spent_by(self, lane: Lane) -> Floats:
        seconds = self._lanes_before[lane] + _with_orders(self._account(lane))[1]
        return np.array([lane.ordered * self._budget.samples, seconds])

    def _reserve(self) -> Floats:
        if self._is_frozen or not self._options.confirm:
            return self._for_earlier
        lanes, options, seconds = self._searcher.lanes, self._options, 0.0
        others = self._committed() - total_cost(map(self._spent_by, lanes)) + self._for_baselines
        share = (self._limit - others)[1] / len(lanes)
        for lane in lanes:
            # Confirmation gives way, so that the search keeps at least half, and one trial.
            most = min(share / 2, share - options.examples * self._search_unit(lane)[1])
            each = max(options.confirm * self._timed_unit(lane)[1], 1e-12)
            seconds += each * max(int(min(most / each, self._budget.goal.finalists)), 1)
        for_new = np.array([self._budget.confirmation * self._budget.samples, seconds])
        return np.asarray(np.maximum(self._for_baselines + for_new, self._for_earlier))

    def _timed_unit(self, lane: Lane) -> Floats:
        """The cost of one example of a usual setting, as confirmation decodes it."""
        pace = lane.seconds / lane.measured if lane.measured else self.first_paces.get(lane, 0.0)
        return np.array([self._budget.samples, pace])

    def _search_unit(self, lane: Lane) -> Floats:
        account, samples = self._account(lane), self._budget.samples
        if not account.decoded:
            return self._timed_unit(lane)
        return np.array([samples, samples * account.seconds / account.decoded])

    def _account(self, lane: Lane) -> Account:
        return self._scheduler.accounts[account_of(lane)]


def account_of(lane: Lane) -> str:
    return f"lane {lane.name}"


def _with_orders(account: Account) -> tuple[float, float]:
    """An account's cost once its orders are back, if they keep its pace."""
    return account.ordered, account.seconds * account.ordered / max(account.decoded, 1)


def total_cost(costs: Iterable[Floats | Sequence[float]]) -> Floats:
    return np.asarray(np.array([(0.0, 0.0), *costs]).sum(0))
