"""What measuring each candidate further is worth: the frontier's expected gain, per example.

Hypervolume is a mean over rays from the origin, and each ray is held by the candidate that reaches
furthest along it. More examples are worth something only if they may hand a ray to another.

Shapes: M surrogates, C candidates, Z outcomes of a measurement, W rays.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from search.stats.metrics import Floats
from search.stats.pareto import rays, reach
from search.strategies.racing.beliefs import Beliefs

_SHORTLIST, _RAYS, _OUTCOMES = 128, 32, 32
_QUANTILES = ndtri((np.arange(_OUTCOMES) + 0.5) / _OUTCOMES)
# Valuing one candidate at a time overlooks what it teaches about its neighbours, and so explores
# too little. Widening every spread makes up for that.
_WIDENING = 1.5


def knowledge_gradients(
    beliefs: Beliefs,
    requested: Floats,
    plans: Sequence[Floats],
    is_open: NDArray[np.bool_],
    is_held: NDArray[np.bool_],
    rng: np.random.Generator,
) -> Floats:
    """For each candidate, its best gain per example under any of `plans`, as a share of the whole.

    A plan is an example count for every candidate. Long plans see gains that short ones miss.
    `is_held` marks those that could be returned now. Closed or hopeless candidates get -1.
    """
    posteriors = beliefs.posteriors(requested)
    means = np.stack([posterior.mean for posterior in posteriors])  # [M, C]
    variances = np.stack([posterior.variance for posterior in posteriors]) * _WIDENING**2
    unit = np.maximum(beliefs.gains(means, variances)[0].max(0), 1e-12)
    directions = rays(1, _RAYS, len(unit), rng)[0]

    def utility(means: Floats, variances: Floats) -> Floats:
        gains, feasible = beliefs.gains(means, variances)
        return reach((gains / unit)[..., None, :], directions) * feasible[..., None]

    held = utility(means, variances) * is_held[:, None]  # [C, W]
    second, first = np.partition(np.pad(held, ((1, 0), (0, 0))), -2, 0)[-2:]
    better = np.array([[1 if s.metric.maximise else -1] for s in beliefs.surrogates])
    at_best = utility(means + 2 * better * np.sqrt(variances), variances)
    hope = (at_best / np.maximum(first, 1e-12)).max(1)
    # Among all that could take a ray, draw lots: the most hopeful are often near copies.
    priority = np.where(
        hope > 1, 1 + is_held + rng.random(len(hope)) ** (1 / hope.clip(1, 4)), hope
    )
    rows = np.argsort(-np.where(is_open, priority, -1))[: min(_SHORTLIST, int(is_open.sum()))]

    rivals = np.where(held[rows] == first, second, first)  # [C, W]
    means, variances, counts = means[:, rows], variances[:, rows], beliefs.counts[rows]
    luck = np.stack([rng.permutation(_QUANTILES) for _ in posteriors])[:, None]  # [M, 1, Z]
    worth = np.zeros(len(rows))
    for plan in plans:
        pairs = zip(beliefs.surrogates, posteriors, strict=True)
        learnt = _WIDENING**2 * np.stack(
            [s.variance_removed(p, rows, plan[rows]) for s, p in pairs]
        )
        left = np.maximum(variances - learnt, 1e-12)[..., None]
        outcomes = utility(means[..., None] + np.sqrt(learnt)[..., None] * luck, left)  # [C, Z, W]
        after = np.maximum(outcomes, rivals[:, None]).mean(1)
        before = np.maximum(outcomes.mean(1) * is_held[rows, None], rivals)
        worth = np.maximum(worth, (after - before).mean(1) / (plan[rows] - counts))
    gradients = np.full(len(is_open), -1.0)
    gradients[rows] = worth / max(first.mean(), 1e-12)
    return gradients
