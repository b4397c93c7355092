"""The sequential test, against closed forms and a seeded simulation."""

import numpy as np
import pytest

from search.stats.intervals import Z, wilson
from search.stats.sequential import Sample, critical_values, looks


@pytest.mark.parametrize(("won", "lost", "count"), [(0, 0, 200), (9, 7, 300), (2, 30, 128)])
def test_the_statistic_of_paired_answers_is_tangos(won, lost, count):
    limit = -0.02
    linear = -won - lost + (2 * count - won + lost) * limit
    constant = -lost * limit * (1 - limit)
    loses = (np.sqrt(linear**2 - 8 * count * constant) - linear) / (4 * count)
    tango = (won - lost - count * limit) / np.sqrt(count * (2 * loses + limit * (1 - limit)))
    differences = np.repeat([1.0, -1.0, 0.0], [won, lost, count - won - lost])
    assert Sample(differences, -1, 1).statistic(limit) == pytest.approx(tango, rel=1e-6)


@pytest.mark.parametrize("right", [1, 40, 64])
def test_the_bound_of_a_share_is_wilsons(right):
    sample = Sample((np.arange(64) < right).astype(float), 0, 1)
    assert sample.lower_bound(Z) == pytest.approx(wilson(right / 64, 64).low, abs=1e-6)


@pytest.mark.parametrize("counts", [looks(1319), looks(82), looks(2000, added=[100, 500])])
def test_all_looks_together_spend_the_error(counts):
    steps = np.sqrt(np.diff([0, *counts]))
    sums = (np.random.default_rng(0).standard_normal((200_000, len(counts))) * steps).cumsum(1)
    critical = np.array(list(critical_values(counts, 0.05).values()))
    assert (sums / np.sqrt(counts) >= critical).any(1).mean() == pytest.approx(0.05, abs=0.002)


def test_an_added_look_leaves_the_earlier_critical_values_alone():
    usual, longer = (critical_values(looks(1319, added), 0.05) for added in ([], [500]))
    assert all(usual[count] == longer[count] for count in usual if count < 500)
