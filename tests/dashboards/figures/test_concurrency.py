"""A real matrix over batch sizes: its figure and its report."""

from dataclasses import replace

import pandas as pd
import pytest

import search
from dashboards.figures.concurrency import concurrency_chart
from dashboards.render.chart import Points
from runners import InputError
from search.results.methods import methods_table
from search.results.run import cells_of
from tests.dashboards.figures.legibility import misplaced_labels
from tests.dashboards.support import plotted, typed

SPACE = {
    "model": "builtin",
    "task": {"name": "arithmetic", "gen_length": 8},
    "samplers": {
        "tuned": {"sampler": "llada", "block_size": 8, "steps": [1, 4]},
        "fixed": {"sampler": "llada", "block_size": 8, "steps": 2},
    },
    "baselines": {"slow": {"sampler": "llada", "block_size": 8}},
    "search": {"strategy": "grid", "examples": 4, "confirm": 16, "timing": "measured"},
    "select": {"weights": {"forward_passes": 1}},
    "objectives": ["forward_passes", "tokens_per_second"],
    "workers": {"ray": False},
    "matrix": {"workers.batch_size": [4, 1]},
}


@pytest.fixture(scope="module")
def matrix(tmp_path_factory):
    return search.launch(SPACE, out=tmp_path_factory.mktemp("concurrency") / "my matrix")


def test_each_point_is_its_cells_confirmed_speed_up(matrix, tmp_path):
    data = plotted(tmp_path, matrix.folder, "--kind", "concurrency")
    assert len(data) == 4 and set(data["timing"]) == {"measured"}
    for row in data.to_dict("records"):
        cell = search.load_run(cells_of(matrix.folder)[f"batch_size={row['batch_size']}"])
        results = cell.results()
        own = results[results["label"] == row["label"]].nsmallest(1, "forward_passes").iloc[0]
        assert own["split"] == "confirm" and f"steps={own['steps']}" in row["settings"]
        decodes = cell.decodes()
        split = "report" if "report" in set(decodes["split"]) else "confirm"
        totals = decodes[decodes["split"] == split].groupby("label")[["tokens", "seconds"]].sum()
        speeds = totals["tokens"] / totals["seconds"]
        baseline = results.loc[results["role"] == "baseline", "label"].item()
        assert row["speedup"] == pytest.approx(speeds[row["label"]] / speeds[baseline])
        assert row["speedup_low"] < row["speedup"] < row["speedup_high"]
    figure = matrix.plot("concurrency")
    assert (figure.layout.xaxis.type, figure.layout.xaxis.ticktext) == ("log", ("1", "4"))
    (tuned,) = [trace for trace in figure.data if trace.hovertext and trace.legendgroup == "tuned"]
    assert tuned.x == (1, 4) and "steps=1" in tuned.hovertext[0]
    assert "serving engine" not in figure.layout.title.text


def test_a_search_speed_is_never_drawn_and_its_absence_is_named(matrix):
    methods = methods_table([matrix.folder])
    splits = methods.rows["split"].mask(methods.rows["place"] == 0, "search")
    chart = concurrency_chart(replace(methods, rows=methods.rows.assign(split=splits)))
    assert {x for mark in chart.marks if isinstance(mark, Points) for x in mark.x} == {1}
    assert "No confirmed speed-up for 'tuned' at batch 4, 'fixed' at batch 4." in chart.note


def test_another_key_of_the_matrix_gets_a_panel_for_each_value(matrix):
    methods = methods_table([matrix.folder])
    rows = methods.rows.loc[methods.rows.index.repeat(2)].reset_index(drop=True)
    doubled = replace(
        methods,
        rows=rows.assign(place=rows["place"] + rows.index % 2 * 2),
        cells=[{**cell, "task.shots": shots} for shots in "05" for cell in methods.cells],
        views=[*methods.views] * 2,
        shown=[*methods.shown] * 2,
    )
    assert [panel.title for panel in concurrency_chart(doubled).rows[0]] == ["shots 0", "shots 5"]


def test_the_note_names_a_setting_that_varies_by_cell(matrix):
    methods = methods_table([matrix.folder])
    assert "'tuned' has steps=1." in concurrency_chart(methods).note
    rows = methods.rows
    settings = rows["settings"].mask(rows["place"] == 0, rows["settings"].str.replace("=1", "=4"))
    note = concurrency_chart(replace(methods, rows=rows.assign(settings=settings))).note
    assert "'tuned' has steps=4 at batch 4; steps=1 at batch 1." in note


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("verdict", "unproven", "Not proven to meet the rule"),
        ("meets_rule", False, "Does not meet the rule"),
        ("feasible", False, "Breaks a constraint"),
    ],
)
def test_a_doubtful_point_is_marked_in_the_legend_and_its_hover(matrix, column, value, words):
    methods = methods_table([matrix.folder])
    rows = methods.rows.astype({"verdict": object})
    rows.loc[rows["place"].eq(0) & rows["label"].eq("fixed"), column] = value
    chart = concurrency_chart(replace(methods, rows=rows))
    points = [mark for mark in chart.marks if isinstance(mark, Points)]
    assert [list(mark.x) for mark in points if words in (mark.key, *mark.also)] == [[4]]
    assert [text[:5] for mark in points for text in mark.hover if words in text] == ["fixed"]
    assert words in chart.legend


def test_thirteen_served_entries_get_a_panel_each_against_requests_in_flight(matrix):
    methods = methods_table([matrix.folder])
    tuned, names = methods.rows.query("label == 'tuned'"), [f"server {n}" for n in range(13)]
    rows = pd.concat([tuned.assign(label=name, sampler="vllm") for name in names])
    chart = concurrency_chart(replace(methods, rows=rows.reset_index(drop=True)))
    assert [panel.title for panel in chart.panels] == names
    assert {panel.x.label for panel in chart.panels} == {"", "Requests in flight"}
    assert misplaced_labels(chart) == []


def test_one_run_has_no_such_figure(matrix):
    with pytest.raises(InputError, match=r"needs a matrix.*workers\.batch_size"):
        search.load_run(cells_of(matrix.folder)["batch_size=1"]).plot("concurrency")


def test_the_matrixs_report_has_the_figure_the_table_and_each_cell(
    page, matrix, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    page.goto((matrix.folder / "report.html").as_uri())
    assert page.inner_text("#figures h2") == "Speed-up against concurrency"
    assert page.locator("#methods tbody tr").count() == 6
    for line in page.locator(".command").all_inner_texts():
        typed(line)
    assert len(list(tmp_path.glob("*.pdf"))) == page.locator("figure").count() == 3
    page.locator("#cells a").first.click()
    assert "batch 4" in page.inner_text("h1 + p")
    assert page.locator("#methods tbody tr").count() == 3
