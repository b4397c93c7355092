"""Words and charts for the small cards of Optuna Dashboard, which take only plotly figures."""

import html
import textwrap
from collections.abc import Mapping
from dataclasses import replace

from dashboards.labels import printable
from dashboards.render.chart import INK, Chart
from dashboards.render.interactive import plotly_figure
from dashboards.render.traces import Json

_WIDTH, _HEIGHT = 450, 420
"""The room for text, in pixels, in a card of a window that is 1,280 wide."""
_MOST_BARS, _INCHES = 16, 3.0


def text_card(paragraphs: Mapping[str, str]) -> Json:
    """Lay out paragraphs under their headings, in the largest type at which they all fit."""
    for size in range(15, 6, -1):
        lines = []
        for heading, text in paragraphs.items():
            wrapped = textwrap.wrap(printable(text), int(_WIDTH / size / 0.55))
            lines += [f"<b>{heading}</b>", *(html.escape(line, False) for line in wrapped), ""]
        if (len(lines) - 1) * size * 1.3 <= _HEIGHT:
            break
    place = {"xref": "paper", "yref": "paper", "x": 0, "y": 1, "xanchor": "left", "yanchor": "top"}
    words = {"text": "<br>".join(lines[:-1]), "align": "left", "showarrow": False}
    layout = {
        "annotations": [place | words],
        "font": {"family": "Helvetica, Arial, sans-serif", "size": size, "color": INK},
        "margin": dict.fromkeys("tblr", 12),
        "paper_bgcolor": "white",
        "xaxis": {"visible": False, "fixedrange": True},
        "yaxis": {"visible": False, "fixedrange": True},
    }
    return {"data": [], "layout": layout}


def bar_cards(chart: Chart) -> list[Json]:
    """Split a bar chart into as many dashboard cards as its bars need."""
    assert chart.row_weights
    parts: list[list[int]] = []
    for row, bars in enumerate(chart.row_weights):
        if not parts or sum(chart.row_weights[n] for n in parts[-1]) + bars > _MOST_BARS:
            parts.append([])
        parts[-1].append(row)
    return [
        plotly_figure(
            replace(
                chart,
                rows=[chart.rows[n] for n in rows],
                row_weights=[chart.row_weights[n] for n in rows],
                height=_INCHES,
            ),
            in_card=True,
        )
        for rows in parts
    ]
