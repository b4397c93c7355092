"""Intervals of timed quantities, whose unit is the batch."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from search.stats.batches import timed_groups
from search.stats.intervals import interval, paired_ratio
from search.stats.metrics import METRICS, make_records

SPEED, SECONDS = METRICS["tokens_per_second"], METRICS["seconds_per_example"]
MEAN_TOKENS = 100


def drifting_run(rng, examples, samples, size, offset, memory):
    """Two settings that take turns by batch, the second at half the speed, and the mean pace.

    The second's batches start `offset` rows late. `memory` is the correlation between the
    machine's pace in one turn and in the next.
    """
    rows = np.arange(examples * samples)
    tokens = rng.gamma(16, MEAN_TOKENS / 16, examples).repeat(samples)
    batches = rows // size, (rows + offset) // size
    rounds = batches[1].max() + 1
    shocks = rng.normal(0, 0.2 * np.sqrt(1 - memory**2), 2 * rounds + 200)
    pace = np.exp(lfilter([1], [1, -memory], shocks)[200:]).reshape(rounds, 2)
    pace = rng.permuted(pace, axis=1)
    pair = []
    for side, batch in enumerate(batches):
        work = np.bincount(batch, tokens + MEAN_TOKENS) / np.bincount(batch) * (1 + side)
        seconds = work * pace[: len(work), side] * rng.normal(1, 0.03, len(work))
        records = make_records(tokens=tokens, seconds=seconds[batch], batch=batch)
        pair.append(records.reshape(examples, samples))
    return *pair, pace.mean()


def coverage(*shape, known_batches=True):
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        ours, baseline, pace = drifting_run(rng, *shape)
        if not known_batches:
            ours, baseline = ours[["tokens", "seconds"]], baseline[["tokens", "seconds"]]
        spans = interval(SPEED, ours), interval(SECONDS, ours), paired_ratio(SPEED, ours, baseline)
        truths = 0.5 / pace, 2 * MEAN_TOKENS * pace, 2
        covered.append([s.low <= truth <= s.high for s, truth in zip(spans, truths, strict=True)])
    return np.mean(covered, 0)


@pytest.mark.parametrize("memory", [0, 0.9])
@pytest.mark.parametrize(
    ("examples", "samples", "size", "offset"),
    [
        (128, 1, 1, 0),
        (128, 1, 4, 0),
        (128, 1, 16, 0),
        (32, 1, 16, 0),
        (50, 1, 16, 0),
        (128, 1, 16, 8),
        (64, 1, 16, 3),
        (32, 3, 4, 0),
    ],
)
def test_intervals_cover_the_truth_under_drift(examples, samples, size, offset, memory):
    assert coverage(examples, samples, size, offset, memory).min() >= 0.93


def test_the_simulation_catches_rows_that_count_as_independent():
    assert coverage(128, 1, 16, 0, 0.9, known_batches=False)[2] < 0.6


def timed(batch, tokens=10):
    batch = np.asarray(batch)
    return make_records(tokens=tokens, seconds=1.0 + batch, batch=batch).reshape(len(batch), -1)


def test_whole_batches_give_students_interval_over_the_batches():
    span = interval(SECONDS, timed(np.arange(64) // 16))
    margin = stats.t.ppf(0.975, 3) * stats.sem([1, 2, 3, 4]) / 2.5
    assert (span.low, span.high) == pytest.approx(2.5 * np.exp([-margin, margin]))


@pytest.mark.parametrize("examples", [1, 16, 17, 31])
def test_under_two_whole_batches_there_is_no_interval(examples):
    few, many = timed(np.arange(examples) // 16), timed(np.arange(examples))
    for span in (
        interval(SPEED, few),
        paired_ratio(SPEED, few, many),
        paired_ratio(SPEED, many, few),
    ):
        assert np.isfinite(span.value)
        assert np.isnan([span.low, span.high]).all()


def test_what_is_not_timed_stays_over_examples():
    records = make_records(forward_passes=np.arange(1, 17), batch=0)[:, None]
    span = interval(METRICS["forward_passes"], records)
    assert span.low < span.value < span.high


def test_batches_that_share_an_example_count_as_one():
    groups = timed_groups(timed([[5, 5], [5, 7], [7, 7], [9, 9], [2, 3], [3, 5]]))
    assert groups.tolist() == [0, 0, 0, 1, 0, 0]
