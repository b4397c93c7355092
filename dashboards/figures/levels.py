"""The parameters that vary, each as a few named, ordered levels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from dashboards.labels import parameter_label, value_label
from dashboards.render.chart import COLOURS, MARKERS, CannotShow, Line, Mark, Numbers, Points, Style
from dashboards.view import RunView

_MOST_LEVELS, _BANDS = 7, 5


@dataclass(frozen=True)
class Factor:
    """A parameter that varies among the measured trials of one sampler entry."""

    label: str
    parameter: str
    title: str
    levels: "pd.Series"
    """Of the trials in which it counts."""
    trials: "pd.Index[Any]"
    """All the entry's trials."""

    @property
    def names(self) -> list[str]:
        return list(self.levels.cat.categories)


def factors(view: RunView) -> list[Factor]:
    """Find the parameters that vary among each entry's measured trials.

    Trials that decode alike all count: without them a grid would not be balanced.
    """
    found = []
    for label, trials in view.measured_trials.groupby("label", sort=False):
        for name in view.searched[str(label)]:
            title = parameter_label(name)
            title = f"{value_label(label)}: {title.lower()}" if len(view.searched) > 1 else title
            used = [name not in view.unused.get(number, ()) for number in trials["trial"]]
            if any(used):
                levels = as_levels(trials.loc[used, name])
                found.append(Factor(str(label), name, title, levels, trials.index))
    if varied := [factor for factor in found if len(factor.names) > 1]:
        return varied
    raise CannotShow("No parameter varies among the measured trials.")


def sampling_caveat(view: RunView) -> str:
    """Explain why an average over the trials may differ from the average over the space."""
    strategy = view.space.search.strategy
    if strategy not in ("grid", "random"):
        return (
            "Biased: the search chose its trials adaptively, favouring good settings. "
            "A random or grid search gives fair averages."
        )
    if strategy == "grid" and len(view.measured_trials) < _grid_size(view):
        return "May be biased: the grid is incomplete, so levels meet different settings."
    return ""


def as_levels(values: "pd.Series") -> "pd.Series":
    """Return a categorical Series, in a fixed order.

    Many numbers are cut into bands of equal count.
    """
    present = values.dropna()
    if pd.api.types.infer_dtype(present) in ("integer", "floating", "mixed-integer-float"):
        present = present.astype(float)
        if present.nunique() > _MOST_LEVELS:
            bands = present.groupby(pd.qcut(present, _BANDS, duplicates="drop"), observed=True)
            names = {v: _band_name(band) for _, band in bands for v in band.unique()}
        else:
            names = {value: value_label(value) for value in sorted(present.unique())}
    else:
        names = {value: value_label(value) for value in sorted(present.unique(), key=str)}
    labelled = present.map(names).astype(object).reindex(values.index).fillna(value_label(None))
    order = dict.fromkeys([*names.values(), *labelled.unique()])
    return labelled.astype(pd.CategoricalDtype(list(order)))


def level_styles(names: Sequence[str]) -> dict[str, Style]:
    """Return a colour and a marker for each level. The markers keep them apart in grey print."""
    looks = zip(names, cycle(COLOURS), cycle(MARKERS), strict=False)
    return {name: Style(colour, marker, 5) for name, colour, marker in looks}


def curve(x: Numbers, y: Numbers, style: Style, key: str, **options: Any) -> list[Mark]:
    """Return points, and a line of their colour through them. The options are those of `Points`."""
    return [Line(x, y, Style(style.colour), key), Points(x, y, style, key, **options)]


def sample_of(rows: pd.DataFrame, most: int) -> pd.DataFrame:
    """Draw a random sample of the rows, the same one every time."""
    if len(rows) <= most:
        return rows
    return rows.iloc[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def _grid_size(view: RunView) -> int:
    def size(axis: Any) -> int:
        if isinstance(axis, list):
            return len(axis)
        return int((axis["high"] - axis["low"]) / (axis["step"] or 1) + 1e-9) + 1

    entries = view.space.samplers
    return sum(
        math.prod(size(entries[label][n]) for n in names) for label, names in view.searched.items()
    )


def _band_name(band: "pd.Series") -> str:
    return " to ".join(
        dict.fromkeys(f"{float(f'{end:.3g}'):g}" for end in (band.min(), band.max()))
    )
