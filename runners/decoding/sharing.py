"""Lets settings that reach the same state on the same example share the model pass.

Each row of a pass has a key: a hash of what it is fed and, over a cache, of the passes that wrote
that cache. A row whose key is known takes the stored hidden states. Its keys and values are only
put in the cache when a later pass of that row has to be computed. They are far larger than the
states, so if they have been evicted by then, the passes that wrote them are run again.

Shapes: B rows, T tokens fed, R positions read.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from xxhash import xxh3_128

from runners.models.layers import ALL, Columns, Rotary


class _Recent:
    """Tensors by key, up to a number of bytes. The least recently used go first."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._tensors: OrderedDict[bytes, Tensor] = OrderedDict()

    def get(self, key: bytes) -> Tensor | None:
        if (found := self._tensors.get(key)) is not None:
            self._tensors.move_to_end(key)
        return found

    def put(self, key: bytes, tensor: Tensor) -> None:
        if key not in self._tensors:
            self._tensors[key] = tensor.clone(memory_format=torch.contiguous_format)
            self._room -= tensor.nbytes
        while self._room < 0:
            self._room += self._tensors.popitem(last=False)[1].nbytes


class SharedPasses:
    """What a worker remembers of the passes that it has run, in at most `room` bytes."""

    def __init__(self, room: int, has_cache: bool) -> None:
        for_cache = room // 2 * has_cache
        self.states, self.written = _Recent(room - for_cache), _Recent(for_cache)


class _Inputs(NamedTuple):
    """The arguments of a network call."""

    tokens: Tensor
    positions: Rotary
    cache: Tensor | None
    slots: Columns
    mask: Tensor | None
    read: Columns

    def of_places(self, places: Sequence[int], cache: Tensor | None) -> "_Inputs":
        index = torch.tensor(places, device=self.tokens.device)
        slots = self.slots[index] if _is_by_row(self.slots) else self.slots  # type: ignore[index]
        mask = self.mask if self.mask is None or len(self.mask) == 1 else self.mask[index]
        positions = self.positions.of_rows(index)
        return _Inputs(self.tokens[index], positions, cache, slots, mask, self.read)

    def slots_of(self, place: int) -> Columns:
        return self.slots[place] if _is_by_row(self.slots) else self.slots  # type: ignore[index]


@dataclass
class _Row:
    history: bytes = b""
    """The key of the last pass that wrote its cache."""
    unwritten: list[tuple[bytes, _Inputs, int]] = field(default_factory=list)
    """The shared passes that its cache does not hold yet: key, inputs, and place among them."""


class Sharing:
    """One batch's use of the shared passes."""

    def __init__(self, shared: SharedPasses, rows: int, prompt_slots: int) -> None:
        self._shared, self._rows = shared, [_Row() for _ in range(rows)]
        # Settings read different positions of one pass, so all that any could read are kept.
        self._first_read = max(prompt_slots - 1, 0)
        self.computed = [0] * rows
        """For each row, the passes that were really run."""

    def run(
        self,
        network: Callable[..., Tensor],
        given: Sequence[Any],
        fed: Sequence[int],
        lasting: bool,
    ) -> Tensor:
        """Give what `network(*given)` would. `fed` is the row at each place of the batch.

        A pass is `lasting` if later ones may read what it writes to the cache.
        """
        inputs = _Inputs(*given)
        is_whole = inputs.slots is ALL
        first = self._first_read if is_whole and _starts_at(inputs.read) >= self._first_read else 0
        read, inputs = inputs.read, inputs._replace(read=slice(first, None) if first else ALL)
        rows = [self._rows[row] for row in fed]
        keys = _keys(inputs, [b"" if is_whole else row.history for row in rows])
        states = [self._shared.states.get(key) for key in keys]
        missing = [place for place, found in enumerate(states) if found is None]
        for row in {fed[place] for place in missing}:
            self.computed[row] += 1
        if lasting:
            self._defer_writes(inputs, rows, keys, missing)
        if inputs.cache is not None:
            for place in missing:
                self.computed[fed[place]] += self._catch_up(
                    network, rows[place], inputs.cache, place
                )
        if missing:
            computed = self._compute(network, inputs, keys, missing, lasting)
            for place, state in zip(missing, computed, strict=True):
                states[place] = state
        hidden = computed if len(missing) == len(fed) else torch.stack(states)  # type: ignore[arg-type]
        return hidden[:, _shifted(read, first)].contiguous()

    def _defer_writes(
        self, inputs: _Inputs, rows: Sequence[_Row], keys: Sequence[bytes], missing: Sequence[int]
    ) -> None:
        if len(missing) < len(rows):  # the sampler will go on to change its tensors
            mask = None if inputs.mask is None else inputs.mask.clone()
            slots = inputs.slots.clone() if isinstance(inputs.slots, Tensor) else inputs.slots
            inputs = inputs._replace(tokens=inputs.tokens.clone(), slots=slots, mask=mask)
        for place, (row, key) in enumerate(zip(rows, keys, strict=True)):
            row.history = key
            if inputs.slots is ALL:
                row.unwritten.clear()
            if place not in missing:
                row.unwritten.append((key, inputs, place))

    def _catch_up(self, network: Callable[..., Tensor], row: _Row, cache: Tensor, at: int) -> int:
        """Bring a row's cache up to date, and count the passes that this took."""
        own, passes = cache[:, :, at : at + 1], 0
        for key, inputs, place in row.unwritten:
            slots = inputs.slots_of(place)
            if (written := self._shared.written.get(key)) is not None:
                own[..., slots, :] = written
                continue
            assert inputs.cache is not None
            seen = own[..., : inputs.cache.shape[-2], :]  # a block-causal model's grows
            network(*inputs.of_places([place], seen)._replace(read=slice(0, 1)))
            self._shared.written.put(key, own[..., slots, :])
            passes += 1
        row.unwritten.clear()
        return passes

    def _compute(
        self,
        network: Callable[..., Tensor],
        inputs: _Inputs,
        keys: Sequence[bytes],
        places: Sequence[int],
        lasting: bool,
    ) -> Tensor:
        """Run the rows at `places`, and remember what they gave."""
        cache = inputs.cache
        if len(places) == len(keys):
            hidden = network(*inputs)
        elif cache is None:
            hidden = network(*inputs.of_places(places, None))
        else:
            some = inputs.of_places(places, cache[:, :, places])
            hidden = network(*some)
            cache[:, :, places] = some.cache  # type: ignore[assignment]
        for place, state in zip(places, hidden, strict=True):
            self._shared.states.put(keys[place], state)
            if cache is not None and lasting:
                written = cache[:, :, place : place + 1][..., inputs.slots_of(place), :]
                self._shared.written.put(keys[place], written)
        return hidden


def _keys(inputs: _Inputs, histories: Sequence[bytes]) -> list[bytes]:
    """A key for each row, from all that its output depends on."""
    common = xxh3_128(
        repr([inputs.read, isinstance(inputs.slots, slice) and inputs.slots]).encode()
    )
    slots = None if isinstance(inputs.slots, slice) else torch.atleast_2d(inputs.slots)
    by_row = []
    # The sine of the highest frequency tells positions apart.
    for part in (inputs.tokens, inputs.positions.sin[..., :1], slots, inputs.mask):
        common.update(b"none" if part is None else repr([part.shape[1:], part.dtype]).encode())
        if part is not None and part.numel():
            by_row.append(part.flatten(1).contiguous().cpu().view(torch.uint8).numpy())
    keys = []
    for place, history in enumerate(histories):
        key = common.copy()
        key.update(history)
        for listed in by_row:
            key.update(listed[place % len(listed)])
        keys.append(key.digest())
    return keys


def _is_by_row(slots: Columns) -> bool:
    return isinstance(slots, Tensor) and slots.ndim == 2


def _starts_at(read: Columns) -> int:
    return int(read.min()) if isinstance(read, Tensor) else read.start or 0


def _shifted(read: Columns, first: int) -> Columns:
    if isinstance(read, Tensor):
        return read - first
    return slice(read.start - first, read.stop - first) if first else read
