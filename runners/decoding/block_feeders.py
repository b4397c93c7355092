"""Builds the passes of the models that write one block at a time, over an exact cache.

Shapes: B rows, S slots up to the block's end, T tokens fed, R slots in a block.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import functional as F

from runners.common.errors import RunError
from runners.common.records import Pass, PassKind
from runners.decoding.feeder import Feeder
from runners.decoding.live_rows import LiveRows
from runners.decoding.passes import PassLog
from runners.models.hf.diffusion_gemma import DiffusionGemma
from runners.models.model import Model


class _OnlyBlocks(Feeder):
    """Refuses the passes of a bidirectional model, which would let a token see later blocks."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        info = self._model.info
        raise RunError(
            f"Model '{info.name}' is {info.kind.value}, so a rule cannot make passes of its own."
        )

    whole = part = scattered = guided_logits = shadowed = keep_only = _refuse


class BlockFeeder(_OnlyBlocks):
    """Passes of a block-causal model. Padding must be whole blocks, so that all rows share a grid.

    A finished block is cached by the first pass of the next, and the prompt by the first of all.
    """

    def __init__(
        self, model: Model, tokens: Tensor, padding: Sequence[int], log: PassLog, size: int
    ) -> None:
        super().__init__(model, tokens, padding, log)
        rows, length = tokens.shape
        self.live = LiveRows(model, log, rows, length + size)  # the further slots take shadows
        self._size = size
        self._cached = [0] * rows
        """How many of each row's slots have their final keys and values."""

    def block(self, block: slice) -> Tensor:
        """The hidden states [B, R, width] of the slots `block`."""
        fed, kind, lasting = self._uncached(block)
        inputs = self._tokens[:, fed], self._positions[fed], self._mask(fed)
        read = slice(block.start - fed.start, block.stop - fed.start)
        return self.live.run(*inputs, read, fed, True, kind, block.stop, lasting)

    def shadowed_block(self, block: slice, own: Tensor | None) -> tuple[Tensor, Tensor]:
        """The states of `block`, and of a shadow for each of its slots, as `Feeder.shadowed`."""
        (fed, kind, lasting), size, device = self._uncached(block), self._size, self._model.device
        count, end = fed.stop - fed.start, block.stop + size
        sees = torch.ones(len(self._tokens), 1, count + size, end, dtype=torch.bool, device=device)
        sees[:, :, :count, block.stop :] = False
        sees[:, :, count:, block] = ~torch.eye(size, dtype=torch.bool, device=device)
        if own is not None:
            sees[:, :, count:, block.stop :] = own[:, None, None]
        mask = self.additive(sees)
        if (usual := self._mask(fed)) is not None:
            mask[:, :, :count, : block.stop] += usual
            mask[:, :, count:, : block.stop] += usual[:, :, -1:]
        slots = torch.arange(fed.start, fed.stop, device=device)
        hidden = self.live.run(
            F.pad(self._tokens[:, fed], (0, size), value=self._model.info.mask_id),
            self._positions[torch.cat([slots, slots[-size:]])],
            mask,
            slice(count - size, count + size),
            slice(fed.start, end),
            True,
            kind,
            attended=end,
            lasting=lasting,
        )
        return hidden[:, :size], hidden[:, size:]

    def _uncached(self, block: slice) -> tuple[slice, PassKind, bool]:
        """The slots that a pass over `block` must feed, its kind, and whether it caches any.

        The slots before the block then count as cached.
        """
        rows = self.live.rows
        start = min((self._cached[row] for row in rows), default=block.start)
        kind = PassKind.CACHED if self._stored_rows.issuperset(rows) else PassKind.FULL
        self._stored_rows.update(rows)
        for row in rows:
            self._cached[row] = block.start
        return slice(start, block.stop), kind, start < block.start or kind is PassKind.FULL

    def _mask(self, fed: slice) -> Tensor | None:
        """[B or 1, 1, T or 1, S]: a token sees its own block and those before it."""
        padding = None if self.key_mask is None else self.key_mask[..., : fed.stop]
        if fed.stop - fed.start == self._size:
            return padding
        blocks = torch.arange(fed.stop, device=self._model.device) // self._size
        mask = self.additive(blocks <= blocks[fed, None])[None, None]
        if padding is None:
            return mask
        # Padding sees padding, since some kernels give NaN to a token that sees nothing.
        return torch.where(padding.mT[:, :, fed] == 0, mask + padding, mask)


class GemmaFeeder(_OnlyBlocks):
    """Passes of DiffusionGemma. Rows that sit out are fed too, but their passes do not count."""

    def __init__(self, model: Model, tokens: Tensor, padding: Sequence[int], log: PassLog) -> None:
        super().__init__(model, tokens, padding, log)
        assert isinstance(model.network, DiffusionGemma)
        self._network, self._cache, self._cached = model.network, model.network.new_cache(), 0
        slots = torch.arange(tokens.shape[1], device=model.device)
        numbers = slots - torch.tensor(padding, device=model.device)[:, None]
        self._numbers, self._real = numbers.clamp(min=0), numbers >= 0 if any(padding) else None

    def denoise(self, block: slice, noisy: Tensor, previous: Tensor | None) -> Tensor:
        """Logits [B, R, V] for `noisy` at the slots `block`. What precedes it is encoded first."""
        if self._cached < block.start:
            fed = slice(self._cached, block.start)
            kind = PassKind.CACHED if self._cached else PassKind.FULL
            shape = Pass(kind, fed.stop - fed.start, fed.stop, 0, writes_cache=True)
            inputs = self._tokens[:, fed], *self._context(fed)
            self._log.run(self._network.encode, inputs, shape, self.live.rows)
            self._cached = block.start
        size = noisy.shape[1]
        shape = Pass(PassKind.CACHED, size, block.stop, size, writes_cache=False)
        logits: Tensor = self._log.run(
            self._network, (noisy, *self._context(block), previous), shape, self.live.rows
        )
        return logits

    def _context(self, fed: slice) -> tuple[Tensor, Tensor | None, Any]:
        real = None if self._real is None else self._real[:, : fed.stop]
        return self._numbers[:, fed], real, self._cache
