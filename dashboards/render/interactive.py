"""Charts as plotly figures. They are built as plain JSON, which spares plotly's slow checks."""

import html
import textwrap
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from dashboards.labels import printable, shortened
from dashboards.render.chart import (
    INK,
    Axis,
    Bars,
    Cells,
    Chart,
    Line,
    Numbers,
    Panel,
    Points,
    Style,
    Texts,
)

Json = dict[str, Any]
_PIXELS_PER_INCH, _PIXELS_PER_POINT = 135, 1.8
_USUAL_WIDTH = 900


def plotly_figure(chart: Chart, in_card: bool = False) -> Json:
    """Draw the chart with plotly.

    `in_card` is for a narrow box that sets its own height, as Optuna Dashboard's does.
    No trace needs WebGL, which remote desktops and headless browsers often lack.
    """
    caption = [
        line
        for part in chart.caption.splitlines()
        for line in textwrap.wrap(part, 80 if in_card else 120)
    ]
    titles = _title_height(chart.rows[0])
    top = 44 + 15 * len(caption) + titles
    height = max(chart.height * _PIXELS_PER_INCH, 22 * len(chart.legend))
    layout: Json = {
        "title": {
            "text": _text("\n".join(caption)),
            "font": {"size": 12, "color": "#555"},
            "x": 0,
            "xref": "container",
            "y": 1,
            "yref": "container",
            "yanchor": "top",
            "pad": {"t": 18, "l": 8},
        },
        **({} if in_card else {"height": round(height) + top}),
        "margin": {"t": top, "r": 20, "b": 50, "l": 60},
        "font": {"family": "system-ui, sans-serif", "size": 13, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "hovermode": "closest",
        "hoverlabel": {"align": "left", "bgcolor": "white", "font": {"color": INK}},
        "showlegend": bool(chart.legend),
        "legend": {"tracegroupgap": 2, "font": {"size": 12}},
        "annotations": [],
    }
    traces: list[Json] = []
    for number, (panel, across, up) in enumerate(_placed(chart, height), 1):
        suffix = str(number) if number > 1 else ""
        x, y = f"x{suffix}", f"y{suffix}"
        layout[f"xaxis{suffix}"] = _axis(panel.x, panel) | {"domain": across, "anchor": y}
        layout[f"yaxis{suffix}"] = _axis(panel.y, panel) | {"domain": up, "anchor": x}
        if panel.square:
            layout[f"yaxis{suffix}"]["scaleanchor"] = x
        if panel.title:
            place = {"xref": f"{x} domain", "yref": f"{y} domain", "x": 0.5, "y": 1}
            title = {"text": _text(panel.title), "showarrow": False, "yanchor": "bottom"}
            layout["annotations"].append(place | title)
        for mark in panel.marks:
            if isinstance(mark, Texts):
                layout["annotations"] += _labels(mark, x, y)
            else:
                traces.append(_trace(mark) | {"xaxis": x, "yaxis": y})
    if chart.legend and not chart.legend_beside:
        lift = titles / (height - 80)
        layout["legend"] |= {"orientation": "h", "x": 0, "y": 1 + lift, "yanchor": "bottom"}
        layout["margin"]["t"] += 30
    for label, style in chart.legend.items():
        key = _scatter([None], [None], style, label)
        traces.append(key | {"name": _text(shortened(label)), "showlegend": True})
    return {"data": traces, "layout": layout}


def _placed(chart: Chart, height: float) -> list[tuple[Panel, list[float], list[float]]]:
    """Each panel with its share of the width and of the height. Gaps leave room for labels."""
    later = [panel for row in chart.rows for panel in row[1:]]
    gap_x = (90 if any(_has_numbers(panel.y) for panel in later) else 20) / _USUAL_WIDTH
    width = (1 + gap_x) / chart.columns
    gaps = []
    for above, below in pairwise(chart.rows):
        labels = max(26 * _has_numbers(panel.x) + 28 * bool(panel.x.label) for panel in above)
        gaps.append((12 + labels + _title_height(below)) / height)
    weights = np.array(chart.row_weights or [1.0] * len(chart.rows))
    heights = weights / weights.sum() * (1 - sum(gaps))
    placed, top = [], 1.0
    for row, own, gap in zip(chart.rows, heights.tolist(), [*gaps, 0], strict=True):
        for column, panel in enumerate(row):
            across = [column * width, min((column + 1) * width - gap_x, 1)]
            placed.append((panel, across, [max(top - own, 0), top]))
        top -= own + gap
    return placed


def _has_numbers(axis: Axis) -> bool:
    return axis.numbered and axis.ticks != {}


def _title_height(panels: Sequence[Panel]) -> int:
    return 22 * max(len(panel.title.splitlines()) for panel in panels)


def _axis(axis: Axis, panel: Panel) -> Json:
    framed = panel.frame != "none"
    described = {
        "title": {"text": _text(axis.label), "standoff": 8, "font": {"size": 14}},
        "type": "log" if axis.log else "linear",
        "range": _numbers(np.log10(axis.limits) if axis.log else axis.limits),
        "constrain": "domain",
        "automargin": True,
        "showticklabels": axis.numbered,
        "ticks": "outside" if framed and axis.numbered else "",
        "showgrid": axis.grid,
        "gridcolor": "#ececec",
        "zeroline": False,
        "showline": framed,
        "linecolor": INK,
        "mirror": panel.frame == "box",
    }
    if axis.ticks is None:
        return described | {"exponentformat": "none", "separatethousands": True}
    names = [_text(name) for name in axis.ticks.values()]
    described |= {"tickangle": -90, "tickfont": {"size": 10}} if axis.upright else {}
    return described | {"tickvals": _numbers(list(axis.ticks)), "ticktext": names}


def _trace(mark: Points | Line | Bars | Cells) -> Json:
    match mark:
        case Points():
            trace = _scatter(mark.x, mark.y, mark.style, mark.key)
            if len(mark.hover):
                trace |= {"hoverinfo": "text", "hovertext": [_text(text) for text in mark.hover]}
            for name, at, span in (("x", mark.x, mark.x_span), ("y", mark.y, mark.y_span)):
                if span:
                    trace[f"error_{name}"] = _error_bars(at, span, mark.style)
            return trace
        case Line():
            return _scatter(mark.x, mark.y, mark.style, mark.key)
        case Bars():
            return {
                "type": "bar",
                "orientation": "h",
                "width": 0.65,
                "showlegend": False,
                "x": _numbers(mark.lengths),
                "y": list(range(len(mark.colours))),
                "marker": {"color": list(mark.colours)},
                "hoverinfo": "skip",
            }
        case Cells():
            return _heatmap(mark)


def _labels(mark: Texts, x: str, y: str) -> list[Json]:
    look = {"xref": x, "yref": y, "showarrow": False, "bgcolor": "rgba(255,255,255,0.85)"}
    side = (
        {"xanchor": "left", "xshift": 3}
        if mark.side == "right"
        else {"xanchor": "right", "xshift": -3}
    )
    places = zip(_numbers(mark.x), _numbers(mark.y), mark.texts, strict=True)
    return [look | side | {"x": at, "y": up, "text": _text(text)} for at, up, text in places]


def _scatter(x: Numbers, y: Numbers, style: Style, key: str) -> Json:
    trace = {
        "type": "scatter",
        "x": _numbers(x),
        "y": _numbers(y),
        "opacity": style.opacity,
        "legendgroup": _text(key),
        "showlegend": False,
        "hoverinfo": "skip",
    }
    size = style.size * _PIXELS_PER_POINT
    if style.marker is None:
        line = {"color": style.colour, "width": size, "dash": "dash" if style.dashed else "solid"}
        return trace | {"mode": "lines", "line": line}
    marker = {
        "symbol": style.marker + ("-open" if style.fill == "hollow" else ""),
        "size": size * (1.25 if "triangle" in style.marker else 1),  # which look smaller
        "color": style.colour,
        "line": {"width": 0 if style.fill == "solid" else 1.2, "color": INK},
    }
    return trace | {"mode": "markers", "marker": marker}


def _error_bars(at: Numbers, span: tuple[Numbers, Numbers], style: Style) -> Json:
    return {
        "array": _numbers(np.subtract(span[1], at)),
        "arrayminus": _numbers(np.subtract(at, span[0])),
        "color": style.colour,
        "thickness": 1,
        "width": 0,
    }


def _heatmap(cells: Cells) -> Json:
    stops = np.linspace(0, 1, len(cells.ramp)).tolist()
    trace = {
        "type": "heatmap",
        "z": _numbers(cells.values),
        "zmin": 0,
        "zmax": 1,
        "colorscale": [list(pair) for pair in zip(stops, cells.ramp, strict=True)],
        "showscale": bool(cells.scale),
        "hoverongaps": False,
        "hoverinfo": "x+y+z" if cells.scale else "skip",
    }
    if cells.hover:
        texts = [[_text(text) for text in row] for row in cells.hover]
        trace |= {"hovertext": texts, "hoverinfo": "x+y+z+text"}
    bar = {"title": {"text": _text(cells.scale), "side": "right"}, "thickness": 12}
    return trace | {"colorbar": bar} if cells.scale else trace


def _numbers(values: Numbers) -> Any:
    """Nested lists, with null for NaN, which JSON lacks."""
    array = np.asarray(values, dtype=float).round(6)
    return np.where(np.isfinite(array), array, np.array(None)).tolist()


def _text(text: str) -> str:
    """Escape a label, since plotly reads it as HTML, links included."""
    return html.escape(printable(text), quote=False).replace("\n", "<br>")
