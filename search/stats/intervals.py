"""95% intervals, for one configuration and for a pair that saw the same examples.

They are over examples or, for a quantity that was timed, over the batches that were timed.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, ndtr, ndtri, stdtrit

from search.stats.batches import Groups, effective_count, timed_groups, variance
from search.stats.metrics import Floats, Metric, Records, is_timed

TAIL = 0.025
"""The chance that the truth is beyond one given end. A comparison among many may ask for less."""
Z = float(ndtri(1 - TAIL))


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float
    """The bounds are NaN where there is too little to say."""

    def inverted(self) -> "Interval":
        return Interval(1 / self.value, 1 / self.high, 1 / self.low)


def interval(metric: Metric, records: Records) -> Interval:
    records = metric.measured(records)
    value = metric.value(records)
    if metric.is_peak or np.isnan(value):
        return Interval(value, value, value)
    if metric.corpus:
        return _percentiles(value, metric.corpus.draws(records), len(records))
    if metric.quantile:
        return _around_quantile(value, metric.quantile, metric.terms(records)[0], records)
    if (metric := metric.seen_in(records)).is_graded:
        scores = _weighted_terms(metric, metric.terms(records)[0], records)
        limits = (0.0, 1.0) if metric.is_share else (-np.inf, np.inf)
        return padded_t(scores, (scores.min(), scores.max()), limits)
    if metric.is_share:
        return wilson(value, metric.effective_count(records))
    return ratio_interval(metric, records)


def ratio_interval(metric: Metric, records: Records, tail: float = TAIL) -> Interval:
    """Return the interval of a metric that is one total over another, as a speed is."""
    records = metric.measured(records)
    if np.isnan(value := metric.value(records)):
        return Interval(value, value, value)
    groups = groups_of(metric, records)
    return _around_ratio(value, log_influence(metric, records), groups, groups, tail)


def paired_ratio(
    metric: Metric, records: Records, baseline: Records, tail: float = TAIL
) -> Interval:
    """Return the metric as a multiple of the baseline's, on the examples that both have for it."""
    shared = min(len(records), len(baseline))
    records, baseline = records[:shared], baseline[:shared]
    if metric.timed:
        both = is_timed(records) & is_timed(baseline)
        records, baseline = records[both], baseline[both]
    reference = metric.value(baseline)
    if not reference or not len(records):
        return Interval(np.nan, np.nan, np.nan)
    influence = log_influence(metric, records) - log_influence(metric, baseline)
    groups = groups_of(metric, records), groups_of(metric, baseline)
    return _around_ratio(metric.value(records) / reference, influence, *groups, tail)


def speedup(speed: Metric, records: Records, baseline: Records) -> Interval:
    """Return how many times as fast as the baseline a setting is, by speed or by time."""
    ratio = paired_ratio(speed, records, baseline)
    return ratio if speed.maximise else ratio.inverted()


def paired_difference(
    metric: Metric, records: Records, baseline: Records, tail: float = TAIL
) -> Interval:
    """Return a score minus the baseline's, on the examples that both have."""
    shared = min(len(records), len(baseline))
    records, baseline = records[:shared], baseline[:shared]
    if metric.corpus:
        draws = metric.corpus.draws(records) - metric.corpus.draws(baseline)
        return _percentiles(metric.value(records) - metric.value(baseline), draws, shared, tail)
    reference = metric.terms(baseline)[0]
    differences = metric.terms(records)[0] - reference
    if np.isnan(mean := float(differences.mean())):
        return Interval(mean, mean, mean)
    if (metric := metric.seen_in(records, baseline)).is_graded:
        # Outputs that happen to agree on every example so far may yet differ on the next.
        differences = _weighted_terms(metric, differences, records, baseline)
        swing = max(np.abs(differences).max(), _weighted_terms(metric, reference, baseline).std())
        limit = 1.0 if metric.is_share else np.inf
        return padded_t(differences, (-swing, swing), (-limit, limit), tail)
    count = min(map(metric.effective_count, (records, baseline)))
    return adjusted_wald(mean, mean**2 + float(differences.var()) * count / shared, count, tail)


def _weighted_terms(metric: Metric, terms: Floats, *compared: Records) -> Floats:
    """Leave out the pseudo-values of examples that all skipped, and keep the standard error."""
    counted = np.any([metric.weights(own) for own in compared], 0) if metric.weights else np.True_
    if counted.all():
        return terms
    return np.asarray(terms.mean() + (terms[counted] - terms.mean()) * counted.mean())


def _percentiles(value: float, draws: Floats, examples: int, tail: float = TAIL) -> Interval:
    """Return the percentile interval of bootstrap draws, widened to hold the estimate."""
    draws = draws[~np.isnan(draws)]
    if examples < 2 or not len(draws) or np.isnan(value):
        return Interval(value, np.nan, np.nan)
    # The bootstrap's spread is too small on few examples, as the normal's is beside Student's.
    usual = stdtrit(examples - 1, 1 - TAIL)
    share = float(ndtr(-np.sqrt(examples / (examples - 1)) * usual))
    # There are too few draws to read a smaller tail from them.
    stretch = stdtrit(examples - 1, 1 - tail) / usual
    ends = np.quantile(draws, [share, 1 - share])
    low, high = (ends + (stretch - 1) * (ends - value)).tolist()
    return Interval(value, min(low, value), max(high, value))


def adjusted_wald(
    difference: float, disagreement: float, count: float, tail: float = TAIL
) -> Interval:
    """Bonett and Price's interval, from the mean and mean square of paired differences.

    It adds one example won and one lost, so that few disagreements do not pass for certainty.
    """
    padded = count + 2
    centre = difference * count / padded
    error = np.sqrt(((disagreement * count + 2) / padded - centre**2) / padded)
    margin = float(ndtri(1 - tail) * error)
    low, high = min(centre - margin, difference), max(centre + margin, difference)
    return Interval(difference, max(low, -1.0), min(high, 1.0))


def padded_t(
    values: Floats, padding: tuple[float, float], limits: tuple[float, float], tail: float = TAIL
) -> Interval:
    """Student's interval for a mean, with one more example at each extreme.

    As in `adjusted_wald`, those keep its coverage where a few examples carry most of the spread.
    """
    mean = float(values.mean())
    if len(values) < 2:
        return Interval(mean, np.nan, np.nan)
    padded = np.append(values, padding)
    margin = stdtrit(len(values) - 1, 1 - tail) * padded.std(ddof=1) / np.sqrt(len(padded))
    low, high = np.clip(padded.mean() + np.array([-margin, margin]), *limits).tolist()
    return Interval(mean, min(low, mean), max(high, mean))


def wilson(share: float, count: float) -> Interval:
    pull = Z**2 / count
    centre = (share + pull / 2) / (1 + pull)
    margin = Z * float(np.sqrt(share * (1 - share) / count + pull / (4 * count))) / (1 + pull)
    low, high = max(centre - margin, 0.0), min(centre + margin, 1.0)
    return Interval(share, min(low, share), max(high, share))


def log_influence(metric: Metric, records: Records) -> Floats:
    """Return how far each example moves the logarithm of total over total (the delta method)."""
    top, bottom = metric.terms(records)
    if not top.any():
        return np.zeros(len(top))
    influence: Floats = top / top.mean() - bottom / bottom.mean()
    return influence


def groups_of(metric: Metric, records: Records) -> Groups:
    return timed_groups(records) if metric.timed else np.arange(len(records))


def _around_quantile(value: float, quantile: float, values: Floats, records: Records) -> Interval:
    """Return the order statistics that enclose a quantile, counting each timed batch once.

    Nothing is assumed about the tail, so the 95th percentile needs 72 batches for an interval.
    """
    # Rows share a value where they waited for one batch, but each request to a server has its own.
    pairs = np.column_stack([timed_groups(records), values])
    count = int(effective_count(np.unique(pairs, axis=0, return_inverse=True)[1].ravel()))
    below = bdtr(np.arange(count), count, quantile)
    low, high = np.searchsorted(below, [TAIL, 1 - TAIL])
    if high == count:
        return Interval(value, np.nan, np.nan)
    ends = np.quantile(values, [low / count, (high + 1) / count], method="inverted_cdf")
    return Interval(value, *ends.tolist())


def _around_ratio(
    value: float, influence: Floats, first: Groups, second: Groups, tail: float = TAIL
) -> Interval:
    count = min(effective_count(first), effective_count(second))
    if count < 2:
        return Interval(value, np.nan, np.nan)
    error = np.sqrt(variance(influence, first, second))
    factor = float(np.exp(stdtrit(count - 1, 1 - tail) * error))
    return Interval(value, value / factor, value * factor)
