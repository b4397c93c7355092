"""Intervals and tests of scores that are no plain mean, on simulated examples."""

import numpy as np
import pytest

from runners.common.aggregation import Aggregation
from runners.common.records import NamedScore
from search.stats.constraints import Constraint
from search.stats.intervals import interval, paired_difference
from search.stats.metrics import find_metric, make_records

SHARES, CHANCES = [0.8, 0.2], np.array([0.9, 0.4])


def metric_of(aggregation):
    return find_metric("score.own", extras=[NamedScore("own", "own", aggregation=aggregation)])


def draw_pair(rng, examples=128):
    """A third of the rows are skipped, and the second setting loses a tenth of its right ones."""
    subtasks = rng.choice(2, examples, p=SHARES)
    right = np.where(rng.random(examples) < 1 / 3, np.nan, rng.random(examples) < CHANCES[subtasks])
    unknown = np.full((examples, 1), np.nan)
    group = {"subtask": subtasks[:, None], "subtask_size": unknown, "reported": unknown}
    return [
        make_records(**{"score.own": own[:, None]}, **group)
        for own in (right, right * (rng.random(examples) > 0.1))
    ]


@pytest.mark.parametrize(("subtasks", "truth"), [(None, 0.8), ("by_size", 0.8), ("equal", 0.65)])
def test_intervals_and_tests_of_weighted_means_keep_their_error(subtasks, truth):
    metric, rng, found = metric_of(Aggregation(subtasks=subtasks)), np.random.default_rng(0), []
    rule = Constraint.no_worse_than(metric, -0.1 * truth, is_relative=True)
    for _ in range(600):
        baseline, own = draw_pair(rng)
        span, gap = interval(metric, baseline), paired_difference(metric, own, baseline)
        is_refused = rule.sample(own, baseline).statistic(rule.limit) < 1.96
        found.append([span.low < truth < span.high, gap.low < rule.limit < gap.high, is_refused])
    assert (np.mean(found, 0) >= [0.93, 0.93, 0.96]).all()


def test_a_setting_whose_rows_were_all_skipped_has_no_score_and_meets_no_rule():
    metric, records = (
        metric_of(Aggregation()),
        make_records(**{"score.own": np.full((40, 1), np.nan)}),
    )
    assert np.isnan(interval(metric, records).value)
    assert Constraint.no_worse_than(metric, 0.1).sample(records, None).statistic(0.1) < 0


@pytest.mark.parametrize("examples", [64, 300])
def test_the_bootstrap_and_the_jackknife_give_corpus_bleus_standard_error(examples):
    metric, rng = metric_of(Aggregation("bleu")), np.random.default_rng(0)

    def corpus():
        lengths = rng.integers(8, 40, examples)
        totals = lengths[:, None] - np.arange(4)
        matches = rng.binomial(totals, rng.random((examples, 1)) ** np.arange(1, 5))
        items = np.column_stack([lengths, lengths, matches, totals]).tolist()
        return np.array([[(str(item),)] for item in items], [("item.own", object)])

    error = np.std([metric.value(corpus()) for _ in range(200)])
    errors = []
    for records in (corpus() for _ in range(8)):
        span, pseudo_values = interval(metric, records), metric.terms(records)[0]
        assert pseudo_values.mean() == pytest.approx(span.value)
        errors.append([pseudo_values.std() / examples**0.5, (span.high - span.low) / 3.92])
    assert np.mean(errors, 0) == pytest.approx(error, rel=0.15)
