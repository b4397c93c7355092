"""A simulated table of decodes on the paper's space, with LLaDA-like accuracies. No model ran."""

from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy.special import ndtri

_AXES: dict[str, list[object]] = {
    "topology": ["brent_kung", "kogge_stone", "sklansky"],
    "cache_strategy": ["dfs", "bfs", "level", "index"],
    "remask_ratio": [0.1, 0.5, 0.9],
    "block_size": [4, 8, 16],
    "merge_steps": [0.25, 0.5, 0.75],
    "threshold": [0.5, 0.7, 0.9],
}
_ACCURACY = (0.40, 0.63)


def simulated_decodes(seed: int = 0, examples: int = 256) -> pd.DataFrame:
    """Make up a table of decodes.

    Axes act singly and in pairs, and slower settings tend to be more accurate.
    """
    rng = np.random.default_rng(seed)
    sizes = [len(values) for values in _AXES.values()]
    grid = np.array(list(product(*map(range, sizes))))

    def surface(count: int) -> np.ndarray:
        """Draw smooth random functions of the settings, each of variance 1: [setting, count]."""
        total = sum(rng.standard_normal((n, count))[grid[:, a]] for a, n in enumerate(sizes))
        for a, b in combinations(range(len(sizes)), 2):
            total = (
                total
                + 0.35 * rng.standard_normal((sizes[a], sizes[b], count))[grid[:, a], grid[:, b]]
            )
        return np.asarray((total - np.mean(total, 0)) / np.std(total, 0))

    effort, merit = surface(2).T
    quality = 0.7 * effort + 0.7 * merit
    accuracy = np.interp(quality, (quality.min(), quality.max()), _ACCURACY)
    # A question is hard for all settings, for similar ones, or by chance for one.
    shape = (len(grid), examples)
    common = rng.permutation(ndtri((np.arange(examples) + 0.5) / examples))
    difficulty = (
        0.7**0.5 * common + 0.15**0.5 * surface(examples) + 0.15**0.5 * rng.standard_normal(shape)
    )
    tokens = np.round(rng.lognormal(5, 0.3, examples) * rng.lognormal(0, 0.15, shape))
    seconds = (
        3 * np.exp(0.3 * effort)[:, None] * (tokens / 150) ** 0.5 * rng.lognormal(0, 0.1, shape)
    )

    settings = pd.DataFrame(product(*_AXES.values()), columns=list(_AXES))
    return settings.loc[settings.index.repeat(examples)].assign(
        sampler="scan",
        example=np.tile(np.arange(examples), len(grid)),
        correct=(difficulty < ndtri(accuracy)[:, None]).ravel(),
        tokens=tokens.ravel(),
        seconds=seconds.ravel(),
    )
