"""One metric against another: every trial, the frontier, the baselines and the recommendation."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import cycle
from typing import Any

import moocore
import numpy as np
import pandas as pd

from dashboards.figures.levels import as_levels, level_styles
from dashboards.labels import count_range, counted, parameter_label
from dashboards.render.chart import (
    GREY,
    INK,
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
from dashboards.tables.display import BOUND_NOTE, describe_settings
from dashboards.terms import OURS, Quantity, Role, State, free_name
from dashboards.view import RunView, eligible

_KIND, _RUN, _GROUP, _HOVER = (OURS + name for name in ("kind", "run", "group", "hover"))
_CONFIRMED, _UNCONFIRMED, _TESTED = "Confirmed", "Leading, unconfirmed", "Tested"
_MEASURED, _STOPPED, _UNFINISHED = "Search only", "Stopped early", "Unfinished"
_BASELINE, _BOUND, _FRONTIER = "Baseline", "Bound", "Frontier of the search"
_OWN_FRONTIER = "Each entry's frontier"
_BY_ROLE = {Role.BASELINE: _BASELINE, Role.BOUND: _BOUND}
_BY_SPLIT = {"confirm": _CONFIRMED, "search": _UNCONFIRMED, "test": _TESTED}
_BY_STATE = {State.COMPLETE: _MEASURED, State.PRUNED: _STOPPED, State.RUNNING: _UNFINISHED}
_LOOKS = {  # from the bottom layer to the top
    _UNFINISHED: Style(size=2.2, fill="hollow", opacity=0.5),
    _STOPPED: Style(size=3.2, fill="hollow", opacity=0.55),
    _MEASURED: Style(size=3.8, opacity=0.55),
    _UNCONFIRMED: Style(size=5.5),
    _CONFIRMED: Style(size=5.5, fill="outlined"),
    _TESTED: Style(size=5.5, fill="outlined"),
}
_FIXED_LOOKS = {
    _BASELINE: (
        ("x", "cross", "hexagon", "triangle-left", "triangle-right"),
        Style(size=6, fill="outlined"),
    ),
    _BOUND: (("diamond", "square", "pentagon", "triangle-down"), Style(size=7, fill="hollow")),
}
_STAR = Style("#D55E00", "star", 14, "hollow")
_MODELLED_NOTE = " Speeds of unconfirmed points are modelled."
_MOST_POINTS = 1500
_LOG_ABOVE = 30


def pareto_chart(
    runs: Mapping[str, RunView],
    metrics: tuple[str, str] | None = None,
    colour: str | None = None,
    axes: tuple[AxisChoice, AxisChoice] = (AxisChoice(), AxisChoice()),
    confirmed_only: bool = False,
) -> Chart:
    """Draw the trade-off of one or more runs, with each frontier and its baselines.

    `runs` are by the names to show. `colour` is a parameter, `label`, `sampler` or `run`.
    """
    views = list(runs.values())
    x, y = (views[0].metrics[name] for name in metrics or views[0].trade_off)
    parameters = {name for view in views for name in view.parameters}
    colour = colour or (_RUN if len(runs) > 1 else _default_colour(views[0]))
    colour = _RUN if colour == free_name("run", parameters) else colour
    points = pd.concat(
        [_points(view, x, y).assign(**{_RUN: name}) for name, view in runs.items()],
        ignore_index=True,
    )
    if points.empty:
        is_empty = all(view.results.empty for view in views)
        raise CannotShow(views[0].verdict if is_empty else "No setting has both metrics.")
    if confirmed_only:
        points = _confirmed(points, runs)
    across, up = _axis(points, x, axes[0]), _axis(points, y, axes[1])
    inside = across.holds(points[x.name] * x.scale) & up.holds(points[y.name] * y.scale)
    if not inside.any():
        spans = [f"'{q.axis_label}' runs from {_extent(points[q.name] * q.scale)}" for q in (x, y)]
        raise CannotShow(f"No point lies within the limits: {' and '.join(spans)}.")
    searched = points[~points[_KIND].isin(_BY_ROLE.values())]
    groups = as_levels(searched[colour] if colour in searched else searched[_KIND].map({}))
    groups = groups.cat.rename_categories(lambda name: _group_name(colour, name))
    points[_GROUP] = groups.astype(object)
    styles = level_styles(list(groups.cat.categories))

    drawn = _thinned(points[inside], x, y)
    drawn = drawn.assign(**{_HOVER: [_hover(runs, row, x, y) for row in drawn.to_dict("records")]})
    by_run = styles if colour == _RUN else {}
    layers = [
        *_trial_layers(drawn, x, y, styles),
        *_baseline_layers(drawn, x, y, by_run),
        *_star_layer(drawn, x, y),
    ]
    frontiers = list(_frontiers(points, runs, x, y, styles))
    legend = styles | _kind_keys(searched)
    legend |= {line.key: Style() for line in frontiers}
    legend |= {m.key: replace(m.style, colour=INK) for m in layers if m.key not in legend}
    if "Recommended" in legend:
        legend["Recommended"] = replace(_STAR, size=8)
    marks: list[Mark] = [*frontiers, *layers]
    exported = {OURS + name: free_name(name, parameters) for name in ("kind", "run")}
    return Chart(
        title=f"{y.label} against {x.label.lower()}",
        rows=[[Panel(across, up, marks)]],
        height=3.3,
        narrow_height=2.4,
        data=points.drop(columns=_GROUP).rename(columns=exported).dropna(axis=1, how="all"),
        caption="\n".join(
            f"{name}: {view.caption}" if len(runs) > 1 else view.caption
            for name, view in runs.items()
        ),
        note=_note(views, len(drawn), inside, _BOUND in set(points[_KIND]))
        + _MODELLED_NOTE * (any(v.is_modelled for v in views) and not confirmed_only),
        legend=legend,
        legend_beside=True,
    )


def _default_colour(view: RunView) -> str:
    names = view.searched_parameters
    if len(view.searched) > 1 or not names:
        return "label"
    return "topology" if "topology" in names else names[0]


def _group_name(colour: str, level: str) -> str:
    speaks_for_itself = colour in (_RUN, "label", "sampler", "topology")
    return level if speaks_for_itself else f"{parameter_label(colour)} {level}"


def _points(view: RunView, x: Quantity, y: Quantity) -> pd.DataFrame:
    """A row for each setting, from its best measurement."""
    results = view.results.assign(feasible=eligible(view.results, view.parameters))
    trials = view.measured_trials
    trials = trials[trials["same_as"].isna() & ~trials["trial"].isin(results["trial"].dropna())]
    kinds = results["role"].map(_BY_ROLE).fillna(results["split"].map(_BY_SPLIT))
    points = pd.concat(
        [
            results.assign(**{_KIND: kinds}),
            trials.assign(**{_KIND: trials["state"].map(_BY_STATE)}),
        ],
        ignore_index=True,
    )
    measures = [q.name + end for q in (x, y) for end in ("", "_low", "_high")]
    kept = [_KIND, "role", "trial", "label", "sampler", *view.parameters, "examples", *measures]
    contends = (
        points["role"].eq(Role.FINALIST)
        & points["feasible"].eq(True)
        & points[[x.name, y.name]].notna().all(axis=1)
    )
    table = points.reindex(columns=list(dict.fromkeys(kept)))
    table["on_frontier"] = False
    for rivals in _curves(table[contends], view):  # on these two metrics, not on the objectives
        table.loc[rivals.index, "on_frontier"] = moocore.is_nondominated(
            rivals[[x.name, y.name]].to_numpy(float),
            maximise=[x.maximise, y.maximise],
            keep_weakly=True,
        )
    table["recommended"] = points["recommended"].eq(True)
    return view.labelled(table.dropna(subset=[x.name, y.name]))


def _curves(points: pd.DataFrame, view: RunView) -> list[pd.DataFrame]:
    """A run's points, by the frontier that they compete for."""
    if view.has_own_frontiers:
        return [rows for _, rows in points.groupby("label", sort=False)]
    return [points] if len(points) else []


def _confirmed(points: pd.DataFrame, runs: Mapping[str, RunView]) -> pd.DataFrame:
    for name, view in runs.items():
        if view.results.empty or view.is_unconfirmed:
            raise CannotShow(f"{name} has no confirmed point.")
    return points[points["role"].notna()]


def _extent(values: "pd.Series[float]") -> str:
    return f"{values.min():.4g} to {values.max():.4g}"


def _thinned(points: pd.DataFrame, x: Quantity, y: Quantity) -> pd.DataFrame:
    """Keep one of each group of overlapping trials, since a browser cannot draw them all."""
    drawn, cells = points, 128
    while len(drawn) > _MOST_POINTS and cells >= 8:
        places = {q.name: pd.cut(_evenly(q, points[q.name]), cells, labels=False) for q in (x, y)}
        spots = pd.DataFrame(places)  # one for each colour would leave only the last one visible
        drawn, cells = points[~spots.duplicated() | points["role"].notna()], cells * 3 // 4
    return drawn


def _wants_log(metric: Quantity, values: "pd.Series[float]") -> bool:
    return not metric.is_score and bool(0 < _LOG_ABOVE * values.min() < values.max())


def _evenly(metric: Quantity, values: "pd.Series[float]") -> "pd.Series[float]":
    return values.apply(np.log) if _wants_log(metric, values) else values


def _axis(points: pd.DataFrame, metric: Quantity, choice: AxisChoice) -> Axis:
    values = points[metric.name].astype(float)
    ends = points[[f"{metric.name}_low", f"{metric.name}_high"]].astype(float)
    if not metric.is_score:  # the interval from two or three examples would dwarf the data
        ends = ends.clip(values.min() / 1.5, values.max() * 1.5)
    extent = np.append(values, ends) * metric.scale
    return choice.axis(
        metric.axis_label, extent, share=metric.is_share, log=_wants_log(metric, values)
    )


def _hover(runs: Mapping[str, RunView], row: Mapping[Any, Any], x: Quantity, y: Quantity) -> str:
    name = row["label"] if pd.isna(row["trial"]) else f"Trial {row['trial']} ({row['label']})"
    lines = [
        f"{row[_RUN]}: {name}" if len(runs) > 1 else name,
        f"{row[_KIND]}, {row['examples']} examples",
        *(f"{metric.label}: {metric.format(row[metric.name])}" for metric in (y, x)),
    ]
    return "\n".join([*lines, *describe_settings(runs[row[_RUN]], row).split(", ")])


def _mark(rows: pd.DataFrame, x: Quantity, y: Quantity, style: Style, key: str) -> Points:
    def scaled(metric: Quantity, end: str = "") -> "pd.Series[float]":
        return rows[metric.name + end].astype(float) * metric.scale

    x_span, y_span = (
        (scaled(name, "_low"), scaled(name, "_high")) if rows["role"].notna().any() else None
        for name in (x, y)
    )
    return Points(scaled(x), scaled(y), style, key, list(rows[_HOVER]), x_span, y_span)


def _trial_layers(
    points: pd.DataFrame, x: Quantity, y: Quantity, styles: Mapping[str, Style]
) -> Iterator[Points]:
    for kind, look in _LOOKS.items():
        for group, rows in points[points[_KIND] == kind].groupby(_GROUP):
            own = styles[str(group)]
            yield _mark(rows, x, y, replace(look, colour=own.colour, marker=own.marker), str(group))


def _baseline_layers(
    points: pd.DataFrame, x: Quantity, y: Quantity, by_run: Mapping[str, Style]
) -> Iterator[Points]:
    for kind, (markers, look) in _FIXED_LOOKS.items():
        entries = points[points[_KIND] == kind].groupby("label", sort=False)
        for (label, rows), marker in zip(entries, cycle(markers), strict=False):
            for run, own in rows.groupby(_RUN):
                style = replace(look, colour=by_run.get(str(run), look).colour, marker=marker)
                yield _mark(own, x, y, style, f"{kind}: {label}")


def _star_layer(points: pd.DataFrame, x: Quantity, y: Quantity) -> Iterator[Points]:
    if points["recommended"].any():
        star = _mark(points[points["recommended"]], x, y, _STAR, "Recommended")
        yield replace(star, x_span=None, y_span=None)


def _frontiers(
    points: pd.DataFrame,
    runs: Mapping[str, RunView],
    x: Quantity,
    y: Quantity,
    styles: Mapping[str, Style],
) -> Iterator[Line]:
    """A line for each frontier. Where there are several, each takes its points' colour."""
    leading = points[points["on_frontier"]].sort_values(x.name)
    curves = [c for run, view in runs.items() for c in _curves(leading[leading[_RUN] == run], view)]
    key = _OWN_FRONTIER if any(view.has_own_frontiers for view in runs.values()) else _FRONTIER
    for rows in curves:
        is_coloured = len(curves) > 1 and rows[_GROUP].nunique() == 1
        style = Style(styles[rows[_GROUP].iloc[0]].colour if is_coloured else INK)
        if len(rows) > 1:
            yield Line(rows[x.name] * x.scale, rows[y.name] * y.scale, style, key)


def _kind_keys(points: pd.DataFrame) -> dict[str, Style]:
    keys = {}
    for kind, look in reversed(_LOOKS.items()):
        if len(counts := points.loc[points[_KIND] == kind, "examples"]):
            keys[f"{kind} (n = {count_range(counts)})"] = replace(
                look, colour=GREY, marker="circle"
            )
    return keys


def _note(views: list[RunView], drawn: int, inside: "pd.Series[bool]", shows_bounds: bool) -> str:
    sentences = ["Bars are 95% intervals; n counts examples."]
    sentences += filter(None, (view.missing_frontiers for view in views))
    if (total := int(inside.sum())) < len(inside):
        sentences.append(f"Beyond the axes: {counted([len(inside) - total], 'point')}.")
    if len({view.conditions.hardware for view in views}) > 1:
        sentences.append("The runs were timed under different conditions.")
    if any(view.results["role"].eq(Role.BOUND).any() for view in views):
        sentences.append(BOUND_NOTE if shows_bounds else "Oracles are drawn only against passes.")
    if drawn < total:
        sentences.append(f"Where trials crowd, only some are drawn: {drawn:,} of {total:,}.")
    return " ".join(sentences)
