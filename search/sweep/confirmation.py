"""Measures the finalists and the baselines, in turns, on examples that the search never saw."""

import logging
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from search.space.domain import ORACLE, Point
from search.space.workload import Workload
from search.stats.metrics import Floats, Records
from search.stats.sequential import looks
from search.store.writer import Writer
from search.strategies.screening import Screening
from search.strategies.searcher import Searcher
from search.strategies.trial import Trial
from search.sweep.ledger import Ledger, total_cost
from search.sweep.scheduler import Scheduler

log = logging.getLogger(__name__)
_SLACK = 0.05  # of the hours, before a finalist that is under way is given up


class Fixed(NamedTuple):
    """A setting that is measured whatever the strategy thinks: a baseline, or a finalist."""

    name: str
    point: Point


def baselines_of(workload: Workload) -> list[Fixed]:
    return [Fixed(f"baseline {point.label}", point) for point in workload.baselines]


class Confirmation:
    def __init__(
        self,
        workload: Workload,
        writer: Writer,
        scheduler: Scheduler[Any],
        searcher: Searcher,
        ledger: Ledger,
        drain: Callable[[], None],
    ) -> None:
        self._workload, self._writer, self._scheduler = workload, writer, scheduler
        self._searcher, self._ledger, self._drain = searcher, ledger, drain
        self._options, self._baselines = workload.space.search, baselines_of(workload)
        self._is_sequential = self._options.aim == "select"
        earlier = writer.earlier
        is_alike = earlier and earlier.space["search"]["confirm"] == self._options.confirm
        self._earlier_counts = (
            earlier and is_alike and self._is_sequential and earlier.confirmed
        ) or {}

    def cost(self, finalists: Sequence[Trial], has_begun: bool = False) -> Floats:
        """What these and the baselines lack. A sequential run that `has_begun` has paid its way."""
        least = self._options.confirm
        if has_begun and self._is_sequential:
            least = looks(least, self._searcher.goal.batch)[0]
        points = {fixed.point.config: fixed.point for fixed in self._fixed(finalists)}
        costs = [
            self._ledger.cost(point, "confirm", self._earlier_counts.get(config, least))
            for config, point in points.items()
        ]
        return total_cost(costs)

    def affordable(self, wanted: Sequence[Trial], slack: float = 0.0) -> list[Trial]:
        """As many as the budget allows, in their order: fewer finalists, never fewer examples."""
        if not self._ledger.is_limited:
            return list(wanted)
        kept: list[Trial] = []
        for trial in wanted:
            if self._ledger.fits(self.cost([*kept, trial]), slack if kept else _SLACK):
                kept.append(trial)
        return kept

    def run(self, finalists: Sequence[Trial], examples: int, is_unchanged: bool) -> None:
        """Confirm them. A sequential run shares `examples` among them."""
        self._scheduler.take_turns_by_batch()
        if self._options.confirm and self._is_sequential:
            self._writer.note_confirmed(self._in_sequence(finalists, examples, is_unchanged))
            return
        confirm, batch = self._options.confirm, self._workload.space.workers.batch_size
        # The pace may not be what the search foresaw, so under a limit on hours it is checked.
        for count in range(0, confirm, max(confirm // 8 // batch, 1) * batch)[1:]:
            if self._options.max_worker_hours and self.cost(finalists).any():
                self._measure(self._fixed(finalists), count)
                if len(kept := self.affordable(finalists, _SLACK)) < len(finalists):
                    log.warning("search.max_worker_hours allows only %d finalists.", len(kept))
                    self._writer.freeze_finalists([trial.number for trial in kept])
                    finalists = kept
        self._measure(self._fixed(finalists), confirm)

    def _in_sequence(
        self, finalists: Sequence[Trial], examples: int, is_unchanged: bool
    ) -> Mapping[str, int]:
        fixed = {each.point.config: each for each in self._fixed(finalists)}
        if is_unchanged and self._earlier_counts.keys() == fixed.keys():
            return self._earlier_counts
        confirm, problems = self._options.confirm, self._workload.problems
        bounds = [each for each in self._baselines if each.point.sampler == ORACLE]
        baselines = [each.point.config for each in self._baselines if each not in bounds]
        reference, rivals = next(iter(baselines), None), baselines[1:]
        groups = [
            [t.point.config for t in finalists if self._searcher.lane_of(t) is lane]
            for lane in self._searcher.lanes
        ]
        groups = [[*groups[0], *rivals]] if len(groups) == 1 else [*groups, *([r] for r in rivals)]
        groups = [[c for c in dict.fromkeys(own) if c != reference] for own in groups]
        searched = {
            config: self._scheduler.stored_records(each.point, problems["search"])
            for config, each in fixed.items()
        }
        counts = {c: len(records) for c, records in self._measure(bounds, confirm).items()}

        def measure(configs: Sequence[str], wanted: int) -> dict[str, Records]:
            alive = [fixed[config] for config in configs]
            return self._measure(alive, self._most_affordable(alive, wanted))

        total = examples + confirm * len(baselines)
        screening = Screening(self._searcher.goal, groups, reference, searched)
        return counts | screening.run(measure, confirm, total, len(problems["confirm"]))

    def _most_affordable(self, alive: Sequence[Fixed], wanted: int) -> int:
        def is_too_dear(count: int) -> bool:
            costs = [self._ledger.cost(each.point, "confirm", count) for each in alive]
            slack = _SLACK * (count <= self._options.confirm)
            return not self._ledger.fits(total_cost(costs), slack)

        if not (self._ledger.is_limited and alive and is_too_dear(wanted)):
            return wanted
        return bisect_left(range(1, wanted), True, key=is_too_dear)

    def _measure(self, alive: Sequence[Fixed], examples: int) -> dict[str, Records]:
        """Their records on the first so many examples, but for those that fail."""
        problems = self._workload.problems["confirm"][:examples]
        for each in alive:
            self._scheduler.order(each, each.point, problems, account=each.name)
        self._drain()
        found = {e.point.config: self._scheduler.stored_records(e.point, problems) for e in alive}
        return {config: own for config, own in found.items() if len(own) == examples > 0}

    def _fixed(self, finalists: Sequence[Trial]) -> list[Fixed]:
        return [*(Fixed(f"trial {t.number}", t.point) for t in finalists), *self._baselines]
