"""Parallel coordinates: each trial is a line through its parameters and its scores."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dashboards.figures.levels import (
    as_levels,
    factors,
    sample_of,
    short_level,
    trials_of,
    wants_log,
)
from dashboards.figures.marking import (
    BROKEN,
    is_pick_in_doubt,
    pick_name,
    setting_hover,
)
from dashboards.labels import axis_label, counted, parameter_label, shortened, text_width, wrapped
from dashboards.render.chart import (
    ACCENT,
    GREY,
    INK,
    RAMP,
    Axis,
    CannotShow,
    Chart,
    Line,
    Mark,
    Numbers,
    Panel,
    Points,
    Style,
    Texts,
    joined,
)
from dashboards.tables.display import constraint_note
from dashboards.view import RunView
from search.terms import Quantity

_MOST_LINES, _MOST_PARAMETERS, _MOST_SHARED = 300, 6, 4
_BAND_COLOURS = (RAMP[0], RAMP[1], RAMP[2], RAMP[4])
_SPINE = Style(INK, size=0.6)
_LETTER = 0.056
"""The width of a letter of a label, in inches."""
_TURNED_LETTERS = 32
"""The length of a coordinate that lies across a narrow page."""


@dataclass(frozen=True)
class _Coordinate:
    title: str
    heights: "pd.Series[float]"
    """Of each trial, from 0 to 1."""
    ticks: dict[float, str]

    @property
    def longest(self) -> int:
        return max(map(text_width, self.ticks.values()))


@dataclass(frozen=True)
class _Bundle:
    """The lines of one entry of the legend."""

    name: str
    style: Style
    heights: Numbers
    """By trial and coordinate."""
    hover: Sequence[str]
    is_pick: bool

    def marks(self, places: Numbers) -> tuple[Line, Points]:
        """Return the lines, and a point at the end of each that answers the pointer."""
        count, end = len(self.heights), Style(self.style.colour, "circle", 2.5)
        ends = Points([places[-1]] * count, self.heights[:, -1], end, self.name, self.hover)
        if self.is_pick:
            ends = replace(ends, style=replace(end, size=6), is_foremost=True)
        return Line(joined([places] * count), joined(self.heights), self.style, self.name), ends


def parallel_chart(view: RunView, metrics: Sequence[str], method: str | None = None) -> Chart:
    """Draw a line for each trial, coloured by the first of `metrics`."""
    names, left_out = _parameters(view, method)
    trials = trials_of(view, method).dropna(subset=list(metrics))
    if trials.empty:
        raise CannotShow("No trial has all of these metrics.")
    varied = [name for name in ["label", *names] if trials[name].nunique(dropna=False) > 1]
    coordinates = [
        *(_of_parameter(trials[name]) for name in varied),
        *(_of_metric(view.metrics[metric], trials[metric]) for metric in reversed(metrics)),
    ]
    heights = pd.concat([c.heights for c in coordinates], axis=1)
    is_finalist = trials["trial"].isin(view.results["trial"].dropna())
    drawn = pd.concat([sample_of(trials[~is_finalist], _MOST_LINES), trials[is_finalist]])
    bundles = []
    for name, style, rows in _bands(view, drawn, metrics[0]):
        is_pick, split = style.colour == ACCENT, view.trial_split
        records = rows.assign(recommended=is_pick).to_dict("records")
        hover = [setting_hover(view, row, metrics, split) for row in records]
        bundles.append(
            _Bundle(name, style, heights.loc[rows.index].to_numpy(float), hover, is_pick)
        )

    subject = f"a trial of '{method}'" if method else "a trial"
    notes = [f"Each line is {subject}, with its scores on the {view.trial_split} examples."]
    if len(drawn) < len(trials):
        notes.append(
            f"{len(drawn):,} of {len(trials):,} are drawn: the finalists and a random sample."
        )
    if left_out:
        notes.append(
            f"Left out: the {counted([len(left_out)], 'parameter')} that fewest trials use."
        )
    chart = Chart(
        title="Every trial's parameters and scores",
        rows=[[_upright(bundles, coordinates)]],
        height=max(2.8, 0.7 + 0.16 * max(len(c.ticks) for c in coordinates)),
        data=view.labelled(
            trials[["trial", "state", "label", *names, *left_out, "examples", *metrics, "feasible"]]
        ),
        caption=view.search_caption,
        note=" ".join([*notes, constraint_note(view.constraints)]).strip(),
        legend={bundle.name: bundle.style for bundle in bundles},
    )
    turned, height = _turned(bundles, coordinates)
    return replace(chart, narrow=replace(chart, rows=[[turned]], height=height))


def _parameters(view: RunView, method: str | None) -> tuple[list[str], list[str]]:
    """Return the varied parameters that the most trials use, as many as fit, and the rest."""
    varied, counts = factors(view, method), Counter[str]()
    for factor in varied:
        counts[factor.parameter] += len(factor.levels)
    has_several = len({factor.label for factor in varied}) > 1
    kept = dict(counts.most_common(_MOST_SHARED if has_several else _MOST_PARAMETERS))
    return [name for name in counts if name in kept], [name for name in counts if name not in kept]


def _upright(bundles: Sequence[_Bundle], coordinates: Sequence[_Coordinate]) -> Panel:
    """Stand the coordinates side by side. The first has its labels on the left, clear of lines."""
    places = np.arange(len(coordinates))
    marks: list[Mark] = [mark for bundle in bundles for mark in bundle.marks(places)]
    for place, coordinate in enumerate(coordinates):
        at, texts = list(coordinate.ticks), list(coordinate.ticks.values())
        marks.append(Line([place, place], [-0.05, 1.05], _SPINE))
        marks.append(Texts([place] * len(at), at, texts, "right" if place else "left"))
    titles: dict[float, str] = {i: wrapped(c.title, 11) for i, c in enumerate(coordinates)}
    # As shares of the width, in the narrowest page that shows this form.
    left, right = (max(c.longest + 2, 7) / 95 for c in (coordinates[0], coordinates[-1]))
    width = max(places[-1], 1) / (1 - left - right)
    x = Axis("", (-left * width, places[-1] + right * width), titles)
    return Panel(x, Axis("", (-0.07, 1.07), {}), marks, frame="none")


def _turned(bundles: Sequence[_Bundle], coordinates: Sequence[_Coordinate]) -> tuple[Panel, float]:
    """Lay the coordinates across a narrow page, and return the height that they need, in inches.

    Crowded labels take turns above and below their line, or else read upwards.
    """
    labels: list[Mark] = []
    places, place = [], -0.25
    for coordinate in coordinates:
        at, texts = list(coordinate.ticks), list(coordinate.ticks.values())
        crowding = (len(at) - 1) * (coordinate.longest + 1) / _TURNED_LETTERS
        is_upright = crowding > 2 or coordinate.longest > 14
        place += 0.3 + (coordinate.longest * _LETTER if is_upright else 0.12)
        places.append(place)
        labels.append(Line([-0.05, 1.05], [place, place], _SPINE))
        for turn, (x, text) in enumerate(zip(at, texts, strict=True)):
            is_below = crowding > 1 and turn % 2 and not is_upright
            labels.append(Texts([x], [place], [text], "below" if is_below else "above", is_upright))
    lines = [replace(m, x=m.y, y=m.x) for bundle in bundles for m in bundle.marks(places)]
    titles = {at: wrapped(c.title, 11) for at, c in zip(places, coordinates, strict=True)}
    y = Axis("", (place + 0.2, 0), titles)
    return Panel(Axis("", (-0.2, 1.2), {}), y, [*lines, *labels], frame="none"), place + 0.5


def _of_parameter(values: "pd.Series") -> _Coordinate:
    is_method = values.name == "label"
    levels = as_levels(values, verbatim=is_method).cat
    steps = max(len(levels.categories) - 1, 1)
    width = min(0.025, 0.2 / steps)  # or the lines of one level would merge
    spread = np.random.default_rng(0).uniform(-width, width, len(values))
    names = (shortened(name, 22) if is_method else short_level(name) for name in levels.categories)
    title = "Method" if is_method else parameter_label(str(values.name))
    return _Coordinate(
        title, levels.codes / steps + spread, {n / steps: name for n, name in enumerate(names)}
    )


def _of_metric(metric: Quantity, values: "pd.Series[float]") -> _Coordinate:
    is_log = wants_log(metric, values)
    even = values.apply(np.log) if is_log else values
    low, span = even.min(), even.max() - even.min()
    names = {}
    for at in (0, 0.5, 1) if span else (0.0,):
        value = (np.exp(low + at * span) if is_log else low + at * span) * metric.scale
        names[at] = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return _Coordinate(axis_label(metric), (even - low) / (span or 1), names)


def _bands(
    view: RunView, trials: pd.DataFrame, name: str
) -> Iterator[tuple[str, Style, pd.DataFrame]]:
    """Group the trials, from the bottom layer up: by constraint, by a metric, and the pick."""
    metric, within = view.metrics[name], trials[trials["feasible"]]
    look = Style(GREY, size=0.7, opacity=0.65 if len(trials) < 100 else 0.35)
    if len(within) < len(trials):
        yield BROKEN, replace(look, dashed=True), trials[~trials["feasible"]]
    noun = metric.label if metric.pattern else axis_label(metric)  # a pattern prints the unit
    ranks = within[name].rank(method="max", pct=True, ascending=metric.maximise)
    for band, rows in within.groupby(np.ceil(ranks * len(_BAND_COLOURS)).astype(int)):
        ends = dict.fromkeys(metric.format(end) for end in (rows[name].min(), rows[name].max()))
        style = replace(look, colour=_BAND_COLOURS[int(str(band)) - 1])
        yield f"{shortened(noun, 22)} {' to '.join(ends)}", style, rows
    picks = view.results.loc[view.results["recommended"], "trial"].dropna()
    if len(pick := trials[trials["trial"].isin(picks)]):
        yield pick_name(view), Style(ACCENT, size=2, dashed=is_pick_in_doubt(view)), pick
