"""Holds a sweep to `max_decodes` and `max_worker_hours`, over all the launches in its folder.

A cost is a pair: decodes, and worker-seconds.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from search.space.domain import Point
from search.stats.metrics import Floats, is_timed
from search.strategies.searcher import FrontierSearch, Searcher
from search.sweep.spec import Account, Decoder, SweepSpec

_MARGIN = 1.5  # A refusal asks for this many times the hours, since it has timed very few decodes.


class Budget:
    def __init__(self, spec: SweepSpec, decoder: Decoder, searcher: Searcher) -> None:
        self._spec, self._allocation, self._size = spec, spec.allocation, spec.size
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
        self._spent_before_by_frontier = {
            frontier: sum(spent.get(config, (0, 0))[1] for config in frontier.first_trial_by_config)
            for frontier in searcher.frontiers
        }
        self.first_latencies: dict[FrontierSearch, float] = {}
        """The seconds of an example, for a frontier whose search has no result yet."""
        self._for_baselines = self._for_earlier = np.zeros(2)
        self._is_frozen, self._reference_latency = False, 0.0

    def reserve_confirmation(
        self, baselines: Floats, with_earlier: Floats, is_frozen: bool
    ) -> None:
        """Reserve the cost of confirming the baselines, and of the earlier finalists beside them.

        Unless those are frozen, enough for new finalists is reserved too.
        """
        self._for_baselines, self._for_earlier, self._is_frozen = baselines, with_earlier, is_frozen
        if self._spec.reference:
            self._reference_latency = self.unit_cost(self._spec.reference)[1]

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
        """Return the cost of one example of a setting, at its measured latency."""
        known = self._decoder.records(point, "confirm")
        if len(known := known[is_timed(known)]) < 2:
            known = self._decoder.records(point, "search")
        latency = known["seconds"].sum(1).mean() if len(known) else 0.0
        return np.array([self._allocation.samples, latency + self._restarting])

    @property
    def _restarting(self) -> float:
        """The seconds of confirmation's restarts, for each example between two of them."""
        turn = self._size.first_timed or self._options.examples
        return self._decoder.restarts.seconds / turn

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
        """Return the cost of one whole trial and its confirmation, for every frontier."""
        options = self._options
        return total_cost(
            max(options.examples - frontier.ordered, 0) * self._search_unit(frontier)
            + (self._size.common + self._size.reported) * self._timed_unit(frontier)
            for frontier in self._searcher.frontiers
        )

    def examples_left(self, frontier: FrontierSearch) -> float:
        """Count the examples that one frontier's search may use, after confirmation's reserve."""
        if not self.is_limited:
            return math.inf
        free, frontiers = (
            self._limit - self._committed() - self._reserve(),
            self._searcher.frontiers,
        )
        share = (free + total_cost(map(self._spent_by, frontiers))) / len(
            frontiers
        ) - self._spent_by(frontier)
        unit = self._search_unit(frontier)
        examples_left = float((np.minimum(free, share) / unit.clip(1e-12)).min())
        if self._options.max_worker_hours and not unit[1]:
            # Until one latency is known, only one trial runs at a time.
            return 0 if frontier.ordered else min(examples_left, self._options.examples)
        return examples_left

    def is_overdrawn(self) -> bool:
        """Say whether the search has begun to use the time reserved for confirmation."""
        spent = self._before[1] + self._decoder.seconds
        return self.is_limited and spent + self._reserve()[1] > self._limit[1]

    def confirmation_seconds(self) -> float:
        """Return the worker time that confirmation should take."""
        baselines = sum(self.cost(p, "confirm", self._size.common) for p in self._spec.baselines)
        return float((self._reserve() - self._for_baselines + baselines)[1])

    def _committed(self) -> Floats:
        return total_cost([self._before, *map(_with_orders, self._decoder.accounts.values())])

    def _spent_by(self, frontier: FrontierSearch) -> Floats:
        seconds = (
            self._spent_before_by_frontier[frontier] + _with_orders(self._account(frontier))[1]
        )
        return np.array([frontier.ordered * self._allocation.samples, seconds])

    def _reserve(self) -> Floats:
        if self._is_frozen or not self._size.common or self._spec.limits_search_alone:
            return self._for_earlier
        frontiers, size, allocation, seconds = (
            self._searcher.frontiers,
            self._size,
            self._allocation,
            0.0,
        )
        others = (
            self._committed() - total_cost(map(self._spent_by, frontiers)) + self._for_baselines
        )
        share = (self._limit - others)[1] / len(frontiers)
        for frontier in frontiers:
            # Confirmation is cut first, so that the search keeps half the hours, and one trial.
            most = min(share / 2, share - self._options.examples * self._search_unit(frontier)[1])
            latency = max(self._timed_unit(frontier)[1], 1e-12)
            finalists = max(int(min(most / (size.common * latency), allocation.finalists)), 1)
            common = (finalists * size.common + size.reported) * latency
            further = (size.most - size.common) * (
                self._reference_latency / len(frontiers) + 2 * latency
            )
            seconds += max(common, min(common + further, most) if math.isfinite(most) else 0)
        for_new = np.array(
            [(allocation.confirmation + allocation.proof) * allocation.samples, seconds]
        )
        return np.asarray(np.maximum(self._for_baselines + for_new, self._for_earlier))

    def _timed_unit(self, frontier: FrontierSearch) -> Floats:
        """Return the cost of one example of a usual setting, as confirmation decodes it."""
        latency = (
            frontier.seconds / frontier.measured
            if frontier.measured
            else self.first_latencies.get(frontier, 0.0)
        )
        return np.array([self._allocation.samples, latency + self._restarting])

    def _search_unit(self, frontier: FrontierSearch) -> Floats:
        account, samples = self._account(frontier), self._allocation.samples
        if not account.decoded:
            return self._timed_unit(frontier)
        return np.array([samples, samples * account.seconds / account.decoded])

    def _account(self, frontier: FrontierSearch) -> Account:
        return self._decoder.accounts[account_of(frontier)]


def account_of(frontier: FrontierSearch) -> str:
    return f"frontier {frontier.name}"


def _with_orders(account: Account) -> tuple[float, float]:
    """Project an account's decodes and seconds to when its orders are back, at its mean latency."""
    return account.ordered, account.seconds * account.ordered / max(account.decoded, 1)


def total_cost(costs: Iterable[Floats | Sequence[float]]) -> Floats:
    return np.asarray(np.array([(0.0, 0.0), *costs]).sum(0))
