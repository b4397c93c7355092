"""Confirmation under `aim: select`: drop the contenders that will not be picked, stage by stage.

It does no I/O. `search.stats.sequential` has the schedule, and says why the intervals hold.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from search.stats.intervals import Z
from search.stats.metrics import Records
from search.stats.pareto import best_subset
from search.stats.sequential import looks, most_kept
from search.strategies.plausible import plausible_gains
from search.strategies.trial import Goal

_DRAWS = 1000
_LEAST_GAIN = 0.01
"""The share of the expected result that a contender must add, to go on."""
Measure = Callable[[Sequence[str], int], Mapping[str, Records]]
"""Gives some configurations' records on so many examples or, if the budget ends, all on fewer.
One that fails is left out."""


@dataclass
class Screening:
    goal: Goal
    groups: Sequence[Sequence[str]]
    """The contenders' configurations. The best of each group is wanted."""
    reference: str | None
    """The first baseline's, which goes as far as any."""
    searched: Mapping[str, Records]
    """Their search records. They help to choose, and enter no reported number."""
    counts: dict[str, int] = field(default_factory=dict)
    """The examples that each has had."""

    def run(self, measure: Measure, confirm: int, total: int, most: int) -> dict[str, int]:
        """Spend up to `total` examples, and at most `most` on one. Returns `counts`."""
        found: Mapping[str, Records] = {}
        for look in looks(confirm, self.goal.batch):
            found = self._measure(measure, look)
            if any(len(records) < look for records in found.values()):  # the budget has ended
                return self.counts
            # Dropping gains nothing while all can have as many examples as the task has.
            if self._reach(total) < most:
                last = min(most, max(total // (4 * len(self.groups)), confirm))
                self.groups = [self._kept(own, found, look == confirm, last) for own in self.groups]
        last = min(self._reach(total), most)
        if any(self.groups) and (last := last - last % self.goal.batch) > confirm:
            self._measure(measure, last)
        return self.counts

    @property
    def _alive(self) -> list[str]:
        configs = [*(config for own in self.groups for config in own), self.reference]
        return list(dict.fromkeys(filter(None, configs)))

    def _reach(self, total: int) -> int:
        """The examples that those alive can each have in all."""
        alive = self._alive
        dropped = sum(count for config, count in self.counts.items() if config not in alive)
        return (total - dropped) // max(len(alive), 1)

    def _measure(self, measure: Measure, examples: int) -> Mapping[str, Records]:
        alive = self._alive
        found = measure(alive, examples)
        self.counts |= {config: len(records) for config, records in found.items()}
        for config in set(alive) - set(found):
            self.counts.pop(config, None)
        self.groups = [[config for config in own if config in found] for own in self.groups]
        self.reference = self.reference if self.reference in found else None
        return found

    def _kept(
        self, own: Sequence[str], found: Mapping[str, Records], is_last: bool, last: int
    ) -> list[str]:
        """The few that give the best expected pick, so a fast risk goes on beside a safer one.

        `last` is about how many examples they will end with.
        """
        if len(own) < 2:
            return list(own)
        baseline = self._pooled(self.reference, found) if self.reference else None
        pairs = []
        for config in own:
            records = self._pooled(config, found)
            pairs.append((records, None if baseline is None else baseline[: len(records)]))
        # Half of a result's worth is that it meets the rule, and half that this can be shown.
        margin, rng = Z * math.sqrt(len(pairs[0][0]) / last), np.random.default_rng(self.goal.seed)
        gains = np.concatenate(
            [plausible_gains(self.goal, pairs, _DRAWS, rng, m) for m in (0, margin)]
        )
        chosen = best_subset(gains[..., 0].T, most_kept(len(own), is_last), _LEAST_GAIN)
        return [own[place] for place in chosen or [0]]

    def _pooled(self, config: str, found: Mapping[str, Records]) -> Records:
        """Its confirmation records, then those of the search, so that any two pair up."""
        searched = self.searched.get(config)
        return found[config] if searched is None else np.concatenate([found[config], searched])
