"""A frontier for each entry, the figure's options, and what a run with no results says."""

import json

import pytest

from dashboards.figures.pareto import pareto_chart
from dashboards.render.chart import Line, Points
from runners import InputError
from search.probes.figures import FigureRequest
from search.results.view import view_of
from tests.dashboards.planted import plant_run
from tests.dashboards.support import EACH, ENTRIES, GRID, command, plotted


@pytest.fixture(scope="module")
def each(tmp_path_factory):
    return plant_run(tmp_path_factory.mktemp("each"), EACH, finalists=6)


def test_an_entry_that_another_beats_keeps_its_own_frontier(each, tmp_path):
    assert list(each.pareto()["label"]) == ["quick"] * 3 + ["slow"] * 3
    assert list(plotted(tmp_path, each.folder).query("on_frontier")["trial"].sort_values()) == [
        *range(6)
    ]
    chart = pareto_chart({"run": view_of(each.folder)})
    lines = [mark for mark in chart.rows[0][0].marks if isinstance(mark, Line)]
    assert {line.style.colour for line in lines} == {chart.legend[n].colour for n in ENTRIES}
    one = plant_run(tmp_path / "one", [*EACH, "search.frontiers=one"], finalists=6)
    assert list(one.pareto()["label"]).count("slow") < 3


def test_an_unfinished_search_leads_with_each_entry_and_names_one_without_trials(tmp_path):
    run = plant_run(tmp_path / "all", EACH, phase="searching", stopped={3, 4, 5})
    assert set(run.pareto()["label"]) == set(ENTRIES)
    run = plant_run(tmp_path / "half", EACH, phase="searching", trials=3)
    assert "No frontier for 'slow'" in " ".join(command("pareto", run.folder).split())
    assert "No frontier for 'slow'" in pareto_chart({"run": view_of(run.folder)}).note


def test_limits_log_axes_and_confirmed_points(planted, tmp_path):
    assert set(plotted(tmp_path, planted.folder, "--confirmed-only")["kind"]) == {
        "Confirmed",
        "Baseline",
    }
    chart = FigureRequest(ylim=(80, 100), logx=True).draw([planted.folder])
    panel = chart.rows[0][0]
    assert (panel.y.limits, panel.x.log) == ((80, 100), True)
    trials = [mark for mark in panel.marks if isinstance(mark, Points) and not mark.y_span]
    assert min(y for mark in trials for y in mark.y) >= 80
    assert f"Beyond the axes: {(chart.data['accuracy'] < 0.8).sum()} points" in chart.note
    assert planted.plot("progress", logx=True).layout.xaxis.type == "log"
    assert planted.plot(xlim=(0, 300)).layout.xaxis.range == (0, 300)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ylim": (0.8, 1)}, r"No point lies within the limits.*Accuracy \(%\)"),
        ({"xlim": (5, 1)}, "the lower one first"),
        ({"xlim": (0, 500), "logx": True}, "limits above 0"),
        ({"kind": "importance", "logx": True}, "does not take --logx"),
        ({"kind": "paretto"}, "Did you mean 'pareto'"),
    ],
)
def test_a_bad_option_is_named(planted, options, message):
    with pytest.raises(InputError, match=message):
        planted.plot(**options)


def test_a_finished_run_without_results_says_why(tmp_path):
    impossible = ["baselines={}", "select=null", "constraints.tokens_per_second.min=1e6"]
    run = plant_run(tmp_path / "run", impossible, trials=5, finalists=0)
    command("report", run.folder)
    for text in (command("pareto", run.folder), (run.folder / "report.html").read_text()):
        assert "Of the 5 settings measured, none was found to be" in " ".join(text.split())
        assert "measured yet" not in text
    failed = plant_run(tmp_path / "failed", impossible, trials=2, failed={0, 1})
    assert "Every trial failed" in command("pareto", failed.folder)


@pytest.mark.parametrize("metric", ["acceptance_length", "draft_seconds", "extra.x", "pass@2"])
def test_a_metric_that_the_run_lacks_is_refused_by_name(planted, metric):
    for arguments in (["pareto", "--weight", f"{metric}=1"], ["plot", "--x", metric]):
        with pytest.raises(InputError, match=metric):
            command(*arguments, planted.folder)


def test_a_row_without_the_first_column_has_no_difference(each, tmp_path):
    others = {"other": ENTRIES["quick"], "slow": ENTRIES["slow"]}
    second = plant_run(tmp_path, [*GRID, f"samplers={json.dumps(others)}"], finalists=6)
    arguments = ["table", each.folder, second.folder, "--columns", "label"]
    cells = json.loads(command(*arguments, "--format", "json"))
    assert [c["accuracy_difference"] is None for c in cells] == [False] * 9 + [True] * 9
    assert "A row without 'quick' has none" in " ".join(command(*arguments).split())


def compared(run, *arguments):
    rows = json.loads(command("compare", run.folder, *arguments, "--format", "json"))
    return {(row["metric"], row["kind"]): row for row in rows}


def test_compare_reads_both_curves_and_says_where_they_do_not_overlap(each, tmp_path):
    rows = compared(each, "quick", "slow", "--at-accuracy", 0.6)
    speed, passes = rows["seconds_per_example", "level"], rows["forward_passes", "mean"]
    assert speed["value"] == pytest.approx(speed["a_value"] / speed["b_value"])
    assert (
        speed["low"] < (14 + 2) / (14 + 32) < speed["high"]
    )  # the planted passes at threshold 0.7
    assert (speed["finding"], passes["finding"]) == ("quick is faster", "quick takes fewer passes")
    assert (rows["accuracy", "mean"]["overlap"], rows["accuracy", "mean"]["value"]) == (False, None)
    assert abs(rows["accuracy", "nearest"]["value"]) <= 0.1  # the default span
    whole = plant_run(tmp_path, [*EACH, "search.span=1"], finalists=6)
    assert compared(whole, "quick", "slow")["accuracy", "nearest"]["value"] > 0.4
    turned = compared(each, "slow", "quick")["forward_passes", "mean"]
    assert turned["value"] == pytest.approx(1 / passes["value"])
    text = " ".join(command("compare", each.folder, "quick", "slow").split())
    assert "The curves do not overlap. In seconds per example, 'quick' runs from" in text
    assert "64 unseen examples" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["quik", "slow"], "Did you mean 'quick'"),
        (["slow", "slow"], "Name two"),
        (["quick", "slow", "--at-accuracy", 80], "as in 0.8"),
        (["quick", "slow", "--score", "seconds_per_example"], "is no score"),
    ],
)
def test_a_bad_comparison_is_named(each, arguments, message):
    with pytest.raises(InputError, match=message):
        command("compare", each.folder, *arguments)


def test_the_table_of_a_run_with_own_frontiers_has_each_entrys_choice(each):
    table = each.table().set_index("label")
    assert list(table.index) == ["one token per pass", "Fast-dLLM", "quick", "slow"]
    best = each.results().query("role == 'finalist'").groupby("label")["accuracy"].max()
    assert table.loc[list(ENTRIES), "accuracy"].to_dict() == best.to_dict()
    assert table.loc["quick", "settings"] == "block_size=4, threshold=0.9"
    assert "block_size=64, threshold=0.9" in command("table", each.folder)
