"""95% intervals, for one configuration and for a pair that saw the same examples.

They are over examples or, for a quantity that was timed, over the batches that were timed.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from search.stats.batches import Groups, effective_count, timed_groups, variance
from search.stats.metrics import Floats, Metric, Records

_Z = float(ndtri(0.975))


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float
    """The bounds are NaN where there is too little to say."""


def interval(metric: Metric, records: Records) -> Interval:
    value = metric.value(records)
    if metric.is_peak:
        return Interval(value, value, value)
    if metric.is_share:
        return _wilson(value, len(records))
    groups = _groups(metric, records)
    return _around_ratio(value, _log_influence(metric, records), groups, groups)


def paired_ratio(metric: Metric, records: Records, baseline: Records) -> Interval:
    """The metric as a multiple of the baseline's."""
    reference = metric.value(baseline)
    if not reference:
        return Interval(np.nan, np.nan, np.nan)
    influence = _log_influence(metric, records) - _log_influence(metric, baseline)
    groups = _groups(metric, records), _groups(metric, baseline)
    return _around_ratio(metric.value(records) / reference, influence, *groups)


def paired_difference(metric: Metric, records: Records, baseline: Records) -> Interval:
    """A share minus the baseline's, by Bonett and Price's adjustment of the Wald interval.

    It adds one example won and one lost, so that few disagreements do not pass for certainty.
    """
    differences = metric.terms(records)[0] - metric.terms(baseline)[0]
    adjusted = np.append(differences, [1.0, -1.0])
    margin = _Z * adjusted.std() / np.sqrt(len(adjusted))
    value, centre = float(differences.mean()), float(adjusted.mean())
    low, high = min(centre - margin, value), max(centre + margin, value)
    return Interval(value, max(low, -1.0), min(high, 1.0))


def examples_to_settle(difference: Interval, bar: float, examples: int) -> int | None:
    """How many examples would bring the interval clear of `bar`, if the estimate held."""
    gap = abs(difference.value - bar)
    if gap < 1e-9:
        return None
    reach = (
        difference.value - difference.low
        if difference.value > bar
        else difference.high - difference.value
    )
    return max(examples + 1, int(np.ceil(examples * (reach / gap) ** 2)))


def _wilson(share: float, count: int) -> Interval:
    pull = _Z**2 / count
    centre = (share + pull / 2) / (1 + pull)
    margin = _Z * float(np.sqrt(share * (1 - share) / count + pull / (4 * count))) / (1 + pull)
    low, high = max(centre - margin, 0.0), min(centre + margin, 1.0)
    return Interval(share, min(low, share), max(high, share))


def _log_influence(metric: Metric, records: Records) -> Floats:
    """How far each example moves the logarithm of total over total (the delta method)."""
    top, bottom = metric.terms(records)
    if not top.any():
        return np.zeros(len(top))
    influence: Floats = top / top.mean() - bottom / bottom.mean()
    return influence


def _groups(metric: Metric, records: Records) -> Groups:
    return timed_groups(records) if metric.timed else np.arange(len(records))


def _around_ratio(value: float, influence: Floats, first: Groups, second: Groups) -> Interval:
    count = min(effective_count(first), effective_count(second))
    if count < 2:
        return Interval(value, np.nan, np.nan)
    error = np.sqrt(variance(influence, first, second))
    factor = float(np.exp(stdtrit(count - 1, 0.975) * error))
    return Interval(value, value / factor, value * factor)
