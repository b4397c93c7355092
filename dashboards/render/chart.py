"""A figure as plain data, so that matplotlib and plotly draw the same thing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

Numbers = Any
"""A list, array or Series. NaN is a gap."""

INK, GREY, PALE = "#222222", "#8a8a8a", "#e4e4e4"
# Okabe and Ito's, which people with colour blindness can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999933")
# Viridis, from light to dark, so that order survives grey print. It never comes near white.
RAMP = ("#d2e21b", "#54c568", "#21918c", "#39568c", "#440154")
MARKERS = ("circle", "triangle-up", "square", "diamond", "triangle-down", "pentagon")
SIDES = {"left": (-1, 0), "right": (1, 0), "above": (0, 1), "below": (0, -1)}


class CannotShow(ValueError):
    """The run does not hold what a figure or table needs. The message says what."""


@dataclass(frozen=True)
class Style:
    colour: str = INK
    marker: str | None = None
    """By plotly's name. None for a line."""
    size: float = 1.0
    """A marker's diameter or a line's width, in points."""
    fill: Literal["solid", "outlined", "hollow"] = "solid"
    opacity: float = 1.0
    dashed: bool = False


@dataclass(frozen=True)
class Points:
    x: Numbers
    y: Numbers
    style: Style
    key: str = ""
    """The legend entry that hides and shows this mark."""
    hover: Sequence[str] = ()
    x_span: tuple[Numbers, Numbers] | None = None
    y_span: tuple[Numbers, Numbers] | None = None
    also: Sequence[str] = ()
    """Further entries that hide it, as a point has both a colour and a kind."""


@dataclass(frozen=True)
class Line:
    x: Numbers
    y: Numbers
    style: Style
    key: str = ""
    also: Sequence[str] = ()


@dataclass(frozen=True)
class Bars:
    """Horizontal bars, at y = 0, 1, ..."""

    lengths: Numbers
    colours: Sequence[str]


@dataclass(frozen=True)
class Cells:
    """A heat map of `values[y, x]`, from 0 to 1 along `ramp`. NaN is left undrawn."""

    values: Numbers
    ramp: Sequence[str] = RAMP
    scale: str = ""
    """The colour bar's label, if it is to have one."""
    hover: Sequence[Sequence[str]] = ()
    """A text for each cell."""
    key: str = ""


@dataclass(frozen=True)
class Texts:
    x: Numbers
    y: Numbers
    texts: Sequence[str]
    side: Literal["left", "right", "above", "below"] = "right"


Mark = Points | Line | Bars | Cells | Texts


@dataclass(frozen=True)
class Axis:
    label: str
    limits: tuple[float, float]
    """The first may be the larger."""
    ticks: Mapping[float, str] | None = None
    """None lets the renderer choose."""
    numbered: bool = True
    log: bool = False
    grid: bool = False
    upright: bool = False
    """Whether the ticks' names are small and read upwards, so that many fit side by side."""

    def holds(self, values: Numbers) -> Numbers:
        return (values >= min(self.limits)) & (values <= max(self.limits))


@dataclass(frozen=True)
class Panel:
    x: Axis
    y: Axis
    marks: Sequence[Mark]
    title: str = ""
    frame: Literal["axes", "box", "none"] = "axes"
    square: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    rows: Sequence[Sequence[Panel]]
    height: float
    """Of the panels with their labels, in inches, at two columns' width."""
    data: pd.DataFrame
    caption: str
    """Model, task, example count and device. It is drawn into the figure."""
    note: str = ""
    """How to read it."""
    legend: Mapping[str, Style] = field(default_factory=dict)
    legend_beside: bool = False
    """Where the page is wide enough. Otherwise it goes above or below the panels."""
    row_weights: Sequence[float] | None = None
    narrow_height: float | None = None
    """At one column's width, if different."""
    turned: Panel | None = None
    """Takes the place of its one panel on a phone, where a page has height to spare."""

    @property
    def columns(self) -> int:
        return max(map(len, self.rows))

    @property
    def marks(self) -> list[Mark]:
        return [mark for row in self.rows for panel in row for mark in panel.marks]


@dataclass(frozen=True)
class AxisChoice:
    """What a user asks of an axis. None leaves it to the figure."""

    limits: tuple[float, float] | None = None
    """In the axis's own unit, so a share is in percent."""
    log: bool | None = None

    def axis(self, label: str, values: Numbers, *, share: bool = False, log: bool = False) -> Axis:
        """Return the `number_axis` of the values, with these choices in place of the figure's."""
        shown = np.asarray(self.limits or values, dtype=float)
        if self.limits and not (np.isfinite(shown).all() and shown[0] < shown[1]):
            raise CannotShow(f"The limits of '{label}' must be two numbers, the lower one first.")
        is_positive = not (shown <= 0).any()
        if self.log and not is_positive:
            raise CannotShow(f"'{label}' reaches 0, so a log axis needs limits above 0.")
        log = log and is_positive if self.log is None else self.log
        axis = number_axis(label, shown, share=share, log=log)
        return replace(axis, limits=self.limits or axis.limits)


def number_axis(label: str, values: Numbers, *, share: bool = False, log: bool = False) -> Axis:
    """Return an axis with a margin around `values`. A share is in percent."""
    values = np.asarray(values, dtype=float)
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if len(values) else (0.0, 1.0)
    if log:
        factor = max((high / low) ** 0.04, 1.01)
        return Axis(
            label, (low / factor, high * factor), _log_ticks(low, high), log=True, grid=True
        )
    if high == low:
        low, high = (0, 100) if share else (0, 2 * high or 1)
    margin = 0.05 * (high - low)
    return Axis(label, (float(low - margin), float(high + margin)), grid=True)


def category_axis(label: str, names: Iterable[str], *, downwards: bool = False) -> Axis:
    ticks: dict[float, str] = dict(enumerate(names))
    ends = (-0.5, len(ticks) - 0.5)
    return Axis(label, ends[::-1] if downwards else ends, ticks)


def index_axis(label: str, count: int, *, downwards: bool = False, most: int = 8) -> Axis:
    """Return an axis for `count` cells, with at most `most` ticks, all on whole numbers."""
    step = 1 << ((count - 1) // most).bit_length()
    ends = (-0.5, count - 0.5)
    return Axis(
        label, ends[::-1] if downwards else ends, {i: str(i) for i in range(0, count, step)}
    )


def joined(paths: Numbers) -> Numbers:
    """Return the rows of [path, vertex] as one line with gaps, which draws far faster than many."""
    paths = np.asarray(paths, dtype=float)
    return np.pad(paths, ((0, 0), (0, 1)), constant_values=np.nan).ravel() if paths.size else []


def _log_ticks(low: float, high: float) -> dict[float, str] | None:
    if high / low < 5:  # too few of 1, 2 and 5 would fall on it
        return None
    powers = range(int(np.floor(np.log10(low))), int(np.ceil(np.log10(high))) + 1)
    steps = (1, 2, 5) if high / low < 200 else (1,)
    ticks = [step * 10.0**power for power in powers for step in steps]
    return {t: f"{t:,.0f}" if t >= 1 else f"{t:g}" for t in ticks if low / 1.1 <= t <= high * 1.1}
