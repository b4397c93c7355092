"""The three kinds of piece that a decoding method is made of, and their registries."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from runners.common.errors import InputError
from runners.common.options import Options
from runners.common.records import Extra
from runners.common.registry import Registry, normalise
from runners.decoding.canvas import Canvas
from runners.decoding.step import Step, Window
from runners.models.model import Model, ModelInfo
from runners.models.trained import trained_parameters

Reads = Literal["window", "ahead", "answer"]
_TAKEN = {"rule", "cache", "order", "temperature", "early_stop"}


class Piece(Options):
    """Its fields are its parameters. Each decode gets a copy, which may keep state in `self._x`."""

    gen_length: PositiveInt = 128

    registered_as: ClassVar[str] = ""
    qualified_name: ClassVar[str] = ""
    """Its kind and its name, as in `rule threshold`."""
    declared_version: ClassVar[int] = 1
    declared_extras: ClassVar[tuple[Extra, ...]] = ()

    @classmethod
    def parameters(cls) -> list[str]:
        return [name for name in cls.model_fields if name != "gen_length"]

    def check_model(self, model: ModelInfo) -> None:
        """Raise InputError if it cannot run on `model`."""

    def prepare(self, model: Model) -> None:
        """Load what it needs, before a decode's clock starts."""

    def start(self, canvas: Canvas) -> None:
        """Set up the state of one decode."""

    def file(self, name: str) -> Path:
        """Return where a `Trained` parameter's file or folder is, on this machine."""
        return trained_parameters(type(self))[name].locate(getattr(self, name))


class Order(Piece):
    """Says which positions are filled next."""

    drops_positions: ClassVar[bool] = False

    def windows(self, canvas: Canvas) -> Iterable[slice | Window]:
        """Yield windows that cover the answer. Each is full before the next is asked for."""
        raise NotImplementedError

    def adjust_window(self, step: Step) -> Step:
        """Look at a window's first pass before the rule does, and perhaps narrow the window."""
        return step


class Cache(Piece):
    """Says which positions a pass feeds. The others' keys and values are reused."""

    stores: ClassVar[bool] = True

    def feed(self, step: Step) -> slice | Tensor | None:
        """Return the answer positions to feed, as a slice or [B, G].

        None refreshes the whole cache.
        """
        raise NotImplementedError

    def check_model(self, model: ModelInfo) -> None:
        if self.stores:
            model.require_cache(f"cache: {self.registered_as}")

    def run_pass(self, step: Step, reads: Reads) -> None:
        """Give `step` its hidden states. The positions that predict its masks are always fed."""
        canvas, window, feed = step.canvas, step.window, self.feed(step)
        whole = feed is None or not canvas.is_stored
        is_run = isinstance(feed, slice) and window.own is None
        if reads != "window" and (whole or is_run) and not canvas.drops_positions:
            stop = feed.stop if isinstance(feed, slice) and not whole else self.gen_length
            start = 0 if reads == "answer" else step.columns.start
            step.read, step.reads_ahead = slice(start, max(stop, step.columns.stop)), True
        if feed is None or whole:
            step.states = canvas.full_hidden(step.read, store=self.stores)
            if window.own is not None and not step.reads_ahead:
                canvas.runner.amend_last_pass(read=window.own.sum(1))
            elif window.own is not None and reads == "ahead":
                canvas.runner.amend_last_pass(read=window.own.cummax(1).values.sum(1))
        elif isinstance(feed, slice) and is_run:
            step.states = self._run_over(canvas, step.read, feed)
        else:
            step.states = self._scattered(step, canvas.flags(feed))

    def _run_over(self, canvas: Canvas, read: slice, feed: slice) -> Tensor:
        return canvas.partial_hidden(read, feed)

    def _scattered(self, step: Step, feed: Tensor) -> Tensor:
        """Feed scattered positions. A decoded position that is not fed keeps its earlier states."""
        canvas, previous, own = step.canvas, step.previous, step.positions
        needed = own if previous is None else own & (canvas.answer == canvas.mask_id)
        states, fresh = canvas.scattered_hidden(step.columns, feed, needed)
        canvas.runner.amend_last_pass(read=(fresh & own[:, step.columns]).sum(1))
        return torch.where(fresh[..., None], states, previous.hidden) if previous else states


class Rule(Piece):
    """Says which masks a pass commits. It may also revoke tokens, or end the decode."""

    needs_whole_passes: ClassVar[bool] = False
    """Such a rule takes no cache, and no order that drops positions."""
    needs_later_blocks: ClassVar[bool] = False
    """Such a rule is refused on a block-causal model, which never feeds them."""

    def choose(self, step: Step) -> Tensor:
        """Return the positions [B, R] to commit."""
        raise NotImplementedError

    def apply(self, step: Step) -> None:
        step.commit(self.choose(step))

    def select_active_rows(self, step: Step) -> bool:
        """Activate the rows that need this pass, and say whether there are any."""
        return step.canvas.set_active(step.masked.any(1))

    def reads(self) -> Reads:
        """Say whether the rule reads the window, the tokens fed ahead, or the whole answer."""
        return "window"

    def run_pass(self, step: Step, cache: Cache) -> None:
        cache.run_pass(step, self.reads())

    def check_with(self, order: Order, cache: Cache) -> None:
        """Raise InputError if it cannot work with these."""
        if not self.needs_whole_passes and self.reads() != "answer":
            return
        if cache.stores or order.drops_positions:
            other = (
                f"cache: {cache.registered_as}" if cache.stores else f"order: {order.registered_as}"
            )
            raise InputError(
                f"rule: {self.registered_as} needs whole passes, so it cannot take {other}."
            )


RULES: Registry[type[Rule]] = Registry("rule")
CACHES: Registry[type[Cache]] = Registry("cache")
ORDERS: Registry[type[Order]] = Registry("order")
ON_REGISTER: list[Callable[[], None]] = []
"""Called after a piece is registered."""
P = TypeVar("P", bound=Piece)


def rule(name: str, version: int = 1, extras: Sequence[Extra] = ()) -> Callable[[type[P]], type[P]]:
    """Register a subclass of `Rule`."""
    return _register(RULES, Rule, name, version, extras)


def cache(
    name: str, version: int = 1, extras: Sequence[Extra] = ()
) -> Callable[[type[P]], type[P]]:
    """Register a subclass of `Cache`."""
    return _register(CACHES, Cache, name, version, extras)


def order(
    name: str, version: int = 1, extras: Sequence[Extra] = ()
) -> Callable[[type[P]], type[P]]:
    """Register a subclass of `Order`."""
    return _register(ORDERS, Order, name, version, extras)


def _register(
    registry: Registry[Any], base: type[Piece], name: str, version: int, extras: Sequence[Extra]
) -> Callable[[type[P]], type[P]]:
    def register(piece: type[P]) -> type[P]:
        if not isinstance(piece, type) or not issubclass(piece, base):
            raise InputError(f"'{name}' must be a subclass of {base.__name__}.")
        if taken := sorted(_TAKEN.intersection(piece.model_fields)):
            raise InputError(f"'{name}' has a parameter '{taken[0]}', as unmask has. Rename it.")
        piece.registered_as, piece.declared_version = normalise(name), version
        piece.qualified_name = f"{base.__name__.lower()} {piece.registered_as}"
        piece.declared_extras = (*piece.declared_extras, *extras)
        registry.add(name, piece, piece.__module__)
        for listener in ON_REGISTER:
            listener()
        return piece

    return register
