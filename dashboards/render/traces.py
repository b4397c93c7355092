"""A chart's marks as plotly's traces.

None needs WebGL, which remote desktops and headless browsers often lack.
"""

import html
from dataclasses import replace
from typing import Any

import numpy as np

from dashboards.labels import printable, shortened
from dashboards.render.chart import INK, Bars, Cells, Chart, Line, Numbers, Points, Style, Texts

Json = dict[str, Any]
PIXELS_PER_POINT = 1.8


def mark_traces(chart: Chart) -> list[Json]:
    """Return a trace for each mark. Its `meta` lists the legend's entries that hide it."""
    return [
        _trace(mark) | {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"}
        for number, panel in enumerate(chart.panels, 1)
        for suffix in [str(number) if number > 1 else ""]
        for mark in panel.marks
        if not isinstance(mark, Texts)
    ]


def legend_traces(chart: Chart) -> list[Json]:
    return [
        _scatter([None], [None], replace(style, opacity=max(style.opacity, 0.6)), label)
        | {"name": escaped(shortened(label)), "showlegend": True}
        for label, style in chart.legend.items()
    ]


def _trace(mark: Points | Line | Bars | Cells) -> Json:
    match mark:
        case Points():
            trace = _scatter(mark.x, mark.y, mark.style, mark.key, *mark.also)
            if len(mark.hover):
                trace |= {"hoverinfo": "text", "hovertext": [escaped(text) for text in mark.hover]}
            for name, at, span in (("x", mark.x, mark.x_span), ("y", mark.y, mark.y_span)):
                if span:
                    trace[f"error_{name}"] = _error_bars(at, span, mark.style)
            return trace
        case Line():
            return _scatter(mark.x, mark.y, mark.style, mark.key, *mark.also)
        case Bars():
            return {
                "type": "bar",
                "orientation": "h",
                "width": 0.65,
                "showlegend": False,
                "x": listed(mark.lengths),
                "y": listed(mark.y),
                "marker": {"color": list(mark.colours)},
                "hoverinfo": "skip",
            }
        case Cells():
            return _heatmap(mark)


def _keyed(*keys: str) -> Json:
    names = [escaped(key) for key in keys]
    return {"legendgroup": names[0], "meta": names, "showlegend": False}


def _scatter(x: Numbers, y: Numbers, style: Style, *keys: str) -> Json:
    trace = {
        "type": "scatter",
        "x": listed(x),
        "y": listed(y),
        "opacity": style.opacity,
        "hoverinfo": "skip",
        **_keyed(*keys),
    }
    size = style.size * PIXELS_PER_POINT
    if style.marker is None:
        line = {"color": style.colour, "width": size, "dash": "dash" if style.dashed else "solid"}
        return trace | {"mode": "lines", "line": line}
    marker = {
        "symbol": style.marker + ("-open" if style.fill == "hollow" else ""),
        "size": size * (1.25 if "triangle" in style.marker else 1),  # which look smaller
        "color": style.colour,
        "line": {"width": 0 if style.fill == "solid" else 1.2, "color": INK},
    }
    return trace | {"mode": "markers", "marker": marker, "cliponaxis": False}


def _error_bars(at: Numbers, span: tuple[Numbers, Numbers], style: Style) -> Json:
    return {
        "array": listed(np.subtract(span[1], at)),
        "arrayminus": listed(np.subtract(at, span[0])),
        "color": style.colour,
        "thickness": 1,
        "width": 0,
    }


def _heatmap(cells: Cells) -> Json:
    stops = np.linspace(0, 1, len(cells.ramp)).tolist()
    trace = {
        "type": "heatmap",
        "z": listed(cells.values),
        "zmin": 0,
        "zmax": 1,
        "colorscale": [list(pair) for pair in zip(stops, cells.ramp, strict=True)],
        "showscale": bool(cells.scale),
        "hoverongaps": False,
        "hoverinfo": "x+y+z" if cells.scale else "skip",
        **_keyed(cells.key),
    }
    if cells.hover:
        texts = [[escaped(text) for text in row] for row in cells.hover]
        trace |= {"hovertext": texts, "hoverinfo": "x+y+z+text"}
    bar = {"title": {"text": escaped(cells.scale), "side": "right"}, "thickness": 12}
    return trace | {"colorbar": bar} if cells.scale else trace


def listed(values: Numbers) -> Any:
    """Return nested lists, with null for NaN, which JSON lacks."""
    array = np.asarray(values, dtype=float).round(6)
    return np.where(np.isfinite(array), array, np.array(None)).tolist()


def escaped(text: str) -> str:
    """Escape a label, since plotly reads it as HTML, links included."""
    return html.escape(printable(text), quote=False).replace("\n", "<br>")
