"""The padded token sequences of a batch, and the request for each kind of pass over them.

Here a position is a slot, counted from the start of the padded prompt.
Shapes: B rows, S slots, T tokens fed, R slots read.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from runners.common.records import PassKind
from runners.decoding.requests import PassRequest, Row
from runners.models.kv_cache import ALL, Columns
from runners.models.model import Model


class Sequences:
    def __init__(self, model: Model, tokens: Tensor, rows: Sequence[Row]) -> None:
        self._model, self.tokens = model, tokens
        numbers = torch.arange(tokens.shape[1], device=model.device)[None]
        self._padding_mask: Tensor | None = None
        if any(padding := [row.padding for row in rows]):
            numbers = numbers - torch.tensor(padding, device=model.device)[:, None]
            self._padding_mask = self.additive(numbers >= 0)[:, None, None]
        self._positions = model.network.encode_positions(numbers.clamp(min=0))
        self.key_mask = self._padding_mask
        """[B, 1, 1, S]: hides the padding and the dropped slots. None if there are none."""
        self.kept: Tensor | None = None
        """[B, S]: the slots that the model sees, while some are dropped."""

    def keep_only(self, kept: Tensor) -> None:
        """Drop all other slots than `kept` [B, S] from the next passes."""
        self.kept, self.key_mask = kept, self.additive(kept)[:, None, None]
        if self._padding_mask is not None:
            self.key_mask = self.key_mask + self._padding_mask

    def additive(self, visible: Tensor) -> Tensor:
        """Make an attention mask of 0 and -inf, which no layer has to convert again."""
        return torch.where(visible, 0.0, -torch.inf).to(self._model.dtype)

    def whole(self, read: Columns, store: bool, active: Sequence[Row]) -> PassRequest:
        """Feed every slot that is not dropped. With `store`, rewrite the whole cache."""
        if self.kept is not None:
            return self._gathered(self.kept, read, PassKind.FULL, active)
        slots = ALL if store else None
        return PassRequest(self.tokens, self._positions, self.key_mask, read, slots=slots)

    def part(self, slots: Columns, read: slice, mask: Tensor | None = None) -> PassRequest:
        """Feed the same `slots` of every row over the cache. `read` indexes the tokens fed."""
        mask = self.key_mask if mask is None else mask
        tokens, positions = self.tokens[:, slots], self._positions[slots]
        return PassRequest(tokens, positions, mask, read, PassKind.CACHED, slots)

    def scattered(self, fed: Tensor, read: slice, active: Sequence[Row]) -> PassRequest:
        """Feed each row's own slots `fed` [B, S] over the cache. Only those can be read."""
        fed = fed if self.kept is None else fed & self.kept
        return self._gathered(fed, read, PassKind.CACHED, active)

    def guided(self, read: Columns, prompt: slice) -> PassRequest:
        """Feed the batch and a copy whose prompts are masked, for classifier-free guidance."""
        positions, mask = self._positions, self.key_mask
        unprompted = self.tokens.clone()
        unprompted[:, prompt] = self._model.info.mask_id
        if mask is not None:
            mask = torch.cat([mask, mask])
        if len(positions.cos) > 1:
            positions = positions.twice()
        return PassRequest(torch.cat([self.tokens, unprompted]), positions, mask, read, copies=2)

    def shadowed(self, read: slice, twins: slice, own: Tensor | None) -> PassRequest:
        """Feed every slot, and an extra mask token as the shadow of each slot in `read`.

        A shadow sees the other shadows in `own` [B, R], and every slot but its one of `twins`.
        No slot sees a shadow. The pass returns the states of `read`, then those of the shadows.
        """
        (rows, length), count = self.tokens.shape, read.stop - read.start
        every = torch.arange(length + count, device=self._model.device)
        size = 1 if own is None else rows, 1, len(every), len(every)
        sees = torch.ones(size, dtype=torch.bool, device=every.device)
        sees[:, :, :length, length:] = False
        sees[:, :, every[length:], every[twins]] = False
        row_sizes = None
        if own is not None:
            sees[:, :, length:, length:] = own[:, None, None]
            sizes = own.sum(1)
            row_sizes = {"fed": length + sizes, "attended": length + sizes, "read": 2 * sizes}
        mask = self.additive(sees)
        if self.key_mask is not None:
            mask = mask + F.pad(self.key_mask, (0, count))
        return PassRequest(
            F.pad(self.tokens, (0, count), value=self._model.info.mask_id),
            self._positions[torch.cat([every[:length], every[read]])],
            mask,
            torch.cat([every[read], every[length:]]),
            row_sizes=row_sizes,
        )

    def block(self, block: slice, size: int, read: slice, active: Sequence[Row]) -> PassRequest:
        """Feed a block of a block-causal model, and the slots before it that are not yet cached.

        So a finished block is cached by the first pass of the next, and the prompt by the first
        pass of all. Earlier blocks have `size` slots, counted back from this one's start.
        """
        start = min((row.final_slots for row in active), default=block.start)
        kind = PassKind.CACHED if all(row.is_cached for row in active) else PassKind.FULL
        for row in active:
            row.is_cached, row.final_slots = True, block.start
        fed = slice(start, block.stop)
        return PassRequest(
            self.tokens[:, fed],
            self._positions[fed],
            self._block_mask(fed, block.start, size),
            slice(read.start - start, read.stop - start),
            kind,
            slots=fed,
            attended=block.stop,
            is_provisional=start == block.start and kind is PassKind.CACHED,
        )

    def finished_blocks(self, end: int, size: int, active: Sequence[Row]) -> PassRequest:
        """Cache the blocks before slot `end` in a pass of their own, and read the last slot."""
        request = self.block(slice(max(end - size, 0), end), size, slice(end - 1, end), active)
        for row in active:
            row.final_slots = end
        return request._replace(is_provisional=False)

    def part_of_block(self, part: slice, end: int) -> PassRequest:
        """Feed `part` of the block that stops at `end`. The rest is taken from the cache."""
        mask = None if self.key_mask is None else self.key_mask[..., :end]
        return self.part(part, ALL, mask)._replace(attended=end, is_provisional=True)

    def with_shadows(self, plain: PassRequest, twins: slice, own: Tensor | None) -> PassRequest:
        """Add to a request from `block` a shadow for each slot that it reads, as in `shadowed`.

        The pass returns the states from the first slot read on, which end with the shadows'.
        """
        assert isinstance(plain.slots, slice) and isinstance(plain.read, slice)
        fed, size, device = plain.slots, twins.stop - twins.start, self._model.device
        count, end = plain.tokens.shape[1], fed.stop + size
        sees = torch.ones(len(self.tokens), 1, count + size, end, dtype=torch.bool, device=device)
        sees[:, :, :count, fed.stop :] = False
        sees[:, :, count:, twins] = ~torch.eye(size, dtype=torch.bool, device=device)
        if own is not None:
            sees[:, :, count:, fed.stop :] = own[:, None, None]
        mask = self.additive(sees)
        if plain.mask is not None:
            mask[:, :, :count, : fed.stop] += plain.mask
            mask[:, :, count:, : fed.stop] += plain.mask[:, :, -1:]
        slots = torch.arange(fed.start, fed.stop, device=device)
        return plain._replace(
            tokens=F.pad(plain.tokens, (0, size), value=self._model.info.mask_id),
            positions=self._positions[torch.cat([slots, slots[plain.read]])],
            mask=mask,
            read=slice(plain.read.start, count + size),
            slots=slice(fed.start, end),
            attended=end,
        )

    def _block_mask(self, fed: slice, last_start: int, size: int) -> Tensor | None:
        """Make the mask by which a token sees its own block and those before it."""
        padding = None if self.key_mask is None else self.key_mask[..., : fed.stop]
        if fed.start == last_start:
            return padding
        blocks = (torch.arange(fed.stop, device=self._model.device) - last_start) // size
        mask = self.additive(blocks <= blocks[fed, None])[None, None]
        if padding is None:
            return mask
        # Padding sees padding, since some kernels give NaN to a token that sees nothing.
        return torch.where(padding.mT[:, :, fed] == 0, mask + padding, mask)

    def _gathered(
        self, fed: Tensor, read: Columns, kind: PassKind, active: Sequence[Row]
    ) -> PassRequest:
        counts = fed.sum(1)
        listed = counts.tolist()
        most = max([listed[row.number] for row in active] or listed)
        # A row with fewer repeats its last slot, which writes the same keys and values again.
        places = torch.arange(most, device=fed.device).minimum(counts[:, None] - 1).clamp(min=0)
        slots = fed.argsort(dim=1, descending=True, stable=True).gather(1, places)  # [B, T]
        row_sizes = {"fed": counts, "read": fed[:, read].sum(1)}
        if self.kept is not None:
            row_sizes["attended"] = self.kept.sum(1)
        return PassRequest(
            self.tokens.gather(1, slots),
            self._positions.at(slots),
            self.key_mask,
            ALL,
            kind,
            slots,
            row_sizes=row_sizes,
            read_by_row=(fed.cumsum(1)[:, read] - 1).clamp(0, most - 1),
        )
