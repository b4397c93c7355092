"""Each method's speed-up over the baseline as the batch grows, across the cells of a matrix."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dashboards.figures.levels import level_styles
from dashboards.figures.marking import BROKEN, CROSS, split_settings
from dashboards.figures.panels import with_small_panels
from dashboards.labels import counted, parameter_label
from dashboards.render.chart import (
    COLOURS,
    GREY,
    Axis,
    AxisChoice,
    CannotShow,
    Chart,
    Line,
    Mark,
    Numbers,
    Panel,
    Points,
    Style,
)
from dashboards.tables.display import constraint_note, interval_cell
from dashboards.tables.methods import Methods, methods_caption
from runners.common.records import SERVER_SAMPLERS
from search.terms import Quantity, Verdict

_BATCH_KEYS = ("workers", "workers.batch_size")
_HOVER, _TITLE, _DOUBT = "hover", "title", "doubt"
_LONGEST_SETTINGS = 320
_LEVEL = Style(GREY, dashed=True)
_MISSES_RULE, _UNPROVEN = "Does not meet the rule", "Not proven to meet the rule"
_DOUBTS = {
    _UNPROVEN: Style(GREY, "circle", 5, "hollow"),
    _MISSES_RULE: Style(GREY, "circle", 9, "hollow"),
    BROKEN: replace(CROSS, size=7),
}
_STATIC = "Static batching, not a serving engine: a batch starts together, and no request joins it."


def concurrency_chart(methods: Methods, choice: AxisChoice | None = None) -> Chart:
    """Draw a curve for each entry, and a panel for each value of the matrix's other keys.

    With more entries than colours, the entries get the panels and those values the curves.
    """
    sizes = [view.conditions.batch_size for view in methods.views]
    titles = list(map(_panel_title, methods.cells))
    rows = _confirmed(methods, sizes, titles)
    is_served = set(rows["sampler"]) <= set(SERVER_SAMPLERS)
    load = "requests in flight" if is_served else "batch size"
    ticks = {float(size): str(size) for size in sorted(sizes)}
    across = Axis(load.capitalize(), (min(sizes) / 1.25, max(sizes) * 1.25), ticks, log=True)
    extent = np.append(rows[["speedup", "speedup_low", "speedup_high"]].to_numpy(float), 1)
    up = (choice or AxisChoice()).axis(methods.views[0].quantity("speedup").label, extent)
    firsts = dict.fromkeys(name for v in methods.views for name in [*v.space.baselines][:1])
    level = Line(across.limits, [1, 1], _LEVEL, f"Baseline: {' or '.join(firsts)}")
    points = rows.assign(**{_TITLE: np.take(titles, rows["place"]), _DOUBT: _doubts(rows)})
    points[_HOVER] = [
        _hover(row, methods.shown[row["place"]], load) for row in points.to_dict("records")
    ]
    has_colours = rows["label"].nunique() <= len(COLOURS)
    by_panel, by_curve = (_TITLE, "label") if has_colours else ("label", _TITLE)
    # Sorted, as in each cell's own figure, so that an entry keeps its colour.
    styles = level_styles(sorted(set(points[by_curve])))
    panels = [
        Panel(across, up, [level, *_curves(own, by_curve, styles, up)], str(title))
        for title, own in points.groupby(by_panel, sort=False)
    ]
    legend = {name: style for name, style in styles.items() if name} | {level.key: _LEVEL}
    legend |= {name: style for name, style in _DOUBTS.items() if name in set(points[_DOUBT])}
    drawn = replace(methods, rows=rows)
    is_static = any(view.is_causal for view in methods.views) and not is_served
    notes = [*_notes(methods, rows, titles, up, is_served), *methods.notes]
    chart = Chart(
        title="Speed-up against concurrency",
        rows=[panels],
        height=2.6,
        narrow_height=2.1,
        data=drawn.for_programs(),
        caption=methods_caption(drawn) + (f"\n{_STATIC}" if is_static else ""),
        note=" ".join(dict.fromkeys(filter(None, notes))),
        legend=legend,
        legend_beside=len(panels) == 1,
    )
    if len(panels) == 1:
        return chart
    return with_small_panels(replace(chart, rows=[], height=0, narrow_height=None), panels)


def _confirmed(methods: Methods, sizes: Sequence[int], titles: Sequence[str]) -> pd.DataFrame:
    """Return the entries' rows that were measured outside a search.

    `sizes` and `titles` are by place.
    """
    if len(set(sizes)) < 2:
        raise CannotShow(
            "It needs a matrix with results at two batch sizes or more, as from "
            "`matrix: {workers.batch_size: [1, 8, 32]}`."
        )
    if len(set(zip(titles, sizes, strict=True))) < len(sizes):
        raise CannotShow("Two cells have one batch size. Vary the keys of `workers` one by one.")
    if "speedup" not in (rows := methods.rows):
        raise CannotShow("A speed-up needs a measured baseline.")
    rows = rows[rows["role"].eq("entry") & rows["split"].ne("search") & rows["speedup"].notna()]
    if rows.empty:
        raise CannotShow("No cell has confirmed speeds, and those of a search are not drawn.")
    rows = rows.drop(columns=list(_BATCH_KEYS), errors="ignore")
    rows.insert(1, "batch_size", np.take(sizes, rows["place"]))
    return rows


def _panel_title(values: Mapping[str, str]) -> str:
    return ", ".join(
        f"{parameter_label(key.split('.')[-1]).lower()} {value}"
        for key, value in values.items()
        if key not in _BATCH_KEYS
    )


def _curves(
    rows: pd.DataFrame, column: str, styles: Mapping[str, Style], up: Axis
) -> Iterator[Mark]:
    for name, own in rows.sort_values("batch_size").groupby(column):
        key, style = str(name), styles[str(name)]
        yield Line(own["batch_size"], own["speedup"], Style(style.colour), key)
        for doubt, part in own[up.holds(own["speedup"])].groupby(_DOUBT):
            x, y = part["batch_size"], part["speedup"]
            span = part["speedup_low"], part["speedup_high"]
            points = Points(x, y, style, key, list(part[_HOVER]), y_span=span)
            if doubt == _UNPROVEN:
                yield replace(points, style=replace(style, fill="hollow"), also=[_UNPROVEN])
                continue
            yield points
            if doubt:
                yield Points(x, y, _DOUBTS[str(doubt)], str(doubt), also=[key])


def _doubts(rows: pd.DataFrame) -> Numbers:
    """Name what speaks most against each row's setting, if anything does."""
    cases = [~rows["feasible"], ~rows["meets_rule"], rows["verdict"].eq(Verdict.UNPROVEN)]
    return np.select(cases, [BROKEN, _MISSES_RULE, _UNPROVEN], "")


def _hover(row: Mapping[Any, Any], shown: Sequence[Quantity], load: str) -> str:
    lines = [row["label"], f"{load.capitalize()}: {row['batch_size']}"]
    if row[_DOUBT]:
        lines.append(row[_DOUBT])
    for quantity in reversed(shown):
        cell = interval_cell(row, quantity)
        lines.append(f"{quantity.label}: {cell.text} {cell.detail}".strip())
    return "\n".join([*lines, *split_settings(row["settings"])])


def _where(size: int, title: str, is_served: bool) -> str:
    load = f"at {size} in flight" if is_served else f"at batch {size}"
    return f"{load} ({title})" if title else load


def _settings_note(methods: Methods, rows: pd.DataFrame, titles: list[str], is_served: bool) -> str:
    """Give each entry's searched parameters, for each cell if they are not the same in all."""
    sentences, varying = [], []
    for label, own in rows.groupby("label", sort=False):
        cells: dict[str, list[str]] = {}
        for row in own.to_dict("records"):
            names = methods.views[row["place"]].searched.get(str(label), ())
            # Seeds may have chosen differently, and then each one's setting is listed.
            by_seed = (
                ", ".join(part for part in split_settings(setting) if part.split("=")[0] in names)
                for setting in row["settings"].split("; ")
            )
            where = _where(row["batch_size"], titles[row["place"]], is_served)
            cells.setdefault(" or ".join(dict.fromkeys(by_seed)), []).append(where)
        if len(cells) > 1:
            varying.append(f"'{label}'")
            parts = (f"{setting} {' and '.join(places)}" for setting, places in cells.items())
            sentences.append(f"'{label}' has {'; '.join(parts)}.")
        elif setting := next(iter(cells)):
            sentences.append(f"'{label}' has {setting}.")
    if len(whole := " ".join(sentences)) <= _LONGEST_SETTINGS:
        return whole
    varies = f"The setting of {', '.join(varying)} varies by cell. " if varying else ""
    return f"{varies}The figure's data gives every point's setting."


def _notes(
    methods: Methods, rows: pd.DataFrame, titles: list[str], up: Axis, is_served: bool
) -> Iterator[str]:
    load = "with as many requests in flight" if is_served else "at the same batch size"
    yield f"Speed-ups are measured, against the baseline {load}."
    yield "Bars are paired 95% intervals."
    if rows["speedup_low"].isna().any():
        yield "A point has none where too few batches were timed."
    yield from (constraint_note(view.constraints) for view in methods.views)
    yield _settings_note(methods, rows, titles, is_served)
    drawn = set(zip(rows["place"], rows["label"], strict=True))
    if absent := [
        f"'{label}' {_where(view.conditions.batch_size, title, is_served)}"
        for place, (view, title) in enumerate(zip(methods.views, titles, strict=True))
        for label in view.space.samplers
        if (place, label) not in drawn
    ]:
        yield f"No confirmed speed-up for {', '.join(absent)}."
    if beyond := int((~up.holds(rows["speedup"])).sum()):
        yield f"Beyond the axes: {counted([beyond], 'point')}."
