"""Writes a chart in the format that its file name asks for, with its data beside it."""

from pathlib import Path

from dashboards.render.chart import Chart
from dashboards.render.formats import serialise

ENDINGS = (".pdf", ".svg", ".png", ".html")


def save_chart(chart: Chart, path: Path, columns: int = 2) -> Path:
    """Write the chart and its data, and return the path of the data.

    `columns` is how many of a paper's columns the figure spans.
    """
    if path.suffix.lower() == ".html":
        from dashboards.render.pages import render_page

        path.write_text(render_page("figure.html", chart=chart), encoding="utf-8")
    else:
        from dashboards.render.static import save_static

        save_static(chart, path, columns)
    data = path.with_suffix(".csv")
    data.write_text(str(serialise(chart.data, "csv")), encoding="utf-8", newline="")
    return data
