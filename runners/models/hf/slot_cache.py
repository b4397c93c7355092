"""A transformers cache in which each row writes to slots of its own.

Shapes: B rows, K key/value heads, T tokens fed, S slots, h a head's size.
"""

from typing import Any

from torch import Tensor
from torch.nn import functional as F
from transformers.cache_utils import Cache, DynamicLayer

from runners.models.kv_cache import ALL, Columns

_GROWTH = 16  # slots; with many more, a short answer pays for fresh memory that it never uses


class SlotCache(Cache):
    """Nothing is rolled back: a refused draft is masked until it is written over."""

    def __init__(self, layers: int) -> None:
        self._layers = [_SlotLayer() for _ in range(layers)]  # type: ignore[no-untyped-call]
        super().__init__(layers=list(self._layers))

    def write_to(self, slots: Columns, width: int) -> None:
        """Have the next pass write to `slots`, a slice or [B, T], and read the first `width`."""
        index = slots if isinstance(slots, slice) else slots[:, None, :, None]
        before = slots.start if isinstance(slots, slice) else width - slots.shape[1]
        for layer in self._layers:
            layer.slots, layer.before, layer.width = index, before, width

    def move(self, rows: Tensor, sources: Tensor, slots: Tensor) -> None:
        for layer in self._layers:
            for held in (layer.keys, layer.values):
                if held is not None:
                    held[rows, :, slots] = held[rows, :, sources]


class _SlotLayer(DynamicLayer):
    slots: Columns = ALL
    before = width = 0

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        self.keys, self.values = (
            self._write(self.keys, key_states),
            self._write(self.values, value_states),
        )
        self.is_initialized, self.before = True, self.width
        return self.keys[:, :, : self.width], self.values[:, :, : self.width]

    def get_seq_length(self) -> int:
        return self.before

    def batch_select_indices(self, indices: Tensor) -> None:
        if self.keys is not None and self.values is not None:
            self.keys, self.values = self.keys[indices], self.values[indices]

    def _write(self, held: Tensor | None, new: Tensor) -> Tensor:
        held = new[:, :, :0] if held is None else held
        if (lacking := self.width - held.shape[2]) > 0:
            held = F.pad(held, (0, 0, 0, lacking + _GROWTH))
        if isinstance(self.slots, slice):
            held[:, :, self.slots] = new
            return held
        return held.scatter_(2, self.slots.expand_as(new), new)
