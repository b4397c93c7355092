"""Holds a sweep to `max_decodes` and `max_worker_hours`, over all the launches in its folder.

A cost is a pair: decodes, and worker-seconds.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from search.space.domain import Point
from search.stats.metrics import Floats, is_timed
from search.strategies.searcher import Lane, Searcher
from search.sweep.spec import Account, Decoder, SweepSpec

_MARGIN = 1.5  # on the hours that a refusal asks for, whose pace is from very few decodes


class Ledger:
    def __init__(self, spec: SweepSpec, decoder: Decoder, searcher: Searcher) -> None:
        self._spec, self._budget, self._size = spec, spec.budget, spec.size
        self._decoder, self._searcher = decoder, searcher
        self._options = options = spec.options
        hours = options.max_worker_hours or math.inf
        self._limit = np.array([options.max_decodes or math.inf, hours * 3600])
        self.is_limited = bool(np.isfinite(self._limit).any())
        in_space = {p.config for p in [*spec.baselines, *spec.domain.distinct]}
        in_space |= {trial.point.config for trial in searcher.trials}
        spent = decoder.spent_before(in_space) if self.is_limited else {}
        self._before = total_cost(spent.values())
        self._before[1] += decoder.calibration_seconds
        self._lanes_before = {
            lane: sum(spent.get(config, (0, 0))[1] for config in lane.payers)
            for lane in searcher.lanes
        }
        self.first_paces: dict[Lane, float] = {}
        """The seconds of an example in a lane that has no result yet."""
        self._for_baselines = self._for_earlier = np.zeros(2)
        self._is_frozen, self._reference_pace = False, 0.0

    def promise(self, baselines: Floats, with_earlier: Floats, is_frozen: bool) -> None:
        """Keep back the cost of confirming the baselines, and of the earlier finalists beside them.

        Unless those are frozen, enough for new finalists is kept back too.
        """
        self._for_baselines, self._for_earlier, self._is_frozen = baselines, with_earlier, is_frozen
        if self._spec.reference:
            self._reference_pace = self.unit_cost(self._spec.reference)[1]

    @contextmanager
    def keeping_back(self, cost: Floats) -> Iterator[None]:
        """Count `cost` as spent for a while, so that what comes first cannot use it up."""
        self._before = self._before + cost
        yield
        self._before = self._before - cost

    def end_search(self) -> None:
        """Lift the limit on decodes if it was one on the search alone, as in a replay."""
        if self._spec.limits_search_alone:
            self._limit[0], self.is_limited = math.inf, False

    def unit_cost(self, point: Point) -> Floats:
        """Return the cost of one example of a setting, at its measured pace."""
        known = self._decoder.records(point, "confirm")
        if len(known := known[is_timed(known)]) < 2:
            known = self._decoder.records(point, "search")
        pace = known["seconds"].sum(1).mean() if len(known) else 0.0
        return np.array([self._budget.samples, pace])

    def cost(self, point: Point, split: str, examples: int) -> Floats:
        """Return what is still to pay for a setting's first so many examples."""
        missing = examples - len(self._decoder.records(point, split))
        return missing * self.unit_cost(point) if missing > 0 else np.zeros(2)

    def fits(self, cost: Floats, slack: float = 0.0) -> bool:
        """Say whether `cost` can be paid, with `slack` on the hours. A zero cost always fits."""
        left = self._limit * [1, 1 + slack] - self._committed()
        return bool(((cost <= left) | (cost == 0)).all())

    def broken_limit(self, cost: Floats) -> str:
        is_decodes = self._committed()[0] + cost[0] > self._limit[0]
        return "search.max_decodes" if is_decodes else "search.max_worker_hours"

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
            + (self._size.common + self._size.reported) * self._timed_unit(lane)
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
        spent = self._before[1] + self._decoder.seconds
        return self.is_limited and spent + self._reserve()[1] > self._limit[1]

    def confirmation_seconds(self) -> float:
        """The worker time that confirmation should take."""
        baselines = sum(self.cost(p, "confirm", self._size.common) for p in self._spec.baselines)
        return float((self._reserve() - self._for_baselines + baselines)[1])

    def _committed(self) -> Floats:
        return total_cost([self._before, *map(_with_orders, self._decoder.accounts.values())])

    def _spent_by(self, lane: Lane) -> Floats:
        seconds = self._lanes_before[lane] + _with_orders(self._account(lane))[1]
        return np.array([lane.ordered * self._budget.samples, seconds])

    def _reserve(self) -> Floats:
        if self._is_frozen or not self._size.common or self._spec.limits_search_alone:
            return self._for_earlier
        lanes, size, budget, seconds = self._searcher.lanes, self._size, self._budget, 0.0
        others = self._committed() - total_cost(map(self._spent_by, lanes)) + self._for_baselines
        share = (self._limit - others)[1] / len(lanes)
        for lane in lanes:
            # Confirmation gives way, so that the search keeps at least half, and one trial.
            most = min(share / 2, share - self._options.examples * self._search_unit(lane)[1])
            pace = max(self._timed_unit(lane)[1], 1e-12)
            finalists = max(int(min(most / (size.common * pace), budget.finalists)), 1)
            common = (finalists * size.common + size.reported) * pace
            further = (size.most - size.common) * (self._reference_pace / len(lanes) + 2 * pace)
            seconds += max(common, min(common + further, most) if math.isfinite(most) else 0)
        for_new = np.array([(budget.confirmation + budget.proof) * budget.samples, seconds])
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
        return self._decoder.accounts[account_of(lane)]


def account_of(lane: Lane) -> str:
    return f"lane {lane.name}"


def _with_orders(account: Account) -> tuple[float, float]:
    """An account's cost once its orders are back, if they keep its pace."""
    return account.ordered, account.seconds * account.ordered / max(account.decoded, 1)


def total_cost(costs: Iterable[Floats | Sequence[float]]) -> Floats:
    return np.asarray(np.array([(0.0, 0.0), *costs]).sum(0))
