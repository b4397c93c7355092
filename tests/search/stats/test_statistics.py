import moocore
import numpy as np
import pytest

from search.stats.intervals import interval, paired_difference, paired_ratio
from search.stats.metrics import METRICS, find_metric, make_records
from search.stats.pareto import best_subset, coverage, on_frontier

ACCURACY, SPEED = METRICS["accuracy"], METRICS["tokens_per_second"]


def records(correct, tokens=1.0, seconds=1.0):
    return make_records(correct=correct, tokens=tokens, seconds=seconds)[:, None]


def test_rates_are_total_over_total():
    assert SPEED.value(records([1, 1], tokens=[10, 10], seconds=[1, 9])) == 2


def test_pass_at_k():
    two_of_four = records([1, 1, 0, 0]).T
    values = [find_metric(f"pass@{k}").value(two_of_four) for k in (1, 2, 3)]
    assert values == pytest.approx([1 / 2, 5 / 6, 1])


def test_a_perfect_score_is_not_certain():
    perfect = records(np.ones(20))
    assert interval(ACCURACY, perfect).low == pytest.approx(0.8389, abs=1e-4)  # Wilson's
    assert paired_difference(ACCURACY, perfect, perfect).low < -0.05


@pytest.mark.parametrize("examples", [32, 128])
@pytest.mark.parametrize(("accuracy", "baseline_accuracy"), [(0.55, 0.6), (0.3, 0.8), (0.93, 0.95)])
def test_intervals_cover_the_truth_at_least_93_percent_of_the_time(
    examples, accuracy, baseline_accuracy
):
    rng = np.random.default_rng(0)

    def population(share, difficulty, length, pace):
        luck = np.where(rng.random(len(length)) < 0.7, difficulty, rng.random(len(length)))
        return records(
            luck < share, length, pace * length**0.5 * rng.lognormal(0, 0.25, len(length))
        )

    shared = rng.random(200_000), rng.lognormal(5, 0.4, 200_000)
    ours, baseline = population(accuracy, *shared, 0.1), population(baseline_accuracy, *shared, 0.4)
    truths = [
        ACCURACY.value(ours),
        SPEED.value(ours),
        ACCURACY.value(ours) - ACCURACY.value(baseline),
        SPEED.value(ours) / SPEED.value(baseline),
    ]
    covered = []
    for drawn in rng.integers(len(ours), size=(2000, examples)):
        a, b = ours[drawn], baseline[drawn]
        spans = [
            interval(ACCURACY, a),
            interval(SPEED, a),
            paired_difference(ACCURACY, a, b),
            paired_ratio(SPEED, a, b),
        ]
        covered.append([s.low <= truth <= s.high for s, truth in zip(spans, truths, strict=True)])
    assert np.mean(covered, 0).min() >= 0.93


def test_the_frontier_keeps_ties_and_drops_the_beaten():
    gains = np.array([[1.0, 3], [1, 3], [2, 2], [2, 1], [0, 3]])
    assert on_frontier(gains).tolist() == [True, True, True, False, False]
    assert on_frontier(gains[:, :1]).tolist() == [False, False, True, True, False]


@pytest.mark.parametrize("objectives", [2, 3])
def test_coverage_is_proportional_to_hypervolume(objectives):
    rng = np.random.default_rng(0)
    points = rng.random((12, objectives))
    covered = coverage(points[None], 20_000, rng)
    chosen = best_subset(covered, limit=2)

    def volume(rows):
        return moocore.hypervolume(rows, ref=np.zeros(objectives), maximise=True)

    share = covered[chosen].max(0).mean() / covered.max(0).mean()
    assert share == pytest.approx(volume(points[chosen]) / volume(points), abs=0.01)
    assert on_frontier(points)[chosen].all()


GRADED = {
    "beta": (lambda rng, n: rng.beta(8, 2, n), 0.8),
    "mostly zero": (lambda rng, n: rng.random(n) * (rng.random(n) < 0.2), 0.1),
    "signed and skewed": (lambda rng, n: 3 - rng.exponential(5, n), -2),
}


@pytest.mark.parametrize("count", [32, 128])
@pytest.mark.parametrize("kind", GRADED)
def test_intervals_of_graded_scores_cover_and_fit_their_spread(kind, count):
    (draw, truth), rng, accuracy = GRADED[kind], np.random.default_rng(0), METRICS["accuracy"]
    covered, widths = np.zeros(2), []
    for _ in range(600):
        scores = draw(rng, count)
        others = np.where(rng.random(count) < 0.3, scores / 2, scores)
        own, other = (make_records(correct=values[:, None]) for values in (scores, others))
        span, gap = interval(accuracy, own), paired_difference(accuracy, other, own)
        covered += [span.low <= truth <= span.high, gap.low <= -0.15 * truth <= gap.high]
        widths.append((span.high - span.low) * np.sqrt(count) / (2 * 1.96 * scores.std() or np.nan))
    assert (covered / 600 >= 0.93).all()
    assert np.nanmedian(widths) < 1.35
