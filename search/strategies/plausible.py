"""Draws what some measured settings may truly score, from their intervals."""

from collections.abc import Sequence

import numpy as np

from search.stats.constraints import Constraint
from search.stats.intervals import Interval, Z, interval, paired_difference, paired_ratio
from search.stats.metrics import Floats, Metric, Records
from search.stats.pareto import Span, gains_within
from search.strategies.trial import Goal

Paired = tuple[Records, Records | None]
"""A setting's records, and the baseline's on the same examples."""
_UNKNOWN_SPREAD = 0.1  # as a share of the value, where too few batches give no interval


def plausible_gains(
    goal: Goal,
    measured: Sequence[Paired],
    count: int,
    rng: np.random.Generator,
    span: Span | None = None,
) -> Floats:
    """Return gains [draw, setting, objective]. A draw that breaks a constraint gains nothing."""

    def draw(spans: Sequence[Interval]) -> Floats:
        value, low, high = np.array([[s.value, s.low, s.high] for s in spans]).T
        spread = np.where(np.isnan(low), _UNKNOWN_SPREAD * value, (high - low) / (2 * Z))
        return np.asarray(value + spread * rng.standard_normal((count, len(spans))))

    drawn = {m.name: draw([interval(m, own) for own, _ in measured]) for m in goal.objectives}
    objectives = [metric.seen_in(*(own for own, _ in measured)) for metric in goal.objectives]
    values = np.stack([_possible(m, drawn[m.name]) for m in objectives], -1)
    gains = gains_within(values, objectives, span)
    gains = goal.blended(gains, gains.mean(0).max(0))
    for constraint in goal.constraints:
        if constraint.is_relative and measured[0][1] is None:
            continue
        bounded = None if constraint.is_relative else drawn.get(constraint.metric.name)
        if bounded is None:
            bounded = draw([_interval(constraint, *pair) for pair in measured])
        gains[(bounded < constraint.low) | (bounded > constraint.high)] = 0
    return gains


def _possible(metric: Metric, draws: Floats) -> Floats:
    """Bring normal draws back within the values that the metric can take."""
    if metric.is_score and not metric.is_share:
        return draws
    return np.clip(draws, np.abs(draws.mean(0)) / 4, 1 if metric.is_share else None)


def _interval(constraint: Constraint, records: Records, baseline: Records | None) -> Interval:
    if not constraint.is_relative or baseline is None:
        return interval(constraint.metric, records)
    compare = paired_difference if constraint.metric.is_score else paired_ratio
    return compare(constraint.metric, records, baseline)
