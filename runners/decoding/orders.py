"""Orders: where each window of the answer starts and ends."""

import math
from collections.abc import Iterator
from typing import ClassVar, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor
from torch.nn import functional as F

from runners.common.options import Fraction
from runners.decoding.canvas import Canvas
from runners.decoding.lengths import blocks_of, check_blocks
from runners.decoding.pieces import Order, order
from runners.decoding.step import Step, Window
from runners.decoding.token_ids import AUTO, TokenIds, resolve_ids
from runners.models.model import Model, ModelInfo


@order("blocks")
class Blocks(Order):
    """Blocks of one size, left to right."""

    block_size: PositiveInt = Field(default_factory=blocks_of(32))
    """Positions per block. Default: 32, or its largest divisor that divides gen_length."""

    @model_validator(mode="after")
    def _blocks_tile_the_answer(self) -> Self:
        check_blocks(self.block_size, self.gen_length)
        return self

    def windows(self, canvas: Canvas) -> Iterator[slice]:
        for start in range(0, self.gen_length, self.block_size):
            yield slice(start, start + self.block_size)


@order("adablock")
class AdaBlock(Order):
    """AdaBlock: a block ends at the delimiter that its first pass is surest of."""

    block_size: PositiveInt = 32
    """The size of a block in which no delimiter is found."""
    delimiter_ids: TokenIds = AUTO
    """A list of the tokens that may end a block. Default: the tokenizer's newline."""
    delimiter_threshold: Fraction = 0.3
    """The confidence that a delimiter needs."""

    def check_model(self, model: ModelInfo) -> None:
        self._ids(model)

    def prepare(self, model: Model) -> None:
        self._delimiters = torch.tensor(
            self._ids(model.info), dtype=torch.long, device=model.device
        )

    def windows(self, canvas: Canvas) -> Iterator[Window]:
        length, self._stops = self.gen_length, [0] * len(canvas.answer)
        while min(self._stops) < length:
            starts = self._stops
            self._stops = [min(start + self.block_size, length) for start in starts]
            widest = max(self.block_size, length // 4)
            yield Window.by_row(canvas, [(start, min(start + widest, length)) for start in starts])

    def adjust_window(self, step: Step) -> Step:
        assert step.own is not None
        near = step.own.cumsum(1) <= self.gen_length // 4
        found = step.masked & near & torch.isin(step.prediction.tokens, self._delimiters)
        confidence, place = torch.where(found, step.confidence, -1.0).max(1)
        stops = torch.where(
            confidence >= self.delimiter_threshold, step.columns.start + place + 1, 0
        )
        self._stops = [new or old for new, old in zip(stops.tolist(), self._stops, strict=True)]
        starts = [start for start, _ in step.window.bounds]
        return step.at(Window.by_row(step.canvas, list(zip(starts, self._stops, strict=True))))

    def _ids(self, model: ModelInfo) -> list[int]:
        ids = resolve_ids("delimiter_ids", self.delimiter_ids, "\n", model)
        return ids[-1:] if self.delimiter_ids == AUTO else ids


@order("dpad")
class DPad(Blocks):
    """DPad: blocks, behind each of which the model sees only a sample of the nearest masks."""

    window: PositiveInt = Field(default_factory=lambda values: min(values["gen_length"], 256))
    """How many masks after the block may be kept. Default: 256, or gen_length if that is less."""
    sigma: NonNegativeFloat = 4.0
    """The standard deviations of a normal density that the window spans."""
    scale: NonNegativeFloat = 2.0
    """Multiplies that density to give the chance that a mask is kept."""

    drops_positions: ClassVar[bool] = True

    def check_model(self, model: ModelInfo) -> None:
        model.require_cache("order: dpad")

    def windows(self, canvas: Canvas) -> Iterator[slice]:
        for block in super().windows(canvas):
            canvas.keep_only(F.pad(self.kept_after(canvas, block), (block.stop, 0), value=True))
            yield block

    def kept_after(self, canvas: Canvas, block: slice) -> Tensor:
        """Draw which of the positions after `block` are kept: [B, G - block.stop]."""
        distance = torch.arange(self.gen_length - block.stop, device=canvas.device)
        z = self.sigma * distance / max(self.window - 1, 1)
        chance = self.scale * (-(z**2) / 2).exp() / math.sqrt(2 * math.pi)
        return (canvas.uniform(len(distance), every_row=True) < chance) & (distance < self.window)
