"""A lead is claimed at 95% over all pairs, however few batches were timed."""

from itertools import combinations

import numpy as np
import pytest

from search.results.leads import beats
from search.stats.metrics import METRICS, make_records

SPEED = {METRICS["seconds_per_example"]: 1}
METHODS, RUNS = 6, 150


def timed(rng, batches, size, seconds=1.0):
    def by_example(values):
        return np.repeat(values, size)[:, None]

    return make_records(
        seconds=by_example(seconds * np.exp(rng.normal(0, 0.2, batches))),
        batch=by_example(np.arange(batches)),
        digest=rng.random((batches * size, 1)),
        tokens=1,
    )


@pytest.mark.parametrize(("batches", "size"), [(4, 8), (8, 16)])
def test_methods_of_equal_speed_seldom_show_any_lead(batches, size):
    rng, wrong = np.random.default_rng(0), 0
    for _ in range(RUNS):
        methods = [timed(rng, batches, size) for _ in range(METHODS)]
        methods.sort(key=lambda records: records["seconds"].mean())
        wrong += any(beats(SPEED, *pair, METHODS) for pair in combinations(methods, 2))
    assert wrong <= 13  # At 5%, more has a chance of 2%.


def test_a_large_lead_shows_among_many_methods():
    rng = np.random.default_rng(0)
    fast, slow = timed(rng, 8, 16), timed(rng, 8, 16, seconds=3)
    assert beats(SPEED, fast, slow, 13)
    assert not beats(SPEED, slow, fast, 13)
