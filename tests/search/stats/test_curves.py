"""Two curves at a matched score and a matched speed, against simulated truths."""

import numpy as np
import pytest

from search.stats.curves import CurvePair
from search.stats.metrics import METRICS, make_records
from search.stats.pareto import Span

ACCURACY, SPEED, PASSES = (METRICS[n] for n in ("accuracy", "tokens_per_second", "forward_passes"))
# Each curve's accuracies, then its speeds.
SHAPES = {
    "steep": (([0.9, 0.7, 0.4], [100, 200, 400]), ([0.85, 0.6, 0.3], [80, 160, 300])),
    "plateau": (([0.97, 0.96, 0.95, 0.9, 0.7], [60, 90, 130, 180, 300]), ([0.96, 0.8], [70, 200])),
    "baseline": (([0.9, 0.8, 0.5], [100, 200, 400]), ([0.8], [150])),
}


def exact(curve):
    """Records with just these accuracies and speeds."""
    ranks = np.arange(100)[:, None] + 0.5
    return [
        make_records(correct=ranks < 100 * a, tokens=1, seconds=1 / s, forward_passes=1000 / s)
        for a, s in zip(*curve, strict=True)
    ]


def simulated(curves, examples, batch, rng):
    """Settings share each example's difficulty and length, and a batch's rows share its noise."""
    difficulty, length = rng.random((examples, 1)), rng.uniform(0.5, 1.5, (examples, 1))
    batches = np.arange(examples)[:, None] // batch

    def setting(accuracy, speed):
        own = np.where(rng.random((examples, 1)) < 0.3, rng.random((examples, 1)), difficulty)
        noise = rng.lognormal(-0.02, 0.2, examples)[batches]
        return make_records(
            correct=own < accuracy, tokens=length, seconds=noise / speed, batch=batches
        )

    return tuple([setting(a, s) for a, s in zip(*curve, strict=True)] for curve in curves)


def coverage(shape, examples, batch, runs):
    """For each comparison, the share of its intervals that hold the truth, and their count."""
    truth = CurvePair(tuple(map(exact, SHAPES[shape])), ACCURACY, SPEED, draws=1)
    asked = [(ACCURACY, None), (SPEED, None), (ACCURACY, 0.8), (SPEED, 150)]
    rng, hits = np.random.default_rng(0), {key: [] for key in asked}
    for _ in range(runs):
        pair = CurvePair(simulated(SHAPES[shape], examples, batch, rng), ACCURACY, SPEED, draws=200)
        for key in asked:
            if gap := pair.gap(*key):
                hits[key].append(
                    gap.interval.low <= truth.gap(*key).interval.value <= gap.interval.high
                )
    return {
        (m.name, at): (np.mean(own), len(own))
        for (m, at), own in hits.items()
        if len(own) > runs / 4
    }


@pytest.mark.parametrize(
    ("shape", "examples", "batch"), [("steep", 32, 1), ("plateau", 128, 16), ("baseline", 128, 1)]
)
def test_intervals_cover_the_truth(shape, examples, batch):
    found = coverage(shape, examples, batch, runs=100)
    assert len(found) >= 2
    assert min(share for share, _ in found.values()) >= 0.93, found


def test_a_curve_is_a_staircase_through_its_unbeaten_settings():
    first, second = ([0.9, 0.6, 0.5], [100, 110, 400]), ([0.9, 0.5], [50, 200])
    pair = CurvePair((exact(([0.9, 0.4, 0.5], first[1])), exact(second)), ACCURACY, SPEED)
    gap = pair.gap(ACCURACY, 0.7)
    assert (gap.first, gap.second, gap.interval.value) == pytest.approx((100, 50, 2))
    mean = pair.gap(ACCURACY)
    assert (*mean.levels, mean.interval.value) == pytest.approx((0.5, 0.9, 2))
    at_speed = pair.gap(SPEED)
    assert (*at_speed.levels, at_speed.interval.value) == pytest.approx((100, 200, 0))
    assert pair.gap(ACCURACY, 0.95) is None
    passes = CurvePair((exact(([0.9, 0.5], [100, 400])), exact(second)), ACCURACY, PASSES)
    assert passes.gap(ACCURACY).interval.value == pytest.approx(0.5)


def test_a_real_gap_is_found_and_one_batch_gives_no_interval():
    rng = np.random.default_rng(1)
    twice = (([0.9, 0.7, 0.4], [200, 400, 800]), ([0.9, 0.7, 0.4], [100, 200, 400]))
    span = CurvePair(simulated(twice, 256, 1, rng), ACCURACY, SPEED).gap(ACCURACY).interval
    assert 1.5 < span.low < 2 < span.high < 2.7
    span = CurvePair(simulated(twice, 16, 16, rng), ACCURACY, SPEED).gap(ACCURACY).interval
    assert span.value > 1
    assert np.isnan([span.low, span.high]).all()


def test_the_nearest_settings_are_not_beyond_a_cliff():
    curves = exact(([1], [900])), exact(([1, 0], [100, 800]))
    span = Span.below_best(ACCURACY, np.array([1, 0.0]), 0.1)
    assert CurvePair(curves, ACCURACY, SPEED).nearest(SPEED) == (0, 1)
    assert CurvePair(curves, ACCURACY, SPEED, span=span).nearest(SPEED) == (0, 0)


def test_curves_that_differ_only_beyond_a_cliff_tie():
    first, second = exact(([1, 0], [100, 800])), exact(([1, 0], [100, 200]))
    span = Span.below_best(ACCURACY, np.array([1, 0.0]), 0.1)
    pair = CurvePair((first, second), ACCURACY, SPEED, span=span)
    gap = pair.gap(ACCURACY)
    assert (*gap.levels, gap.interval.value) == pytest.approx((0.9, 1, 1))
    assert pair.gap(SPEED).interval.value == 0
