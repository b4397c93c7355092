"""The points and lines of a panel of the Pareto figure."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd

from dashboards.figures import settings
from dashboards.figures.levels import OTHER
from dashboards.figures.marking import BROKEN, CROSS, is_pick_in_doubt, pick_name
from dashboards.figures.settings import BASELINE, BOUND, KIND, ON_LINE, RUN, by_frontier
from dashboards.render.chart import ACCENT, INK, Axis, Line, Mark, Numbers, Points, Style
from dashboards.view import RunView
from search.terms import INTERNAL, Quantity

GROUP, KEY, KIND_KEY, HOVER = (INTERNAL + name for name in ("group", "key", "kind_key", "hover"))
"""A point's method or value, the legend's entries for its colour and its kind, and its hover."""
LOOKS = {  # from the bottom layer to the top
    settings.UNFINISHED: Style(size=2.2, fill="hollow", opacity=0.5),
    settings.STOPPED: Style(size=3.2, fill="hollow", opacity=0.55),
    settings.SEARCHED: Style(size=3.8, opacity=0.55),
    settings.UNCONFIRMED: Style(size=5.5),
    settings.CONFIRMED: Style(size=5.5, fill="outlined"),
    settings.TESTED: Style(size=5.5, fill="outlined"),
}
_FIXED_LOOKS = {
    BASELINE: [
        Style(INK, marker, 6, fill)
        for fill in ("outlined", "hollow")
        for marker in ("cross", "hexagon", "triangle-left", "triangle-right", "x")
    ],
    BOUND: [
        Style(INK, marker, size, "hollow")
        for size, marker in product((7, 10), ("diamond", "square", "pentagon", "triangle-down"))
    ],
}
_STAR = Style(ACCENT, "star", 11, "outlined")
_DOUBTFUL_STAR = Style(ACCENT, "star", 14, "hollow")
_BACKDROP = Style("#d9d9d9", "circle", 2.2)
_LIMIT = Style(CROSS.colour, size=0.7, dashed=True)
_SMALL = 0.72
"""The size of a small panel's markers, against the usual."""


@dataclass(frozen=True)
class ParetoMarks:
    runs: Mapping[str, RunView]
    x: Quantity
    y: Quantity
    styles: Mapping[str, Style]
    """By `KEY`."""
    colours_runs: bool

    def of(
        self, points: pd.DataFrame, across: Axis, up: Axis, among: pd.DataFrame | None = None
    ) -> list[Mark]:
        """Return the marks of these points, from the bottom layer to the top.

        If they are only some `among` others, a frontier that has one of them is still drawn whole.
        """
        return [
            *self._limits(across, up),
            *self._frontiers(points if among is None else among, points.index),
            *self._trials(points),
            *self._baselines(points),
            *self._crosses(points),
            *self._stars(points),
        ]

    def of_leaders(self, points: pd.DataFrame, across: Axis, up: Axis) -> list[Mark]:
        """Return the finalists and baselines. Those with no colour are plain, and at the back."""
        reported = points[points["role"].notna()]
        is_plain = reported[KEY].map(lambda key: self.styles.get(key) == OTHER).astype(bool)
        plain = [
            replace(mark, style=replace(mark.style, opacity=0.55), x_span=None, y_span=None)
            for mark in self._trials(reported[is_plain])
        ]
        return [
            *plain,
            *self._crosses(reported[is_plain]),
            *self.of(reported[~is_plain], across, up, among=points),
        ]

    def of_group(self, points: pd.DataFrame, group: str, across: Axis, up: Axis) -> list[Mark]:
        """Return a small panel's marks: one group and the baselines, over the other finalists."""
        is_own = points[GROUP].isna() | points[GROUP].eq(group)
        others = points[~is_own & points["role"].notna()]
        smaller = [
            replace(mark, style=replace(mark.style, size=mark.style.size * _SMALL))
            for mark in self.of(points[is_own], across, up, among=points)
            if isinstance(mark, Points | Line)
        ]
        return [Points(*self._places(others), _BACKDROP), *smaller]

    def _places(self, rows: pd.DataFrame, end: str = "") -> tuple[Numbers, Numbers]:
        across, up = (rows[q.name + end].to_numpy(float) * q.scale for q in (self.x, self.y))
        return across, up

    def _points(self, rows: pd.DataFrame, style: Style, key: str) -> Points:
        points = Points(*self._places(rows), style, key, list(rows[HOVER]))
        if rows["role"].isna().all():
            return points
        x_span, y_span = zip(self._places(rows, "_low"), self._places(rows, "_high"), strict=True)
        return replace(points, x_span=x_span, y_span=y_span)

    def _trials(self, points: pd.DataFrame) -> Iterator[Points]:
        for kind, look in LOOKS.items():
            by_key = dict(list(points[points[KIND] == kind].groupby(KEY)))
            for key, own in reversed(list(self.styles.items())):  # so that the first is on top
                if (rows := by_key.get(key)) is not None:
                    style = replace(look, colour=own.colour, marker=own.marker)
                    yield replace(self._points(rows, style, key), also=[rows[KIND_KEY].iloc[0]])

    def _baselines(self, points: pd.DataFrame) -> Iterator[Points]:
        for kind, looks in _FIXED_LOOKS.items():
            entries = points[points[KIND] == kind].groupby("label", sort=False)
            for number, (label, rows) in enumerate(entries):
                look = looks[min(number, len(looks) - 1)]
                is_pooled = look is looks[-1] and len(entries) > len(looks)
                key = f"Other {kind.lower()}s" if is_pooled else f"{kind}: {label}"
                for run, own in rows.groupby(RUN):
                    colour = self.styles.get(str(run), look).colour if self.colours_runs else INK
                    yield self._points(own, replace(look, colour=colour), key)

    def _crosses(self, points: pd.DataFrame) -> Iterator[Points]:
        broken = points[~points["feasible"] & points[KIND].ne(BOUND)]
        # A cross goes when the legend hides the marker under it.
        keys = broken[KEY].fillna(f"{BASELINE}: " + broken["label"])
        for (key, kind), rows in broken.groupby([keys, KIND]):
            size = LOOKS.get(str(kind), _FIXED_LOOKS[BASELINE][0]).size + 1.2
            also = [str(key), *rows[KIND_KEY].dropna()[:1]]
            yield Points(*self._places(rows), replace(CROSS, size=size), BROKEN, also=also)

    def _stars(self, points: pd.DataFrame) -> Iterator[Points]:
        for run, rows in points[points["recommended"]].groupby(RUN):
            view = self.runs[str(run)]
            style = _DOUBTFUL_STAR if is_pick_in_doubt(view) else _STAR
            hover = list(rows[HOVER])
            yield Points(*self._places(rows), style, pick_name(view), hover, is_foremost=True)

    def _limits(self, across: Axis, up: Axis) -> Iterator[Line]:
        """Draw a line where a constraint bounds the metric of an axis."""
        bounds = {
            (constraint.metric.name, end * constraint.metric.scale)
            for view in self.runs.values()
            for constraint in view.launch.constraints
            for end in (constraint.low, constraint.high)
            if not constraint.is_relative
        }
        for name, at in sorted(bounds):
            if name == self.x.name and across.holds(at):
                yield Line([at, at], up.limits, _LIMIT, "Limit of a constraint")
            elif name == self.y.name and up.holds(at):
                yield Line(across.limits, [at, at], _LIMIT, "Limit of a constraint")

    def _frontiers(self, points: pd.DataFrame, shown: "pd.Index[int]") -> Iterator[Line]:
        """Return a line for each frontier that has a point `shown`.

        One of several takes its points' colour.
        """
        leading = points[points[ON_LINE]].sort_values(self.x.name)
        has_several = any(view.has_own_frontiers for view in self.runs.values())
        key = "Each method's frontier" if has_several else "Frontier of the search"
        for run, view in self.runs.items():
            for rows in by_frontier(leading[leading[RUN] == run], view):
                is_coloured = (has_several or len(self.runs) > 1) and rows[KEY].nunique() == 1
                own = [rows[KEY].iloc[0]] if is_coloured else []
                style = Style(self.styles[own[0]].colour if own else INK)
                if len(rows) > 1 and rows.index.isin(shown).any():
                    yield Line(*self._staircase(rows), style, key, own)

    def _staircase(self, rows: pd.DataFrame) -> tuple[Numbers, Numbers]:
        """Join the points by steps on their worse side, since nothing between was measured."""
        across, up = (np.repeat(values, 2) for values in self._places(rows))
        return (across[:-1], up[1:]) if self.x.maximise else (across[1:], up[:-1])
