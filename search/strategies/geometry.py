"""How far apart two settings are, axis by axis."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from search.space.axes import Dimension, Range
from search.space.domain import Domain, Point
from search.stats.metrics import Floats


class Geometry:
    """Points as rows of numbers, between which distances are taken.

    Column 0 is the label. Each other is one axis of one label, and NaN under the others.
    Where its piece is not chosen, an axis has one fixed value: its middle, or a word of its own.
    Were it near to every value, no covariance could be built on these distances.
    """

    def __init__(self, domain: Domain) -> None:
        self._labels = list(domain.axes)
        self._axes = [
            (label, name, axis)
            for label, axes in domain.axes.items()
            for name, axis in axes.items()
        ]
        self._ordered = [False, *(_is_ordered(axis) for _, _, axis in self._axes)]

    @property
    def columns(self) -> int:
        return len(self._ordered)

    def encode(self, points: Sequence[Point]) -> Floats:
        return self.encode_values([(point.label, point.parameters) for point in points])

    def encode_values(self, settings: Sequence[tuple[str, dict[str, Any]]]) -> Floats:
        codes = np.full((len(settings), self.columns), np.nan)
        codes[:, 0] = [self._labels.index(label) for label, _ in settings]
        for column, (owner, name, axis) in enumerate(self._axes, 1):
            own = [row for row, (label, _) in enumerate(settings) if label == owner]
            rows = [row for row in own if name in settings[row][1]]
            codes[own, column] = 0.5 if self._ordered[column] else -1
            codes[rows, column] = _coordinates(axis, [settings[row][1][name] for row in rows])
        return codes

    def distances(self, first: Floats, second: Floats) -> Floats:
        """Return distances [column, first, second], each in [0, 1]. Unequal words are 1 apart."""
        gaps = np.nan_to_num(np.abs(first.T[:, :, None] - second.T[:, None, :]))
        unordered = ~np.array(self._ordered)
        gaps[unordered] = gaps[unordered] > 0
        return gaps


def _is_ordered(axis: Dimension) -> bool:
    return isinstance(axis, Range) or all(type(value) in (int, float) for value in axis.values)


def _coordinates(axis: Dimension, values: Sequence[Any]) -> list[float]:
    if isinstance(axis, Range):
        scale = math.log if axis.log else float
        low, high = scale(axis.low), scale(axis.high)
        return [(scale(value) - low) / (high - low) for value in values]
    listed = sorted(axis.values) if _is_ordered(axis) else axis.values
    place = {value: rank / max(len(listed) - 1, 1) for rank, value in enumerate(listed)}
    return [place[value] for value in values]
