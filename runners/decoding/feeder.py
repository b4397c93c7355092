"""Builds the inputs of each kind of model pass, over the whole sequences of a batch.

Here a position is a slot, counted from the start of the padded prompt.
Shapes: B rows, S slots, T tokens fed, R slots read.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from runners.common.errors import RunError
from runners.common.records import Pass, PassKind
from runners.decoding.live_rows import LiveRows
from runners.decoding.passes import PassLog
from runners.models.layers import ALL, Columns, count_columns
from runners.models.model import Model


class Feeder:
    """Each pass returns the hidden states [B, R, width] of the slots that it reads."""

    def __init__(self, model: Model, tokens: Tensor, padding: Sequence[int], log: PassLog) -> None:
        self._model, self._tokens, self._log = model, tokens, log
        # Only these count a pass or draw random numbers,
        # so that a row's result does not depend on its neighbours in the batch.
        self.live = LiveRows(model, log, *tokens.shape)
        positions = torch.arange(tokens.shape[1], device=model.device)[None]
        self._padding_mask: Tensor | None = None
        if any(padding):
            positions = positions - torch.tensor(padding, device=model.device)[:, None]
            self._padding_mask = self.additive(positions >= 0)[:, None, None]
        self._positions = model.network.encode_positions(positions.clamp(min=0))
        self.key_mask = self._padding_mask
        self.kept: Tensor | None = None
        """[B, S]: the slots that the model sees, while some are dropped."""
        self._stored_rows: set[int] = set()

    @property
    def is_stored(self) -> bool:
        """Whether the cache holds the keys and values of every live row."""
        return self._stored_rows.issuperset(self.live.rows)

    def keep_only(self, kept: Tensor) -> None:
        """Drop all other slots than `kept` [B, S] from the next passes, and empty the cache."""
        self.kept, self.key_mask = kept, self.additive(kept)[:, None, None]
        if self._padding_mask is not None:
            self.key_mask = self.key_mask + self._padding_mask
        self._stored_rows.clear()

    def additive(self, visible: Tensor) -> Tensor:
        """An attention mask of 0 and -inf, which no layer has to convert again."""
        return torch.where(visible, 0.0, -torch.inf).to(self._model.dtype)

    def whole(self, read: Columns, store: bool) -> Tensor:
        """Feed every slot that is not dropped."""
        if store:
            self._stored_rows.update(self.live.rows)
        if self.kept is not None:
            return self._gathered(self.kept, read, PassKind.FULL)
        return self.live.run(self._tokens, self._positions, self.key_mask, read, cached=store)

    def part(self, slots: Columns, read: slice, mask: Tensor | None = None) -> Tensor:
        """Feed the same `slots` of every row over the cache. `read` indexes the tokens fed."""
        self._require_stored()
        mask = self.key_mask if mask is None else mask
        tokens, positions = self._tokens[:, slots], self._positions[slots]
        return self.live.run(tokens, positions, mask, read, slots, True, PassKind.CACHED)

    def scattered(self, fed: Tensor, read: slice) -> Tensor:
        """Feed each row's own slots `fed` [B, S] over the cache. Only those can be read."""
        self._require_stored()
        return self._gathered(fed if self.kept is None else fed & self.kept, read, PassKind.CACHED)

    def guided_logits(self, read: Columns, prompt: slice, scale: float) -> Tensor:
        """Classifier-free guidance: one call that also runs a copy whose prompt is masked."""
        network, positions, mask = self._model.network, self._positions, self.key_mask
        blind = self._tokens.clone()
        blind[:, prompt] = self._model.info.mask_id
        if mask is not None:
            mask = torch.cat([mask, mask])
        if len(positions.cos) > 1:
            positions = positions.twice()
        length = blind.shape[1]
        shape = Pass(PassKind.FULL, length, length, count_columns(read, length), writes_cache=False)
        inputs = torch.cat([self._tokens, blind]), positions, None, ALL, mask, read
        places = [*range(len(blind))] * 2
        hidden = self._log.run(network, inputs, shape, self.live.rows, copies=2, fed=places)
        prompted, unprompted = network.logits(hidden).chunk(2)
        return unprompted + (scale + 1) * (prompted - unprompted)

    def shadowed(self, read: slice, twins: slice, own: Tensor | None) -> tuple[Tensor, Tensor]:
        """Feed every slot, and a mask token as the shadow of each slot in `read`.

        A shadow sees the other shadows in `own` [B, R], and every slot but its one of `twins`.
        No slot sees a shadow. Returns the states of `read`, and those of the shadows.
        """
        (rows, length), count = self._tokens.shape, read.stop - read.start
        every = torch.arange(length + count, device=self._model.device)
        sees = torch.ones(
            1 if own is None else rows,
            1,
            len(every),
            len(every),
            dtype=torch.bool,
            device=every.device,
        )
        sees[:, :, :length, length:] = False
        sees[:, :, every[length:], every[twins]] = False
        if own is not None:
            sees[:, :, length:, length:] = own[:, None, None]
        mask = self.additive(sees)
        if self.key_mask is not None:
            mask = mask + torch.nn.functional.pad(self.key_mask, (0, count))
        shadows = self._tokens.new_full((rows, count), self._model.info.mask_id)
        hidden = self.live.run(
            torch.cat([self._tokens, shadows], 1),
            self._positions[torch.cat([every[:length], every[read]])],
            mask,
            torch.cat([every[read], every[length:]]),
        )
        if own is not None:
            sizes = own.sum(1)
            self._log.amend(fed=length + sizes, attended=length + sizes, read=2 * sizes)
        return hidden[:, :count], hidden[:, count:]

    def _gathered(self, fed: Tensor, read: Columns, kind: PassKind) -> Tensor:
        counts = fed.sum(1)
        listed = counts.tolist()
        most = max(listed[row] for row in self.live.rows or range(len(listed)))
        # A row with fewer repeats its last slot, which writes the same keys and values again.
        places = torch.arange(most, device=fed.device).minimum(counts[:, None] - 1).clamp(min=0)
        slots = fed.argsort(dim=1, descending=True, stable=True).gather(1, places)  # [B, T]
        tokens, positions = self._tokens.gather(1, slots), self._positions.at(slots)
        hidden = self.live.run(tokens, positions, self.key_mask, ALL, slots, True, kind)
        self._log.amend(fed=counts, read=fed[:, read].sum(1))
        if self.kept is not None:
            self._log.amend(attended=self.kept.sum(1))
        among_fed = (fed.cumsum(1)[:, read] - 1).clamp(0, most - 1)
        return hidden.take_along_dim(among_fed[..., None], 1)

    def _require_stored(self) -> None:
        if not self.is_stored:
            raise RunError(
                "A pass over the cache came before anything was stored in it. "
                "Call canvas.full_pass(..., store=True) first."
            )
