"""Charts as plotly figures. They are built as plain JSON, which spares plotly's slow checks."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from dashboards.labels import lines_of, shortened, text_width
from dashboards.render.chart import (
    INK,
    SIDES,
    Axis,
    Chart,
    Numbers,
    Panel,
    Points,
    Texts,
    shares_title,
)
from dashboards.render.traces import (
    PIXELS_PER_POINT,
    Json,
    escaped,
    legend_traces,
    listed,
    mark_traces,
)

_PIXELS_PER_INCH = 135
_USUAL_WIDTH, _NARROW_BELOW = 900, 700
_CARD_WIDTH, _NOTEBOOK_WIDTH, _CARD_INCHES = 474, 700, 2.3
_PAGE_WIDTHS = (1100, _USUAL_WIDTH, _NARROW_BELOW, 500, 350, 280)
_LETTER, _LINE, _LEGEND_ROW, _BUTTONS, _BOTTOM = 6.5, 16, 19, 30, 50  # in pixels


def plotly_figure(chart: Chart, in_card: bool = False) -> Json:
    """Draw the chart for a viewer that runs no script of ours.

    `in_card` is for a narrow box that sets its own height, as Optuna Dashboard's does.
    """
    marks, entries = mark_traces(chart), legend_traces(chart)
    if in_card:  # so that the gaps between its rows suit the card
        chart = replace(chart, height=_CARD_INCHES)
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
    forms: list[Json] = []
    shown = None
    for width in _PAGE_WIDTHS:
        is_narrow = width < _NARROW_BELOW
        own = chart.narrowed if is_narrow else chart
        forms.append({"from": width, "isNarrow": is_narrow, "layout": _layout(own, width)})
        if (drawn := [id(panel.marks) for panel in own.panels]) != shown:
            forms[-1]["data"], shown = [*mark_traces(own), *legend_traces(own)], drawn
    return forms


def _layout(chart: Chart, width: int, title: str = "") -> Json:
    """Build plotly's layout.

    The caption and note go inside the figure, so that every copy has them.

    A `title` is for another's viewer, where `width` is only a guess at the least.
    """
    is_narrow = width < _NARROW_BELOW and not title
    lines = lines_of("\n".join([title, chart.caption, chart.note]), int((width - 8) / _LETTER))
    above = _BUTTONS + 10 + _LINE * len(lines)
    top, height = above + _title_height(chart.rows[0]), chart.height * _PIXELS_PER_INCH
    legend: Json = {"traceorder": "normal", "font": {"size": 12}, "maxheight": 1}
    if chart.legend_beside and (width >= _USUAL_WIDTH or title):
        height = max(height, 22 * len(chart.legend) + 70)
    elif chart.legend:
        top += 16 + _LEGEND_ROW * _legend_rows(chart, width)
        legend |= {"orientation": "h", "x": 0, "y": 1 - above / (height + top), "yanchor": "top"}
        # As groups, the entries follow one another, and are not set in columns of equal width.
        legend |= {"xref": "container", "yref": "container", "traceorder": "grouped"}
        legend |= {"tracegroupgap": 0}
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
        "height": round(height) + top,
        "margin": {"t": top, "r": 12, "b": _BOTTOM, "l": 12 if is_narrow else 60},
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
        fitted = panel.x.fitted(0.7 * width * (across[1] - across[0]) / _LETTER)
        layout[f"xaxis{suffix}"] = _axis(fitted, panel, size) | {"domain": across, "anchor": y}
        layout[f"yaxis{suffix}"] = _axis(panel.y, panel, size) | {"domain": up, "anchor": x}
        if is_narrow and across != [0, 1] and panel.x.ticks is None:
            layout[f"xaxis{suffix}"] |= {"nticks": 3, "tickangle": 0}
        if panel.square:
            layout[f"yaxis{suffix}"]["scaleanchor"] = x
        row = next(row for row in chart.rows if any(other is panel for other in row))
        if panel.title and (panel is row[0] or not shares_title(row)):
            place: Json = {"xref": f"{x} domain", "yref": f"{y} domain", "x": 0.5, "y": 1}
            place |= {"x": 0, "xanchor": "left"} if shares_title(row) else {"xanchor": "center"}
            heading = {"text": escaped(panel.title), "showarrow": False, "yanchor": "bottom"}
            layout["annotations"].append(place | heading)
        for mark in panel.marks:
            if isinstance(mark, Texts):
                layout["annotations"] += _labels(mark, panel, x, y)
            elif isinstance(mark, Points) and mark.is_foremost:
                layout["annotations"] += _hover_targets(mark, panel, x, y)
    return layout


def _legend_rows(chart: Chart, width: int) -> int:
    rows, used = 1, 0.0
    for label in chart.legend:
        size = 45 + _LETTER * text_width(shortened(label))
        rows, used = (rows + 1, size) if used and used + size > width - 60 else (rows, used + size)
    return rows


def _placed(
    chart: Chart, pixels: int, height: float
) -> list[tuple[Panel, list[float], list[float]]]:
    """Give each panel its share of the width and of the height, with gaps for labels."""
    later = [panel for row in chart.rows for panel in row[1:]]
    # Even with no numbers up its side, the numbers at the ends of two panels must not meet.
    gap_x = (70 if any(_has_numbers(panel.y) for panel in later) else 36) / pixels
    width = (1 + gap_x) / chart.columns
    gaps = []
    for above, below in pairwise(chart.rows):
        labels = max(22 * _has_numbers(panel.x) + _label_height(panel.x) for panel in above)
        gaps.append((8 + labels + _title_height(below)) / (height - _BOTTOM))
    heights = np.array(chart.row_shares) * (1 - sum(gaps))
    placed, top = [], 1.0
    for row, own, gap in zip(chart.rows, heights.tolist(), [*gaps, 0], strict=True):
        for column, panel in enumerate(row):
            end = chart.columns if panel.fills_row else column + 1
            across = [column * width, min(round(end * width - gap_x, 6), 1)]
            placed.append((panel, across, [max(top - own, 0), top]))
        top -= own + gap
    return placed


def _has_numbers(axis: Axis) -> bool:
    return axis.numbered and axis.ticks != {}


def _label_height(axis: Axis) -> int:
    return 8 + _LINE * len(axis.label.splitlines()) if axis.label else 0


def _title_height(panels: Sequence[Panel]) -> int:
    return 22 * max(len(panel.title.splitlines()) for panel in panels)


def _axis(axis: Axis, panel: Panel, size: int) -> Json:
    framed = panel.frame != "none"
    described = {
        "title": {"text": escaped(axis.label), "standoff": 8, "font": {"size": size + 1}},
        "type": "log" if axis.log else "linear",
        "range": _along(axis, axis.limits),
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
        return described | {
            "exponentformat": "none",
            "separatethousands": True,
            "minorloglabels": "complete",
        }
    names = [escaped(name) for name in axis.ticks.values()]
    described |= {"tickangle": -90, "tickfont": {"size": 10}} if axis.upright else {}
    return described | {"tickvals": listed(list(axis.ticks)), "ticktext": names}


def _along(axis: Axis, values: Numbers) -> Numbers:
    """Return places on an axis as a layout gives them: on a log axis, by their logarithms."""
    return listed(np.log10(np.asarray(values, dtype=float)) if axis.log else values)


def _annotations(mark: Texts | Points, panel: Panel, x: str, y: str) -> list[Json]:
    places = zip(_along(panel.x, mark.x), _along(panel.y, mark.y), strict=True)
    return [{"xref": x, "yref": y, "x": at, "y": up, "showarrow": False} for at, up in places]


def _labels(mark: Texts, panel: Panel, x: str, y: str) -> list[Json]:
    across, up = SIDES[mark.side]
    look: Json = {"bgcolor": "rgba(255,255,255,0.85)", "borderpad": 0, "borderwidth": 0}
    look |= {"xanchor": ("center", "left", "right")[across], "xshift": 6 * across}
    look |= {"yanchor": ("middle", "bottom", "top")[up], "yshift": 3 * up}
    look |= {"textangle": -90} if mark.upright else {}
    places = _annotations(mark, panel, x, y)
    return [at | look | {"text": escaped(t)} for at, t in zip(places, mark.texts, strict=True)]


def _hover_targets(mark: Points, panel: Panel, x: str, y: str) -> list[Json]:
    """Lay a blank annotation over each point. Among markers, plotly would pick the smallest."""
    side = 0.7 * mark.style.size * PIXELS_PER_POINT
    look = {"text": " ", "width": side, "height": side, "name": escaped(mark.key)}
    look |= {"xanchor": "center", "yanchor": "middle"}
    places = _annotations(mark, panel, x, y)
    return [at | look | {"hovertext": escaped(t)} for at, t in zip(places, mark.hover, strict=True)]
