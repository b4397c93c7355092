"""A drop-the-losers design: the schedule of a sequential confirmation, and its intervals.

Contenders are looked at after a quarter, a half and all of `confirm` examples. At each look at most
half go on, and at most two after the last. Those then get all the decodes that are left.

The survivors were chosen on part of the data that they are reported on, which flatters them. So
every interval is widened by c / 1.96, where c is the 95th percentile of the largest final z-score
when all contenders lie on the rule's boundary, are independent, and the luckiest are kept at each
look. That is the worst case, so at most 5% of runs say of any contender falsely that it holds.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from search.stats.intervals import Z

_FINAL_CONTENDERS = 2
_FIRST_LOOK = 32
_DRAWS = 20_000


def looks(confirm: int, batch: int = 1) -> list[int]:
    """The counts of examples at which contenders may be dropped."""
    early = (math.ceil(max(confirm / part, _FIRST_LOOK) / batch) * batch for part in (4, 2))
    return sorted({*(count for count in early if count < confirm), confirm})


def most_kept(contenders: int, is_last_look: bool) -> int:
    """How many of one frontier's contenders may go on from a look."""
    return _FINAL_CONTENDERS if is_last_look else max(math.ceil(contenders / 2), _FINAL_CONTENDERS)


def planned_counts(contenders: int, frontiers: int, confirm: int, has_baseline: bool) -> list[int]:
    """The examples that the contenders end with, if as many as may go on do."""
    counts, alive = [], math.ceil(contenders / frontiers)
    total = (alive * frontiers + has_baseline) * confirm
    for look in looks(confirm):
        kept = min(alive, most_kept(alive, look == confirm))
        counts += [look] * (alive - kept) * frontiers
        alive = kept
    return (
        counts + [(total - sum(counts)) // (alive * frontiers + has_baseline)] * alive * frontiers
    )


def screening_factor(counts: Sequence[int]) -> float:
    """How much wider the intervals are, given the examples that each contender ended with."""
    return _factor(tuple(sorted(counts))) if len(counts) > 1 else 1.0


@cache
def _factor(counts: tuple[int, ...]) -> float:
    rng, sums, before = np.random.default_rng(0), np.zeros((_DRAWS, len(counts))), 0
    for count in sorted(set(counts)):
        alive = sum(reached >= count for reached in counts)
        sums = np.sort(sums, 1)[:, -alive:]
        sums += math.sqrt(count - before) * rng.standard_normal(sums.shape)
        before = count
    return max(float(np.quantile(sums.max(1), 0.95)) / math.sqrt(before) / Z, 1.0)
