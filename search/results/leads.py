"""Tests whether one setting is better than another, on the examples that both have."""

import math
from collections.abc import Mapping

from search.stats.intervals import TAIL, paired_difference, paired_ratio
from search.stats.metrics import Metric, Records, decoded_alike


def beats(weights: Mapping[Metric, float], own: Records, other: Records, rivals: int) -> bool:
    """Say whether `own` is shown to be better on one of the metrics, and worse on none.

    The confidence is 95% over all pairs of so many `rivals`.
    """
    tail = TAIL / max(math.comb(rivals, 2), 1)
    sides = [side(metric, own, other, tail) for metric in weights]
    return (
        max(sides) > 0
        and min(sides) >= 0
        and not (decoded_alike(own, other) and _is_near(own, other, weights))
    )


def _is_near(own: Records, other: Records, metrics: Mapping[Metric, float]) -> bool:
    """Say whether two settings differ by no more than speeds are known to."""
    return all(abs(math.log(paired_ratio(m, own, other).value)) < 0.05 for m in metrics if m.timed)


def side(metric: Metric, own: Records, other: Records, tail: float = TAIL) -> int:
    """Return 1 if the paired interval shows `own` to be better, -1 if worse, and otherwise 0."""
    compare, even = (paired_difference, 0) if metric.is_score else (paired_ratio, 1)
    gap = compare(metric, own, other, tail)
    return ((gap.low > even) - (gap.high < even)) * (1 if metric.maximise else -1)
