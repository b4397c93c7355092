"""Pareto frontiers, and choosing a few points that cover one well."""

from collections.abc import Sequence

import moocore
import numpy as np
from numpy.typing import NDArray

from search.stats.metrics import Floats, Metric


def as_gains(values: Floats, objectives: Sequence[Metric]) -> Floats:
    """Values [..., objective] turned so that more is better and 0 is worthless."""
    columns = zip(objectives, np.moveaxis(values, -1, 0), strict=True)
    return np.stack([metric.suited_to(column).gain(column) for metric, column in columns], -1)


def on_frontier(gains: Floats) -> NDArray[np.bool_]:
    """Which rows of [point, objective] no other row beats. Equal rows are all kept."""
    if gains.shape[1] == 1 or not len(gains):
        return np.asarray(gains[:, 0] == gains.max(initial=-np.inf))
    return np.asarray(moocore.is_nondominated(gains, maximise=True, keep_weakly=True))


def rays(sets: int, count: int, objectives: int, rng: np.random.Generator) -> Floats:
    """[sets, count, objective] directions from the origin, uniform over the positive ones."""
    if objectives == 1:
        return np.ones((sets, 1, 1))
    if objectives == 2:  # evenly spread angles are far less noisy than random ones
        angles = (np.arange(count) + rng.random((sets, count))) / count * np.pi / 2
        return np.stack([np.cos(angles), np.sin(angles)], -1)
    directions = np.abs(rng.standard_normal((sets, count, objectives)))
    return np.asarray(directions / np.linalg.norm(directions, axis=-1, keepdims=True))


def reach(gains: Floats, directions: Floats) -> Floats:
    """Hypervolume as a sum: it is proportional to the mean, over rays, of the furthest reach.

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
    """From gains [draw, point, objective], each point's reach: [point, draw * direction]."""
    count, points, objectives = draws.shape
    scaled = draws / np.maximum(draws.mean(0).max(0), 1e-12)
    by_point = scaled.transpose(1, 0, 2)[:, :, None]
    return reach(by_point, rays(count, directions, objectives, rng)).reshape(points, -1)


def best_subset(
    covered: Floats, limit: int, least_gain: float = 0.0, chosen: Sequence[int] = ()
) -> list[int]:
    """Adds to `chosen` the rows that raise the hypervolume most, while the rise is worth having."""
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
