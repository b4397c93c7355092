"""The canvases of the models that write one block at a time, and their order and cache.

Shapes: B rows, R positions in a block, V the vocabulary.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from runners.common.errors import RunError
from runners.common.records import Pass, PassKind
from runners.decoding.canvas import Canvas
from runners.decoding.pieces import Cache, Order, Reads, Rule
from runners.decoding.requests import PassRequest, Row
from runners.decoding.step import Step, Window
from runners.decoding.unmask import unmask
from runners.models.model import Model, ModelKind


class BlockLayout(NamedTuple):
    size: int
    stop_ids: frozenset[int]
    """A block that generates one of these is the last."""
    answer_opens_block: bool = False
    """Whether blocks are counted from the prompt's end, and not from its start."""
    length: int | None = None
    """The positions from the first block's start on. None is whole blocks that cover gen_length."""


class BlockCanvas(Canvas):
    """Its `answer` is whole blocks, so it may begin with the prompt's end and run past gen_length.

    On a shifted model, a block's first token is predicted by the block before it. That token, the
    *seed*, is committed before the block's first pass, and is in none of its windows.
    """

    def __init__(
        self,
        model: Model,
        prompts: Sequence[Sequence[int]],
        gen_length: int,
        seeds: Sequence[int],
        *options: Any,
        layout: BlockLayout,
    ) -> None:
        self.block_size, self.stop_ids = block_size, stop_ids = layout.size, layout.stop_ids
        on_grid = model.info.kind is ModelKind.BLOCK_CAUSAL and not layout.answer_opens_block
        tails = [len(prompt) % block_size if on_grid else 0 for prompt in prompts]
        ends = [
            layout.length or tail + gen_length + -(tail + gen_length) % block_size for tail in tails
        ]
        heads = [prompt[: len(prompt) - tail] for prompt, tail in zip(prompts, tails, strict=True)]
        # WINO's shadows take one block of slots beyond the sequence.
        super().__init__(model, heads, max(ends), seeds, *options, spare_slots=block_size)  # type: ignore[misc]
        self.end_ids |= stop_ids
        for row, prompt, tail, end in zip(self.rows, prompts, tails, ends, strict=True):
            row.output, row.last_block_end = slice(tail, tail + gen_length), end
            self.answer[row.number, :tail] = self.answer.new_tensor(prompt[len(prompt) - tail :])
            self.answer[row.number, end:] = model.info.eos_id

    def _refuse_pass(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse a bidirectional model's pass, which would let a token see later blocks."""
        info = self.model.info
        raise RunError(
            f"Model '{info.name}' is {info.kind.value}, so a rule cannot make passes of its own."
        )

    full_pass = full_hidden = partial_hidden = scattered_hidden = keep_only = _refuse_pass

    def windows(self, early_stop: bool = False, part_size: int | None = None) -> Iterator[Window]:
        """Yield the blocks, or their parts, until every row has finished.

        They leave out the prompt's end. `early_stop` finishes each row whose answer is complete.
        """
        part_size = part_size or self.block_size
        for start in range(0, self.gen_length, self.block_size):
            if early_stop and start:
                self.pad_complete_answers([start])
            if all(row.is_finished for row in self.rows):
                return
            if self._shift:
                self._commit_seeds(start)
            end = self.block_at(start).stop
            for first in range(start, end, part_size):
                part = slice(max(first, start + self._shift), min(first + part_size, end))
                starts = [max(part.start, row.output.start) for row in self.rows]
                if min(starts) >= part.stop:
                    continue
                if max(starts) == part.start:
                    yield Window(part)
                else:
                    own = Window.by_row(self, [(each, part.stop) for each in starts])
                    yield replace(own, columns=part, is_aligned=True)

    def block_at(self, position: int) -> slice:
        start = position - position % self.block_size
        return slice(start, min(start + self.block_size, self.gen_length))

    def block_hidden(self, read: slice, store: bool = False) -> Tensor:
        """Feed the block that holds `read`, and return the states [B, R, width] that predict it.

        The blocks before it must be final. `store` keeps its keys and values for `part_hidden`.
        """
        request = self._block_request(read)
        return self.runner.run(request._replace(is_provisional=False) if store else request)

    def part_hidden(self, part: slice) -> Tensor:
        """Feed only `part` of a stored block, and return the states [B, R, width] that predict it.

        On a shifted model, those of its first position mean nothing.
        """
        end = self._slots(self.block_at(part.start)).stop
        hidden = self.runner.run(self._sequences.part_of_block(self._slots(part), end))
        return hidden.roll(self._shift, 1)

    def shadow_hidden(self, read: slice, own: Tensor | None = None) -> tuple[Tensor, Tensor]:
        request = self._sequences.with_shadows(self._block_request(read), self._slots(read), own)
        hidden, size = self.runner.run(request), read.stop - read.start
        return hidden[:, :size], hidden[:, -size:]

    def pad_complete_answers(self, decoded: Sequence[int]) -> None:
        """Finish each row whose block before `decoded` has a stop token, or ends a stop string."""
        end, tokenizer = decoded[0], self.model.info.tokenizer
        for row, ids in zip(self.rows, self.answer[:, :end].tolist(), strict=True):
            if row.is_finished:
                continue
            start = max(row.output.start, end - self.block_size)
            earlier, new = ids[row.output.start : start], ids[start:]
            if not self.stop_ids.isdisjoint(new) or (
                tokenizer and self._stops and tokenizer.completes_stop(earlier, new, self._stops)
            ):
                self.finish(row, end)

    def finish(self, row: Row, end: int) -> None:
        """End a row's decode at the position `end`."""
        self.answer[row.number, end:], row.is_finished = self.model.info.eos_id, True
        row.last_block_end = min(row.last_block_end, end)

    def output_whole_blocks(self) -> None:
        """Make each row's output run to the end of the last block that it decoded."""
        for row in self.rows:
            row.output = slice(row.output.start, row.last_block_end)

    def _block_request(self, read: slice) -> PassRequest:
        block, predictors = self._slots(self.block_at(read.start)), self._predicting(read)
        assert isinstance(predictors, slice)
        return self._sequences.block(block, self.block_size, predictors, self.runner.active)

    def _commit_seeds(self, start: int) -> None:
        """Cache all that precedes a block, and commit the most likely token at its `start`."""
        live = [not row.is_finished and start < row.last_block_end for row in self.rows]
        end = self._start + start
        # A prompt that is shorter than a block has nothing before its first block.
        if self.set_active(
            [flag and row.padding < end for flag, row in zip(live, self.rows, strict=True)]
        ):
            request = self._sequences.finished_blocks(end, self.block_size, self.runner.active)
            prediction = self.predict(self.model.network.logits(self.runner.run(request)))
            chosen = self.active
            if start == 0:  # where the prompt may reach into the block
                chosen = chosen & chosen.new_tensor([[row.output.start == 0] for row in self.rows])
            self.commit(slice(start, start + 1), chosen, prediction)
        for row in self.rows:
            row.is_cached, row.final_slots = True, end

    def _slots(self, block: slice) -> slice:
        return slice(self._start + block.start, self._start + block.stop)


class NoiseCanvas(BlockCanvas):
    """DiffusionGemma's canvas. The model is fed noise where `answer` has `mask_id`.

    Inactive rows are fed too, since the cache is transformers', but their passes are not logged.
    """

    def __init__(self, *arguments: Any, layout: BlockLayout) -> None:
        super().__init__(*arguments, layout=layout)
        self._network: Any = self.model.network
        self._cache, self._cached_slots = self._network.new_cache(len(self.rows), 0), 0
        padding = [row.padding for row in self.rows]
        slots = torch.arange(self._sequences.tokens.shape[1], device=self.device)
        numbers = slots - torch.tensor(padding, device=self.device)[:, None]
        self._numbers, self._is_real = numbers.clamp(min=0), numbers >= 0 if any(padding) else None

    def noise(self) -> Tensor:
        """Draw [B, R] tokens, all equally likely."""
        vocabulary = self.model.info.shape.vocabulary
        return (self.uniform(self.block_size) * vocabulary).long().clamp(max=vocabulary - 1)

    def denoise(self, block: slice, noisy: Tensor, previous: Tensor | None) -> Tensor:
        """Return logits [B, R, V] for the tokens `noisy`, self-conditioned on those `previous`.

        What precedes the block is first encoded into the cache.
        """
        block, size = self._slots(block), noisy.shape[1]
        if self._cached_slots < block.start:
            fed = slice(self._cached_slots, block.start)
            kind = PassKind.CACHED if self._cached_slots else PassKind.FULL
            inputs = self._sequences.tokens[:, fed], *self._context(fed)
            shape = Pass(kind, fed.stop - fed.start, fed.stop, 0, writes_cache=True)
            self.runner.call(self._network.encode, inputs, shape)
            self._cached_slots = block.start
        shape = Pass(PassKind.CACHED, size, block.stop, size, writes_cache=False)
        denoised = noisy, *self._context(block), previous
        logits: Tensor = self.runner.call(self._network, denoised, shape)
        return logits

    def _context(self, fed: slice) -> tuple[Tensor, Tensor | None, Any]:
        is_real = None if self._is_real is None else self._is_real[:, : fed.stop]
        return self._numbers[:, fed], is_real, self._cache


class FixedBlocks(Order):
    """The canvas's blocks, each whole or in parts."""

    part_size: int | None = None
    stops_early: bool = True

    def windows(self, canvas: Canvas) -> Iterator[Window]:
        assert isinstance(canvas, BlockCanvas)
        return canvas.windows(self.stops_early, self.part_size)


class ExactCache(Cache):
    """Each pass feeds its whole block, over the final keys and values of those before it."""

    def run_pass(self, step: Step, reads: Reads) -> None:
        assert isinstance(step.canvas, BlockCanvas)
        step.states = step.canvas.block_hidden(step.columns)


def unmask_blocks(canvas: BlockCanvas, rule: Rule, temperature: float, early_stop: bool) -> None:
    """Run the shared loop on a block-causal model, which leaves no choice of order or cache."""
    unmask(canvas, FixedBlocks(stops_early=early_stop), ExactCache(), rule, temperature)
