"""One metric against another: every trial, the frontier, the baselines and the recommendation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dashboards.figures.levels import OTHER, as_levels, level_styles, wants_log
from dashboards.figures.marking import pick_in_words, setting_hover
from dashboards.figures.panels import with_small_panels
from dashboards.figures.pareto_marks import GROUP, HOVER, KEY, KIND_KEY, LOOKS, ParetoMarks
from dashboards.figures.settings import (
    BASELINE,
    BOUND,
    KIND,
    ON_LINE,
    RUN,
    setting_rows,
    speed_corrections,
    thinned,
    with_corrected_speeds,
    within_span,
)
from dashboards.labels import axis_label, count_range, counted, parameter_label
from dashboards.render.chart import (
    ACCENT,
    COLOURS,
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
from dashboards.tables.display import BOUND_NOTE, constraint_note
from dashboards.view import VERDICT, RunView
from search.terms import INTERNAL, Quantity, Role, State, Verdict

_EMPHASISED, _MOST_PANELS, _MOST_NAMED_PICKS = 5, 24, 3
_ENLARGED_BELOW = 0.25
"""The share of an axis below which the leaders get a panel of their own."""
_NOUNS = {RUN: "run", "label": "method", "sampler": "sampler"}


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
    colour = colour or (RUN if len(runs) > 1 else _default_colour(views[0]))
    colour = RUN if colour == "run" else colour
    stated = _points(runs, x, y, confirmed_only)
    corrections = {name: speed_corrections(view, (x, y)) for name, view in runs.items()}
    corrections = corrections if stated["role"].isna().any() else {}
    points = with_corrected_speeds(stated, corrections)
    as_drawn = {f"drawn_{name}": points[name] for own in corrections.values() for name in own}
    data = stated.drop(columns=ON_LINE).rename(columns=lambda name: name.removeprefix(INTERNAL))
    data = data.assign(**as_drawn)

    has_limits = bool(axes[0].limits or axes[1].limits)
    opening, leaders = (points, points) if has_limits else within_span(points, runs, x, y)
    whole = _axis(opening, x, axes[0]), _axis(opening, y, axes[1])
    inside = whole[0].holds(points[x.name] * x.scale) & whole[1].holds(points[y.name] * y.scale)
    if not inside.any():
        spans = [f"'{q.axis_label}' runs from {_extent(points[q.name] * q.scale)}" for q in (x, y)]
        raise CannotShow(f"No point lies within the limits: {' and '.join(spans)}.")

    points, groups, styles = _grouped(points, colour, leaders.index, x, y)
    has_panels = len(groups) > len(COLOURS)
    # A reader can pan from the range that a figure opens on, so the points beyond it stay.
    # Beyond given limits, only the frontier's do: its line runs to the edge.
    shown = points[inside | points[ON_LINE]] if has_limits else points
    drawn = _described(thinned(shown, x, y, [GROUP] if has_panels else []), stated, runs, x, y)
    marks = ParetoMarks(runs, x, y, styles, colours_runs=colour == RUN)
    near = _near_axes(leaders, x, y, axes) or whole
    if has_panels:
        across, up = whole if has_limits else (whole[0], whole[1].stretched(-0.06, 1.08))
        below = [Panel(across, up, marks.of_group(drawn, name, *whole), name) for name in groups]
        top = Panel(*near, marks.of_leaders(drawn, *near), "The leaders")
    elif _is_crowded(near, whole):
        below = [Panel(*whole, marks.of(drawn, *whole), "The whole range")]
        top = Panel(*near, marks.of(drawn, *near), "The leaders, enlarged")
    else:
        top, below = Panel(*whole, marks.of(drawn, *whole)), []

    notes = list(_notes(runs, points, x, y))
    for run, ratios in corrections.items():
        notes += [
            f"Unconfirmed points{f' of {run}' if len(runs) > 1 else ''} are drawn at {ratio:.2f} "
            f"times their {runs[run].metrics[name].noun}, the ratio that confirmation found for "
            "the median finalist."
            for name, ratio in ratios.items()
        ]
    if has_panels:
        noun = _NOUNS.get(colour, "value")
        notes.append(f"Each {noun} has a small panel, with the others' finalists in pale grey.")
    if (total := int(inside.sum())) < len(inside):
        notes.append(f"Beyond the axes: {counted([len(inside) - total], 'point')}.")
    if (count := int(inside[drawn.index].sum())) < total:
        notes.append(
            f"Where trials overlap, only some are drawn: {count:,} of {total:,}, with every one "
            "that no other beats."
        )
    chart = Chart(
        title=f"{y.label} against {x.label.lower()}",
        rows=[[top]],
        height=2.5 if below else 3.3,
        narrow_height=1.9 if below else 2.4,
        data=data.dropna(axis=1, how="all"),
        caption=_caption(runs),
        note=" ".join(dict.fromkeys(filter(None, notes))),
        legend=_legend([mark for panel in [top, *below] for mark in panel.marks], styles, drawn),
        legend_beside=True,
    )
    return with_small_panels(chart, below) if below else chart


def _points(
    runs: Mapping[str, RunView], x: Quantity, y: Quantity, confirmed_only: bool
) -> pd.DataFrame:
    points = pd.concat(
        [setting_rows(view, x, y).assign(**{RUN: name}) for name, view in runs.items()],
        ignore_index=True,
    )
    if points.empty:
        views = list(runs.values())
        is_empty = all(view.results.empty for view in views)
        raise CannotShow(views[0].verdict if is_empty else "No setting has both metrics.")
    if not confirmed_only:
        return points
    for name, view in runs.items():
        if view.results.empty or view.is_unconfirmed:
            raise CannotShow(f"{name} has no confirmed point.")
    return points[points["role"].notna()]


def _default_colour(view: RunView) -> str:
    names = view.searched_parameters
    if len(view.searched) > 1 or not names:
        return "label"
    return "topology" if "topology" in names else names[0]


def _grouped(
    points: pd.DataFrame, colour: str, leaders: "pd.Index[int]", x: Quantity, y: Quantity
) -> tuple[pd.DataFrame, list[str], dict[str, Style]]:
    """Add the columns `GROUP` and `KEY`, and return the groups and the style of each key.

    Where the groups outnumber the colours, the best come first, and only those have a colour.
    """
    searched = points[~points[KIND].isin([BASELINE, BOUND])]
    values = searched[colour] if colour in searched else searched[KIND].map({})
    levels = as_levels(values, most=len(COLOURS), verbatim=colour in _NOUNS)
    if colour not in (*_NOUNS, "topology"):  # whose values speak for themselves
        levels = levels.cat.rename_categories(lambda name: f"{parameter_label(colour)} {name}")
    groups, names = levels.astype(object), list(levels.cat.categories)
    if len(names) <= len(COLOURS):
        return points.assign(**{GROUP: groups, KEY: groups}), names, level_styles(names)
    names = list(dict.fromkeys(groups[_best_first(searched, leaders, x, y)]))
    others = f"Other {_NOUNS.get(colour, 'value')}s"
    if names[_MOST_PANELS:]:
        names[_MOST_PANELS - 1 :] = [f"{len(names) - _MOST_PANELS + 1} others"]
        groups = groups.where(groups.isin(names), names[-1])
    coloured = list(dict.fromkeys([*groups[searched["recommended"]], *names]))[:_EMPHASISED]
    styles = level_styles(sorted(coloured, key=names.index)) | {others: OTHER}
    keys = groups.where(groups.isin(coloured), others)
    return points.assign(**{GROUP: groups, KEY: keys}), names, styles


def _best_first(
    points: pd.DataFrame, leaders: "pd.Index[int]", x: Quantity, y: Quantity
) -> "pd.Index[int]":
    """Order the points: finalists that lead and may meet the rule, by cost, and then by score."""
    score, cost = (x, y) if x.is_score and not y.is_score else (y, x)
    is_finalist = points["role"].notna()
    leads = is_finalist & points.index.isin(leaders) & points["feasible"]
    leads &= points[VERDICT].ne(Verdict.FAILS)
    by_cost, by_score = (points[q.name] * (1 if q.maximise else -1) for q in (cost, score))
    keys = {"leads": leads, "is_finalist": is_finalist, "gain": by_cost.where(leads, by_score)}
    return pd.DataFrame(keys).sort_values(list(keys), ascending=False, kind="stable").index


def _described(
    drawn: pd.DataFrame, points: pd.DataFrame, runs: Mapping[str, RunView], x: Quantity, y: Quantity
) -> pd.DataFrame:
    """Add the columns `KIND_KEY` and `HOVER`. A hover has the values of `points`, as tables do."""
    counts = points[points[KIND].isin(list(LOOKS))].groupby(KIND)["examples"]
    kinds = {kind: f"{kind} (n = {count_range(own)})" for kind, own in counts}
    splits = {name: (view.trial_split, *view.results["split"][:1]) for name, view in runs.items()}
    hovers = []
    for row in points.loc[drawn.index].to_dict("records"):
        view, split = runs[row[RUN]], splits[row[RUN]][pd.notna(row["role"])]
        hover = setting_hover(view, row, [y.name, x.name, *view.objectives], split, row[KIND])
        hovers.append(f"{row[RUN]}: {hover}" if len(runs) > 1 else hover)
    return drawn.assign(**{KIND_KEY: drawn[KIND].map(kinds)}).assign(**{HOVER: hovers})


def _extent(values: "pd.Series[float]") -> str:
    return f"{values.min():.4g} to {values.max():.4g}"


def _axis(points: pd.DataFrame, metric: Quantity, choice: AxisChoice) -> Axis:
    values = points[metric.name].astype(float)
    ends = points[[f"{metric.name}_low", f"{metric.name}_high"]].astype(float)
    if not metric.is_score:  # the interval from two or three examples would dwarf the data
        ends = ends.clip(values.min() / 1.5, values.max() * 1.5)
    extent = np.append(values, ends) * metric.scale
    return choice.axis(
        axis_label(metric), extent, share=metric.is_share, log=wants_log(metric, values)
    )


def _near_axes(
    leaders: pd.DataFrame, x: Quantity, y: Quantity, axes: tuple[AxisChoice, AxisChoice]
) -> tuple[Axis, Axis] | None:
    """Return axes around the leading finalists, and the baselines too unless those are far off."""
    finalists = leaders[leaders["role"].eq(Role.FINALIST) | leaders["recommended"]]
    if len(finalists) < 2 or axes[0].limits or axes[1].limits:
        return None
    close, wider = (
        (_axis(rows, x, axes[0]), _axis(rows, y, axes[1]).stretched(0, 1.04))
        for rows in (finalists, leaders[leaders["role"].notna()])
    )
    return close if _is_crowded(close, wider) else wider


def _is_crowded(parts: Sequence[Axis], axes: Sequence[Axis]) -> bool:
    return any(
        np.ptp(axis.shares(np.clip(part.limits, *axis.limits))) < _ENLARGED_BELOW
        for part, axis in zip(parts, axes, strict=True)
    )


def _legend(
    marks: Sequence[Mark], styles: Mapping[str, Style], drawn: pd.DataFrame
) -> dict[str, Style]:
    """List the colours, the kinds of point, and then every other mark that has a key."""
    keys, kinds = set(drawn[KEY]), dict(zip(drawn[KIND], drawn[KIND_KEY], strict=True))
    legend = {key: style for key, style in styles.items() if key in keys}
    for kind, look in reversed(LOOKS.items()):
        if kind in kinds:
            legend[kinds[kind]] = replace(look, colour=GREY, marker="circle")
    for mark in marks:
        if isinstance(mark, Points | Line) and mark.key and mark.key not in legend:
            is_grouped = mark.style.colour in (*COLOURS, OTHER.colour)
            size = min(mark.style.size, 8 if mark.style.colour == ACCENT else 6)
            legend[mark.key] = replace(
                mark.style, colour=INK if is_grouped else mark.style.colour, size=size
            )
    return legend


def _caption(runs: Mapping[str, RunView]) -> str:
    names: dict[str, list[str]] = {}
    for name, view in runs.items():
        names.setdefault(view.caption, []).append(name)
    if len(names) == 1:
        return next(iter(names))
    return "\n".join(f"{', '.join(own)}: {caption}" for caption, own in names.items())


def _notes(
    runs: Mapping[str, RunView], points: pd.DataFrame, x: Quantity, y: Quantity
) -> Iterator[str]:
    views = list(runs.values())
    picks = points[points["recommended"]].to_dict("records")
    for pick in picks if len(picks) <= _MOST_NAMED_PICKS else ():
        of_run = f" of {pick[RUN]}" if len(runs) > 1 else ""
        yield f"The star{of_run} is {pick_in_words(runs[pick[RUN]], pick)}."
    yield from (constraint_note(view.constraints) for view in views)
    yield "Bars are 95% intervals; n counts examples."
    if failed := sum(view.trials["state"].eq(State.FAIL).sum() for view in views):
        yield f"{counted([failed], 'trial')} failed."
    for view in views:
        measured = set(view.results.loc[view.results["role"].ne(Role.FINALIST), "label"])
        if absent := [f"'{label}'" for label in view.space.baselines if label not in measured]:
            yield f"No result for the baseline {' or '.join(absent)}."
        yield view.missing_frontiers
    if len({view.conditions.hardware for view in views}) > 1:
        yield "The runs were timed under different conditions."
    if any(view.results["role"].eq(Role.BOUND).any() for view in views):
        shows_bounds = points[KIND].eq(BOUND).any()
        yield BOUND_NOTE if shows_bounds else "Oracles are drawn only against passes."
    for view in views:
        if points[ON_LINE].sum() > 1 and {x.name, y.name} != set(view.objectives):
            objectives = ", ".join(view.metrics[name].label for name in view.objectives)
            yield f"The line is of these two metrics alone. The run's objectives are: {objectives}."
    has_unconfirmed = points["role"].isna().any() or any(view.is_unconfirmed for view in views)
    if has_unconfirmed and any(view.has_modelled_values(q.name) for view in views for q in (x, y)):
        yield "Speeds of unconfirmed points are modelled."
