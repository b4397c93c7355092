"""Cache policies: which positions each pass feeds."""

from typing import ClassVar

from pydantic import PositiveInt
from torch import Tensor

from runners.decoding.canvas import Canvas
from runners.decoding.pieces import Cache, cache
from runners.decoding.step import Step


@cache("none")
class NoCache(Cache):
    """Every pass feeds the whole sequence."""

    stores: ClassVar[bool] = False

    def feed(self, step: Step) -> None:
        return None


@cache("prefix")
class Prefix(Cache):
    """Fast-dLLM's prefix cache: after a window's first pass, feed only from the window on."""

    def feed(self, step: Step) -> slice | Tensor | None:
        if step.index == 0:
            return None
        own = step.window.own
        return slice(step.columns.start, self.gen_length) if own is None else own.cummax(1).values


@cache("dual")
class Dual(Cache):
    """Fast-dLLM's dual cache: after a window's first pass, feed only the window."""

    def feed(self, step: Step) -> slice | Tensor | None:
        if step.index == 0:
            return None
        return step.columns if step.window.own is None else step.window.own


@cache("dkv_cache")
class DelayedCache(Cache):
    """dKV-Cache: feed the masks, and each token once more after its commit."""

    refresh_interval: PositiveInt = 8
    """A window's passes 0 and 1, and each multiple of this, feed the whole sequence."""

    def start(self, canvas: Canvas) -> None:
        self._masked = canvas.answer == canvas.mask_id

    def feed(self, step: Step) -> Tensor | None:
        earlier, self._masked = self._masked, step.canvas.answer == step.canvas.mask_id
        return None if step.index < 2 or step.index % self.refresh_interval == 0 else earlier


class _FedExactly(Cache):
    """Feeds nothing but its run, so on Dream no pass over it can predict the first position."""

    def _run_over(self, canvas: Canvas, read: slice, feed: slice) -> Tensor:
        return canvas.partial_hidden(read, feed, exact=True)


class _PublishedPrefix(_FedExactly, Prefix):
    pass


class _PublishedDual(_FedExactly, Dual):
    pass


AS_PUBLISHED: dict[str, type[Cache]] = {
    "none": NoCache,
    "prefix": _PublishedPrefix,
    "dual": _PublishedDual,
}
"""Fast-dLLM's caches as its code has them. On Dream, a refresh must commit the first position."""
