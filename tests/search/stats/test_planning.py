"""Advice on how many examples are needed, checked against the intervals that they would give."""

import numpy as np
import pytest

from search.results.view import view_of
from search.space.load import load_space
from search.stats import planning
from search.stats.intervals import interval, paired_difference
from search.stats.metrics import METRICS, make_records
from search.sweep.budget import describe_cost
from tests.dashboards.planted import plant_run

ACCURACY, SPEED = METRICS["accuracy"], METRICS["tokens_per_second"]


def difference(won, lost, examples):
    place = np.arange(examples)[:, None]
    ours, theirs = place < won, place >= examples - lost
    return paired_difference(ACCURACY, make_records(correct=ours), make_records(correct=theirs))


def test_a_small_run_with_no_disagreements_is_advised_what_would_do(tmp_path):
    overrides = ["samplers.scan={}", "search.confirm=16", "select={max_drop: 0.02}"]
    run = plant_run(tmp_path, overrides, chance=lambda parameters: 1)
    assert "about 137 examples would settle it" in view_of(run).verdict
    assert difference(0, 0, 136).low < -0.02 <= difference(0, 0, 137).low


@pytest.mark.parametrize(("won", "lost", "examples"), [(1, 1, 20), (3, 1, 20), (1, 0, 1)])
def test_the_advised_count_is_the_first_to_clear_the_bar(won, lost, examples):
    span = difference(won, lost, examples)
    disagreement = planning.disagreement_behind(span, examples)
    assert disagreement == pytest.approx((won + lost) / examples)
    low = planning.difference_bound(span.value, disagreement)
    times = -(-planning.examples_to_settle(low, -0.02, examples) // examples)
    short, enough = (difference(won * n, lost * n, examples * n) for n in (times - 1, times))
    assert short.low < -0.02 <= enough.low


def test_advice_on_accuracy_follows_wilson():
    assert planning.examples_to_settle(planning.share_bound(1.0), 0.95, 8) == 73
    assert planning.examples_to_settle(planning.share_bound(0.5), 0.5, 8) is None


def test_advice_on_speed_does_not_carry_over_the_t_of_two_batches():
    batch = np.arange(32)[:, None] // 16
    span = interval(SPEED, make_records(tokens=100, seconds=0.95 + batch / 10, batch=batch))
    # A spread of 7.1% for each batch: t(4) / sqrt(5) of it is within log(100 / 90), t(3) / 2 not.
    assert planning.examples_to_settle(planning.rate_bound(span, 32, 16), 90, 32) == 5 * 16


def test_a_dry_run_says_what_confirmation_can_resolve():
    def said(*overrides):
        return describe_cost(load_space("prefix_scan", ["samplers.scan={}", *overrides]))

    text = said("search.confirm=128", "select=null")
    assert "about 5.8 points" in text
    assert "assuming that on 10% of examples" in text
    assert "max_drop 0.02 needs search.confirm of about 977" in text
    text = said("search.confirm=1000", "select={max_drop: 0.02}")
    assert f"about {-100 * difference(50, 50, 1000).low:.1f} points" in text
    assert "needs" not in text
    assert "8.5 points either way" in said("search.confirm=128", "baselines=null", "select=null")
    assert "no accuracy gap" in said("search.confirm=0")
