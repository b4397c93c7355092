"""Fast-dLLM v2's sampler, which fills each block of a shifted model in small blocks."""

import math
from typing import Any, Self

from pydantic import Field, PositiveInt, SkipValidation, model_validator
from torch import Tensor

from runners.common.errors import InputError
from runners.common.options import Fraction
from runners.common.records import Extra
from runners.decoding.block_canvas import BlockCanvas, BlockLayout, ExactCache, FixedBlocks
from runners.decoding.pieces import Cache, Rule
from runners.decoding.requests import Row
from runners.decoding.step import Step
from runners.decoding.unmask import unmask
from runners.models.model import ModelInfo
from runners.models.tokenizer import answer_length
from runners.samplers.base import sampler
from runners.samplers.block_diffusion import BlockCausalSettings, output_up_to_stop, top_or_above

_UNFINISHED = Extra("unfinished", "Answers that ran out of blocks", better="lower")


def _usual_small_block(values: dict[str, Any]) -> int:
    return math.gcd(values["block_size"], 8)


class FastDllmV2Settings(BlockCausalSettings):
    small_block_size: PositiveInt = Field(default_factory=_usual_small_block)
    """Positions filled together. Default: 8, or its largest divisor that divides block_size."""
    threshold: Fraction = 1.0
    """A confidence above it commits a token; 1 commits one token in each pass."""
    use_block_cache: bool = False
    """Feed only the small block, once its first position is decoded. This changes tokens."""

    @model_validator(mode="after")
    def _blocks_fit(self) -> Self:
        if self.block_size % self.small_block_size:
            raise InputError(
                f"small_block_size {self.small_block_size} does not divide block_size "
                f"{self.block_size}."
            )
        if self.gen_length < self.block_size:
            raise InputError(
                f"gen_length {self.gen_length} is less than block_size {self.block_size}, so no "
                "block would be decoded."
            )
        return self

    def check_model(self, model: ModelInfo) -> None:
        if not model.shifted:
            raise InputError(
                "fast_dllm_v2 needs a model whose logits predict the next position, such as "
                f"Fast-dLLM v2. Those of '{model.name}' predict their own."
            )
        super().check_model(model)

    def block_layout(self, model: ModelInfo) -> BlockLayout:
        # As published, the prompt's end counts towards gen_length, and a last seed is added.
        length = self.gen_length - self.gen_length % self.block_size + 1
        return BlockLayout(self.block_size, self.stop_ids(model), length=length)


class _SmallBlockRule(Rule):
    settings: SkipValidation[FastDllmV2Settings]

    def start(self, canvas: Any) -> None:
        self._canvas: BlockCanvas = canvas
        self._stored: dict[Row, slice] = {}
        """The block whose keys and values each row has in the block cache."""

    def select_active_rows(self, step: Step) -> bool:
        """Finish the rows that have stopped, and activate those that need the same kind of pass."""
        canvas, size = self._canvas, self.settings.small_block_size
        block = canvas.block_at(step.columns.start)
        self._small = slice(step.columns.stop - size, step.columns.stop)
        waiting, needs_block = [], []
        for row, ids in zip(canvas.rows, canvas.answer[:, block].tolist(), strict=True):
            first = max(row.output.start, block.start)
            own = ids[first - block.start :]
            decoded = first + answer_length(own, [canvas.mask_id])
            if (stop := first + answer_length(own, canvas.stop_ids)) < decoded:
                canvas.finish(row, stop + 1)
            waiting.append(not row.is_finished and decoded < self._small.stop)
            # A small block's first position is predicted from outside it.
            is_stale = decoded == self._small.start or self._stored.get(row) != block
            needs_block.append(waiting[-1] and is_stale)
        self._feeds_block = any(needs_block)
        return canvas.set_active(needs_block if self._feeds_block else waiting)

    def run_pass(self, step: Step, cache: Cache) -> None:
        canvas = self._canvas
        if not self.settings.use_block_cache:
            super().run_pass(step, cache)
        elif self._feeds_block:
            step.states = canvas.block_hidden(step.columns, store=True)
            self._stored |= dict.fromkeys(canvas.runner.active, canvas.block_at(step.columns.start))
        else:
            step.states = canvas.part_hidden(self._small)[
                :, step.columns.start - self._small.start :
            ]

    def choose(self, step: Step) -> Tensor:
        return top_or_above(step, 1, self.settings.threshold)


@sampler("fast_dllm_v2", FastDllmV2Settings, extras=[_UNFINISHED])
def decode(canvas: BlockCanvas, settings: FastDllmV2Settings) -> None:
    """Fast-dLLM v2's sampler: each pass commits the confident tokens of one small block."""
    order, rule = (
        FixedBlocks(part_size=settings.small_block_size),
        _SmallBlockRule(settings=settings),
    )
    unmask(canvas, order, ExactCache(), rule, settings.temperature)
    canvas.pad_complete_answers([canvas.gen_length])
    canvas.output_whole_blocks()
    output_up_to_stop(canvas)
    # Such an answer may have fewer than gen_length tokens, so its length does not show it.
    rows = zip(canvas.rows, canvas.outputs(), strict=True)
    unfinished = [not row.is_finished and canvas.end_ids.isdisjoint(ids) for row, ids in rows]
    canvas.report(_UNFINISHED.name, unfinished)
