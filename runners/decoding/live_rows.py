"""Runs the network on only those rows of a batch that have work left."""

from collections.abc import Sequence

import torch
from torch import Tensor

from runners.models.model import Model
from runners.models.network import ALL, Columns, Rotary


class LiveRows:
    """It owns the cache, and keeps the live rows first in it, so that a pass reads a view."""

    def __init__(self, model: Model, batch: int, length: int) -> None:
        self._model, self._batch, self._length = model, batch, length
        self.rows = list(range(batch))
        self._seats = list(range(batch))
        """The row at each place in the cache."""
        self._seated = self.rows
        self._index: Tensor | None = None
        """The rows that are fed; None for all of them, in order."""
        self._cache: Tensor | None = None

    def keep(self, flags: Sequence[bool]) -> None:
        self.rows = [row for row, live in enumerate(flags) if live]

    def run(
        self,
        tokens: Tensor,
        positions: Rotary,
        mask: Tensor | None,
        read: Columns,
        slots: Columns = ALL,
        cached: bool = False,
    ) -> Tensor:
        """The network's hidden states, with zeros for the rows that sit out."""
        network = self._model.network
        if cached and self._cache is None:
            self._cache = network.new_cache(self._batch, self._length)
        if self.rows and self.rows != self._seated:
            self._seat()
        cache, index = self._cache if cached else None, self._index
        if index is not None:
            tokens, positions = tokens[index], positions.of_rows(index)
            mask = mask if mask is None or len(mask) == 1 else mask[index]
            cache = None if cache is None else cache[:, :, : len(index)]
        hidden: Tensor = network(tokens, positions, cache, slots, mask, read)
        if index is None:
            return hidden
        return hidden.new_zeros(self._batch, *hidden.shape[1:]).index_copy_(0, index, hidden)

    def _seat(self) -> None:
        seats, live, count = self._seats, set(self.rows), len(self.rows)
        vacated = [seat for seat in range(count) if seats[seat] not in live]
        waiting = [seat for seat in range(count, self._batch) if seats[seat] in live]
        for front, back in zip(vacated, waiting, strict=True):
            seats[front], seats[back] = seats[back], seats[front]
            if self._cache is not None:
                leaving = self._cache[:, :, front].clone()
                self._cache[:, :, front] = self._cache[:, :, back]
                self._cache[:, :, back] = leaving
        in_order = seats[:count] == list(range(self._batch))
        self._index = None if in_order else torch.tensor(seats[:count], device=self._model.device)
        self._seated = self.rows
