"""The state of a batch of decodes, and the model passes that samplers make over it.

Samplers address answer positions only, counted from 0, so none can alter the prompt.
Shapes: B rows, P prompt slots (padded on the left), G answer positions, R positions read.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from runners.common.errors import RunError
from runners.decoding.requests import new_rows
from runners.decoding.runner import ModelRunner
from runners.decoding.sampling import draw, tempered
from runners.decoding.sequences import Sequences
from runners.decoding.sharing import SharedPasses, with_guarded_network
from runners.models.device import widest_float
from runners.models.kv_cache import ALL, Columns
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
        shared: SharedPasses | None = None,
        spare_slots: int = 0,
    ) -> None:
        """Start with every answer masked. The cache gets `spare_slots` beyond the sequences."""
        self.model = with_guarded_network(model) if shared or model.graphs else model
        self.gen_length, self.device = gen_length, model.device
        self.mask_id, self.end_ids = model.info.mask_id, model.info.end_ids
        self._mask_index = torch.tensor([self.mask_id], device=self.device)
        self.reported: dict[str, Tensor | Sequence[float] | float] = {}
        self._stops, self.observer, self.rows = stops, observer, new_rows(prompts, seeds)
        self._start, self._shift = max(map(len, prompts)), int(model.info.shifted)
        padded = [
            [model.info.eos_id] * row.padding + list(prompt) + [self.mask_id] * gen_length
            for row, prompt in zip(self.rows, prompts, strict=True)
        ]
        tokens = torch.tensor(padded, device=self.device)  # [B, P + G]
        self.answer = tokens[:, self._start :]  # [B, G], a view
        self._sequences = Sequences(model, tokens, self.rows)
        cache_slots = tokens.shape[1] + spare_slots
        self.runner = ModelRunner(model, self.rows, cache_slots, self._start, pass_limit, shared)

    def outputs(self) -> list[list[int]]:
        return [ids[row.output] for ids, row in zip(self.answer.tolist(), self.rows, strict=True)]

    @property
    def active(self) -> Tensor:
        """[B, 1]: the rows that take part in passes."""
        return self.runner.active_flags

    @property
    def all_active(self) -> bool:
        return len(self.runner.active) == len(self.rows)

    @property
    def is_stored(self) -> bool:
        """Whether the cache holds the keys and values of every active row."""
        return all(row.is_cached for row in self.runner.active)

    @property
    def drops_positions(self) -> bool:
        return self._sequences.kept is not None

    def report(self, extra: str, values: Tensor | Sequence[float] | float) -> None:
        """Give a declared extra its value: one for each row, or one for all."""
        self.reported[extra] = values

    def masked(self, columns: Columns) -> Tensor:
        return self.answer[:, columns] == self.mask_id

    def has_masks(self, columns: Columns) -> bool:
        """Say whether any row has a mask here. The others are inactive until the next call."""
        return self.set_active(self.masked(columns).any(1))

    def set_active(self, rows: Tensor | Sequence[bool]) -> bool:
        """Restrict the next passes to `rows` [B]. The logits of the others then mean nothing."""
        self.runner.set_active(rows.tolist() if isinstance(rows, Tensor) else rows)
        return bool(self.runner.active)

    def blocks(self, size: int, early_stop: bool = False) -> Iterator[slice]:
        """Yield the blocks from the left. `early_stop` pads each row whose answer is complete."""
        for start in range(0, self.gen_length, size):
            block = slice(start, start + size)
            if early_stop and start:
                self.pad_complete_answers([start] * len(self.rows))
            if self.has_masks(block):
                yield block

    def pad_complete_answers(self, decoded: Sequence[int]) -> None:
        """Finish each row whose answer ends within its first `decoded` positions."""
        info = self.model.info
        for row, ids, count in zip(self.rows, self.answer.tolist(), decoded, strict=True):
            if info.tokenizer and self._stops:
                length = info.tokenizer.answer(ids[:count], info.end_ids, self._stops).tokens
            else:
                length = answer_length(ids[:count], info.end_ids)
            if length < count and self.mask_id not in ids[:count]:
                self.answer[row.number, count:], row.is_finished = info.eos_id, True

    def keep_only(self, kept: Tensor) -> None:
        """Hide all but the `kept` [B, G] from the next passes, which neither feed nor see them."""
        self._sequences.keep_only(F.pad(kept, (self._start, 0), value=True))
        for row in self.rows:
            row.is_cached = False

    def full_pass(self, read: Columns, store: bool = False, guidance: float = 0.0) -> Tensor:
        """Feed the whole sequence, and return the logits [B, R, V] of the positions `read`.

        `store` also rewrites the whole cache. `guidance` is the classifier-free guidance scale.
        """
        if not guidance:
            return self.model.network.logits(self.full_hidden(read, store))
        if store:
            raise RunError("A pass under guidance cannot store the cache. Leave out one of them.")
        hidden = self.runner.run(self._sequences.guided(self._predicting(read), slice(self._start)))
        prompted, unprompted = self.model.network.logits(hidden).chunk(2)
        return unprompted + (guidance + 1) * (prompted - unprompted)

    def partial_pass(
        self,
        read: Columns,
        feed: Columns | None = None,
        *,
        exact: bool = False,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Run over the cache, and return the logits [B, R, V] of the answer positions `read`.

        It feeds the positions that predict `read`, and those in `feed`: a slice, or flags [B, G].

        With `exact`, it feeds only `feed`, or `read` if there is no `feed`. Then `read` may also be
        a tensor of positions, and `mask` may be one from `attention_mask`. On a shifted model, the
        first position of each run that is fed then has no predictor, so its logits mean nothing.
        """
        return self.model.network.logits(self.partial_hidden(read, feed, exact=exact, mask=mask))

    def full_hidden(self, read: Columns, store: bool = False) -> Tensor:
        """Run `full_pass` as far as the hidden states [B, R, width] that the head reads."""
        active = self.runner.active
        if store:
            for row in active:
                row.is_cached = True
        return self.runner.run(self._sequences.whole(self._predicting(read), store, active))

    def partial_hidden(
        self,
        read: Columns,
        feed: Columns | None = None,
        *,
        exact: bool = False,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Run `partial_pass` as far as the hidden states."""
        self._require_stored()
        if exact:
            return self._exactly_fed(read, feed, mask)
        if mask is not None or isinstance(read, Tensor):
            raise RunError(
                "partial_pass takes a mask or a tensor of positions only with exact=True."
            )
        read = self._bounded(read)
        feed = read if feed is None else feed
        if isinstance(feed, Tensor) or self.drops_positions:
            return self.scattered_hidden(read, self.flags(feed), self.flags(read))[0]
        feed, first = self._bounded(feed), read.start - self._shift
        start, stop = min(feed.start, first), max(feed.stop, read.stop - self._shift)
        among_fed = slice(first - start, read.stop - self._shift - start)
        fed = slice(self._start + start, self._start + stop)
        return self.runner.run(self._sequences.part(fed, among_fed))

    def scattered_hidden(self, read: slice, feed: Tensor, needed: Tensor) -> tuple[Tensor, Tensor]:
        """Feed each row's own positions `feed` [B, G], and what predicts its `needed` [B, G].

        Returns the hidden states of `read`, and which of them [B, R] this pass computed.
        """
        self._require_stored()
        predictors = F.pad(needed, (self._start - self._shift, self._shift))
        fed = F.pad(feed, (self._start, 0)) | predictors
        slots = slice(self._start - self._shift + read.start, self._start - self._shift + read.stop)
        request = self._sequences.scattered(fed, slots, self.runner.active)
        return self.runner.run(request), fed[:, slots]

    def shadow_hidden(self, read: slice, own: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Run `full_hidden`, and also predict each position of `read` as if it were masked.

        The second states come from extra mask tokens, of which a row has those in `own` [B, R].
        """
        twins = slice(self._start + read.start, self._start + read.stop)
        slots = slice(twins.start - self._shift, twins.stop - self._shift)
        real, shadows = self.runner.run(self._sequences.shadowed(slots, twins, own)).chunk(2, 1)
        return real, shadows

    def flags(self, positions: slice | Tensor) -> Tensor:
        """Turn answer positions into flags [B, G]."""
        if isinstance(positions, Tensor) and positions.dtype == torch.bool:
            return positions.expand_as(self.answer)
        flags = torch.zeros_like(self.answer, dtype=torch.bool)
        flags[:, positions] = True
        return flags

    def attention_mask(self, sees: Tensor) -> Tensor:
        """Make a mask for `partial_pass`: a token sees the prompt and its row of `sees` [T, G]."""
        mask = F.pad(self._sequences.additive(sees), (self._start, 0))[None, None]
        key_mask = self._sequences.key_mask
        return mask if key_mask is None else mask + key_mask

    def predict(
        self, logits: Tensor, temperature: float = 0.0, uniforms: Tensor | None = None
    ) -> Prediction:
        """Choose a candidate at each position, never the mask, with its untempered probability."""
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
        """Draw [B, count] numbers from [0, 1), for the active rows or else for `every_row`."""
        draws = torch.zeros(len(self.rows), count, dtype=torch.float64, device="cpu")
        for row in self.rows if every_row else self.runner.active:
            draws[row.number].uniform_(generator=row.generator)
        return draws.to(self.device, widest_float(self.device), non_blocking=True)

    def _exactly_fed(self, read: Columns, feed: Columns | None, mask: Tensor | None) -> Tensor:
        among_fed, lacks_predictor = ALL, bool(self._shift)
        if feed is None:
            feed = self._bounded(read) if isinstance(read, slice) else read
        elif isinstance(read, slice) and isinstance(feed, slice):
            read, feed = self._bounded(read), self._bounded(feed)
            if read.start < feed.start or read.stop > feed.stop:
                raise RunError(
                    f"partial_pass cannot read positions {read.start}:{read.stop} when it feeds "
                    f"exactly {feed.start}:{feed.stop}."
                )
            lacks_predictor &= read.start == feed.start
            first = feed.start + (0 if lacks_predictor else self._shift)
            among_fed = slice(read.start - first, read.stop - first)
        else:
            raise RunError("With exact=True, give read and feed as slices, or give read alone.")
        hidden = self.runner.run(self._sequences.part(_offset(feed, self._start), among_fed, mask))
        return hidden.roll(1, 1) if lacks_predictor else hidden

    def _require_stored(self) -> None:
        if not self.is_stored:
            raise RunError(
                "A pass over the cache came before anything was stored in it. "
                "Call canvas.full_pass(..., store=True) first."
            )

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
