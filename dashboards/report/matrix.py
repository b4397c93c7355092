"""A matrix as one HTML file: its table of methods, then each cell's answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from dashboards.figures.concurrency import concurrency_chart
from dashboards.figures.pareto import pareto_chart
from dashboards.render.pages import render_page
from dashboards.report.exhibits import Source, figures, methods_exhibit
from dashboards.tables.methods import Methods
from dashboards.view import RunView

_MOST_FIGURES = 12


@dataclass(frozen=True)
class CellSummary:
    source: Source
    view: RunView | None
    """None if it has not begun."""
    link: str | None
    """To its own report, if it has one."""


def matrix_page(source: Source, methods: Methods | str, cells: Sequence[CellSummary]) -> str:
    """`methods` is the table, or the reason why there is none."""
    views = [cell.view for cell in cells if cell.view]
    makers = {}
    if isinstance(methods, Methods) and len({view.conditions.batch_size for view in views}) > 1:
        makers["concurrency"] = partial(concurrency_chart, methods)
    shown, left_out = figures(source, makers)
    frontiers = [
        figures(cell.source, {"pareto": partial(pareto_chart, {cell.view.name: cell.view})})[0]
        if cell.view and number < _MOST_FIGURES
        else []
        for number, cell in enumerate(cells)
    ]
    return render_page(
        "matrix.html",
        name=source.name,
        is_toy=any(view.conditions.is_toy for view in views),
        methods=methods_exhibit(source, methods) if isinstance(methods, Methods) else None,
        why_not=methods,
        figures=shown,
        left_out=left_out,
        cells=list(zip(cells, frontiers, strict=True)),
    )
