"""Pareto frontiers, and choosing a few points that cover one well."""

from collections.abc import Sequence

import moocore
import numpy as np
from numpy.typing import NDArray

from search.metrics import Floats, Metric

_NEGLIGIBLE_GAIN = 2e-5


def as_gains(values: Floats, objectives: Sequence[Metric]) -> Floats:
    """Values [..., objective] turned so that more is better and 0 is worthless."""
    maximised = np.array([metric.maximise for metric in objectives])
    return np.where(maximised, values, 1 / np.maximum(values, 1e-12))


def on_frontier(gains: Floats) -> NDArray[np.bool_]:
    """Which rows of [point, objective] no other row beats. Equal rows are all kept."""
    if gains.shape[1] == 1 or not len(gains):
        return np.asarray(gains[:, 0] == gains.max(initial=-np.inf))
    return np.asarray(moocore.is_nondominated(gains, maximise=True, keep_weakly=True))


def coverage(draws: Floats, directions: int, rng: np.random.Generator) -> Floats:
    """Hypervolume as a sum: how far each point reaches along rays from the origin.

    `draws` is [draw, point, objective]; the result is [point, draw * direction]. A set's expected
    hypervolume is proportional to the mean, over the columns, of the largest entry in its rows.
    """
    count, _, objectives = draws.shape
    scaled = draws / np.maximum(draws.mean(0).max(0), 1e-12)
    if objectives == 2:  # evenly spread angles are far less noisy than random ones
        shares = (np.arange(directions) + rng.random((count, directions))) / directions
        rays = np.stack([np.cos(shares * np.pi / 2), np.sin(shares * np.pi / 2)], -1)
    else:
        rays = np.abs(rng.standard_normal((count, directions, objectives)))
        rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    by_point = scaled.transpose(1, 0, 2)[:, :, None]  # [point, draw, 1, objective]
    reach = by_point[..., 0] / rays[..., 0]
    for objective in range(1, objectives):
        np.minimum(reach, by_point[..., objective] / rays[..., objective], out=reach)
    covered: Floats = (reach**objectives).reshape(len(reach), -1)
    return covered


def best_subset(covered: Floats, limit: int, chosen: Sequence[int] = ()) -> list[int]:
    """Adds to `chosen` the rows that raise the hypervolume most, while any raises it at all."""
    chosen = list(chosen)
    reached = covered[chosen].max(0, initial=0.0)
    while len(chosen) < min(limit, len(covered)):
        gains = np.maximum(covered - reached, 0).mean(1)
        best = int(gains.argmax())
        if gains[best] <= _NEGLIGIBLE_GAIN * reached.mean():
            break
        chosen.append(best)
        reached = np.maximum(reached, covered[best])
    return chosen
