"""One searched parameter: a list of choices, or a range of numbers."""

import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

_FEWEST_STEPS = 20


@dataclass(frozen=True)
class Choices:
    values: tuple[Any, ...]

    @property
    def size(self) -> float:
        return len(self.values)

    def __contains__(self, value: Any) -> bool:
        return value in self.values

    def at(self, share: float) -> Any:
        """Return the value at `share`, in [0, 1), of the way along the axis."""
        return self.values[int(share * len(self.values))]

    def describe(self) -> Any:
        return list(self.values)


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    step: float | None
    log: bool
    integer: bool

    @property
    def size(self) -> float:
        step = self.step or self.integer
        return math.floor((self.high - self.low) / step + 1e-9) + 1 if step else math.inf

    @property
    def values(self) -> tuple[Any, ...]:
        return tuple(self._nth(n) for n in range(int(self.size)))

    def __contains__(self, value: Any) -> bool:
        if not isinstance(value, int | float):
            return False
        return (
            self.low <= value <= self.high if math.isinf(self.size) else self.snap(value) == value
        )

    def at(self, share: float) -> Any:
        if self.log:
            return self.snap(self.low * (self.high / self.low) ** share)
        if math.isfinite(self.size):
            return self._nth(int(share * self.size))
        return self.snap(self.low + share * (self.high - self.low))

    def snap(self, value: float) -> Any:
        """Return the nearest value on the axis or, in a range with no step, a round one."""
        if math.isfinite(self.size):
            nearest = round((value - self.low) / (self.step or 1))
            return self._nth(min(max(nearest, 0), int(self.size) - 1))
        return min(max(round(value, self._decimals(value)), self.low), self.high)

    def describe(self) -> Any:
        return {"low": self.low, "high": self.high, "step": self.step, "log": self.log}

    def _decimals(self, value: float) -> int:
        """Count the decimals of a round value: the fewest that leave the range 20 steps.

        No affordable number of examples could tell nearer values apart.
        """
        width = self.high - self.low
        if self.log:  # Two significant digits, or more in a narrow range.
            width = min(width, 2 * max(value, self.low))
        return -math.floor(math.log10(width / _FEWEST_STEPS) + 1e-9)

    def _nth(self, n: int) -> Any:
        value = Decimal(str(self.low)) + n * Decimal(str(self.step or 1))  # 0.1 + 0.2 is 0.3
        return int(value) if self.integer else float(value)


Dimension = Choices | Range
