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
from runners.decoding.requests import Row
from runners.decoding.step import Step, Window
from runners.decoding.unmask import unmask
from runners.models.model import Model, ModelKind


class BlockLayout(NamedTuple):
    size: int
    stop_ids: frozenset[int]
    """A block that generates one of these is the last."""


class BlockCanvas(Canvas):
    """Its `answer` is whole blocks, so it may begin with the prompt's end and run past gen_length.

    A block-causal model counts its blocks from the start of the prompt.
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
        self.block_size, self.stop_ids = block_size, stop_ids = layout
        on_grid = model.info.kind is ModelKind.BLOCK_CAUSAL
        tails = [len(prompt) % block_size if on_grid else 0 for prompt in prompts]
        ends = [tail + gen_length + -(tail + gen_length) % block_size for tail in tails]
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

    def windows(self) -> Iterator[Window]:
        """Yield the blocks until every row has finished. The first leaves out the prompt's end."""
        for start in range(0, self.gen_length, self.block_size):
            if all(row.is_finished for row in self.rows):
                return
            block = slice(start, start + self.block_size)
            if start == 0 and any(row.output.start for row in self.rows):
                own = Window.by_row(self, [(row.output.start, block.stop) for row in self.rows])
                yield replace(own, columns=block, is_aligned=True)
            else:
                yield Window(block)

    def block_hidden(self, block: slice) -> Tensor:
        """Return the hidden states [B, R, width] of a block. Those before it must be final."""
        return self.runner.run(self._sequences.block(self._slots(block), self.runner.active))

    def shadow_hidden(self, read: slice, own: Tensor | None = None) -> tuple[Tensor, Tensor]:
        request = self._sequences.shadowed_block(self._slots(read), own, self.runner.active)
        real, shadows = self.runner.run(request).chunk(2, 1)
        return real, shadows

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


class _FixedBlocks(Order):
    def windows(self, canvas: Canvas) -> Iterator[Window]:
        assert isinstance(canvas, BlockCanvas)
        return canvas.windows()


class _ExactCache(Cache):
    def run_pass(self, step: Step, reads: Reads) -> None:
        assert isinstance(step.canvas, BlockCanvas)
        step.states = step.canvas.block_hidden(step.columns)


def unmask_blocks(canvas: BlockCanvas, rule: Rule, temperature: float, early_stop: bool) -> None:
    """Run the shared loop on a block-causal model, which leaves no choice of order or cache."""
    unmask(canvas, _FixedBlocks(), _ExactCache(), rule, temperature, early_stop)
