"""Constraints, the pick and crowds of trials are drawn truthfully."""

import re
from dataclasses import replace

import moocore
import numpy as np
import pytest

from dashboards.answer import Statement, Topic
from dashboards.figures.importance import importance_chart
from dashboards.figures.marking import BROKEN
from dashboards.figures.parallel import parallel_chart
from dashboards.figures.pareto import pareto_chart
from dashboards.figures.sensitivity import sensitivity_chart
from dashboards.render.chart import Line, Points
from search.results.view import view_of
from tests.dashboards.planted import plant_run

METRICS = ["accuracy", "seconds_per_example"]


@pytest.fixture(scope="module")
def constrained(tmp_path_factory):
    """By the planted formula, the settings with a threshold of 0.5 take too few passes."""
    overrides = [
        "samplers.scan={threshold: [0.5, 0.7, 0.9], block_size: [4, 8]}",
        "constraints.forward_passes.min=15",
        "search.span=1",
    ]
    return view_of(plant_run(tmp_path_factory.mktemp("constrained"), overrides).folder)


def points(chart, key):
    return [mark for mark in chart.marks if isinstance(mark, Points) and mark.key == key]


def hovers(chart):
    return {text for mark in chart.marks if isinstance(mark, Points) for text in mark.hover}


def test_the_constraint_is_stated_and_what_breaks_it_is_marked(constrained):
    pareto = pareto_chart({"run": constrained})
    parallel, sensitivity = (f(constrained, METRICS) for f in (parallel_chart, sensitivity_chart))
    for chart in (pareto, parallel, sensitivity):
        assert "Constraint: forward passes at least 15." in chart.note and BROKEN in chart.legend
    for chart in (pareto, parallel):
        assert {text for text in hovers(chart) if BROKEN in text} == {
            text for text in hovers(chart) if "threshold=0.5" in text
        }
    broken = pareto.data[~pareto.data["feasible"]]
    crosses = {x for mark in points(pareto, BROKEN) for x in mark.x}
    assert crosses == set(broken["seconds_per_example"]) and list(broken["threshold"]) == [0.5] * 2


def test_a_constraint_on_an_axis_is_a_line(constrained):
    chart = pareto_chart({"run": constrained}, ("forward_passes", "accuracy"))
    limits = [m for m in chart.marks if isinstance(m, Line) and m.key == "Limit of a constraint"]
    assert {x for line in limits for x in line.x} == {15}


@pytest.mark.parametrize(
    ("verdict", "topic", "name", "fill", "words"),
    [
        ("holds", Topic.PROVEN, "Recommended, proven", "outlined", "), proven to meet the rule."),
        ("holds", Topic.NOTE, "Recommended", "outlined", "(scan)."),  # the rule's own reference
        (
            "unproven",
            Topic.UNPROVEN,
            "Recommended but unproven",
            "hollow",
            "), not proven to meet the rule.",
        ),
    ],
)
def test_the_pick_shows_and_says_whether_it_is_proven(
    constrained, verdict, topic, name, fill, words
):
    results = constrained.results
    results = results.assign(recommended=results.index == 0, verdict=verdict)
    view = replace(constrained, results=results, answer=[Statement(topic, "")])
    chart = pareto_chart({"run": view})
    star = points(chart, name)[0]
    assert (star.style.marker, star.style.fill) == ("star", fill)
    assert name in star.hover[0] and words in chart.note
    assert parallel_chart(view, METRICS).legend[name].dashed == (verdict == "unproven")


def test_a_crowd_is_thinned_with_a_note_and_keeps_every_unbeaten_trial(constrained):
    rng, count = np.random.default_rng(0), 5000
    seconds = rng.uniform(0.1, 0.2, count)
    trials = constrained.trials.sample(count, replace=True, random_state=0, ignore_index=True)
    trials = trials.assign(
        trial=np.arange(count) + 100,
        accuracy=5 * seconds - rng.uniform(0, 0.3, count),
        seconds_per_example=seconds,
        feasible=True,
    )
    view = replace(constrained, trials=trials)
    chart = pareto_chart({"run": view})
    drawn = {x for mark in chart.marks if isinstance(mark, Points) for x in mark.x}
    unbeaten = moocore.is_nondominated(trials[METRICS].to_numpy(), maximise=[True, False])
    assert set(seconds[unbeaten]) <= drawn and len(drawn) < 1300
    assert "only some are drawn" in chart.note
    assert "300 of 5,000 are drawn" in parallel_chart(view, METRICS).note
    assert "150 trials at random" in sensitivity_chart(view, METRICS).note


def test_failed_trials_and_a_baseline_with_no_result_are_named(planted):
    view = view_of(planted.folder)
    results = view.results[view.results["label"] != "Fast-dLLM"]
    note = pareto_chart({"run": replace(view, results=results)}).note
    assert "1 trial failed. No result for the baseline 'Fast-dLLM'." in note


def test_our_importance_has_its_own_name_and_asks_its_question(constrained):
    chart = importance_chart(constrained, METRICS)
    assert "importance" not in chart.title.lower() and "account for?" in chart.note


def test_trials_are_drawn_on_the_clock_that_confirmed_the_finalists(constrained):
    speed, usual = METRICS[1], pareto_chart({"run": constrained})
    assert "drawn at" not in usual.note
    halved = {speed: constrained.trials[speed] / 2}
    chart = pareto_chart({"run": replace(constrained, trials=constrained.trials.assign(**halved))})
    assert re.search(r"drawn at (1\.9|2\.0)\d times their seconds per example", chart.note)
    drawn = {x for mark in chart.marks if isinstance(mark, Points) for x in mark.x}
    assert drawn == set(chart.data[f"drawn_{speed}"])
    assert list(chart.data[f"drawn_{speed}"]) == pytest.approx(list(usual.data[speed]), rel=0.05)
    assert min(chart.data[speed] / usual.data[speed]) == 0.5


def test_a_step_among_eight_listed_values_is_not_averaged_away(tmp_path):
    values = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8]
    entry = f"samplers.scan={{threshold: {values}, block_size: [4, 8]}}"
    run = plant_run(tmp_path, [entry], chance=lambda own: (own.get("threshold") or 1) > 0.45)
    view = view_of(run.folder)
    means, shares = (f(view, ["accuracy"]).data for f in (sensitivity_chart, importance_chart))
    assert list(means.loc[means["parameter"] == "threshold", "mean"]) == [0] * 4 + [1] * 4
    assert shares.loc[shares["parameter"] == "threshold", "share"].item() > 0.9
