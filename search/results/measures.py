"""One setting's row of results: each metric with its interval, and its comparisons."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from dashboards.terms import Role
from search.stats.intervals import Interval, interval, paired_difference, paired_ratio
from search.stats.metrics import METRICS, Metric, Records

Row = dict[str, Any]


def measured_row(
    role: Role,
    records: Records,
    metrics: Sequence[Metric],
    reference: Records | None,
    widening: float = 1.0,
) -> Row:
    """A setting's metrics with their intervals, and its comparisons with the `reference`."""
    row = measures(records, metrics, reference, widening)
    return without_timings(row, metrics) if role is Role.BOUND else row


def measures(
    records: Records, metrics: Collection[Metric], reference: Records | None, widening: float = 1.0
) -> Row:
    row: Row = {"examples": len(records)}
    for metric in metrics:
        span = interval(metric, records).widened(widening, *_range(metric))
        row |= with_bounds(metric.name, span)
    if reference is None:
        return row
    shared = min(len(records), len(reference))
    pair = records[:shared], reference[:shared]
    speedup = paired_ratio(METRICS["tokens_per_second"], *pair).widened(widening)
    is_itself = records is reference  # and so leaves no doubt
    row |= with_bounds("speedup", Interval(1.0, 1.0, 1.0) if is_itself else speedup)
    for score in (metric for metric in metrics if metric.field):
        difference = Interval(0.0, 0.0, 0.0) if is_itself else paired_difference(score, *pair)
        row |= with_bounds(score.difference.name, difference.widened(widening, least=-np.inf))
    return row


def without_timings(row: Row, metrics: Sequence[Metric]) -> Row:
    """Blank a bound's time and memory, which include its reference run."""
    timed = ["speedup", *(metric.name for metric in metrics if metric.timed)]
    columns = {form.format(n) for n in timed for form in ("{}", "{}_low", "{}_high", "search_{}")}
    return {name: np.nan if name in columns else value for name, value in row.items()}


def _range(metric: Metric) -> tuple[float, float]:
    if metric.is_share:
        return 0, 1
    return -np.inf if metric.is_score else 0, np.inf


def with_bounds(name: str, span: Interval) -> Row:
    return {name: span.value, f"{name}_low": span.low, f"{name}_high": span.high}
