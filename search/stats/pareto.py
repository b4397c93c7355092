"""Pareto frontiers, and choosing a few points that cover one well."""

from collections.abc import Sequence
from dataclasses import dataclass

import moocore
import numpy as np
from numpy.typing import NDArray

from search.stats.metrics import Floats, Metric


def as_gains(values: Floats, objectives: Sequence[Metric]) -> Floats:
    """Transform values [..., objective] so that more is better and 0 is worthless."""
    columns = zip(objectives, np.moveaxis(values, -1, 0), strict=True)
    return np.stack([metric.suited_to(column).gain(column) for metric, column in columns], -1)


@dataclass(frozen=True)
class Span:
    """The range of a score within which the frontier is sought."""

    metric: Metric
    worst: float
    """The score at which a setting becomes worthless."""

    @classmethod
    def below_best(cls, metric: Metric, scores: Floats, span: float) -> "Span | None":
        """Return the range within `span` of the best score. None stands for the whole range.

        For a score that is no share, `span` is a part of the range of `scores`.
        """
        if span >= 1 or not len(scores):
            return None
        if not (metric := metric.suited_to(scores)).is_share:
            span *= float(np.ptp(scores)) or 1.0
        worst = scores.max() - span if metric.maximise else scores.min() + span
        return None if metric.is_share and not 0 < worst < 1 else cls(metric, float(worst))

    def gain(self, scores: Floats) -> Floats:
        """Return by how much each score is better than the worst. Outside the range it is 0."""
        return np.maximum(scores - self.worst if self.metric.maximise else self.worst - scores, 0)


def first_score(objectives: Sequence[Metric]) -> int | None:
    """Return the place of the objective that a span applies to, if there is a trade-off with it."""
    places = (place for place, metric in enumerate(objectives) if metric.is_score)
    return next(places, None) if objectives[1:] else None


def gains_within(values: Floats, objectives: Sequence[Metric], span: Span | None) -> Floats:
    """Turn values [..., objective] into gains, with the first score counted from the span's end."""
    gains = as_gains(values, objectives)
    if span:
        place = first_score(objectives)
        gains[..., place] = span.gain(values[..., place])
    return gains


def on_frontier(gains: Floats) -> NDArray[np.bool_]:
    """Mark the rows of [point, objective] that no other row beats. Equal rows are all kept."""
    if gains.shape[1] == 1 or not len(gains):
        return np.asarray(gains[:, 0] == gains.max(initial=-np.inf))
    return np.asarray(moocore.is_nondominated(gains, maximise=True, keep_weakly=True))


def rays(sets: int, count: int, objectives: int, rng: np.random.Generator) -> Floats:
    """Draw uniform positive directions from the origin, as [sets, count, objective]."""
    if objectives == 1:
        return np.ones((sets, 1, 1))
    if objectives == 2:  # evenly spread angles are far less noisy than random ones
        angles = (np.arange(count) + rng.random((sets, count))) / count * np.pi / 2
        return np.stack([np.cos(angles), np.sin(angles)], -1)
    directions = np.abs(rng.standard_normal((sets, count, objectives)))
    return np.asarray(directions / np.linalg.norm(directions, axis=-1, keepdims=True))


def reach(gains: Floats, directions: Floats) -> Floats:
    """Return how far each point reaches along each ray.

    Hypervolume grows with the mean furthest reach.

    Both arguments end in the objective's axis, and broadcast over the others.
    """
    objectives = gains.shape[-1]
    powered, scales = (
        (gains**objectives).astype(np.float32),
        (directions**-objectives).astype(np.float32),
    )
    furthest: Floats = powered[..., 0] * scales[..., 0]
    for objective in range(1, objectives):
        np.minimum(furthest, powered[..., objective] * scales[..., objective], out=furthest)
    return furthest


def coverage(draws: Floats, directions: int, rng: np.random.Generator) -> Floats:
    """Return each point's reach [point, draw * direction], from gains [draw, point, objective]."""
    count, points, objectives = draws.shape
    scaled = draws / np.maximum(draws.mean(0).max(0), 1e-12)
    by_point = scaled.transpose(1, 0, 2)[:, :, None]
    return reach(by_point, rays(count, directions, objectives, rng)).reshape(points, -1)


def best_subset(
    covered: Floats, limit: int, least_gain: float = 0.0, chosen: Sequence[int] = ()
) -> list[int]:
    """Add to `chosen` the rows that raise the hypervolume most, while the rise is large enough."""
    chosen = list(chosen)
    reached = covered[chosen].max(0, initial=0.0)
    while len(chosen) < min(limit, len(covered)):
        gains = np.maximum(covered - reached, 0).mean(1)
        best = int(gains.argmax())
        if gains[best] <= least_gain * reached.mean():
            break
        chosen.append(best)
        reached = np.maximum(reached, covered[best])
    return chosen
