"""The canvases of the models that write one block at a time, and their order and cache.

Shapes: B rows, R positions in a block, V the vocabulary.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from torch import Tensor

from runners.decoding.block_feeders import BlockFeeder, GemmaFeeder
from runners.decoding.canvas import Canvas
from runners.decoding.feeder import Feeder
from runners.decoding.pieces import Cache, Order, Reads, Rule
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
        tails = [len(prompt) % block_size * on_grid for prompt in prompts]
        self.decoded = [tail + gen_length + -(tail + gen_length) % block_size for tail in tails]
        """Where each row's last block ends."""
        heads = [prompt[: len(prompt) - tail] for prompt, tail in zip(prompts, tails, strict=True)]
        super().__init__(model, heads, max(self.decoded), seeds, *options)
        self.spans = [slice(tail, tail + gen_length) for tail in tails]
        self.end_ids |= stop_ids
        for row, (prompt, tail) in enumerate(zip(prompts, tails, strict=True)):
            self.answer[row, :tail] = self.answer.new_tensor(prompt[len(prompt) - tail :])
            self.answer[row, self.decoded[row] :] = model.info.eos_id

    def _new_feeder(self, padding: Sequence[int]) -> Feeder:
        self._blocks = BlockFeeder(self.model, self._tokens, padding, self.passes, self.block_size)
        return self._blocks

    def windows(self) -> Iterator[Window]:
        """The blocks, until every row has finished. The prompt's end is no part of the first."""
        for start in range(0, self.gen_length, self.block_size):
            if all(self.finished):
                return
            block = slice(start, start + self.block_size)
            if start == 0 and any(span.start for span in self.spans):
                own = Window.by_row(self, [(span.start, block.stop) for span in self.spans])
                yield replace(own, columns=block, is_aligned=True)
            else:
                yield Window(block)

    def block_hidden(self, block: slice) -> Tensor:
        """The hidden states [B, R, width] of a block. Those before it must be final."""
        return self._blocks.block(self._slots(block))

    def shadow_hidden(self, read: slice, own: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._blocks.shadowed_block(self._slots(read), own)

    def pad_complete_answers(self, decoded: Sequence[int]) -> None:
        """Finish each row whose block before `decoded` has a stop token, or ends a stop string."""
        end, tokenizer = decoded[0], self.model.info.tokenizer
        for row, ids in enumerate(self.answer[:, :end].tolist()):
            if self.finished[row]:
                continue
            first = self.spans[row].start
            start = max(first, end - self.block_size)
            earlier, new = ids[first:start], ids[start:]
            if not self.stop_ids.isdisjoint(new) or (
                tokenizer and self._stops and tokenizer.completes_stop(earlier, new, self._stops)
            ):
                self.finish(row, end)

    def finish(self, row: int, end: int) -> None:
        """End a row's decode at the position `end`."""
        self.answer[row, end:], self.finished[row] = self.model.info.eos_id, True
        self.decoded[row] = min(self.decoded[row], end)

    def output_whole_blocks(self) -> None:
        """Make each row's output run to the end of the last block that it decoded."""
        self.spans = [slice(s.start, end) for s, end in zip(self.spans, self.decoded, strict=True)]

    def _slots(self, block: slice) -> slice:
        return slice(self._start + block.start, self._start + block.stop)


class NoiseCanvas(BlockCanvas):
    """DiffusionGemma's. The model is fed noise where `answer` has `mask_id`, which is no token."""

    def _new_feeder(self, padding: Sequence[int]) -> Feeder:
        self._gemma = GemmaFeeder(self.model, self._tokens, padding, self.passes)
        return self._gemma

    def noise(self) -> Tensor:
        """[B, R] tokens, all equally likely."""
        vocabulary = self.model.info.shape.vocabulary
        return (self.uniform(self.block_size) * vocabulary).long().clamp(max=vocabulary - 1)

    def denoise(self, block: slice, noisy: Tensor, previous: Tensor | None) -> Tensor:
        """Logits [B, R, V] for the tokens `noisy`, self-conditioned on the logits `previous`."""
        return self._gemma.denoise(self._slots(block), noisy, previous)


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
