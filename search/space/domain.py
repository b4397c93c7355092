"""The configurations that a search may try. It knows nothing of samplers, so replay shares it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from runners.common.digests import digest
from search.space.axes import Dimension

ORACLE = "oracle"
"""The sampler that needs its answer in advance. It is measured as a bound, and never searched."""

_REASON_LINES = 4  # a reason names values, so a large space can have hundreds


@dataclass(frozen=True, eq=False)
class Point:
    label: str
    sampler: str
    parameters: dict[str, Any]
    """Every parameter, defaults included, but for those that the others make void."""
    config: str
    """Where its decodes are stored. Points that provably decode alike share one."""

    def among(self, names: Iterable[str]) -> dict[str, Any]:
        """Return the values of those of `names` that count at this point."""
        return {name: self.parameters[name] for name in names if name in self.parameters}

    @cached_property
    def key(self) -> str:
        return digest([self.label, self.parameters, self.config])


@dataclass(frozen=True)
class Domain:
    axes: Mapping[str, Mapping[str, Dimension]]
    """The searched parameters under each label."""
    points: Sequence[Point]
    """Every point that can run or, of a huge or continuous space, an even sample."""
    left_out: Mapping[str, int] = field(default_factory=dict)
    """How many combinations cannot run, by reason."""
    locate: Callable[[str, Mapping[str, Any]], Point | None] = lambda label, values: None
    """Builds a point that `points` may lack, from a label and its axes' values."""

    def why_left_out(self) -> list[str]:
        """Return a line for each of the commonest reasons, with its count, and one for the rest."""
        reasons = Counter(self.left_out).most_common()
        shown = reasons if len(reasons) <= _REASON_LINES else reasons[: _REASON_LINES - 1]
        lines = [f"{count:,}, as {reason}" for reason, count in shown]
        if rest := [count for _, count in reasons[len(shown) :]]:
            lines.append(f"{sum(rest):,} more, for {len(rest):,} other reasons.")
        return lines

    def of(self, label: str) -> "Domain":
        """Return the part under one label."""
        points = [point for point in self.points if point.label == label]
        return Domain({label: self.axes[label]}, points, locate=self.locate)

    def by_frontier(self, one_for_each_entry: bool) -> dict[str, "Domain"]:
        """Return the part that each frontier has, by its entry's label or else by ''."""
        return {label: self.of(label) for label in self.axes} if one_for_each_entry else {"": self}

    @cached_property
    def distinct(self) -> list[Point]:
        """One point for each way of decoding."""
        first: dict[str, Point] = {}
        for point in self.points:
            first.setdefault(point.config, point)
        return list(first.values())
