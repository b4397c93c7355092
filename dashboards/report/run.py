"""A run as one HTML file: the answer first, then the evidence."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import pandas as pd
import yaml

from dashboards.figures.acceptance import acceptance_chart
from dashboards.figures.importance import importance_chart
from dashboards.figures.parallel import parallel_chart
from dashboards.figures.pareto import pareto_chart
from dashboards.figures.progress import progress_chart
from dashboards.figures.sensitivity import sensitivity_chart
from dashboards.render.chart import Chart
from dashboards.render.pages import render_page
from dashboards.report.exhibits import ShownTable, Source, downloads, figures, methods_exhibit
from dashboards.report.outputs import Outputs, output_data
from dashboards.report.trials import has_search_scores, trial_columns
from dashboards.tables.display import Cell, constrained, interval_cell, results_display
from dashboards.tables.methods import Methods
from dashboards.tables.text import status_facts
from dashboards.view import RunView
from search.terms import SECONDS, THROUGHPUT, Quantity, Role

_FAILURES_SHOWN = 50


@dataclass(frozen=True)
class Evidence:
    """What the report shows besides a `RunView`."""

    history: pd.DataFrame
    """As `progress_chart` takes it."""
    outputs: Outputs | None
    space_file: str | None
    """The recommended setting."""
    source: Source = field(default=Source(PurePath("RUN"), "run"))
    decodes: pd.DataFrame | None = None
    """On a causal model, as `acceptance_chart` takes them."""
    methods: Methods | None = None
    """Where each entry has its own frontier."""
    matrix_link: str = ""
    """For a cell of a matrix, the link to the matrix's report."""


def report_page(view: RunView, evidence: Evidence) -> str:
    source, chosen = evidence.source, view.recommended
    shown, left_out = figures(source, _makers(view, evidence))
    return render_page(
        "report.html",
        view=view,
        gains=_gains(view, chosen) if chosen else {},
        source=source,
        matrix_link=evidence.matrix_link,
        space_file=evidence.space_file,
        figures=shown,
        left_out=left_out,
        results=_results(view, source) if len(view.results) else None,
        methods=evidence.methods and methods_exhibit(source, evidence.methods),
        trials=trial_columns(view),
        has_search_scores=has_search_scores(view),
        outputs=evidence.outputs and output_data(view, evidence.outputs),
        failures=list(view.failures_by_reason.items())[:_FAILURES_SHOWN],
        facts=status_facts(view),
        space=yaml.safe_dump(
            view.space.as_file(), sort_keys=False, default_flow_style=None, allow_unicode=True
        ),
    )


def _makers(view: RunView, evidence: Evidence) -> dict[str, Callable[[], Chart]]:
    metrics, decodes = view.drawn_metrics, evidence.decodes
    return {
        "pareto": lambda: pareto_chart({view.name: view}),
        **({} if decodes is None else {"acceptance": lambda: acceptance_chart(view, decodes)}),
        "sensitivity": lambda: sensitivity_chart(view, metrics),
        "importance": lambda: importance_chart(view, metrics),
        "parallel": lambda: parallel_chart(view, metrics),
        "progress": lambda: progress_chart(view, evidence.history),
    }


def _results(view: RunView, source: Source) -> ShownTable:
    for_paper, rows = (
        results_display(view, view.results, in_words=True),
        view.labelled(view.results),
    )
    files = downloads(source, "finalists", for_paper, rows, "pareto", "--all")
    return ShownTable(results_display(view, view.results), files)


def _titled(quantity: Quantity) -> str:
    """Name a quantity, with its unit unless its values are printed with it."""
    return quantity.label if quantity.pattern else quantity.axis_label


def _gains(view: RunView, row: Mapping[Any, Any]) -> dict[str, Cell]:
    titles = {}
    if score := view.score:
        gap = "Points" if score.is_share else "Difference"
        titles = {score.name: score.label, score.difference.name: f"{gap} against the baseline"}
    titles |= {
        "speedup": view.quantity("speedup").label,
        **{name: view.metrics[name].label for name in (SECONDS, THROUGHPUT)},
    }
    titles |= {name: _titled(view.metrics[name]) for name in [*view.objectives, *constrained(view)]}
    if view.is_unconfirmed and view.is_modelled:
        modelled = [name for name in titles if name == "speedup" or view.has_modelled_values(name)]
        titles |= {name: f"{titles[name]} (modelled)" for name in modelled}
    if row["role"] == Role.BASELINE and row["label"] == view.space.first_baseline:
        compared = ["speedup", *([score.difference.name] if score else [])]  # with itself
        titles = {name: title for name, title in titles.items() if name not in compared}
    return {
        title: interval_cell(row, view.quantity(name))
        for name, title in titles.items()
        if pd.notna(row.get(name))
    }
