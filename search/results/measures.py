"""One setting's row of results: each metric with its interval, and its comparisons."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from search.stats.intervals import Interval, interval, paired_difference, speedup
from search.stats.metrics import Metric, Records, is_timed
from search.terms import UNSEEN, Role

Row = dict[Any, Any]


def measured_row(
    role: Role,
    records: Records,
    metrics: Sequence[Metric],
    reference: Records | None,
    speed: Metric,
    seen: Sequence[int] = (),
) -> Row:
    """Return a setting's metrics with their intervals, and its comparisons with the `reference`.

    If it was chosen on the examples at the places `seen`, its scores are also given without those.
    """
    row = measures(records, metrics, reference, speed)
    if seen and len(own := without(records, seen)):
        other = own if reference is records else reference
        other = other if other is own or other is None else without(other, seen)
        scores = [metric for metric in metrics if metric.is_score]
        unseen = measures(own, scores, other, speed)
        row |= {UNSEEN + n: v for n, v in unseen.items() if not n.startswith(("speedup", "timed"))}
    return without_timings(row, metrics) if role is Role.BOUND else row


def without(records: Records, places: Sequence[int]) -> Records:
    return np.delete(records, [place for place in places if place < len(records)], 0)


def measures(
    records: Records, metrics: Collection[Metric], reference: Records | None, speed: Metric
) -> Row:
    row: Row = {"examples": len(records), "timed_examples": int(is_timed(records).sum())}
    for metric in metrics:
        row |= with_bounds(metric.name, interval(metric, records))
    if reference is None:
        return row
    is_itself = records is reference  # and so leaves no doubt
    ratio = Interval(1.0, 1.0, 1.0) if is_itself else speedup(speed, records, reference)
    row |= with_bounds("speedup", ratio)
    for score in (metric for metric in metrics if metric.field):
        difference = (
            Interval(0.0, 0.0, 0.0) if is_itself else paired_difference(score, records, reference)
        )
        row |= with_bounds(score.difference.name, difference)
    return row


def without_timings(row: Row, metrics: Sequence[Metric]) -> Row:
    """Blank a bound's time and memory, which include its reference run."""
    timed = ["speedup", *(metric.name for metric in metrics if metric.timed)]
    columns = {form.format(n) for n in timed for form in ("{}", "{}_low", "{}_high", "search_{}")}
    return {name: np.nan if name in columns else value for name, value in row.items()}


def with_bounds(name: str, span: Interval) -> Row:
    return {name: span.value, f"{name}_low": span.low, f"{name}_high": span.high}
