"""How accuracy and speed move with each searched parameter."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from dashboards.figures.levels import (
    LONGEST_LEVEL,
    Factor,
    factors,
    methods_note,
    sample_of,
    sampling_caveat,
    short_level,
    spaced_places,
    strongest,
    wants_log,
)
from dashboards.figures.marking import BROKEN, CROSS
from dashboards.labels import axis_label, counted, shortened, text_width, wrapped
from dashboards.render.chart import (
    COLOURS,
    GREY,
    Axis,
    Chart,
    Line,
    Mark,
    Panel,
    Points,
    Style,
    Texts,
    joined,
    named_axis,
    number_axis,
)
from dashboards.tables.display import constraint_note
from dashboards.view import RunView
from search.terms import Quantity

_TRIAL = Style(GREY, "circle", 2.2, opacity=0.4)
_BROKEN = replace(CROSS, size=2.6, opacity=0.6)
_MEAN = Style(COLOURS[0], "circle", 5, "outlined")
_MEANS = "Mean over trials, with 95% interval"
_MOST_DOTS = 150
_MOST_HEIGHT = 6.4
"""In inches. A figure that would be taller gives each parameter one line, and no panels."""
_LINE_HEIGHT, _MOST_LINES = 0.12, 46
_LEAST_NAMED = 0.02
"""The share of the axis that a line must span for its ends to be named."""

Means = Mapping[str, Sequence[pd.DataFrame]]
"""By metric, a table for each factor with a row for each of its levels."""


def sensitivity_chart(view: RunView, metrics: Sequence[str], method: str | None = None) -> Chart:
    """Draw the mean of each metric at each value of each parameter."""
    varied, trials = factors(view, method), view.measured_trials
    means = {
        name: [pd.DataFrame(_level_means(f, trials[name], view.metrics[name])) for f in varied]
        for name in metrics
    }
    notes = ["The other parameters vary within each mean.", methods_note(view, method, varied)]
    if view.constraints:
        notes += [constraint_note(view.constraints), "Means include the trials that break one."]
    by_factor = [table for tables in zip(*means.values(), strict=True) for table in tables]
    chart = Chart(
        title="Sensitivity to each parameter",
        rows=[],
        height=sum(0.56 + 0.13 * max(len(factor.names), 3) for factor in varied),
        data=view.labelled(pd.concat(by_factor, ignore_index=True)),
        caption=view.search_caption,
        note=" ".join(filter(None, [*notes, sampling_caveat(view)])),
    )
    if chart.height <= _MOST_HEIGHT:
        chart = _with_panels(chart, view, varied, means)
        return replace(chart, narrow=_with_wrapped_labels(chart, 40 // len(metrics)))
    narrow = _with_lines(chart, view, varied, means, is_stacked=True)
    return replace(_with_lines(chart, view, varied, means, is_stacked=False), narrow=narrow)


def _level_means(
    factor: Factor, values: "pd.Series[float]", metric: Quantity
) -> Iterator[dict[str, object]]:
    """Average the trials at each level.

    They are unweighted, since good trials get more examples.
    """
    for level, own in values[factor.levels.index].groupby(factor.levels, observed=True):
        count = own.count()  # Not every sampler reports every metric.
        margin = stdtrit(count - 1, 0.975) * own.sem() if count > 1 else math.nan
        yield {
            "label": factor.label,
            "parameter": factor.parameter,
            "value": level,
            "trials": count,
            "metric": metric.name,
            "mean": own.mean(),
            "low": np.maximum(own.mean() - margin, -math.inf if values.min() < 0 else 0),
            "high": np.minimum(own.mean() + margin, 1 if metric.is_share else math.inf),
        }


def _metric_axis(metric: Quantity, values: "pd.Series[float]") -> Axis:
    is_log = wants_log(metric, values)
    return number_axis(axis_label(metric), values * metric.scale, share=metric.is_share, log=is_log)


def _hovers(means: pd.DataFrame, metric: Quantity) -> list[str]:
    return [
        f"{row['label']}\n{row['parameter']}: {row['value']}\n"
        f"{metric.label}: {metric.with_unit(row['mean'])}\n"
        f"Mean of {counted([row['trials']], 'trial')}"
        for row in means.to_dict("records")
    ]


def _with_panels(chart: Chart, view: RunView, varied: Sequence[Factor], means: Means) -> Chart:
    """Give each parameter a row of panels, with its trials and the intervals of its means."""
    trials = view.measured_trials
    trials = trials[trials["label"].isin([factor.label for factor in varied])]
    scales = {name: _metric_axis(view.metrics[name], trials[name]) for name in means}
    rows = []
    for number, factor in enumerate(varied):
        y = named_axis(range(len(factor.names)), [shortened(name, 16) for name in factor.names])
        dots = sample_of(trials.loc[factor.levels.index], _MOST_DOTS)
        jitter = np.random.default_rng(0).uniform(-0.22, 0.22, len(dots))
        places, is_within = factor.levels.cat.codes[dots.index] + jitter, dots["feasible"]
        panels: list[Panel] = []
        for name, x in scales.items():
            metric, own = view.metrics[name], means[name][number]
            values, high = dots[name] * metric.scale, own["high"] * metric.scale
            low = (own["low"] * metric.scale).clip(lower=x.limits[0] / 100 if x.log else None)
            centres, hover = own["mean"] * metric.scale, _hovers(own, metric)
            marks = [
                Points(values[is_within], places[is_within], _TRIAL, "Trial"),
                Points(centres, range(len(own)), _MEAN, _MEANS, hover, x_span=(low, high)),
                Points(values[~is_within], places[~is_within], _BROKEN, BROKEN),
            ]
            marks = [mark for mark in marks if len(mark.x)]
            title = shortened(factor.title, 38)
            panels.append(Panel(x, replace(y, numbered=not panels), marks, title))
        rows.append(panels)
    chart = replace(chart, rows=rows, row_weights=[max(len(f.names), 3) for f in varied])
    keys = {mark.key for mark in chart.marks if isinstance(mark, Points)}
    legend = {"Trial": _TRIAL, BROKEN: _BROKEN, _MEANS: _MEAN}
    is_sampled = any(len(factor.levels) > _MOST_DOTS for factor in varied)
    if is_sampled:
        some = f"A panel draws {_MOST_DOTS} trials at random, but its means are of all."
        chart = replace(chart, note=f"{chart.note} {some}")
    return replace(chart, legend={key: legend[key] for key in legend if key in keys})


def _with_wrapped_labels(chart: Chart, letters: int) -> Chart:
    rows = [
        [replace(panel, x=replace(panel.x, label=wrapped(panel.x.label, letters))) for panel in row]
        for row in chart.rows
    ]
    added = max(panel.x.label.count("\n") for panel in rows[0])
    return replace(chart, rows=rows, height=chart.height + 0.13 * added * len(rows))


def _with_lines(
    chart: Chart, view: RunView, varied: Sequence[Factor], means: Means, is_stacked: bool
) -> Chart:
    """Give each parameter one line, from its value with the lowest mean to that with the highest.

    Stacked panels have room for fewer lines, and keep those of the largest effect.
    """
    scales = {
        name: _metric_axis(view.metrics[name], pd.concat(tables)["mean"])
        for name, tables in means.items()
    }
    ranges = [
        [np.ptp(scales[name].shares(own["mean"] * view.metrics[name].scale)) for own in tables]
        for name, tables in means.items()
    ]
    most = _MOST_LINES // len(means) if is_stacked else _MOST_LINES
    kept = strongest([factor.label for factor in varied], np.nan_to_num(ranges).max(0), most)
    places = spaced_places([varied[number].label for number in kept])
    y = named_axis(places, [shortened(varied[number].title, 28) for number in kept], grid=True)
    letters = 32 if is_stacked else 80 / len(means)
    panels: list[Panel] = []
    for name, scale in scales.items():
        marks = _lines([means[name][number] for number in kept], places, view.metrics[name], scale)
        x = _widened(scale, [mark for mark in marks if isinstance(mark, Texts)], letters)
        panels.append(Panel(x, replace(y, numbered=is_stacked or not panels), marks))
    rows = [[panel] for panel in panels] if is_stacked else [panels]
    notes = ["A line joins a parameter's means, and names the values at its ends.", chart.note]
    if left_out := len(varied) - len(kept):
        notes.append(f"Left out: the {counted([left_out], 'parameter')} of least effect.")
    height = len(rows) * (0.5 + _LINE_HEIGHT * places[-1])
    return replace(chart, rows=rows, height=height, note=" ".join(notes))


def _lines(
    tables: Sequence[pd.DataFrame], places: Sequence[float], metric: Quantity, axis: Axis
) -> list[Mark]:
    means = pd.concat([own.assign(y=place) for own, place in zip(tables, places, strict=True)])
    means = means.assign(x=means["mean"] * metric.scale).dropna(subset="x")
    ordered = means.groupby(["y", "x"], as_index=False).agg(value=("value", _named_together))
    low, high = ordered.drop_duplicates("y"), ordered.drop_duplicates("y", keep="last")
    across, up = (joined(np.column_stack([low[name], high[name]])) for name in "xy")
    is_named = axis.shares(high["x"]) - axis.shares(low["x"]) >= _LEAST_NAMED
    low, high = low[is_named], high[is_named]
    return [
        Line(across, up, Style(COLOURS[0], size=1.2, opacity=0.5)),
        Points(
            means["x"], means["y"], Style(COLOURS[0], "circle", 3.5), "", _hovers(means, metric)
        ),
        Texts(low["x"], low["y"], list(map(short_level, low["value"])), "left"),
        Texts(high["x"], high["y"], list(map(short_level, high["value"])), "right"),
    ]


def _named_together(tied: "pd.Series[str]") -> str:
    """Name the levels that share a mean, which are indexed by their places among all levels."""
    if len(tied) == 1:
        return str(tied.iloc[0])
    if np.ptp(tied.index) < len(tied) and pd.to_numeric(tied, "coerce").notna().all():
        return f"{tied.iloc[0]} to {tied.iloc[-1]}"
    names = ", ".join(tied)
    return names if len(names) <= LONGEST_LEVEL else f"{len(tied)} values"


def _widened(axis: Axis, labels: Sequence[Texts], letters: float) -> Axis:
    """Lengthen an axis until the labels fit, in a panel that is so many letters wide."""
    left, right = (axis.shares(texts.x) for texts in labels)
    before, after = (
        np.array([min((text_width(text) + 1.5) / letters, 0.4) for text in texts.texts])
        for texts in labels
    )
    start, end = 0.0, 1.0
    for _ in range(12):  # each lengthening makes the labels take more of the axis
        length = end - start
        start, end = (
            (left - before * length).min(initial=0),
            (right + after * length).max(initial=1),
        )
    return axis.with_ticks().stretched(start, end)
