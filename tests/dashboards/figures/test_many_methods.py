"""With 13 methods, every figure fits a paper's page, and keeps each method apart."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from dashboards.figures.importance import importance_chart
from dashboards.figures.parallel import parallel_chart
from dashboards.figures.pareto import pareto_chart
from dashboards.figures.sensitivity import sensitivity_chart
from dashboards.render.chart import COLOURS, Points
from dashboards.render.static import render_static
from search.results.view import view_of
from tests.dashboards.figures.legibility import misplaced_labels, misplaced_on_page, open_figure
from tests.dashboards.planted import plant_run
from tests.dashboards.support import needs

METHODS = [
    *("fast_dllm", "scan", "ni", "policy", "hierarchical", "klass", "credit", "entropy_bound"),
    *("wino", "prophet", "adablock", "dkv_cache", "sklansky"),
]
METRICS = ["accuracy", "seconds_per_example"]
KINDS = ["pareto", "sensitivity", "importance", "parallel"]
PAPER = r"""\documentclass[twocolumn]{article}
\setlength{\textwidth}{6.75in}\setlength{\textheight}{9in}\setlength{\columnsep}{0.25in}
\setlength{\oddsidemargin}{-0.125in}\setlength{\topmargin}{-0.5in}
\usepackage{graphicx}
\begin{document}
%s
\end{document}"""
FLOAT = r"\begin{%s}[p]\includegraphics{%s}\caption{A caption.}\end{%s}\clearpage"


@pytest.fixture(scope="module")
def thirteen(tmp_path_factory):
    """A view of 13 methods, each with its own frontier. The one of the largest blocks scores 0."""
    sizes = [[2, 4], [4, 8], [8, 16], [16, 32]] * 3 + [[64]]
    sizes[METHODS.index("prophet")], sizes[-1] = sizes[-1], sizes[0]
    entries = {
        name: {"sampler": "fast_dllm", "block_size": own, "threshold": [0.5, 0.97 - n / 100]}
        for n, (name, own) in enumerate(zip(METHODS, sizes, strict=True))
    }
    entries["prophet"]["cache"] = ["none", "dual"]
    overrides = [f"samplers={json.dumps(entries)}", "search.strategy=grid", "search.frontiers=each"]
    run = plant_run(
        tmp_path_factory.mktemp("thirteen"),
        [*overrides, "search.examples=8"],
        trials=52,
        finalists=52,
        chance=lambda p: 0 if p["block_size"] == 64 else p.get("threshold") or 0.95,
    )
    return view_of(run.folder)


@pytest.fixture(scope="module")
def charts(thirteen):
    others = (
        draw(thirteen, METRICS) for draw in (sensitivity_chart, importance_chart, parallel_chart)
    )
    return dict(zip(KINDS, [pareto_chart({"run": thirteen}), *others], strict=True))


@needs("pdflatex")
@needs("pdftotext")
def test_every_pdf_fits_a_page_of_a_paper_and_names_every_method(charts, tmp_path):
    floats = []
    for kind, chart in charts.items():
        for columns, place in ((1, "figure"), (2, "figure*")):
            (tmp_path / f"{kind}{columns}.pdf").write_bytes(
                render_static(chart, ".pdf", columns)[0]
            )
            floats.append(FLOAT % (place, f"{kind}{columns}", place))
    (tmp_path / "paper.tex").write_text(PAPER % "\n".join(floats))

    def output(*arguments):
        return subprocess.check_output(arguments, cwd=tmp_path, text=True)

    log = output("pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex")
    assert "Float too large" not in log and "Overfull" not in log
    pages = [page for page in output("pdftotext", "paper.pdf", "-").split("\f") if page.strip()]
    assert len(pages) == len(floats)
    for page in pages:
        assert set(METHODS) <= set(page.replace(":", " ").split())


@pytest.mark.parametrize("kind", KINDS)
def test_no_label_is_clipped_or_overprinted_in_print(charts, kind):
    assert misplaced_labels(charts[kind]) == []


@pytest.mark.parametrize("kind", KINDS)
def test_nor_on_a_laptop_or_a_phone(charts, kind, page, tmp_path):
    open_figure(page, charts[kind], tmp_path)
    for width, most_height in ((1366, 1000), (390, 1400)):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function(
            "() => document.querySelector('.main-svg').clientWidth === "
            "document.querySelector('figure').clientWidth"
        )
        assert misplaced_on_page(page) == []
        assert page.locator("figure").bounding_box()["height"] < most_height


def test_each_method_has_a_panel_and_only_the_leaders_have_a_colour(charts, thirteen):
    chart = charts["pareto"]
    top, *small = chart.panels
    assert sorted(panel.title for panel in small) == sorted(METHODS)
    coloured = {key: s.colour for key, s in chart.legend.items() if s.colour in COLOURS}
    assert len(set(coloured.values())) == len(coloured) == 5
    assert thirteen.recommended["label"] in coloured and "prophet" not in coloured
    for panel in small:
        hovers = [text for mark in panel.marks if isinstance(mark, Points) for text in mark.hover]
        trials = {text.split("\n")[0] for text in hovers if text.startswith("Trial")}
        assert len(trials) == 4 and all(f"({panel.title})" in name for name in trials)
    assert min(top.y.limits) > 30 and min(small[0].y.limits) < 0


def test_a_frontier_of_several_methods_is_drawn_whole_wherever_one_of_them_is(thirteen):
    search = thirteen.space.search.model_copy(update={"frontiers": "one"})
    space = thirteen.space.model_copy(update={"search": search})
    launch = thirteen.launch.model_copy(update={"space": space})
    chart = pareto_chart({"run": replace(thirteen, launch=launch)})
    lines = [tuple(mark.x) for mark in chart.marks if mark.key == "Frontier of the search"]
    assert len(lines) > 1 and len(set(lines)) == 1


def test_among_a_few_methods_one_that_scores_nothing_does_not_crowd_the_leaders(thirteen):
    def few(table):
        return table[table["label"].isin(["fast_dllm", "scan", "prophet"])]

    results = few(thirteen.results)
    results = results.assign(
        accuracy_low=np.maximum(results["accuracy_low"], results["accuracy"] - 0.05)
    )
    view = replace(thirteen, trials=few(thirteen.trials), results=results)
    enlarged, whole = pareto_chart({"run": view}).panels
    assert min(enlarged.y.limits) > 70 and min(whole.y.limits) < 0


@pytest.mark.parametrize("draw", [sensitivity_chart, importance_chart, parallel_chart])
def test_one_methods_parameters_can_be_drawn_alone(thirteen, draw):
    chart = draw(thirteen, METRICS, "klass")
    assert set(chart.data["label"]) == {"klass"} and "'klass'" in chart.note


def test_every_panel_of_the_sensitivity_figure_has_its_axis(charts, thirteen):
    for chart in (charts["sensitivity"], sensitivity_chart(thirteen, METRICS, "klass")):
        for form in (chart, chart.narrowed):
            assert all(panel.x.label and panel.x.numbered for panel in form.panels)
    assert "Left out: the 3 parameters of least effect" in charts["sensitivity"].narrowed.note
