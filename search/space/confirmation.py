"""How many unseen examples confirmation gives each setting, for a task of a given size."""

import math
from dataclasses import dataclass, replace
from typing import Self

from search.space.sections import DEFAULT_CONFIRM, SearchSection
from search.stats.sequential import FIRST_LOOK

LONGEST_HORIZON = 10_000
"""A rule is tested on at most so many examples, however large the task is."""
TURNS_OF_A_SERVER = 4
"""Settings that need restarts are timed in so many turns each, even if speeds seem known.

With fewer, a slow minute or an unlucky start would pass for a setting's own speed.
"""
_FEWEST_TIMED_BATCHES = 8


@dataclass(frozen=True)
class ConfirmationSize:
    horizon: int
    """The unseen examples that the task has."""
    most: int
    """The most that one setting gets, while the rule is being tested on it."""
    common: int
    """Those that every finalist and baseline gets."""
    first_timed: int
    """Those that are timed before the precision of the speeds is first checked."""
    ends_with_timing: bool = False
    """Whether the common examples end early, as soon as the speeds are known."""
    reported: int = 0
    """In a matrix, the further examples on which the chosen settings are measured for its table."""

    @classmethod
    def of(
        cls,
        options: SearchSection,
        horizon: int,
        has_test: bool,
        is_rule_written: bool,
        examples_per_batch: int = 1,
        has_restarts: bool = False,
    ) -> Self:
        """`has_test` says whether the rule has a limit to test, and not only weights."""
        if options.confirm == "auto":
            common = min(DEFAULT_CONFIRM, horizon)
            most = horizon if has_test and is_rule_written else common
        else:
            common = most = options.confirm
        if is_aimed := has_test and options.aim == "select":
            common = min(common, DEFAULT_CONFIRM)
        if has_restarts:
            turn = math.ceil(common / TURNS_OF_A_SERVER / examples_per_batch) * examples_per_batch
            return cls(horizon, most, common, min(turn, common))
        batches = max(math.ceil(FIRST_LOOK / examples_per_batch), _FEWEST_TIMED_BATCHES)
        return cls(horizon, most, common, min(batches * examples_per_batch, common), is_aimed)

    def with_report(self) -> Self:
        """Add the examples for a matrix's table: as many as every finalist is confirmed on."""
        return replace(self, reported=self.common)

    @property
    def least(self) -> int:
        """The fewest examples with which a finalist may end."""
        return self.first_timed if self.ends_with_timing else self.common
