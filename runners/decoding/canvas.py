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

from runners.common.errors import RunError
from runners.common.records import PassKind
from runners.decoding.feeder import Feeder
from runners.decoding.passes import PassLog
from runners.decoding.sampling import draw, tempered
from runners.decoding.sharing import Sharing
from runners.models.device import widest_float
from runners.models.layers import Columns, count_columns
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
        pass_limit: int | None = None,
        sharing: Sharing | None = None,
    ) -> None:
        self.model, self.gen_length, self.device = model, gen_length, model.device
        self.mask_id = model.info.mask_id
        self._mask_index = torch.tensor([self.mask_id], device=self.device)
        self.reported: dict[str, Tensor | Sequence[float] | float] = {}
        self._seeds, self._stops, self.observer = seeds, stops, observer
        self.finished = [False] * len(prompts)
        """The rows whose decode was ended ahead of its schedule."""
        self.spans = [slice(0, gen_length)] * len(prompts)
        """The part of `answer` that is each row's output."""
        self.end_ids = model.info.end_ids

        self._start = max(map(len, prompts))
        padding = [self._start - len(prompt) for prompt in prompts]
        rows = [
            [model.info.eos_id] * pad + list(prompt) + [self.mask_id] * gen_length
            for pad, prompt in zip(padding, prompts, strict=True)
        ]
        self._tokens = torch.tensor(rows, device=self.device)  # [B, P + G]
        self.answer = self._tokens[:, self._start :]  # [B, G], a view
        self.passes = PassLog(padding, pass_limit, sharing)
        self._feeder = self._new_feeder(padding)
        self._live, self._shift = self._feeder.live, int(model.info.shifted)

    def _new_feeder(self, padding: Sequence[int]) -> Feeder:
        return Feeder(self.model, self._tokens, padding, self.passes)

    def outputs(self) -> list[list[int]]:
        return [ids[span] for ids, span in zip(self.answer.tolist(), self.spans, strict=True)]

    @property
    def full_passes(self) -> list[int]:
        return self.passes.counts(PassKind.FULL)

    @property
    def cached_passes(self) -> list[int]:
        return self.passes.counts(PassKind.CACHED)

    @property
    def live(self) -> Tensor:
        """[B, 1]: the rows that take part in passes."""
        return self._live.flags

    @property
    def all_live(self) -> bool:
        return len(self._live.rows) == len(self._seeds)

    @property
    def is_stored(self) -> bool:
        """Whether a pass over the cache can be made."""
        return self._feeder.is_stored

    @property
    def drops_positions(self) -> bool:
        return self._feeder.kept is not None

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
                self.pad_complete_answers([start] * len(self._seeds))
            if self.has_masks(block):
                yield block

    def pad_complete_answers(self, decoded: Sequence[int]) -> None:
        """Finish each row whose answer ends within its first `decoded` positions."""
        info = self.model.info
        for row, (ids, count) in enumerate(zip(self.answer.tolist(), decoded, strict=True)):
            if info.tokenizer and self._stops:
                length = info.tokenizer.answer(ids[:count], info.end_ids, self._stops).tokens
            else:
                length = answer_length(ids[:count], info.end_ids)
            if length < count and self.mask_id not in ids[:count]:
                self.answer[row, count:], self.finished[row] = info.eos_id, True

    def keep_only(self, kept: Tensor) -> None:
        """Hide all but the `kept` [B, G] from the next passes, which neither feed nor see them."""
        self._feeder.keep_only(F.pad(kept, (self._start, 0), value=True))

    def full_pass(self, read: Columns, store: bool = False, guidance: float = 0.0) -> Tensor:
        """Logits [B, R, V] from the whole sequence. `store` also rewrites the whole cache."""
        if guidance and store:
            raise RunError("A pass under guidance cannot store the cache. Leave out one of them.")
        if guidance:
            prompt = slice(0, self._start)
            return self._feeder.guided_logits(self._predicting(read), prompt, guidance)
        return self.model.network.logits(self.full_hidden(read, store))

    def partial_pass(self, read: slice, feed: slice | Tensor | None = None) -> Tensor:
        """Logits [B, R, V] for the answer positions `read`, over the cache.

        It feeds what predicts `read`, and `feed`: more answer positions, as a slice or [B, G].
        """
        return self.model.network.logits(self.partial_hidden(read, feed))

    def cached_pass(self, feed: Columns, read: slice, mask: Tensor | None = None) -> Tensor:
        """Logits from feeding only `feed` over the cache. `read` indexes the tokens fed.

        `mask` comes from `attention_mask`. On a shifted model, the row that predicts the first
        position of each run that is fed is absent, so its logits mean nothing.
        """
        return self.model.network.logits(self.cached_hidden(feed, read, mask))

    def full_hidden(self, read: Columns, store: bool = False) -> Tensor:
        """Run `full_pass` as far as the hidden states [B, R, width] that the head reads."""
        return self._feeder.whole(self._predicting(read), store)

    def partial_hidden(self, read: slice, feed: slice | Tensor | None = None) -> Tensor:
        """Run `partial_pass` as far as the hidden states."""
        read = self._bounded(read)
        feed = read if feed is None else feed
        if isinstance(feed, Tensor) or self.drops_positions:
            return self.scattered_hidden(read, self.flags(feed), self.flags(read))[0]
        feed, first = self._bounded(feed), read.start - self._shift
        start, stop = min(feed.start, first), max(feed.stop, read.stop - self._shift)
        among_fed = slice(first - start, read.stop - self._shift - start)
        return self._feeder.part(slice(self._start + start, self._start + stop), among_fed)

    def scattered_hidden(self, read: slice, feed: Tensor, needed: Tensor) -> tuple[Tensor, Tensor]:
        """Feed each row's own positions `feed` [B, G], and what predicts its `needed` [B, G].

        Returns the hidden states of `read`, and which of them [B, R] this pass computed.
        """
        predictors = F.pad(needed, (self._start - self._shift, self._shift))
        fed = F.pad(feed, (self._start, 0)) | predictors
        rows = slice(self._start - self._shift + read.start, self._start - self._shift + read.stop)
        return self._feeder.scattered(fed, rows), fed[:, rows]

    def cached_hidden(self, feed: Columns, read: slice, mask: Tensor | None = None) -> Tensor:
        """Run `cached_pass` as far as the hidden states."""
        fed = count_columns(feed, self.gen_length)
        if (read.start or 0) > 0 and max(read.start + 1, read.stop or 0) > fed:
            raise RunError(
                f"cached_pass was to read {read.start}:{read.stop} of only {fed} tokens fed. Its "
                "`read` counts from the first of them; partial_pass takes answer positions."
            )
        hidden = self._feeder.part(_offset(feed, self._start), read, mask)
        return hidden.roll(1, 1) if self._shift else hidden

    def shadow_hidden(self, read: slice, own: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Run `full_hidden`, and also predict each position of `read` as if it were masked.

        The second states come from extra mask tokens, of which a row has those in `own` [B, R].
        """
        twins = slice(self._start + read.start, self._start + read.stop)
        rows = slice(twins.start - self._shift, twins.stop - self._shift)
        return self._feeder.shadowed(rows, twins, own)

    def flags(self, positions: slice | Tensor) -> Tensor:
        """Answer positions as [B, G] flags."""
        if isinstance(positions, Tensor) and positions.dtype == torch.bool:
            return positions.expand_as(self.answer)
        flags = torch.zeros_like(self.answer, dtype=torch.bool)
        flags[:, positions] = True
        return flags

    def attention_mask(self, sees: Tensor) -> Tensor:
        """A mask for `cached_pass`: each token fed sees the prompt and its row of `sees` [T, G]."""
        mask = F.pad(self._feeder.additive(sees), (self._start, 0))[None, None]
        return mask if self._feeder.key_mask is None else mask + self._feeder.key_mask

    def predict(
        self, logits: Tensor, temperature: float = 0.0, uniforms: Tensor | None = None
    ) -> Prediction:
        """Candidates, never the mask token, and their untempered probabilities."""
        probabilities = logits.softmax(-1, dtype=torch.float32)
        allowed = self.ban_mask(logits)
        if temperature:
            uniforms = self.uniform(logits.shape[1]) if uniforms is None else uniforms
            tokens = draw(tempered(allowed, temperature), uniforms)[..., None]
        else:
            tokens = allowed.max(-1, keepdim=True).indices  # quicker than argmax
        return Prediction(tokens.squeeze(-1), probabilities.gather(-1, tokens).squeeze(-1))

    def ban_mask(self, logits: Tensor) -> Tensor:
        return logits.index_fill(-1, self._mask_index, -torch.inf)

    def commit(self, columns: Columns, chosen: Tensor, prediction: Prediction) -> None:
        """Write the candidates at the `chosen` [B, R] of `columns`."""
        if self.observer:
            self.observer(self, columns, chosen, prediction)
        self.write(columns, chosen, prediction.tokens)

    def write(self, columns: Columns, where: Tensor, tokens: Tensor | int) -> None:
        self.answer[:, columns] = torch.where(where, tokens, self.answer[:, columns])

    def uniform(self, count: int, every_row: bool = False) -> Tensor:
        """[B, count] draws from [0, 1), made on the CPU so that every device gets the same."""
        draws = torch.zeros(len(self._seeds), count, dtype=torch.float64, device="cpu")
        for row in range(len(draws)) if every_row else self._live.rows:
            draws[row].uniform_(generator=self._generators[row])
        return draws.to(self.device, widest_float(self.device), non_blocking=True)

    @property
    def has_drawn(self) -> bool:
        return "_generators" in vars(self)

    @cached_property
    def _generators(self) -> list[torch.Generator]:
        return [torch.Generator("cpu").manual_seed(seed) for seed in self._seeds]

    def _predicting(self, columns: Columns) -> Columns:
        return _offset(columns, self._start - self._shift)

    def _bounded(self, positions: slice) -> slice:
        start, stop, stride = positions.indices(self.gen_length)
        if start >= stop or stride != 1:
            raise RunError(f"{positions} is not a run of the {self.gen_length} answer positions.")
        return slice(start, stop)


def _offset(columns: Columns, by: int) -> Columns:
    if isinstance(columns, slice):
        return slice(columns.start + by, columns.stop + by)
    return columns + by
