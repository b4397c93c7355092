"""The parameters that vary, each as a few named, ordered levels."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np
import pandas as pd

from dashboards.labels import parameter_label, shortened, value_label
from dashboards.render.chart import COLOURS, MARKERS, CannotShow, Line, Mark, Numbers, Points, Style
from dashboards.view import RunView
from search.terms import Quantity

OTHER = Style("#555555", MARKERS[-1], 5)
"""The style of all that has no colour of its own."""
LONGEST_LEVEL = 13
_MOST_LEVELS, _BANDS = 7, 5
_MOST_OF_A_FACTOR = 12
_LOG_ABOVE, _COST_LOG_ABOVE = 30, 4
"""A slow baseline would crowd the frontier into a corner of a linear axis of cost."""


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
    is_banded: bool
    """Whether it has so many values that a level stands for several."""

    @property
    def names(self) -> list[str]:
        return list(self.levels.cat.categories)


def factors(view: RunView, method: str | None = None) -> list[Factor]:
    """Find the parameters that vary among each entry's measured trials, or among one entry's.

    Trials that decode alike all count: without them a grid would not be balanced.
    """
    found, has_several = [], len(view.searched) > 1 and method is None
    for label, trials in trials_of(view, method).groupby("label", sort=False):
        for name in view.searched[str(label)]:
            title = parameter_label(name)
            title = f"{shortened(str(label), 20)}: {title.lower()}" if has_several else title
            used = [name not in view.unused.get(number, ()) for number in trials["trial"]]
            if any(used):
                levels = as_levels(trials.loc[used, name], _MOST_OF_A_FACTOR)
                is_banded = levels.nunique() < trials.loc[used, name].nunique()
                found.append(Factor(str(label), name, title, levels, trials.index, is_banded))
    if varied := [factor for factor in found if len(factor.names) > 1]:
        return varied
    raise CannotShow("No parameter varies among the measured trials.")


def trials_of(view: RunView, method: str | None) -> pd.DataFrame:
    """Return the measured trials of one entry, or with None of all."""
    trials = view.measured_trials
    return trials if method is None else trials[trials["label"] == method]


def methods_note(view: RunView, method: str | None, varied: Sequence[Factor]) -> str:
    """Name the one method that a figure of parameters is about, or those that it cannot show."""
    if method is not None:
        return f"The trials of '{method}'."
    labels = {factor.label for factor in varied}
    absent = ", ".join(f"'{label}'" for label in view.searched if label not in labels)
    return f"No parameter varies among the measured trials of {absent}." if absent else ""


def spaced_places(labels: Sequence[str]) -> Numbers:
    """Place rows at 0, 1 and so on, with a gap wherever the method changes."""
    return np.arange(len(labels)) + 0.4 * pd.factorize(np.asarray(labels))[0]


def strongest(labels: Sequence[str], effects: Sequence[float], most: int) -> list[int]:
    """Choose the `most` rows of largest effect, but first the largest of every method."""
    rows = pd.DataFrame({"label": labels, "effect": effects}).sort_values("effect", ascending=False)
    order = rows["label"].duplicated().sort_values(kind="stable")
    return sorted(order.index[: max(most, len(set(labels)))])


def wants_log(metric: Quantity, values: "pd.Series[float]") -> bool:
    ratio = _LOG_ABOVE if metric.maximise else _COST_LOG_ABOVE
    return not metric.is_score and bool(0 < ratio * values.min() < values.max())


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


def as_levels(values: "pd.Series", most: int = _MOST_LEVELS, verbatim: bool = False) -> "pd.Series":
    """Return a categorical Series, in a fixed order.

    More than `most` numbers are cut into bands of equal count. `verbatim` is for the names that a
    user gave, which are not put in words.
    """
    present = values.dropna()
    if pd.api.types.infer_dtype(present) in ("integer", "floating", "mixed-integer-float"):
        present = present.astype(float)
        if present.nunique() > most:
            bands = present.groupby(pd.qcut(present, _BANDS, duplicates="drop"), observed=True)
            names = {v: _band_name(band) for _, band in bands for v in band.unique()}
        else:
            names = {value: value_label(value) for value in sorted(present.unique())}
    else:
        spell = str if verbatim else value_label
        names = {value: spell(value) for value in sorted(present.unique(), key=str)}
    labelled = present.map(names).astype(object).reindex(values.index).fillna(value_label(None))
    order = dict.fromkeys([*names.values(), *labelled.unique()])
    return labelled.astype(pd.CategoricalDtype(list(order)))


def short_level(name: str) -> str:
    """Shorten a level's name for a label among the data."""
    return shortened(re.sub(r"(?<=\d) to (?=\d)", "\u2013", name), LONGEST_LEVEL)


def level_styles(names: Sequence[str]) -> dict[str, Style]:
    """Return a colour and a marker for each level. The markers keep them apart in grey print.

    No colour is used twice, so a figure of more levels than colours needs small panels.
    """
    looks = (Style(colour, marker, 5) for colour, marker in zip(COLOURS, MARKERS, strict=True))
    return dict(zip(names, chain(looks, repeat(OTHER)), strict=False))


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
