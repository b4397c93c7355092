"""The knowledge gradient of the hypervolume: its expected rise for each example spent.

With d objectives, the hypervolume from the origin is proportional to a mean over directions w of
a hypervolume scalarisation (Golovin and Zhang 2020), called a ray's reach here:

    HV ~ E_w[max_x u_w(x)],    u_w(x) = P(x is feasible) * min_j (gain_j(x) / w_j)^d

Taking x from n examples to n' moves its posterior mean m to m + sigma * Z, where Z is standard
normal and sigma^2 is the variance removed. With r_w the best reach of the other measured
candidates, the knowledge gradient (Frazier, Powell and Dayanik 2008) per example is

    KG(x, n') = E_w[E_Z[max(u_w(m + sigma * Z), r_w)] - max(E_Z[u_w(m + sigma * Z)], r_w)]
                / (n' - n)

The second maximum is r_w alone while x is unmeasured, since it cannot yet be returned. Z is a
Latin hypercube of quantiles. The means of other candidates are held fixed, which is an
approximation: see `_INFLATION`.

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
# too little. Inflating every standard deviation makes up for that.
_INFLATION = 1.5


def knowledge_gradients(
    beliefs: Beliefs,
    requested: Floats,
    plans: Sequence[Floats],
    overheads: Floats,
    is_open: NDArray[np.bool_],
    is_measured: NDArray[np.bool_],
    rng: np.random.Generator,
) -> Floats:
    """Compute each candidate's largest KG under any of `plans`, as a share of the hypervolume.

    A plan is an example count for every candidate. Long plans see gains that short ones miss.
    `overheads` are what each costs besides, in examples. `is_measured` marks those that could be
    returned now. Those off the shortlist get -1.
    """
    posteriors = beliefs.posteriors(requested)
    means = np.stack([posterior.mean for posterior in posteriors])  # [M, C]
    variances = np.stack([posterior.variance for posterior in posteriors]) * _INFLATION**2
    unit = np.maximum(beliefs.gains(means, variances)[0].max(0), 1e-12)
    directions = rays(1, _RAYS, len(unit), rng)[0]

    def utility(means: Floats, variances: Floats) -> Floats:
        gains, feasible = beliefs.gains(means, variances)
        return reach((gains / unit)[..., None, :], directions) * feasible[..., None]

    current = utility(means, variances) * is_measured[:, None]  # [C, W]
    second, first = np.partition(np.pad(current, ((1, 0), (0, 0))), -2, 0)[-2:]
    better = np.array([[1 if s.metric.maximise else -1] for s in beliefs.surrogates])
    upper_bound = utility(means + 2 * better * np.sqrt(variances), variances)
    optimism = (upper_bound / np.maximum(first, 1e-12)).max(1)
    # The shortlist is a weighted sample of those whose upper confidence bound takes a ray, since
    # the highest bounds often belong to near copies.
    priority = np.where(
        optimism > 1,
        1 + is_measured + rng.random(len(optimism)) ** (1 / optimism.clip(1, 4)),
        optimism,
    )
    rows = np.argsort(-np.where(is_open, priority, -1))[: min(_SHORTLIST, int(is_open.sum()))]

    rivals = np.where(current[rows] == first, second, first)  # [C, W]
    means, variances, counts = means[:, rows], variances[:, rows], beliefs.counts[rows]
    normals = np.stack([rng.permutation(_QUANTILES) for _ in posteriors])[:, None]  # [M, 1, Z]
    gradient = np.zeros(len(rows))
    for plan in plans:
        pairs = zip(beliefs.surrogates, posteriors, strict=True)
        removed = _INFLATION**2 * np.stack(
            [s.variance_removed(p, rows, plan[rows]) for s, p in pairs]
        )
        left = np.maximum(variances - removed, 1e-12)[..., None]
        outcomes = utility(
            means[..., None] + np.sqrt(removed)[..., None] * normals, left
        )  # [C, Z, W]
        after = np.maximum(outcomes, rivals[:, None]).mean(1)
        before = np.maximum(outcomes.mean(1) * is_measured[rows, None], rivals)
        cost = plan[rows] - counts + overheads[rows]
        gradient = np.maximum(gradient, (after - before).mean(1) / cost)
    gradients = np.full(len(is_open), -1.0)
    gradients[rows] = gradient / max(first.mean(), 1e-12)
    return gradients
