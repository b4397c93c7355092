"""What the pieces of a method see: a window of the answer, and one pass over it.

Shapes: B rows, G answer positions, R positions in the window, V the vocabulary.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from runners.common.errors import RunError
from runners.decoding.canvas import Canvas, Prediction

T = TypeVar("T")


@dataclass(frozen=True)
class Window:
    """The answer positions that are being filled."""

    columns: slice
    """A run that covers the positions of every row."""
    own: Tensor | None = None
    """[B, G]: each row's positions, if rows may differ."""
    bounds: Sequence[tuple[int, int]] = ()
    """Where those start and stop."""
    is_aligned: bool = False
    """Whether `columns` would be the same for each row alone, although `own` differs."""

    @classmethod
    def by_row(cls, canvas: Canvas, bounds: Sequence[tuple[int, int]]) -> "Window":
        starts, stops = zip(*((start, stop) for start, stop in bounds if start < stop), strict=True)
        ends = torch.tensor(bounds, device=canvas.device)
        positions = torch.arange(canvas.gen_length, device=canvas.device)
        own = (ends[:, :1] <= positions) & (positions < ends[:, 1:])
        return cls(slice(min(starts), max(stops)), own, bounds)

    def of_rows(self, rows: int) -> Sequence[tuple[int, int]]:
        """Return where each row's positions start and stop."""
        return self.bounds or [(self.columns.start, self.columns.stop)] * rows

    @cached_property
    def size(self) -> int | Tensor:
        """The number of positions: one for all rows, or [B, 1]."""
        if self.own is None:
            return int(self.columns.stop - self.columns.start)
        return self.own.sum(1, keepdim=True)


class _lazy(cached_property[T]):
    """A cached property without the lock that Python 3.11 takes on each first use."""

    def __get__(self, step: Any, owner: Any = None) -> T:  # type: ignore[override]
        return cast(T, vars(step).setdefault(self.attrname, self.func(step)) if step else self)


class Step:
    """One pass over a window. Its tensors are [B, R, ...], and are computed when first used."""

    def __init__(
        self, canvas: Canvas, window: Window, temperature: float, previous: "Step | None" = None
    ) -> None:
        self.canvas, self.window, self.temperature = canvas, window, temperature
        self.columns = self.read = window.columns
        self.previous = previous
        """The last pass over this window; None on its first."""
        self.index: int = previous.index + 1 if previous else 0
        """The passes that this window has had before."""
        if previous:
            previous.previous = None  # or every pass's logits would stay in memory
        self.states: Tensor
        """The hidden states of `read`, which may be wider than the window."""
        self.reads_ahead = False
        """Whether `read` holds for every row, beyond its own window too."""
        # A row's random numbers must not depend on how wide its neighbours make a pass.
        self.draws_by_position = window.own is not None and not window.is_aligned
        self._pass: Step | None = None  # of which this is a view

    @_lazy
    def masked(self) -> Tensor:
        """The window's positions that were masked when the pass began."""
        masked = self.canvas.masked(self.columns)
        return masked if self.own is None else masked & self.own

    @property
    def own(self) -> Tensor | None:
        """Which of `columns` are in each row's window. None if all are."""
        return None if self.window.own is None else self.window.own[:, self.columns]

    @property
    def positions(self) -> Tensor:
        """[B, G]: each row's own window."""
        return self.canvas.flags(self.columns) if self.window.own is None else self.window.own

    @property
    def hidden(self) -> Tensor:
        if self.columns == self.read:
            return self.states
        first = self.read.start
        return self.states[:, self.columns.start - first : self.columns.stop - first]

    @_lazy
    def logits(self) -> Tensor:
        return self.canvas.model.network.logits(self.hidden)

    @_lazy
    def prediction(self) -> Prediction:
        uniforms = None
        if self.temperature and self.draws_by_position:
            uniforms = (self._pass or self)._token_uniforms[:, self.columns]
        return self.canvas.predict(self.logits, self.temperature, uniforms)

    @property
    def confidence(self) -> Tensor:
        """The probability of each position's candidate."""
        return self.prediction.confidence

    def uniform(self) -> Tensor:
        """Draw numbers from [0, 1) that depend only on the seed and the example."""
        if self.draws_by_position:
            return self.canvas.uniform(self.canvas.gen_length)[:, self.columns]
        return self.canvas.uniform(self.columns.stop - self.columns.start)

    def at(self, window: Window | slice) -> "Step":
        """Return the same pass, seen at other positions among those that it read."""
        view = Step(
            self.canvas, Window(window) if isinstance(window, slice) else window, self.temperature
        )
        if view.columns.start < self.read.start or view.columns.stop > self.read.stop:
            raise RunError(f"This pass read only positions {self.read.start}:{self.read.stop}.")
        view.index, view.read, view.states = self.index, self.read, self.states
        view.reads_ahead, view.draws_by_position = self.reads_ahead, self.draws_by_position
        view._pass = self._pass or self
        return view

    def commit(self, chosen: Tensor) -> None:
        """Write the candidates at those of `chosen` that are masked."""
        self.canvas.commit(
            self.columns, self._of_active_rows(chosen & self.masked), self.prediction
        )

    def revoke(self, chosen: Tensor) -> None:
        """Mask the `chosen` positions again."""
        chosen = chosen if self.own is None else chosen & self.own
        self.canvas.write(self.columns, self._of_active_rows(chosen), self.canvas.mask_id)

    def tally(self, extra: str, values: Tensor) -> None:
        """Add `values` [B] to an extra that the piece declares."""
        earlier: Any = self.canvas.reported.get(extra, 0)
        self.canvas.report(extra, torch.where(self.canvas.active[:, 0], values, 0) + earlier)

    @cached_property
    def _token_uniforms(self) -> Tensor:
        return self.canvas.uniform(self.canvas.gen_length)

    def _of_active_rows(self, chosen: Tensor) -> Tensor:
        return chosen if self.canvas.all_active else chosen & self.canvas.active
