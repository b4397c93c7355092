"""The key/value cache of the networks that are built of our own layers.

Shapes: B rows, K key/value heads, S slots, T tokens fed, h a head's size.
"""

from collections.abc import Sequence
from typing import Self

from torch import Tensor

Columns = slice | Tensor
"""Positions along a sequence: a run, the same indices for all rows, or [B, T] for each its own."""
ALL = slice(None)


def count_columns(columns: Columns, among: int) -> int:
    """Count the positions that `columns` selects from a sequence of length `among`."""
    return len(range(among)[columns]) if isinstance(columns, slice) else len(columns)


def differs_by_row(columns: Columns) -> bool:
    return isinstance(columns, Tensor) and columns.ndim == 2


class KVCache:
    """Every layer's keys and values, in one tensor [layers, 2, B, K, S, h].

    A method that returns part of the cache returns a view, unless it says that it copies.
    """

    __slots__ = ("_attended", "_tensor")

    def __init__(self, tensor: Tensor, attended: int | None = None) -> None:
        self._tensor, self._attended = tensor, attended

    @classmethod
    def allocate(
        cls, layers: int, rows: int, kv_heads: int, slots: int, head_size: int, like: Tensor
    ) -> Self:
        # Zeros, because an attention mask does not hide a NaN in uninitialised memory.
        return cls(like.new_zeros(layers, 2, rows, kv_heads, slots, head_size))

    @property
    def slots(self) -> int:
        return self._tensor.shape[-2]

    @property
    def nbytes(self) -> int:
        return self._tensor.nbytes

    def layer(self, depth: int) -> "LayerCache":
        return LayerCache(self._tensor[depth], self._attended)

    def attending(self, count: int) -> "KVCache":
        """Return it for a pass that may write to any slot, and attends to the first `count`."""
        return KVCache(self._tensor, count)

    def first_slots(self, count: int) -> "KVCache":
        return KVCache(self._tensor[..., :count, :])

    def rows(self, rows: slice | Tensor | Sequence[int]) -> "KVCache":
        """Return the part for some rows. It is a view for a slice, and a copy for indices."""
        return KVCache(self._tensor[:, :, rows])

    def assign_rows(self, rows: Sequence[int], source: "KVCache") -> None:
        self._tensor[:, :, rows] = source._tensor

    def swap_rows(self, first: int, second: int) -> None:
        kept = self._tensor[:, :, first].clone()
        self._tensor[:, :, first] = self._tensor[:, :, second]
        self._tensor[:, :, second] = kept

    def move(self, rows: Tensor, sources: Tensor, slots: Tensor) -> None:
        """In every layer, copy the entry of each of `rows` from its source to its slot."""
        self._tensor[:, :, rows, :, slots] = self._tensor[:, :, rows, :, sources]

    def read(self, slots: Columns) -> Tensor:
        return self._tensor[..., slots, :]

    def write(self, slots: Columns, keys_and_values: Tensor) -> None:
        self._tensor[..., slots, :] = keys_and_values


class LayerCache:
    """One layer's part of a `KVCache`: [2, B, K, S, h]."""

    __slots__ = ("_attended", "_tensor")

    def __init__(self, tensor: Tensor, attended: int | None = None) -> None:
        self._tensor, self._attended = tensor, attended

    def update(self, slots: Columns, new: Tensor) -> Tensor:
        """Write keys and values [2, B, K, T, h] to `slots`, and return those attended to."""
        if isinstance(slots, Tensor) and slots.ndim == 2:
            self._tensor.scatter_(3, slots[:, None, :, None].expand_as(new), new)
        else:
            self._tensor[:, :, :, slots] = new
        return self._tensor if self._attended is None else self._tensor[:, :, :, : self._attended]
