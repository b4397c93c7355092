"""How many examples an interval needs to clear a bar, if the estimates hold.

Each interval is taken again at the larger count. Scaling its width by the root of the count would
overstate the need, since a small run's is mostly adjustment, or Student's t, and those fade faster.
"""

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np
from scipy.special import stdtrit

from search.stats.batches import effective_count
from search.stats.intervals import Interval, Z, adjusted_wald, wilson

LowerBound = Callable[[int], float]
"""The low end of an interval, at a count of examples."""
DEFAULT_MAX_DROP = 0.02
"""The bar of a space that has a baseline and no `select`."""
_MOST_EXAMPLES = 10**9


def examples_to_settle(low: LowerBound, bar: float, examples: int = 0) -> int | None:
    """The fewest examples, above `examples`, that bring `low` up to `bar`. None if none would."""
    counts = range(examples + 1, _MOST_EXAMPLES)
    place = bisect_left(counts, True, key=lambda count: low(count) >= bar)
    return counts[place] if place < len(counts) else None


def share_bound(share: float) -> LowerBound:
    return lambda count: wilson(share, count).low


def difference_bound(difference: float, disagreement: float) -> LowerBound:
    """The bound of a paired difference whose mean square is `disagreement`."""
    return lambda count: adjusted_wald(difference, disagreement, count).low


def disagreement_behind(span: Interval, examples: int) -> float:
    """The mean square from which `adjusted_wald` gave `span`."""
    padded = examples + 2
    centre = span.value * examples / padded
    margin = max(centre - span.low, span.high - centre)  # one end may be cut off at 1
    return max((((margin / Z) ** 2 * padded + centre**2) * padded - 2) / examples, span.value**2)


def mean_bound(span: Interval, examples: int) -> LowerBound:
    """The bound of a graded score, or of its paired difference."""
    spread = (span.value - span.low) / stdtrit(examples - 1, 0.975) * math.sqrt(examples + 2)
    return lambda count: span.value - stdtrit(count - 1, 0.975) * spread / math.sqrt(count + 2)


def rate_bound(span: Interval, examples: int, together: int) -> LowerBound:
    """The bound of a timed rate, whose examples are timed so many `together`."""
    batches = max(effective_count(np.arange(examples) // together), 2)
    spread = math.log(span.value / span.low) / stdtrit(batches - 1, 0.975) * math.sqrt(batches)

    def low(count: int) -> float:
        whole = max(count // together, 2)
        return span.value * math.exp(-stdtrit(whole - 1, 0.975) * spread / math.sqrt(whole))

    return low
