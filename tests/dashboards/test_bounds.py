"""Oracles are shown as bounds in passes, and never compete."""

import json

import pandas as pd
import pytest

from dashboards.figures.pareto import pareto_chart
from runners import InputError
from search.results.view import view_of
from search.space.load import load_space
from search.sweep.costs import describe_cost
from tests.dashboards.planted import plant_run
from tests.dashboards.support import command, plotted

# By the planted formula, these have the fewest passes, and `chance` makes them always right.
ORACLES = "samplers.oracle={order: [trajectory, final], threshold: 0.1, block_size: 2}"
LABELS = ["oracle (order trajectory)", "oracle (order final)"]


def plant(folder, *overrides):
    def chance(parameters):
        return 1 if "order" in parameters else 0.7

    objectives = "objectives=[accuracy, forward_passes]"
    return plant_run(folder, [ORACLES, objectives, *overrides], trials=6, chance=chance)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return plant(tmp_path_factory.mktemp("bounds") / "run")


@pytest.mark.parametrize(
    "rule", [[], ["--min-accuracy=0.99"], ["--weight=tokens_per_second=1"], ["--min-speed=1"]]
)
def test_an_oracle_that_beats_everything_is_not_on_the_frontier_or_recommended(run, rule):
    table = pd.DataFrame(json.loads(command("pareto", run.folder, "--all", "--format=json", *rule)))
    bounds, others = table[table["role"] == "bound"], table[table["role"] != "bound"]
    assert list(bounds["label"]) == LABELS
    assert bounds["accuracy"].min() > others["accuracy"].max()
    assert bounds["forward_passes"].max() < others["forward_passes"].min()
    assert not bounds[["on_frontier", "recommended"]].any(axis=None)
    assert bounds[["tokens_per_second", "seconds_per_example", "speedup"]].isna().all(axis=None)


@pytest.mark.parametrize("form", ["text", "markdown", "latex"])
def test_tables_label_the_bounds(run, form):
    text = " ".join(command("pareto", run.folder, "--format", form).split())
    assert "Bound: oracle (order final)" in text
    assert "knows its answer in advance" in text
    assert "nan" not in text


def test_bounds_are_drawn_against_passes_and_not_against_speed(run, tmp_path):
    assert f"Bound: {LABELS[0]}" in pareto_chart({"run": view_of(run.folder)}).legend
    by_speed = plotted(tmp_path, run.folder, "--x=tokens_per_second")
    assert "oracle" not in set(by_speed["sampler"])
    command("report", run.folder, "-o", tmp_path / "report.html")
    assert f"Bound: {LABELS[0]}" in (tmp_path / "report.html").read_text()


def test_nothing_is_compared_with_an_oracle(tmp_path):
    first = "baselines={bound: {sampler: oracle}, plain: {sampler: llada}}"
    assert load_space("prefix_scan_arithmetic", [first]).baselines[0].label == "plain"
    results = plant(tmp_path / "run", "baselines={}", "select={}").results()
    assert "speedup" not in results
    assert list(results.loc[results["recommended"], "role"]) == ["finalist"]


def test_an_oracle_is_never_searched():
    assert {
        point.sampler for point in load_space("prefix_scan_arithmetic", [ORACLES]).domain().points
    } == {"scan"}
    alone = load_space("prefix_scan_arithmetic", ["samplers={oracle: {}}"])
    with pytest.raises(InputError, match="Add a sampler, or use `search eval`"):
        describe_cost(alone)
    with pytest.raises(InputError, match="List at most 16"):
        load_space("prefix_scan_arithmetic", ["samplers.oracle.threshold={low: 0.5, high: 0.9}"])
    with pytest.raises(InputError, match="A baseline is also called 'oracle'"):
        load_space(
            "prefix_scan_arithmetic", ["samplers.oracle={}", "baselines.oracle={order: final}"]
        )
