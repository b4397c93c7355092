"""The variance of a mean over examples, some of which were timed together.

Examples that share a timed batch form a group, and groups are taken to be independent. With S_g
the sum of the influences in group g, which holds n_g of the n examples, the jackknife over G groups
gives

    V = (G - 1) / G * sum_g (S_g / (n - n_g))^2

on n^2 / sum_g n_g^2 - 1 degrees of freedom, so that a short last batch counts for less than a whole
one. For groups of one size, these are the usual variance of a mean and G - 1.

Two settings may group the same examples differently, as A and B. The variance of their difference
is then V_A + V_B - V_AB, where AB is the groups' intersections (two-way clustering), and at least
the larger of V_A and V_B. If the groups line up, all of these are equal.
"""

import numpy as np
import scipy
from numpy.typing import NDArray

from search.stats.metrics import Floats, Records

Groups = NDArray[np.intp]
"""Each example's group, numbered from 0 with no gaps."""


def timed_groups(records: Records) -> Groups:
    """Group the examples that a batch links, directly or through their other samples.

    Records with no `batch`, as from a replayed table, count as timed one by one.
    """
    count, samples = records.shape
    examples = np.arange(count)
    if "batch" not in (records.dtype.names or ()):
        return examples
    batches = np.unique(records["batch"].ravel(), return_inverse=True)[1]
    if samples == 1:
        return batches
    nodes = count + int(batches.max()) + 1
    links = (np.ones(len(batches)), (examples.repeat(samples), count + batches))
    graph = scipy.sparse.coo_array(links, shape=(nodes, nodes))
    labels = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    return np.unique(labels[:count], return_inverse=True)[1]


def effective_count(groups: Groups) -> float:
    """Return the number of equal-sized groups that would be as informative as these."""
    return len(groups) ** 2 / float((np.bincount(groups) ** 2).sum())


def variance(influence: Floats, first: Groups, second: Groups) -> float:
    """Return the variance of the mean of `influence`, under two groupings of its values."""
    both = np.unique(first * len(first) + second, return_inverse=True)[1]
    by_first, by_second, by_both = (_jackknife(influence, g) for g in (first, second, both))
    return max(by_first + by_second - by_both, by_first, by_second)


def _jackknife(influence: Floats, groups: Groups) -> float:
    sizes = np.bincount(groups)
    shifts = np.bincount(groups, influence) / (len(groups) - sizes)
    return float(shifts @ shifts) * (len(sizes) - 1) / len(sizes)
