"""Racing on scores that are numbers, on any scale and in either direction."""

import numpy as np
import pandas as pd
import pytest

from runners.common.records import NamedScore
from search.replay.recorded import table_of
from search.stats.constraints import Constraint
from search.stats.metrics import METRICS, find_metric, make_records
from search.strategies.searcher import Searcher
from search.strategies.trial import Goal

LEVELS, EXAMPLES, SPEED = 40, 64, METRICS["tokens_per_second"]
COLUMNS = {"sampler": "mine", "example": 0, "correct": 1, "tokens": 1, "seconds": 1}
DOMAIN = table_of(pd.DataFrame({"level": range(LEVELS), **COLUMNS})).domain


@pytest.mark.parametrize("strategy", ["auto", "grid"])
@pytest.mark.parametrize(
    ("better", "offset", "scale"),
    [
        ("higher", 0, 1),
        ("higher", 0, 100),
        ("higher", -50, 20),
        ("lower", 1, -1),
        ("lower", 30, -30),
    ],
)
def test_the_fastest_setting_within_a_bound_is_found(strategy, better, offset, scale):
    """Quality falls by a point for each level of speed, and 20 is the last within the bound."""
    score = find_metric("score.mine", extras=[NamedScore("mine", "mine", better=better)])
    rng, bound = np.random.default_rng(0), offset + scale * 0.595
    noise = rng.normal(0, 0.03, (LEVELS, EXAMPLES, 1))
    quality = 0.8 - np.arange(LEVELS)[:, None, None] / 100 + noise - noise.mean(1, keepdims=True)
    limit = Constraint(score, **{"low" if better == "higher" else "high": bound})
    searcher = Searcher(strategy, DOMAIN, Goal([SPEED], EXAMPLES, constraints=[limit], weights=[1]))
    budget = 500 if strategy == "auto" else LEVELS * EXAMPLES
    while trial := searcher.ask(budget - searcher.ordered):
        level = trial.point.parameters["level"]
        values = offset + scale * quality[level, : trial.requested]
        searcher.tell(trial, make_records(**{score.name: values}, tokens=10 + level, seconds=1))
    assert searcher.finalists()[0].point.parameters["level"] in (19, 20)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (-50, 20)])
def test_racing_finds_a_peak_that_right_or_wrong_noise_would_hide(offset, scale):
    accuracy, rng = METRICS["accuracy"], np.random.default_rng(0)
    quality = 0.86 - np.abs(np.arange(LEVELS) - 27)[:, None, None] / 200
    quality = quality + rng.normal(0, 0.01, (LEVELS, EXAMPLES, 1))
    searcher = Searcher("auto", DOMAIN, Goal([accuracy], EXAMPLES))
    while trial := searcher.ask(300 - searcher.ordered):
        values = offset + scale * quality[trial.point.parameters["level"], : trial.requested]
        searcher.tell(trial, make_records(correct=values, seconds=1))
    assert abs(searcher.finalists()[0].point.parameters["level"] - 27) <= 1
