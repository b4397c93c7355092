"""Each method's speed-up over the baseline as the batch grows, across the cells of a matrix."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dashboards.figures.levels import level_styles
from dashboards.labels import counted, parameter_label, value_label, wrapped
from dashboards.render.chart import (
    GREY,
    Axis,
    AxisChoice,
    CannotShow,
    Chart,
    Line,
    Mark,
    Panel,
    Points,
    Style,
)
from dashboards.tables.display import interval_cell
from dashboards.tables.methods import Methods, methods_caption
from search.terms import Quantity, Verdict

_BATCH_KEYS = ("workers", "workers.batch_size")
_HOVER = "hover"
_LEVEL, _UNMET = Style(GREY, dashed=True), Style(GREY, "circle", 9, "hollow")
_MISSES_RULE = "No finalist meets the rule"
_STATIC = "Static batching, not a serving engine: a batch starts together, and no request joins it."


def concurrency_chart(methods: Methods, choice: AxisChoice | None = None) -> Chart:
    """Draw a curve for each entry, and a panel for each value of the matrix's other keys."""
    sizes = [view.conditions.batch_size for view in methods.views]
    titles = list(map(_panel_title, methods.cells))
    rows = _confirmed(methods, sizes, titles)
    ticks = {float(size): str(size) for size in sorted(sizes)}
    across = Axis("Batch size", (min(sizes) / 1.25, max(sizes) * 1.25), ticks, log=True)
    extent = np.append(rows[["speedup", "speedup_low", "speedup_high"]].to_numpy(float), 1)
    up = (choice or AxisChoice()).axis(
        f"{methods.views[0].quantity('speedup').label} over the baseline", extent
    )
    # Sorted, as in each cell's own figure, so that an entry keeps its colour.
    styles = level_styles(list(map(value_label, sorted(set(rows["label"])))))
    firsts = dict.fromkeys(name for v in methods.views for name in [*v.space.baselines][:1])
    level = Line(across.limits, [1, 1], _LEVEL, f"Baseline: {' or '.join(firsts)}")
    hover = [_hover(row, methods.shown[row["place"]]) for row in rows.to_dict("records")]
    groups = rows.assign(**{_HOVER: hover}).groupby(np.take(titles, rows["place"]), sort=False)
    panels = [
        Panel(
            across,
            replace(up, label="", numbered=False) if number % 2 else up,
            [level, *_curves(own, styles, up)],
            wrapped(str(title), 24),
        )
        for number, (title, own) in enumerate(groups)
    ]
    grid = [panels[start : start + 2] for start in range(0, len(panels), 2)]
    unmet = {} if rows["meets_rule"].all() else {_MISSES_RULE: _UNMET}
    drawn, is_causal = replace(methods, rows=rows), any(view.is_causal for view in methods.views)
    return Chart(
        title="Speed-up against concurrency",
        rows=grid,
        height=2.6 * len(grid),
        narrow_height=2.1 * len(grid),
        data=drawn.for_programs(),
        caption=methods_caption(drawn) + (f"\n{_STATIC}" if is_causal else ""),
        note=" ".join([*_notes(methods, rows, titles, up), *methods.notes]),
        legend=styles | {level.key: _LEVEL} | unmet,
        legend_beside=len(panels) == 1,
    )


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


def _curves(rows: pd.DataFrame, styles: Mapping[str, Style], up: Axis) -> Iterator[Mark]:
    for label, own in rows.sort_values("batch_size").groupby("label"):
        key, x, y = value_label(label), own["batch_size"], own["speedup"]
        span, inside = (own["speedup_low"], own["speedup_high"]), y.where(up.holds(y))
        yield Line(x, y, Style(styles[key].colour), key)
        yield Points(x, inside, styles[key], key, list(own[_HOVER]), y_span=span)
        if not (meets := own["meets_rule"]).all():
            yield Points(x[~meets], inside[~meets], _UNMET, _MISSES_RULE, also=[key])


def _hover(row: Mapping[Any, Any], shown: Sequence[Quantity]) -> str:
    lines = [f"{row['label']}, batch size {row['batch_size']}"]
    for quantity in reversed(shown):
        cell = interval_cell(row, quantity)
        lines.append(f"{quantity.label}: {cell.text} {cell.detail}".strip())
    return "\n".join([*lines, *row["settings"].split(", ")])


def _notes(methods: Methods, rows: pd.DataFrame, titles: list[str], up: Axis) -> Iterator[str]:
    yield "Speed-ups are measured, against the baseline at the same batch size."
    yield "Bars are paired 95% intervals."
    if rows["speedup_low"].isna().any():
        yield "A point has none where too few batches were timed."
    if unproven := int(rows["verdict"].eq(Verdict.UNPROVEN).sum()):
        yield f"Not proven to meet the rule: {counted([unproven], 'point')}."
    drawn = set(zip(rows["place"], rows["label"], strict=True))
    if absent := [
        f"'{label}' at batch {view.conditions.batch_size}" + (f" ({title})" if title else "")
        for place, (view, title) in enumerate(zip(methods.views, titles, strict=True))
        for label in view.space.samplers
        if (place, label) not in drawn
    ]:
        yield f"No confirmed speed-up for {', '.join(absent)}."
    if beyond := int((~up.holds(rows["speedup"])).sum()):
        yield f"Beyond the axes: {counted([beyond], 'point')}."
