"""The state of a batch of decodes, and the model passes that samplers make over it.

Samplers address answer positions only, counted from 0, so none can alter the prompt.
Shapes: B rows, P prompt slots (padded on the left), G answer positions, R positions read.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from runners.common.records import Pass, PassKind
from runners.decoding.live_rows import LiveRows
from runners.decoding.passes import PassLog
from runners.decoding.sampling import draw, tempered
from runners.models.device import widest_float
from runners.models.layers import ALL, Columns, count_columns
from runners.models.model import Model
from runners.models.tokenizer import answer_length


@dataclass(frozen=True)
class Prediction:
    tokens: Tensor
    """The candidate at each position: [B, R]."""
    confidence: Tensor
    """Its probability: [B, R]."""


Observer = Callable[["Canvas", Columns, Tensor, Prediction], None]
"""Called before each commit, with the positions read, those chosen, and their prediction."""


class Canvas:
    def __init__(
        self,
        model: Model,
        prompts: Sequence[Sequence[int]],
        gen_length: int,
        seeds: Sequence[int],
        stops: Sequence[str] = (),
        observer: Observer | None = None,
    ) -> None:
        self.model, self.gen_length, self.device = model, gen_length, model.device
        self.mask_id = model.info.mask_id
        self._mask_index = torch.tensor([self.mask_id], device=self.device)
        self.reported: dict[str, Tensor | Sequence[float] | float] = {}
        self._seeds, self._stops, self._observer = seeds, stops, observer

        self._start = max(map(len, prompts))
        padding = [self._start - len(prompt) for prompt in prompts]
        rows = [
            [model.info.eos_id] * pad + list(prompt) + [self.mask_id] * gen_length
            for pad, prompt in zip(padding, prompts, strict=True)
        ]
        self._tokens = torch.tensor(rows, device=self.device)  # [B, P + G]
        self.answer = self._tokens[:, self._start :]  # [B, G], a view
        self.passes = PassLog(padding)
        # Only these count a pass or draw random numbers,
        # so that a row's result does not depend on its neighbours in the batch.
        self._live = LiveRows(model, self.passes, *self._tokens.shape)
        positions = torch.arange(self._tokens.shape[1], device=self.device)[None]
        self._padding_mask: Tensor | None = None
        if any(padding):
            positions = positions - torch.tensor(padding, device=self.device)[:, None]
            self._padding_mask = self._additive(positions >= 0)[:, None, None]
        self._positions = model.network.encode_positions(positions.clamp(min=0))

    @property
    def full_passes(self) -> list[int]:
        return self.passes.counts(PassKind.FULL)

    @property
    def cached_passes(self) -> list[int]:
        return self.passes.counts(PassKind.CACHED)

    def report(self, extra: str, values: Tensor | Sequence[float] | float) -> None:
        """Give a declared extra its value: one for each row, or one for all."""
        self.reported[extra] = values

    def masked(self, columns: Columns) -> Tensor:
        return self.answer[:, columns] == self.mask_id

    def has_masks(self, columns: Columns) -> bool:
        """Whether to go on. Rows with no mask here sit out until the next call."""
        return self.keep_live(self.masked(columns).any(1))

    def keep_live(self, rows: Tensor | Sequence[bool]) -> bool:
        """Restrict the next passes to `rows` [B]. The logits of the others then mean nothing."""
        self._live.keep(rows.tolist() if isinstance(rows, Tensor) else rows)
        return bool(self._live.rows)

    def blocks(self, size: int, early_stop: bool = False) -> Iterator[slice]:
        """The blocks, left to right. `early_stop` pads out each row whose answer is complete."""
        for start in range(0, self.gen_length, size):
            block = slice(start, start + size)
            if early_stop and start:
                self._pad_complete_answers(start)
            if self.has_masks(block):
                yield block

    def full_pass(self, read: Columns, store: bool = False, guidance: float = 0.0) -> Tensor:
        """Logits [B, R, V] from the whole sequence. `store` also rewrites the whole cache."""
        if guidance:
            return self._guided_logits(read, guidance)
        return self.model.network.logits(self.full_hidden(read, store))

    def cached_pass(self, feed: Columns, read: slice, mask: Tensor | None = None) -> Tensor:
        """Logits from feeding only `feed` over the cache. `read` indexes the tokens fed.

        `mask` comes from `attention_mask`. On a shifted model, the row that predicts the first
        position of each run that is fed is absent, so its logits mean nothing.
        """
        return self.model.network.logits(self.cached_hidden(feed, read, mask))

    def full_hidden(self, read: Columns, store: bool = False) -> Tensor:
        """Run `full_pass` as far as the hidden states [B, R, width] that the head reads."""
        rows = self._predicting(read)
        return self._live.run(self._tokens, self._positions, self._padding_mask, rows, cached=store)

    def cached_hidden(self, feed: Columns, read: slice, mask: Tensor | None = None) -> Tensor:
        """Run `cached_pass` as far as the hidden states."""
        slots = _offset(feed, self._start)
        mask = self._padding_mask if mask is None else mask
        tokens, positions = self._tokens[:, slots], self._positions[slots]
        hidden = self._live.run(tokens, positions, mask, read, slots, cached=True)
        return hidden.roll(1, 1) if self.model.info.shifted else hidden

    def attention_mask(self, sees: Tensor) -> Tensor:
        """A mask for `cached_pass`: each token fed sees the prompt and its row of `sees` [T, G]."""
        mask = F.pad(self._additive(sees), (self._start, 0))[None, None]
        return mask if self._padding_mask is None else mask + self._padding_mask

    def predict(self, logits: Tensor, temperature: float = 0.0) -> Prediction:
        """Candidates, never the mask token, and their untempered probabilities."""
        probabilities = logits.softmax(-1, dtype=torch.float32)
        allowed = self.ban_mask(logits)
        if temperature:
            tokens = draw(tempered(allowed, temperature), self.uniform(logits.shape[1]))[..., None]
        else:
            tokens = allowed.max(-1, keepdim=True).indices  # quicker than argmax
        return Prediction(tokens.squeeze(-1), probabilities.gather(-1, tokens).squeeze(-1))

    def ban_mask(self, logits: Tensor) -> Tensor:
        return logits.index_fill(-1, self._mask_index, -torch.inf)

    def commit(self, columns: Columns, chosen: Tensor, prediction: Prediction) -> None:
        """Write the candidates at the `chosen` [B, R] of `columns`."""
        if self._observer:
            self._observer(self, columns, chosen, prediction)
        self.write(columns, chosen, prediction.tokens)

    def write(self, columns: Columns, where: Tensor, tokens: Tensor | int) -> None:
        self.answer[:, columns] = torch.where(where, tokens, self.answer[:, columns])

    def uniform(self, count: int, every_row: bool = False) -> Tensor:
        """[B, count] draws from [0, 1), made on the CPU so that every device gets the same."""
        draws = torch.zeros(len(self._seeds), count, dtype=torch.float64, device="cpu")
        for row in range(len(draws)) if every_row else self._live.rows:
            draws[row].uniform_(generator=self._generators[row])
        return draws.to(self.device, widest_float(self.device), non_blocking=True)

    @cached_property
    def _generators(self) -> list[torch.Generator]:
        return [torch.Generator("cpu").manual_seed(seed) for seed in self._seeds]

    def _additive(self, visible: Tensor) -> Tensor:
        # Attention would otherwise convert a boolean mask again in every layer.
        return torch.where(visible, 0.0, -torch.inf).to(self.model.dtype)

    def _predicting(self, columns: Columns) -> Columns:
        return _offset(columns, self._start - self.model.info.shifted)

    def _guided_logits(self, read: Columns, scale: float) -> Tensor:
        """Classifier-free guidance: one call that also runs a copy whose prompt is masked."""
        rows = self._predicting(read)
        network, positions, mask = self.model.network, self._positions, self._padding_mask
        blind = self._tokens.clone()
        blind[:, : self._start] = self.mask_id
        if mask is not None:
            positions, mask = positions.twice(), torch.cat([mask, mask])
        length = blind.shape[1]
        shape = Pass(PassKind.FULL, length, length, count_columns(rows, length), writes_cache=False)
        inputs = torch.cat([self._tokens, blind]), positions, None, ALL, mask, rows
        hidden = self.passes.run(network, inputs, shape, self._live.rows, copies=2)
        prompted, unprompted = network.logits(hidden).chunk(2)
        return unprompted + (scale + 1) * (prompted - unprompted)

    def _pad_complete_answers(self, decoded: int) -> None:
        info = self.model.info
        for row, ids in enumerate(self.answer[:, :decoded].tolist()):
            if info.tokenizer and self._stops:
                length = info.tokenizer.answer(ids, info.end_ids, self._stops).tokens
            else:
                length = answer_length(ids, info.end_ids)
            if length < decoded:
                self.answer[row, decoded:] = info.eos_id


def _offset(columns: Columns, by: int) -> Columns:
    if isinstance(columns, slice):
        return slice(columns.start + by, columns.stop + by)
    return columns + by
