"""Writes a figure, with its data beside it."""

import logging
from pathlib import Path

from dashboards.labels import shortened
from dashboards.render.chart import Chart
from dashboards.render.formats import serialise
from search.results.own_files import claim, remember

log = logging.getLogger(__name__)


def save_chart(chart: Chart, path: Path, columns: int = 2) -> Path:
    """Write the chart in the format of the file's ending, and return the path of its data.

    `columns` is how many of a paper's columns the figure spans.
    """
    if path.suffix.lower() == ".html":
        from dashboards.render.pages import render_page

        page = render_page("figure.html", chart=chart, name=path.stem)
        path.write_text(page, encoding="utf-8", errors="replace")
    else:
        from dashboards.render.static import save_static

        if missing := save_static(chart, path, columns):
            log.warning(
                "No font on this machine has %s, which %s shows as boxes. Install one that does, "
                "such as Noto Sans CJK, or write .svg or .html, which use the reader's fonts.",
                shortened(missing),
                path.name,
            )
    data = claim(path.with_suffix(".csv"))
    data.write_text(str(serialise(chart.data, "csv")), encoding="utf-8", newline="")
    remember(path)
    remember(data)
    return data
