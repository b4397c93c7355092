"""One metric against another: every trial, the frontier, the baselines and the recommendation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from dashboards.figures import settings
from dashboards.figures.levels import as_levels, level_styles
from dashboards.figures.settings import BASELINE, BOUND, KIND, ON_LINE, by_frontier, setting_rows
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
    Numbers,
    Panel,
    Points,
    Style,
)
from dashboards.tables.display import BOUND_NOTE, describe_settings
from dashboards.view import SPLITS, RunView
from search.terms import INTERNAL, Quantity, Role

_RUN, _GROUP, _HOVER, _KIND_KEY = (
    INTERNAL + name for name in ("run", "group", "hover", "kind_key")
)
_LOOKS = {  # from the bottom layer to the top
    settings.UNFINISHED: Style(size=2.2, fill="hollow", opacity=0.5),
    settings.STOPPED: Style(size=3.2, fill="hollow", opacity=0.55),
    settings.SEARCHED: Style(size=3.8, opacity=0.55),
    settings.UNCONFIRMED: Style(size=5.5),
    settings.CONFIRMED: Style(size=5.5, fill="outlined"),
    settings.TESTED: Style(size=5.5, fill="outlined"),
}
_FIXED_LOOKS = {
    BASELINE: (
        ("x", "cross", "hexagon", "triangle-left", "triangle-right"),
        Style(size=6, fill="outlined"),
    ),
    BOUND: (("diamond", "square", "pentagon", "triangle-down"), Style(size=7, fill="hollow")),
}
_STAR = Style("#D55E00", "star", 14, "hollow")
_MOST_POINTS = 1500
_LOG_ABOVE, _COST_LOG_ABOVE = 30, 4
"""A slow baseline would crowd the frontier into a corner of a linear axis of cost."""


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
    colour = colour or (_RUN if len(runs) > 1 else _default_colour(views[0]))
    colour = _RUN if colour == "run" else colour
    points = pd.concat(
        [setting_rows(view, x, y).assign(**{_RUN: name}) for name, view in runs.items()],
        ignore_index=True,
    )
    if points.empty:
        is_empty = all(view.results.empty for view in views)
        raise CannotShow(views[0].verdict if is_empty else "No setting has both metrics.")
    if confirmed_only:
        points = _confirmed(points, runs)
    has_limits = bool(axes[0].limits or axes[1].limits)
    opening = points if has_limits else _within_span(points, runs, (x, y))
    across, up = _axis(opening, x, axes[0]), _axis(opening, y, axes[1])
    inside = across.holds(points[x.name] * x.scale) & up.holds(points[y.name] * y.scale)
    if not inside.any():
        spans = [f"'{q.axis_label}' runs from {_extent(points[q.name] * q.scale)}" for q in (x, y)]
        raise CannotShow(f"No point lies within the limits: {' and '.join(spans)}.")
    searched = points[~points[KIND].isin(list(_FIXED_LOOKS))]
    groups = as_levels(searched[colour] if colour in searched else searched[KIND].map({}))
    groups = groups.cat.rename_categories(lambda name: _group_name(colour, name))
    points[_GROUP] = groups.astype(object)
    styles = level_styles(list(groups.cat.categories))

    counts = searched.groupby(KIND)["examples"]
    kinds = {kind: f"{kind} (n = {count_range(own)})" for kind, own in counts}
    # A reader can pan from the range that a figure opens on, so the points beyond it stay.
    drawn = _thinned(points[inside] if has_limits else points, x, y)
    drawn = drawn.assign(**{_KIND_KEY: drawn[KIND].map(kinds)})
    drawn = drawn.assign(**{_HOVER: [_hover(runs, row, x, y) for row in drawn.to_dict("records")]})
    by_run = styles if colour == _RUN else {}
    layers = [
        *_trial_layers(drawn, x, y, styles),
        *_baseline_layers(drawn, x, y, by_run),
        *_star_layers(drawn, runs, x, y),
    ]
    frontiers = list(_frontiers(points, runs, x, y, styles))
    looks = {kinds[kind]: look for kind, look in reversed(_LOOKS.items()) if kind in kinds}
    legend = styles | {key: replace(s, colour=GREY, marker="circle") for key, s in looks.items()}
    legend = {key: s for key, s in legend.items() if any(key in (m.key, *m.also) for m in layers)}
    legend |= {line.key: Style() for line in frontiers}
    legend |= {m.key: replace(m.style, colour=INK) for m in layers if m.key not in legend}
    legend |= {
        v.recommended_as: replace(_STAR, size=8) for v in views if v.recommended_as in legend
    }
    marks: list[Mark] = [*frontiers, *layers]
    exported = {INTERNAL + name: name for name in ("kind", "run")}
    notes = _notes(views, int(inside[drawn.index].sum()), inside, BOUND in set(points[KIND]))
    notes += [_line_note(view, x, y) for view in views if frontiers]
    has_unconfirmed = points["role"].isna().any() or any(view.is_unconfirmed for view in views)
    if has_unconfirmed and any(view.has_modelled_values(q.name) for view in views for q in (x, y)):
        notes.append("Speeds of unconfirmed points are modelled.")
    return Chart(
        title=f"{y.label} against {x.label.lower()}",
        rows=[[Panel(across, up, marks)]],
        height=3.3,
        narrow_height=2.4,
        data=points.drop(columns=[_GROUP, ON_LINE])
        .rename(columns=exported)
        .dropna(axis=1, how="all"),
        caption="\n".join(
            f"{name}: {view.caption}" if len(runs) > 1 else view.caption
            for name, view in runs.items()
        ),
        note=" ".join(dict.fromkeys(filter(None, notes))),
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


def _confirmed(points: pd.DataFrame, runs: Mapping[str, RunView]) -> pd.DataFrame:
    for name, view in runs.items():
        if view.results.empty or view.is_unconfirmed:
            raise CannotShow(f"{name} has no confirmed point.")
    return points[points["role"].notna()]


def _within_span(
    points: pd.DataFrame, runs: Mapping[str, RunView], metrics: Sequence[Quantity]
) -> pd.DataFrame:
    """Keep the points that a figure opens on: the baselines, and those within `search.span`."""
    score = next((metric for metric in metrics if metric.is_score), None)
    if score is None:
        return points
    values = points[score.name].astype(float) * (1 if score.maximise else -1)
    is_kept = points[KIND].isin(list(_FIXED_LOOKS)) | points["recommended"]
    for name, view in runs.items():
        own = points[points[_RUN] == name]
        span = view.space.search.span * (1 if score.is_share else np.ptp(values[own.index]))
        finalists = by_frontier(own[own["role"].eq(Role.FINALIST)], view)
        best = min((values[rows.index].max() for rows in finalists), default=-np.inf)
        is_whole = view.space.search.span >= 1 or view.trial_split == "test"
        is_kept[own.index] |= is_whole or values[own.index] >= best - span - 1e-9
    return points[is_kept]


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
    ratio = _LOG_ABOVE if metric.maximise else _COST_LOG_ABOVE
    return not metric.is_score and bool(0 < ratio * values.min() < values.max())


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
    view = runs[row[_RUN]]
    name = row["label"] if pd.isna(row["trial"]) else f"Trial {row['trial']} ({row['label']})"
    split = view.trial_split if pd.isna(row["role"]) else view.results["split"].iloc[0]
    lines = [
        f"{row[_RUN]}: {name}" if len(runs) > 1 else name,
        f"{row[KIND]}, {counted([row['examples']], SPLITS[split])}",
    ]
    for metric in (view.metrics[n] for n in dict.fromkeys([y.name, x.name, *view.objectives])):
        is_modelled = split == "search" and view.has_modelled_values(metric.name)
        remark = " (modelled)" if is_modelled else ""
        lines.append(f"{metric.label}: {metric.format(row[metric.name])}{remark}")
    return "\n".join([*lines, *describe_settings(view, row).split(", ")])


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
        for group, rows in points[points[KIND] == kind].groupby(_GROUP):
            own = styles[str(group)]
            style = replace(look, colour=own.colour, marker=own.marker)
            yield replace(_mark(rows, x, y, style, str(group)), also=[rows[_KIND_KEY].iloc[0]])


def _baseline_layers(
    points: pd.DataFrame, x: Quantity, y: Quantity, by_run: Mapping[str, Style]
) -> Iterator[Points]:
    for kind, (markers, look) in _FIXED_LOOKS.items():
        entries = points[points[KIND] == kind].groupby("label", sort=False)
        for (label, rows), marker in zip(entries, cycle(markers), strict=False):
            for run, own in rows.groupby(_RUN):
                style = replace(look, colour=by_run.get(str(run), look).colour, marker=marker)
                yield _mark(own, x, y, style, f"{kind}: {label}")


def _star_layers(
    points: pd.DataFrame, runs: Mapping[str, RunView], x: Quantity, y: Quantity
) -> Iterator[Points]:
    picks = points[points["recommended"]]
    for key, rows in picks.groupby(picks[_RUN].map(lambda name: runs[name].recommended_as)):
        yield replace(_mark(rows, x, y, _STAR, str(key)), x_span=None, y_span=None)


def _frontiers(
    points: pd.DataFrame,
    runs: Mapping[str, RunView],
    x: Quantity,
    y: Quantity,
    styles: Mapping[str, Style],
) -> Iterator[Line]:
    """Return a line for each frontier. Where there are several, each takes its points' colour."""
    leading = points[points[ON_LINE]].sort_values(x.name)
    curves = [
        c for run, view in runs.items() for c in by_frontier(leading[leading[_RUN] == run], view)
    ]
    has_several = any(view.has_own_frontiers for view in runs.values())
    key = "Each entry's frontier" if has_several else "Frontier of the search"
    for rows in curves:
        is_coloured = len(curves) > 1 and rows[_GROUP].nunique() == 1
        group = [rows[_GROUP].iloc[0]] if is_coloured else []
        style = Style(styles[group[0]].colour if group else INK)
        if len(rows) > 1:
            yield Line(*_staircase(rows, x, y), style, key, group)


def _staircase(rows: pd.DataFrame, x: Quantity, y: Quantity) -> tuple[Numbers, Numbers]:
    """Join a frontier's points by steps on their worse side, since nothing between was measured."""
    across, up = (np.repeat(rows[q.name].to_numpy(float) * q.scale, 2) for q in (x, y))
    return (across[:-1], up[1:]) if x.maximise else (across[1:], up[:-1])


def _line_note(view: RunView, x: Quantity, y: Quantity) -> str:
    if {x.name, y.name} == set(view.objectives):
        return ""
    objectives = ", ".join(view.metrics[name].label for name in view.objectives)
    return f"The line is of these two metrics alone. The run's objectives are: {objectives}."


def _notes(
    views: list[RunView], drawn: int, inside: "pd.Series[bool]", shows_bounds: bool
) -> list[str]:
    sentences = ["Bars are 95% intervals; n counts examples."]
    sentences += [view.missing_frontiers for view in views]
    if (total := int(inside.sum())) < len(inside):
        sentences.append(f"Beyond the axes: {counted([len(inside) - total], 'point')}.")
    if len({view.conditions.hardware for view in views}) > 1:
        sentences.append("The runs were timed under different conditions.")
    if any(view.results["role"].eq(Role.BOUND).any() for view in views):
        sentences.append(BOUND_NOTE if shows_bounds else "Oracles are drawn only against passes.")
    if drawn < total:
        sentences.append(f"Where trials crowd, only some are drawn: {drawn:,} of {total:,}.")
    return sentences
