"""Runs the network on only those rows of a batch that have work left."""

from collections.abc import Sequence

import torch
from torch import Tensor

from runners.common.records import Pass, PassKind
from runners.decoding.passes import PassLog
from runners.models.layers import ALL, Columns, Rotary, count_columns
from runners.models.model import Model


class LiveRows:
    """Feeds the live rows, and keeps them first in its cache so that a pass reads a view."""

    def __init__(self, model: Model, log: PassLog, batch: int, length: int) -> None:
        self._log = log
        self._model, self._batch, self._length = model, batch, length
        self.rows = list(range(batch))
        self._rows_by_place = list(range(batch))
        """The row at each place in the cache."""
        self._arranged_for = self.rows
        self._index: Tensor | None = None
        """The rows that are fed; None for all of them, in order."""
        self._cache: Tensor | None = None
        self._flags: Tensor | None = None

    def keep(self, flags: Sequence[bool]) -> None:
        if (rows := [row for row, live in enumerate(flags) if live]) != self.rows:
            self.rows, self._flags = rows, None

    @property
    def flags(self) -> Tensor:
        """[B, 1]: whether each row is live."""
        if self._flags is None:
            listed = [[row in self.rows] for row in range(self._batch)]
            self._flags = torch.tensor(listed, device=self._model.device)
        return self._flags

    def run(
        self,
        tokens: Tensor,
        positions: Rotary,
        mask: Tensor | None,
        read: Columns,
        slots: Columns = ALL,
        cached: bool = False,
        kind: PassKind = PassKind.FULL,
        attended: int | None = None,
        lasting: bool = True,
    ) -> Tensor:
        """The network's hidden states, with zeros for the rows that sit out.

        `slots` are where the keys and values go: the same for all rows, or [B, T].
        Only the first `attended` slots of the cache are seen, if that is given. Unless it is
        `lasting`, what the pass writes there is written again by the next, and so does not count.
        """
        network = self._model.network
        if cached and self._cache is None:
            self._cache = network.new_cache(self._batch, self._length)
        if self.rows and self.rows != self._arranged_for:
            self._rearrange()
        cache, index = self._cache if cached else None, self._index
        if index is not None:
            tokens, positions = tokens[index], positions.of_rows(index)
            mask = mask if mask is None or len(mask) == 1 else mask[index]
            cache = None if cache is None else cache[:, :, : len(index)]
            slots = slots[index] if isinstance(slots, Tensor) and slots.ndim == 2 else slots
        fed = tokens.shape[1]
        if attended is None:
            attended = self._length if cached else fed
        elif cache is not None:
            cache = cache[..., :attended, :]
        shape = Pass(kind, fed, attended, count_columns(read, fed), cached and lasting)
        inputs = tokens, positions, cache, slots, mask, read
        places = self._rows_by_place[: len(tokens)]
        hidden: Tensor = self._log.run(network, inputs, shape, self.rows, fed=places)
        if index is None:
            return hidden
        return hidden.new_zeros(self._batch, *hidden.shape[1:]).index_copy_(0, index, hidden)

    def _rearrange(self) -> None:
        places, live, count = self._rows_by_place, set(self.rows), len(self.rows)
        free = [place for place in range(count) if places[place] not in live]
        waiting = [place for place in range(count, self._batch) if places[place] in live]
        for front, back in zip(free, waiting, strict=True):
            places[front], places[back] = places[back], places[front]
            if self._cache is not None:
                leaving = self._cache[:, :, front].clone()
                self._cache[:, :, front] = self._cache[:, :, back]
                self._cache[:, :, back] = leaving
        in_order = places[:count] == list(range(self._batch))
        self._index = None if in_order else torch.tensor(places[:count], device=self._model.device)
        self._arranged_for = self.rows
