"""A sequential confirmation on simulated answers, of which 10% differ from the baseline's."""

import numpy as np
import pytest

from search.bench.verdicts import CONFIRM, FINALISTS, simulate
from search.stats.sequential import planned_counts, screening_factor


def test_finalists_just_past_the_boundary_seldom_hold_and_their_intervals_cover():
    found = simulate(np.full(FINALISTS, -0.0201), runs=400, is_sequential=True)
    assert found.falsely_holds <= 0.05
    assert found.coverage >= 0.93
    assert found.decodes <= (FINALISTS + 1) * CONFIRM


def test_it_decides_more_often_than_equal_shares_at_the_same_cost():
    differences = np.linspace(0, -0.09, FINALISTS)
    sequential, equal = (simulate(differences, 120, flag) for flag in (True, False))
    assert sequential.truly_holds > 2 * equal.truly_holds
    assert sequential.decodes <= equal.decodes


@pytest.mark.parametrize(
    ("counts", "factor"), [([256], 1), ([256] * 2, 1), ([256] * 10, 2.568 / 1.96)]
)
def test_with_no_dropping_the_widening_is_sidaks(counts, factor):
    assert screening_factor(counts) == pytest.approx(factor, abs=0.02)


def test_the_plan_spends_what_equal_shares_would():
    counts = planned_counts(10, 1, 256, has_baseline=True)
    assert counts == [64] * 5 + [128] * 2 + [256, 661, 661]
    assert 1 < screening_factor(counts) < screening_factor([256] * 10)
