"""How accuracy and speed move with each searched parameter."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from dashboards.figures.levels import Factor, factors, sample_of, sampling_caveat
from dashboards.labels import shortened
from dashboards.render.chart import (
    COLOURS,
    GREY,
    Axis,
    Chart,
    Mark,
    Panel,
    Points,
    Style,
    category_axis,
    number_axis,
)
from dashboards.view import RunView
from search.terms import Quantity

_TRIAL = Style(GREY, "circle", 2.2, opacity=0.4)
_MEAN = Style(COLOURS[0], "circle", 5, "outlined")
_MEANS = "Mean over trials, with 95% interval"
_MOST_DOTS = 250


def sensitivity_chart(view: RunView, metrics: Sequence[str]) -> Chart:
    varied, trials = factors(view), view.measured_trials
    quantities = [view.metrics[name] for name in metrics]
    scales = [
        number_axis(q.axis_label, trials[q.name] * q.scale, share=q.is_share) for q in quantities
    ]
    rows, means = [], []
    for factor in varied:
        panels: list[Panel] = []
        for metric, scale in zip(quantities, scales, strict=True):
            means.append(pd.DataFrame(_level_means(factor, trials[metric.name], metric)))
            x = scale if factor is varied[-1] else replace(scale, label="", numbered=False)
            panels.append(
                _panel(factor, metric, trials[metric.name], means[-1], x, named=not panels)
            )
        rows.append(panels)
    weights = [max(len(factor.names), 3) for factor in varied]
    return Chart(
        title="Sensitivity to each parameter",
        rows=rows,
        height=0.4 + 0.14 * sum(weights) + 0.24 * len(rows),
        row_weights=weights,
        data=view.labelled(pd.concat(means, ignore_index=True)),
        caption=view.search_caption,
        note=f"The other parameters vary within each row. {sampling_caveat(view)}".strip(),
        legend={"Trial": _TRIAL, _MEANS: _MEAN},
    )


def _level_means(
    factor: Factor, values: "pd.Series[float]", metric: Quantity
) -> Iterator[dict[str, object]]:
    """Average the trials at each level.

    They are unweighted, since good trials get more examples.
    """
    for level, own in values[factor.levels.index].groupby(factor.levels, observed=True):
        margin = stdtrit(len(own) - 1, 0.975) * own.sem() if len(own) > 1 else math.nan
        yield {
            "label": factor.label,
            "parameter": factor.parameter,
            "value": level,
            "trials": len(own),
            "metric": metric.name,
            "mean": own.mean(),
            "low": np.maximum(own.mean() - margin, -math.inf if values.min() < 0 else 0),
            "high": np.minimum(own.mean() + margin, 1 if metric.is_share else math.inf),
        }


def _panel(
    factor: Factor,
    metric: Quantity,
    values: "pd.Series[float]",
    means: pd.DataFrame,
    x: Axis,
    named: bool,
) -> Panel:
    scale, places = metric.scale, np.arange(len(means))
    dots = sample_of(factor.levels.cat.codes.to_frame("place"), _MOST_DOTS)["place"]
    jitter = np.random.default_rng(0).uniform(-0.22, 0.22, len(dots))
    hover = [
        f"{row['value']}: {metric.format(row['mean'])}, {row['trials']} trials"
        for row in means.to_dict("records")
    ]
    span = means["low"] * scale, means["high"] * scale
    names = [shortened(name, 20) for name in factor.names]
    y = category_axis("", names, downwards=True)
    marks: list[Mark] = [
        Points(values[dots.index] * scale, dots + jitter, _TRIAL, "Trial"),
        Points(means["mean"] * scale, places, _MEAN, _MEANS, hover, x_span=span),
    ]
    return Panel(x, replace(y, numbered=named), marks, shortened(factor.title, 26))
