"""Lets settings that reach the same state on the same example share the forward pass.

Each row of a pass has a key: a hash of what it is fed and, over a cache, of the passes that wrote
that cache. A row whose key is known takes the stored hidden states. Its keys and values are only
put in the cache when a later pass of that row has to be computed. They are far larger than the
states, so if they have been evicted by then, the passes that wrote them are run again.
Large ones are kept only from their second use, or a few decodes would evict all the rest.

A `place` is an index into the rows of one request.
"""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from xxhash import xxh3_128

from runners.decoding.requests import DeferredWrite, PassRequest, Row
from runners.models.kv_cache import ALL, Columns, KVCache, differs_by_row
from runners.models.model import Model, Network

_FEWEST_WRITES = 256


class _TensorLRU:
    """Tensors by key, up to a number of bytes. The least recently used are evicted first."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._used = capacity, 0
        self._tensors: OrderedDict[bytes, Tensor] = OrderedDict()

    def get(self, key: bytes) -> Tensor | None:
        if (found := self._tensors.get(key)) is not None:
            self._tensors.move_to_end(key)
        return found

    def put(self, key: bytes, tensor: Tensor) -> None:
        if key not in self._tensors:
            self._tensors[key] = tensor.clone(memory_format=torch.contiguous_format)
            self._used += tensor.nbytes
        self.shrink_to(self._capacity)

    def shrink_to(self, capacity: int) -> None:
        self._capacity = min(self._capacity, capacity)
        while self._used > self._capacity:
            self._used -= self._tensors.popitem(last=False)[1].nbytes


class SharedPasses:
    """The results of the passes that a worker has run, in at most `capacity` bytes."""

    def __init__(self, capacity: int, has_cache: bool) -> None:
        for_cache = capacity // 2 if has_cache else 0
        self._states, self._writes = _TensorLRU(capacity - for_cache), _TensorLRU(for_cache)
        self._largest_kept_at_once = for_cache // _FEWEST_WRITES
        self._stores = [self._states, self._writes] if has_cache else [self._states]

    def shrink_to(self, capacity: int) -> None:
        """Make way for a batch that needs more memory than those before it."""
        for store in self._stores:
            store.shrink_to(capacity // len(self._stores))

    def run(
        self,
        network: nn.Module,
        request: PassRequest,
        cache: KVCache | None,
        rows: Sequence[Row],
        prompt_slots: int,
    ) -> Tensor:
        """Return the request's hidden states, and compute only those that are not stored."""
        is_whole = request.slots is None or request.slots is ALL
        # Settings read different positions of one pass, so all that any could read are kept.
        first, read = max(prompt_slots - 1, 0), request.read
        if not (is_whole and isinstance(read, slice) and (read.start or 0) >= first):
            first = 0
        request = request._replace(read=slice(first, None) if first else ALL)
        keys = _keys(request, [b"" if is_whole else row.cache_key for row in rows])
        states = [self._states.get(key) for key in keys]
        missing = [place for place, found in enumerate(states) if found is None]
        for row in {rows[place] for place in missing}:
            row.passes_computed += 1
        if cache is not None:
            if not request.is_provisional:
                _defer_writes(request, rows, keys, missing)
            for place in missing:
                self._apply_deferred_writes(network, rows[place], _one_row(cache, place))
        if missing:
            computed = self._compute(network, request, cache, keys, missing)
            for place, state in zip(missing, computed, strict=True):
                states[place] = state
        hidden = computed if len(missing) == len(rows) else torch.stack(states)  # type: ignore[arg-type]
        return hidden[:, _counted_from(read, first)].contiguous()

    def _apply_deferred_writes(self, network: nn.Module, row: Row, cache: KVCache) -> None:
        for key, request, place in row.deferred_writes:
            slots = _slots_of(request, place)
            if (written := self._writes.get(key)) is not None:
                cache.write(slots, written)
                continue
            own = request.of_rows(request.tokens.new_tensor([place]))._replace(read=slice(0, 1))
            own.call(network, cache.first_slots(request.attended or cache.slots))
            self._writes.put(key, cache.read(slots))
            row.passes_computed += 1
        row.deferred_writes.clear()

    def _compute(
        self,
        network: nn.Module,
        request: PassRequest,
        cache: KVCache | None,
        keys: Sequence[bytes],
        places: Sequence[int],
    ) -> Tensor:
        """Run the rows at `places`, and store what they give."""
        if len(places) == len(keys):
            hidden = request.call(network, cache)
        else:
            part = None if cache is None else cache.rows(places)
            hidden = request.of_rows(request.tokens.new_tensor(places)).call(network, part)
            if cache is not None and part is not None:
                cache.assign_rows(places, part)
        for place, state in zip(places, hidden, strict=True):
            self._states.put(keys[place], state)
            if cache is not None and not request.is_provisional:
                written = _one_row(cache, place).read(_slots_of(request, place))
                if written.nbytes <= self._largest_kept_at_once:
                    self._writes.put(keys[place], written)
        return hidden


def _defer_writes(
    request: PassRequest, rows: Sequence[Row], keys: Sequence[bytes], missing: Sequence[int]
) -> None:
    if len(missing) < len(rows):  # The sampler will go on to change these tensors.
        mask = None if request.mask is None else request.mask.clone()
        slots = request.slots.clone() if isinstance(request.slots, Tensor) else request.slots
        request = request._replace(tokens=request.tokens.clone(), slots=slots, mask=mask)
    for place, (row, key) in enumerate(zip(rows, keys, strict=True)):
        row.cache_key = key
        if request.slots is ALL:
            row.deferred_writes.clear()
        if place not in missing:
            row.deferred_writes.append(DeferredWrite(key, request, place))


def _keys(request: PassRequest, cache_keys: Sequence[bytes]) -> list[bytes]:
    """Compute a key for each row, from all that its output depends on."""
    slots = ALL if request.slots is None else request.slots
    common = xxh3_128(repr([request.read, isinstance(slots, slice) and slots]).encode())
    indices = None if isinstance(slots, slice) else torch.atleast_2d(slots)
    parts = []
    # The sine of the highest frequency tells positions apart.
    for part in (request.tokens, request.positions.sin[..., :1], indices, request.mask):
        common.update(b"none" if part is None else repr([part.shape[1:], part.dtype]).encode())
        if part is not None and part.numel():
            parts.append(part.flatten(1).contiguous().view(torch.uint8))
    # They come in one copy, since each copy makes the host wait for the device.
    on_host = torch.cat([part.flatten() for part in parts]).cpu().numpy()
    pieces = np.split(on_host, list(accumulate(part.numel() for part in parts[:-1])))
    by_row = [piece.reshape(part.shape) for piece, part in zip(pieces, parts, strict=True)]
    keys = []
    for place, cache_key in enumerate(cache_keys):
        key = common.copy()
        key.update(cache_key)
        for listed in by_row:
            key.update(listed[place % len(listed)])
        keys.append(key.digest())
    return keys


def _one_row(cache: KVCache, place: int) -> KVCache:
    return cache.rows(slice(place, place + 1))


def _slots_of(request: PassRequest, place: int) -> Columns:
    slots = request.slots
    assert slots is not None
    return slots[place] if isinstance(slots, Tensor) and differs_by_row(slots) else slots


def _counted_from(columns: Columns, first: int) -> Columns:
    if isinstance(columns, Tensor) or not first:
        return columns
    return slice(columns.start - first, columns.stop - first)


class NetworkNeeded(BaseException):
    """A sampler has reached for the network, so its batch must be decoded without sharing.

    It is no `Exception`, so that a plugin's own handlers let it through.
    """


def with_guarded_network(model: Model) -> Model:
    """Return the model that a sampler sees while passes are shared.

    A shared pass is found by its inputs alone, so it is wrong for a sampler that changes the
    network. Any use of the network but its head and its embedding raises `NetworkNeeded`.
    """

    class Guarded:
        def __getattribute__(self, name: str) -> Any:
            if name not in ("logits", "input_embedding"):
                raise NetworkNeeded
            return getattr(model.network, name)

        def __setattr__(self, name: str, value: Any) -> None:
            raise NetworkNeeded

        def __call__(self, *inputs: Any, **options: Any) -> None:
            raise NetworkNeeded

    return replace(model, network=cast(Network, Guarded()))
