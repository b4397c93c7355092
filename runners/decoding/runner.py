"""Runs and logs the forward passes of one batch. No other code calls a network while decoding.

Shapes: B rows, R positions read.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from runners.common.errors import RunError
from runners.common.records import Pass, PassKind
from runners.decoding.requests import LoggedPass, PassRequest, Row
from runners.decoding.sharing import SharedPasses
from runners.decoding.stopwatch import Stopwatch
from runners.models.causal import CausalTransformer
from runners.models.kv_cache import KVCache, count_columns
from runners.models.model import Model

T = TypeVar("T")


class ModelRunner:
    """Owns a batch's cache and pass log, and feeds only the rows that have work left."""

    def __init__(
        self,
        model: Model,
        rows: Sequence[Row],
        cache_slots: int = 0,
        prompt_slots: int = 0,
        pass_limit: int | None = None,
        shared: SharedPasses | None = None,
    ) -> None:
        """Set up a batch. A row that asks for more than `pass_limit` passes is in an endless loop.

        A pass that is found in `shared` is not computed again.
        """
        self._model, self.rows = model, rows
        self._cache_slots, self._prompt_slots = cache_slots, prompt_slots
        self._pass_limit, self._shared = pass_limit, shared
        self._cache: KVCache | None = None
        self._graphs = model.graphs if shared is None else None
        self._last_logged: LoggedPass | None = None
        self.active = list(rows)
        """The rows that take part in passes. Only these count a pass or draw random numbers,
        so that no row's result depends on its neighbours in the batch."""
        self._active_flags: Tensor | None = None
        # The active rows are kept first in the cache, so that a pass reads a view of it.
        self._cache_order, self._ordered_for = list(rows), self.active
        self._index: Tensor | None = None
        self._in_passes: AbstractContextManager[None] = nullcontext()

    def time_passes(self) -> Stopwatch:
        """Return a stopwatch that runs during every pass from now on."""
        self._in_passes = stopwatch = Stopwatch(self._model.device)
        return stopwatch

    def set_active(self, flags: Sequence[bool]) -> None:
        active = [row for row, is_active in zip(self.rows, flags, strict=True) if is_active]
        if active != self.active:
            self.active, self._active_flags = active, None

    @property
    def active_flags(self) -> Tensor:
        """[B, 1]: whether each row is active."""
        if self._active_flags is None:
            listed = [[row in self.active] for row in self.rows]
            self._active_flags = torch.tensor(listed, device=self._model.device)
        return self._active_flags

    def run(self, request: PassRequest) -> Tensor:
        """Return the hidden states [B, R, width]. Those of an inactive row mean nothing."""
        fed, attended, cache = request.tokens.shape[1], request.attended, None
        if request.slots is not None:
            if self._cache is None:
                self._cache = self._new_cache()
            cache = self._cache if attended is None else self._cache.first_slots(attended)
            attended = cache.slots
        writes_cache = cache is not None and not request.is_provisional
        shape = Pass(
            request.kind, fed, attended or fed, count_columns(request.read, fed), writes_cache
        )
        self._log(self.active, LoggedPass(shape, request.copies, request.row_sizes))
        if request.copies > 1:
            return self._compute(request, None, [*self.rows] * request.copies)
        hidden = self._compute_active_rows(request, cache)
        if request.read_by_row is None:
            return hidden
        return hidden.take_along_dim(request.read_by_row[..., None], 1)

    def new_row_cache(self, slots: int) -> Any:
        """Return a causal model's cache, for the passes that go through `call`."""
        network = self._model.network
        if self._graphs:
            return cast(CausalTransformer, network).new_cache(len(self.rows), slots, self._graphs)
        return network.new_cache(len(self.rows), slots)

    def call(
        self, network: Callable[..., T], inputs: Sequence[Any], shapes: Pass | Mapping[Any, Pass]
    ) -> T:
        """Call a network that takes inputs of its own, such as a drafter, and log the pass.

        `shapes` is the pass of all active rows, or each row's own.
        """
        if isinstance(shapes, Pass):
            self._log(self.active, LoggedPass(shapes))
        else:
            for row, shape in shapes.items():
                row.log.append(LoggedPass(shape))
        with self._in_passes:
            return network(*inputs)

    def amend_last_pass(self, **row_sizes: Tensor) -> None:
        """Log each row's own sizes [B] for the last pass, by field of `Pass`."""
        assert self._last_logged is not None
        self._last_logged.row_sizes = {**(self._last_logged.row_sizes or {}), **row_sizes}

    def _new_cache(self) -> KVCache:
        size = len(self.rows), self._cache_slots
        if self._graphs and (lent := self._graphs.lend_cache(*size)):
            return lent
        self._graphs = None
        cache: KVCache = self._model.network.new_cache(*size)
        return cache

    def _log(self, rows: Sequence[Row], entry: LoggedPass) -> None:
        self._last_logged, limit = entry, self._pass_limit
        for row in rows:
            if limit and len(row.log) >= limit:
                raise RunError(
                    f"The decode was stopped at its cap of {limit:,} passes. A sampler that masks "
                    "tokens again must, over time, commit more than it revokes."
                )
            row.log.append(entry)

    def _compute_active_rows(self, request: PassRequest, cache: KVCache | None) -> Tensor:
        if self.active and self.active != self._ordered_for:
            self._move_active_rows_first()
        if (index := self._index) is None:
            return self._compute(request, cache, self.rows)
        part = None if cache is None else cache.rows(slice(len(index)))
        hidden = self._compute(request.of_rows(index), part, self._cache_order[: len(index)])
        return hidden.new_zeros(len(self.rows), *hidden.shape[1:]).index_copy_(0, index, hidden)

    def _compute(self, request: PassRequest, cache: KVCache | None, rows: Sequence[Row]) -> Tensor:
        with self._in_passes:
            graphs, is_cached = self._graphs, request.kind is PassKind.CACHED
            if graphs and cache and is_cached and graphs.takes(request.tokens):
                return request.replay(self._model.network, graphs, cache.slots)
            if self._shared is None:
                return request.call(self._model.network, cache)
            return self._shared.run(self._model.network, request, cache, rows, self._prompt_slots)

    def _move_active_rows_first(self) -> None:
        order, active, count = self._cache_order, set(self.active), len(self.active)
        free = [place for place in range(count) if order[place] not in active]
        waiting = [place for place in range(count, len(order)) if order[place] in active]
        for front, back in zip(free, waiting, strict=True):
            order[front], order[back] = order[back], order[front]
            if self._cache is not None:
                self._cache.swap_rows(front, back)
        numbers = [row.number for row in order[:count]]
        is_whole_batch = numbers == list(range(len(order)))
        self._index = None if is_whole_batch else torch.tensor(numbers, device=self._model.device)
        self._ordered_for = self.active
