"""A one-sided test of a mean that may be repeated as examples arrive, at a fixed total error.

The test is taken at set counts of examples, called looks. They follow from the horizon, which is
the number of examples that the task has, so a later launch can go on where an earlier one stopped.
By look n, the test has spent this share of its error (Lan and DeMets 1983):

    (1 - e) * (n / horizon)^3 + e * log(1 + n / 32) / log(1 + horizon / 32)

The first term keeps most of the error for the last looks, where close cases are decided. The second
lets a clear case end early, however large the task is.

The statistic is the score statistic for the mean of a bounded variable. It is Wilson's for answers
that are right or wrong, and Tango's for their paired differences.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from search.stats.metrics import Floats

FIRST_LOOK = 32
_EARLY_SHARE = 0.08
_GRID_POINTS = 201
_LARGEST_STATISTIC = 12.0


@dataclass(frozen=True)
class Sample:
    """One value for each example, and the range within which further values will lie."""

    values: Floats
    lowest: float
    highest: float

    def first(self, count: int | None) -> "Sample":
        return Sample(self.values[:count], self.lowest, self.highest)

    def statistic(self, limit: float) -> float:
        """Return how many standard errors the mean lies above `limit`.

        The variance is that of the maximum-likelihood distribution whose mean is `limit`. That
        distribution may put weight on the lowest or highest possible value even if no example has
        it, so a few examples that all agree do not give a variance of zero.
        """
        excess = float(self.values.mean()) - limit
        if abs(excess) < 1e-12:
            return 0.0
        sign = math.copysign(1, excess)
        distance = limit - self.lowest if excess > 0 else self.highest - limit
        if distance <= 0:
            return sign * math.inf
        # With t the Lagrange multiplier of the constraint on the mean, z^2 = n * t * excess.
        gaps = sign * (self.values - limit)

        def slope(multiplier: float) -> float:
            return float((gaps / (1 + multiplier * gaps)).sum())

        most = (1 - 1e-9) / distance
        multiplier = most if slope(most) >= 0 else brentq(slope, 0, most)
        return sign * math.sqrt(len(gaps) * multiplier * abs(excess))

    def lower_bound(self, critical_value: float) -> float:
        """Return the highest limit that the mean is shown to exceed, at this critical value."""
        least, mean = self.lowest + 1e-9, float(self.values.mean())
        if mean <= least or self.statistic(least) <= critical_value:
            return self.lowest
        return float(brentq(lambda limit: self.statistic(limit) - critical_value, least, mean))


def looks(horizon: int, added: Collection[int] = ()) -> tuple[int, ...]:
    """List the counts at which the test is taken: 32, 64, 96, 128, 192, 256 and so on.

    `added` are further counts, at which a launch had to stop.
    """
    doubled = (FIRST_LOOK * 2**power for power in range(horizon.bit_length()))
    usual = {n for count in doubled for n in (count, 3 * count) if n < 0.9 * horizon}
    return tuple(sorted({*usual, *(n for n in added if 0 < n < horizon), horizon}))


@cache
def critical_values(counts: tuple[int, ...], error: float) -> dict[int, float]:
    """Return the statistic that each look must reach. The last of `counts` is the horizon.

    It follows the density of the running sum among the tests that have not yet ended, by numerical
    integration (Armitage, McPherson and Rowe 1969).
    """
    found, before, spent = {}, 0, 0.0
    sums, masses = np.zeros(1), np.ones(1)
    for count in counts:
        allowed = error * _share_spent(count, counts[-1]) - spent
        step, scale = math.sqrt(count - before), math.sqrt(count)
        found[count] = _crossed_with_chance(allowed, sums / scale, masses, step / scale)
        edges = np.linspace(-6, found[count], _GRID_POINTS) * scale
        masses = np.diff(ndtr((edges[:, None] - sums) / step) @ masses)
        sums, before, spent = (edges[1:] + edges[:-1]) / 2, count, spent + allowed
    return found


def _crossed_with_chance(chance: float, centres: Floats, masses: Floats, spread: float) -> float:
    """Find the value above which a mixture of normal distributions has this much mass."""

    def surplus(value: float) -> float:
        return float(masses @ ndtr((centres - value) / spread)) - chance

    if surplus(_LARGEST_STATISTIC) >= 0:
        return _LARGEST_STATISTIC
    return float(brentq(surplus, -1, _LARGEST_STATISTIC))


def _share_spent(count: int, horizon: int) -> float:
    early = math.log1p(count / FIRST_LOOK) / math.log1p(horizon / FIRST_LOOK)
    return (1 - _EARLY_SHARE) * (count / horizon) ** 3 + _EARLY_SHARE * early
