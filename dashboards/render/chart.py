"""A figure as plain data, so that matplotlib and plotly draw the same thing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from dashboards.labels import text_width

Numbers = Any
"""A list, array or Series. NaN is a gap."""

INK, GREY, PALE = "#222222", "#8a8a8a", "#e4e4e4"
# People with colour blindness can tell these apart. The accent is never a method's colour.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#999933")
ACCENT = "#D55E00"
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
    is_foremost: bool = False
    """Whether the pointer shows its `hover` even where other marks lie at the same place."""


@dataclass(frozen=True)
class Line:
    x: Numbers
    y: Numbers
    style: Style
    key: str = ""
    also: Sequence[str] = ()


@dataclass(frozen=True)
class Bars:
    """Horizontal bars."""

    lengths: Numbers
    y: Numbers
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
    upright: bool = False
    """Whether they read upwards."""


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

    def shares(self, values: Numbers) -> Numbers:
        """Say how far along the axis each value lies, from 0 to 1."""
        places = np.array([*self.limits, *values], dtype=float)
        low, high, *rest = np.log(places) if self.log else places
        return (np.array(rest) - low) / (high - low)

    def stretched(self, start: float, end: float) -> "Axis":
        """Move the limits to these `shares`."""
        low, high = np.log(self.limits) if self.log else self.limits
        ends = low + np.array([start, end]) * (high - low)
        first, last = np.exp(ends) if self.log else ends
        return replace(self, limits=(float(first), float(last)))

    def with_ticks(self) -> "Axis":
        """Fix a few round ticks within the limits, so that none is added if the limits widen."""
        if self.ticks is not None:
            return self
        low, high = sorted(self.limits)
        power = 10 ** np.floor(np.log10((high - low) / 4))
        step = next(n * power for n in (1, 2, 5, 10) if (high - low) / (n * power) <= 4)
        places = np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step
        return replace(self, ticks={float(at): f"{round(at, 9) + 0:,.10g}" for at in places})

    def fitted(self, letters: float) -> "Axis":
        """Drop ticks of a log axis until their numbers fit side by side in so many letters."""
        if not (self.log and self.ticks):
            return self
        ticks, longest = list(self.ticks), max(map(text_width, self.ticks.values()))
        powers = [at for at in ticks if np.isclose(np.log10(at), np.log10(at).round())]
        room = letters / (longest + 1) / abs(np.log(self.limits[1] / self.limits[0]))
        choices = [ticks, powers, *(ticks[::step] for step in range(2, len(ticks)))]
        fitting = (own for own in choices if own[1:] and room * np.diff(np.log(own)).min() >= 1)
        return replace(self, ticks={at: self.ticks[at] for at in next(fitting, ticks[:1])})


@dataclass(frozen=True)
class Panel:
    x: Axis
    y: Axis
    marks: Sequence[Mark]
    title: str = ""
    frame: Literal["axes", "box", "none"] = "axes"
    square: bool = False
    fills_row: bool = False
    """Whether it is alone in its row, and as wide as all the chart's columns."""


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
    narrow: "Chart | None" = None
    """Takes its place on a phone and in one column of a paper, if its panels differ there."""

    @property
    def narrowed(self) -> "Chart":
        return self.narrow or replace(self, height=self.narrow_height or self.height)

    @property
    def columns(self) -> int:
        return max(map(len, self.rows))

    @property
    def row_shares(self) -> list[float]:
        """Each row's share of the height."""
        weights = self.row_weights or [1] * len(self.rows)
        return [weight / sum(weights) for weight in weights]

    @property
    def panels(self) -> list[Panel]:
        return [panel for row in self.rows for panel in row]

    @property
    def marks(self) -> list[Mark]:
        return [mark for panel in self.panels for mark in panel.marks]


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


def shares_title(row: Sequence[Panel]) -> bool:
    """Say whether a row's panels have one title, which is then written once."""
    return len(row) > 1 and len({panel.title for panel in row}) == 1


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
        low, high = (0, 100) if share else sorted([0, 2 * high or 1])
    margin = 0.05 * (high - low)
    return Axis(label, (float(low - margin), float(high + margin)), grid=True)


def named_axis(places: Iterable[float], names: Iterable[str], *, grid: bool = False) -> Axis:
    """Return an axis that runs downwards, with a name at each place."""
    ticks = dict(zip(places, names, strict=True))
    return Axis("", (max(ticks) + 0.6, min(ticks) - 0.6), ticks, grid=grid)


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
