"""Charts as plotly figures. They are built as plain JSON, which spares plotly's slow checks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from dashboards.labels import lines_of, shortened, text_width
from dashboards.render.chart import INK, SIDES, Axis, Chart, Panel, Texts
from dashboards.render.traces import Json, escaped, legend_traces, listed, mark_traces

_PIXELS_PER_INCH = 135
_USUAL_WIDTH, _NARROW_BELOW = 900, 560
_CARD_WIDTH, _NOTEBOOK_WIDTH = 474, 700
_PAGE_WIDTHS = (_USUAL_WIDTH, _NARROW_BELOW, 350, 280)
_LETTER, _LINE, _LEGEND_ROW, _BUTTONS = 6.5, 16, 19, 30  # in pixels


def plotly_figure(chart: Chart, in_card: bool = False) -> Json:
    """Draw the chart for a viewer that runs no script of ours.

    `in_card` is for a narrow box that sets its own height, as Optuna Dashboard's does.
    """
    marks, entries = mark_traces(chart), legend_traces(chart)
    # Plotly names a download after the first words.
    layout = _layout(chart, _CARD_WIDTH if in_card else _NOTEBOOK_WIDTH, chart.title)
    if in_card:
        del layout["height"]
    # Alone, plotly hides a trace by only one entry. The other entries become a key, not buttons.
    hiding = {trace.get("legendgroup") for trace in marks}
    if inert := [entry for entry in entries if entry["legendgroup"] not in hiding]:
        place = {"x": 1.02, "y": 0, "yanchor": "bottom", "font": {"size": 12}}
        place |= {"traceorder": "normal"}
        layout["legend2"] = place | {"itemclick": False, "itemdoubleclick": False}
        layout["legend"] |= {"maxheight": 0.65}
        for entry in inert:
            entry["legend"] = "legend2"
    return {"data": [*marks, *entries], "layout": layout}


def page_figure(chart: Chart) -> list[Json]:
    """Draw the chart for charts.js: a layout for each width, from the widest down.

    One without `data` has that of the one before.
    """
    forms, shown = [], None
    for width in _PAGE_WIDTHS:
        own = chart
        if chart.turned and width < _NARROW_BELOW:
            height = 0.4 + 0.42 * len(chart.turned.y.ticks or ())
            own = replace(chart, rows=[[chart.turned]], narrow_height=height)
        forms.append(
            {"from": width, "isNarrow": width < _NARROW_BELOW, "layout": _layout(own, width)}
        )
        if own.rows[0][0] is not shown:
            forms[-1]["data"], shown = [*mark_traces(own), *legend_traces(own)], own.rows[0][0]
    return forms


def _layout(chart: Chart, width: int, title: str = "") -> Json:
    """Build plotly's layout.

    The caption and note go inside the figure, so that every copy has them.

    A `title` is for another's viewer, where `width` is only a guess at the least.
    """
    is_narrow = width < _NARROW_BELOW and not title
    lines = lines_of("\n".join([title, chart.caption, chart.note]), int((width - 8) / _LETTER))
    top = _BUTTONS + 10 + _LINE * len(lines) + _title_height(chart.rows[0])
    height = ((is_narrow and chart.narrow_height) or chart.height) * _PIXELS_PER_INCH
    legend: Json = {"traceorder": "normal", "font": {"size": 12}, "maxheight": 1}
    below = 0
    if chart.legend_beside and (width >= _USUAL_WIDTH or title):
        height = max(height, 22 * len(chart.legend) + 70)
    elif chart.legend:
        below = 12 + _LEGEND_ROW * _legend_rows(chart, width)
        legend |= {"orientation": "h", "x": 0, "y": 0, "yanchor": "bottom"}
        legend |= {"xref": "container", "yref": "container"}
    layout: Json = {
        "title": {
            "text": escaped("\n".join(lines)),
            "font": {"size": 12, "color": "#555"},
            "x": 0,
            "xref": "container",
            "y": 1,
            "yref": "container",
            "yanchor": "top",
            "pad": {"t": _BUTTONS + 8, "l": 2},
        },
        "height": round(height) + top + below,
        "margin": {"t": top, "r": 12, "b": 50 + below, "l": 12 if is_narrow else 60},
        "font": {"family": "system-ui, sans-serif", "size": 11 if is_narrow else 13, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "hovermode": "closest",
        "hoverlabel": {"align": "left", "bgcolor": "white", "font": {"color": INK}},
        "showlegend": bool(chart.legend),
        "legend": legend,
        "annotations": [],
    }
    for number, (panel, across, up) in enumerate(_placed(chart, width, height), 1):
        suffix = str(number) if number > 1 else ""
        x, y, size = f"x{suffix}", f"y{suffix}", layout["font"]["size"]
        layout[f"xaxis{suffix}"] = _axis(panel.x, panel, size) | {"domain": across, "anchor": y}
        layout[f"yaxis{suffix}"] = _axis(panel.y, panel, size) | {"domain": up, "anchor": x}
        if is_narrow and chart.columns > 1 and panel.x.ticks is None:
            layout[f"xaxis{suffix}"] |= {"nticks": 3, "tickangle": 0}
        if is_narrow and panel.x.upright:  # which are too many for a phone
            for names in ("tickvals", "ticktext"):
                layout[f"xaxis{suffix}"][names] = layout[f"xaxis{suffix}"][names][::4]
        if panel.square:
            layout[f"yaxis{suffix}"]["scaleanchor"] = x
        # On a phone, a title that a row's panels share is written once, across them all.
        row = next(row for row in chart.rows if any(other is panel for other in row))
        is_shared = is_narrow and len(row) > 1 and len({other.title for other in row}) == 1
        if panel.title and (panel is row[0] or not is_shared):
            span = "paper" if is_shared else f"{x} domain"
            place = {"xref": span, "yref": f"{y} domain", "x": 0.5, "y": 1}
            heading = {"text": escaped(panel.title), "showarrow": False, "yanchor": "bottom"}
            layout["annotations"].append(place | heading)
        for mark in panel.marks:
            if isinstance(mark, Texts):
                layout["annotations"] += _labels(mark, x, y)
    return layout


def _legend_rows(chart: Chart, width: int) -> int:
    """Count the legend's rows. Plotly breaks one that is too wide into columns of equal width."""
    sizes = [45 + _LETTER * text_width(shortened(label)) for label in chart.legend]
    room = width - 100
    return 1 if sum(sizes) <= room else math.ceil(len(sizes) / max(room // max(sizes), 1))


def _placed(
    chart: Chart, pixels: int, height: float
) -> list[tuple[Panel, list[float], list[float]]]:
    """Give each panel its share of the width and of the height, with gaps for labels."""
    later = [panel for row in chart.rows for panel in row[1:]]
    gap_x = 70 / pixels if any(_has_numbers(panel.y) for panel in later) else 20 / pixels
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


def _axis(axis: Axis, panel: Panel, size: int) -> Json:
    framed = panel.frame != "none"
    described = {
        "title": {"text": escaped(axis.label), "standoff": 8, "font": {"size": size + 1}},
        "type": "log" if axis.log else "linear",
        "range": listed(np.log10(axis.limits) if axis.log else axis.limits),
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
    names = [escaped(name) for name in axis.ticks.values()]
    described |= {"tickangle": -90, "tickfont": {"size": 10}} if axis.upright else {}
    return described | {"tickvals": listed(list(axis.ticks)), "ticktext": names}


def _labels(mark: Texts, x: str, y: str) -> list[Json]:
    look = {"xref": x, "yref": y, "showarrow": False, "bgcolor": "rgba(255,255,255,0.85)"}
    across, up = SIDES[mark.side]
    side = {"xanchor": ("center", "left", "right")[across], "xshift": 3 * across}
    side |= {"yanchor": ("middle", "bottom", "top")[up], "yshift": 3 * up}
    places = zip(listed(mark.x), listed(mark.y), mark.texts, strict=True)
    return [look | side | {"x": at, "y": up, "text": escaped(text)} for at, up, text in places]
