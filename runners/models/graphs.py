"""Runs passes over the cache as captured graphs, which the host launches with a single call.

A graph is frozen to its tensors' addresses and shapes. So every batch borrows the same cache, a
pass's inputs are copied to buffers, and its sizes are rounded up to a few buckets. The tokens and
rows that fill a bucket write to a spare slot, which no token sees.

Shapes: B rows, T tokens fed, S slots attended.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from runners.models.kv_cache import Columns, KVCache
from runners.models.layers import Rotary

PassFunction = Callable[[Tensor, Rotary, KVCache, Tensor, Tensor], Sequence[Tensor]]
"""From tokens, positions, the cache, the slots written and the mask, to tensors [B, T, ...]."""
Capture = Callable[[Callable[[], None]], Callable[[], None]]
"""Records what a function launches, and returns a function that launches it again."""
_SLOT_STEP, _LARGEST_TOKEN_STEP, _LARGEST_ROW_STEP = 128, 32, 4


def cuda_capture(device: torch.device) -> Capture:
    """Return a way to capture CUDA graphs that all share one pool of working memory."""
    pool, stream = torch.cuda.graph_pool_handle(), _capture_stream(device)

    def capture(function: Callable[[], None]) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize(device)
        with torch.cuda.device(device), torch.cuda.stream(stream):
            function()  # cuBLAS allocates its workspace on a stream's first product.
            # Ray's other threads must not be able to spoil the capture.
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                function()
        torch.cuda.synchronize(device)
        return graph.replay

    return capture


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """There is one, since cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)


CAPTURES: dict[str, Callable[[torch.device], Capture]] = {"cuda": cuda_capture}
"""By type of device."""


class _Graph(NamedTuple):
    replay: Callable[[], None]
    outputs: Sequence[Tensor]


class PassGraphs:
    """One network's graphs, with the cache and the buffers that they are frozen to."""

    def __init__(
        self,
        new_cache: Callable[[int, int], KVCache],
        device: torch.device,
        dtype: torch.dtype,
        most_tokens: int | None = None,
    ) -> None:
        """A pass of more than `most_tokens`, over all rows, cannot be captured."""
        self._new_cache, self._device, self._dtype = new_cache, device, dtype
        self._most_tokens = most_tokens or math.inf
        self.captured = 0
        """It rises with every capture, which voids the timing of the batch that caused it."""
        self.clear()

    def clear(self) -> None:
        """Free the cache, the buffers and the graphs."""
        self._cache: KVCache | None = None
        self._buffers: dict[Hashable, Tensor] = {}
        self._graphs: dict[Hashable, _Graph] = {}
        self._capture = CAPTURES[self._device.type](self._device)
        self._rows, self._lent_bytes, self._is_lent = 0, 0, False

    def lend_cache(self, rows: int, slots: int) -> KVCache | None:
        """Return an empty cache that `run` works on, or None if this batch has taken it already."""
        if self._is_lent:
            return None
        width, held = _round_up(slots + 1, _SLOT_STEP), self._cache.slots if self._cache else 0
        if self._cache is None or rows > self._rows or width > held:
            most_rows = max(rows, self._rows)
            self.clear()
            self._cache, self._rows = self._new_cache(most_rows, max(width, held)), most_rows
            self._numbers = torch.arange(self._cache.slots, device=self._device)
            self.captured += 1
        self._cache.read(slice(width)).zero_()
        lent = self._cache.rows(slice(rows)).first_slots(slots)
        self._lent_bytes, self._is_lent = lent.nbytes, True
        return lent

    def start_batch(self) -> None:
        """Take the cache back from the last batch."""
        self._lent_bytes, self._is_lent = 0, False

    @property
    def idle_bytes(self) -> int:
        """The memory held beyond the last batch's own cache, which earlier settings decide."""
        buffers = sum(buffer.nbytes for buffer in self._buffers.values())
        return buffers + (self._cache.nbytes - self._lent_bytes if self._cache else 0)

    def takes(self, tokens: Tensor) -> bool:
        return math.prod(self._bucket(tokens)) <= self._most_tokens

    def run(
        self,
        function: PassFunction,
        variant: Hashable,
        tokens: Tensor,
        positions: Rotary,
        slots: Columns,
        mask: Tensor | None,
        attended: int,
    ) -> list[Tensor]:
        """Run a pass over the first B rows and `attended` slots of the lent cache.

        Functions with the same `variant` must do the same, since only the first is captured.
        """
        assert self._cache is not None
        (rows, fed), size = tokens.shape, self._bucket(tokens)
        real, width = (slice(rows), slice(fed)), _round_up(attended, _SLOT_STEP)
        # What is left in these from earlier passes is valid input for the tokens that only fill.
        ids = self._filled("tokens", tokens, size, real)
        cos = self._filled("cos", positions.cos, size, real)
        sin = self._filled("sin", positions.sin, size, real)
        written = self._buffer("slots", size, torch.long).fill_(self._cache.slots - 1)
        written[real] = self._numbers[:attended][slots] if isinstance(slots, slice) else slots
        queries = size[1] if mask is not None and mask.shape[2] > 1 else 1
        sees = self._buffer("mask", (size[0], 1, queries, width), self._dtype).fill_(-torch.inf)
        sees[..., 0].fill_(0)  # A token that saw nothing would write NaN to the spare slot.
        if mask is None:
            sees[:rows, :, :, :attended].fill_(0)
        else:
            additive = torch.where(mask, 0.0, -torch.inf) if mask.dtype == torch.bool else mask
            sees[:rows, :, :fed, :attended] = additive

        key = variant, size, queries, width
        if key not in self._graphs:
            cache = self._cache.rows(slice(size[0])).attending(width)
            self._graphs[key] = self._new_graph(
                lambda: function(ids, Rotary(cos, sin), cache, written, sees)
            )
        graph = self._graphs[key]
        graph.replay()
        return [output[real].clone() for output in graph.outputs]

    def _new_graph(self, compute: Callable[[], Sequence[Tensor]]) -> _Graph:
        """Capture a pass. Running it several times is harmless, since it writes the same again."""
        outputs = [self._buffer(n, out.shape, out.dtype) for n, out in enumerate(compute())]

        def compute_into_buffers() -> None:
            for buffer, output in zip(outputs, compute(), strict=True):
                buffer.copy_(output)

        self.captured += 1
        return _Graph(self._capture(compute_into_buffers), outputs)

    def _bucket(self, tokens: Tensor) -> tuple[int, int]:
        rows, fed = tokens.shape
        return min(_bucket(rows, _LARGEST_ROW_STEP), self._rows), _bucket(fed, _LARGEST_TOKEN_STEP)

    def _filled(
        self, name: str, source: Tensor, size: tuple[int, int], real: tuple[slice, slice]
    ) -> Tensor:
        buffer = self._buffer(name, (*size, *source.shape[2:]), source.dtype)
        buffer[real] = source
        return buffer

    def _buffer(self, name: Hashable, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Return a view of memory that all graphs of about this size share."""
        count = math.prod(shape)
        key = name, dtype, count.bit_length()
        if key not in self._buffers:
            self._buffers[key] = torch.zeros(2 ** key[2], dtype=dtype, device=self._device)
        return self._buffers[key][:count].view(shape)


def _bucket(size: int, largest_step: int) -> int:
    """Round up to 1, 2, 3, 4, 6, 8, 12, 16 and so on, in steps of at most `largest_step`."""
    return _round_up(size, min(1 << max((size - 1).bit_length() - 2, 0), largest_step))


def _round_up(size: int, step: int) -> int:
    return size + -size % step
