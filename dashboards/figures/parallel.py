"""Parallel coordinates: each trial is a line through its parameters and its scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dashboards.figures.levels import as_levels, factors, sample_of
from dashboards.labels import counted, parameter_label, shortened, wrapped
from dashboards.render.chart import (
    INK,
    RAMP,
    Axis,
    Chart,
    Line,
    Mark,
    Panel,
    Points,
    Style,
    Texts,
    category_axis,
    joined,
)
from dashboards.tables.display import describe_settings
from dashboards.view import SPLITS, RunView
from search.terms import Quantity

_MOST_LINES = 400
_BAND_COLOURS = (RAMP[0], RAMP[1], RAMP[2], RAMP[4])
_RECOMMENDED = Style("#D55E00", size=2, dashed=True)


@dataclass(frozen=True)
class _Coordinate:
    title: str
    heights: "pd.Series[float]"
    """Of each trial, from 0 to 1."""
    ticks: dict[float, str]


def parallel_chart(view: RunView, metrics: Sequence[str]) -> Chart:
    """Draw a line for each trial, coloured by the first of `metrics`."""
    trials = view.measured_trials.dropna(subset=list(metrics))
    names = dict.fromkeys(["label", *(factor.parameter for factor in factors(view))])
    varied = [
        _of_parameter(trials[name]) for name in names if trials[name].nunique(dropna=False) > 1
    ]
    coordinates = [
        *varied,
        *(_of_metric(view.metrics[metric], trials[metric]) for metric in reversed(metrics)),
    ]
    heights = pd.concat([c.heights for c in coordinates], axis=1)
    chosen = trials["trial"].isin(view.results.loc[view.results["recommended"], "trial"].dropna())
    drawn = sample_of(trials, _MOST_LINES)
    places = np.arange(len(coordinates))

    def lines(rows: pd.DataFrame, style: Style, key: str) -> list[Line | Points]:
        paths = heights.loc[rows.index].to_numpy(float)
        x, y = joined([places] * len(rows)), joined(paths)
        hover = [_hover(view, row, metrics) for row in rows.to_dict("records")]
        ends = Style(style.colour, "circle", 2.5)
        return [
            Line(x, y, style, key),
            Points([places[-1]] * len(rows), paths[:, -1], ends, key, hover),
        ]

    paths: list[Line | Points] = []
    legend = {}
    for name, colour, rows in _bands(view, drawn, metrics[0]):
        legend[name] = Style(colour, size=0.7, opacity=0.65 if len(drawn) < 100 else 0.35)
        paths += lines(rows, legend[name], name)
    if chosen.any():
        legend["Recommended"] = _RECOMMENDED
        paths += lines(trials[chosen], _RECOMMENDED, "Recommended")
    marks: list[Mark] = [*paths]
    for place, coordinate in enumerate(coordinates):
        at, texts = list(coordinate.ticks), list(coordinate.ticks.values())
        marks.append(Line([place, place], [-0.05, 1.05], Style(INK, size=0.6)))
        marks.append(Texts([place] * len(at), at, texts, "right" if place else "left"))

    titles: dict[float, str] = {i: wrapped(c.title, 10) for i, c in enumerate(coordinates)}
    room = 0.14 * len(coordinates)
    x, y = Axis("", (-room, places[-1] + room / 2), titles), Axis("", (-0.07, 1.07), {})
    some = f" {len(drawn):,} of {len(trials):,} are drawn." if len(drawn) < len(trials) else ""
    columns = ["trial", "state", *names, "examples", *metrics]
    return Chart(
        title="Every trial's parameters and scores",
        rows=[[Panel(x, y, marks, frame="none")]],
        height=2.8,
        data=view.labelled(trials[columns]),
        caption=view.search_caption,
        note=f"Each line is a trial, with its scores on the {view.trial_split} examples.{some}",
        legend=legend,
        turned=_turned(paths, coordinates),
    )


def _turned(lines: Sequence[Line | Points], coordinates: Sequence[_Coordinate]) -> Panel:
    """Return the chart with its coordinates stacked vertically."""
    marks: list[Mark] = [replace(mark, x=mark.y, y=mark.x) for mark in lines]
    for place, coordinate in enumerate(coordinates):
        marks.append(Line([-0.05, 1.05], [place, place], Style(INK, size=0.6)))
        is_crowded = len(coordinate.ticks) * max(map(len, coordinate.ticks.values())) > 36
        for turn, (at, text) in enumerate(coordinate.ticks.items()):
            marks.append(
                Texts([at], [place], [text], "below" if is_crowded and turn % 2 else "above")
            )
    y = category_axis("", [wrapped(c.title, 10) for c in coordinates], downwards=True)
    return Panel(Axis("", (-0.2, 1.2), {}), y, marks, frame="none")


def _of_parameter(values: "pd.Series") -> _Coordinate:
    levels = as_levels(values).cat
    steps = max(len(levels.categories) - 1, 1)
    spread = np.random.default_rng(0).uniform(-0.025, 0.025, len(values))  # or lines would merge
    ticks = {n / steps: shortened(name, 14) for n, name in enumerate(levels.categories)}
    return _Coordinate(parameter_label(str(values.name)), levels.codes / steps + spread, ticks)


def _of_metric(metric: Quantity, values: "pd.Series[float]") -> _Coordinate:
    low, span = values.min(), values.max() - values.min()
    ticks = {at: (low + at * span) * metric.scale for at in ((0, 0.5, 1) if span else (0.0,))}
    names = {at: f"{value:,.0f}" if value >= 10 else f"{value:.2g}" for at, value in ticks.items()}
    return _Coordinate(metric.axis_label, (values - low) / (span or 1), names)


def _bands(view: RunView, trials: pd.DataFrame, metric: str) -> list[tuple[str, str, pd.DataFrame]]:
    """Group the trials into colour bands, from the worst to the best, which is drawn on top."""
    ranks = trials[metric].rank(method="max", pct=True, ascending=metric in view.maximised)
    bands = []
    for band, rows in trials.groupby(np.ceil(ranks * len(_BAND_COLOURS)).astype(int)):
        ends = (
            view.metrics[metric].format(end) for end in (rows[metric].min(), rows[metric].max())
        )
        name = f"{view.metrics[metric].label} {' to '.join(dict.fromkeys(ends))}"
        bands.append((name, _BAND_COLOURS[int(str(band)) - 1], rows))
    return bands


def _hover(view: RunView, row: Mapping[Any, Any], metrics: Sequence[str]) -> str:
    scores = [
        f"{view.metrics[name].label}: {view.metrics[name].format(row[name])}"
        + (" (modelled)" if view.has_modelled_values(name) else "")
        for name in metrics
    ]
    name = f"Trial {row['trial']}, on {counted([row['examples']], SPLITS[view.trial_split])}"
    return "\n".join([name, *scores, *describe_settings(view, row).split(", ")])
