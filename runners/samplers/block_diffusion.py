"""The samplers of SDAR, LLaDA2.0 and LLaDA2.1: rules on the shared loop, over an exact cache."""

from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, SkipValidation
from torch import Tensor

from runners.common.options import Fraction
from runners.common.records import Extra
from runners.decoding import rules
from runners.decoding.block_canvas import BlockCanvas, BlockLayout, unmask_blocks
from runners.decoding.pieces import Rule
from runners.decoding.sampling import sharpened
from runners.decoding.step import Step
from runners.models.model import ModelInfo, ModelKind
from runners.models.tokenizer import answer_length
from runners.samplers.base import check_block_size, sampler
from runners.samplers.causal import StoppingSettings


def _one_for_each_position(values: dict[str, Any]) -> Any:
    return values["block_size"]


class BlockCausalSettings(StoppingSettings):
    block_size: PositiveInt = 32
    """Positions per block, counted from the start of the prompt."""

    model_kinds = frozenset({ModelKind.BLOCK_CAUSAL})

    def check_model(self, model: ModelInfo) -> None:
        super().check_model(model)
        check_block_size(self, self.block_size, model)

    def block_layout(self, model: ModelInfo) -> BlockLayout:
        return BlockLayout(self.block_size, self.stop_ids(model))


class SdarSettings(BlockCausalSettings):
    block_size: PositiveInt = 4
    """Positions per block, counted from the start of the prompt."""
    steps: PositiveInt = Field(default_factory=_one_for_each_position)
    """The most passes for each block. Default: block_size."""
    strategy: Literal["low_confidence_dynamic", "low_confidence_static", "sequential"] = (
        "low_confidence_dynamic"
    )
    """A pass commits its quota of the most confident and all that pass; only those; the first."""
    threshold: Fraction = 0.85
    """A confidence above it commits a token, under the dynamic strategy."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Keep the most likely tokens that reach this mass."""
    top_k: NonNegativeInt = 0
    """Keep this many of the most likely tokens; 0 keeps all."""

    def unused_parameters(self) -> set[str]:
        unused = set() if self.temperature else {"top_p", "top_k"}
        return unused if self.strategy == "low_confidence_dynamic" else unused | {"threshold"}


class Llada2Settings(BlockCausalSettings):
    steps: PositiveInt = Field(default_factory=_one_for_each_position)
    """The most passes for each block. Default: block_size."""
    threshold: Fraction = 0.95
    """A confidence above it commits a token, besides each pass's quota."""
    eos_early_stop: bool = False
    """End within a block, on a pass that commits a stop token with no mask before it."""


class Llada21Settings(BlockCausalSettings):
    threshold: Fraction = 0.95
    """A confidence above it commits a token."""
    editing_threshold: Fraction = 0.9
    """A confidence above it replaces a token of this block; 1 allows no edits."""
    max_post_steps: NonNegativeInt = 16
    """The most passes that only edit, once a block is full."""
    num_to_transfer: PositiveInt = 1
    """The fewest masks that a pass commits."""
    eos_early_stop: bool = False
    """Skip the blocks after the one that completes the answer."""


def top_or_above(step: Step, count: int, threshold: float) -> Tensor:
    """Return the `count` most confident masks, and all that are strictly above `threshold`."""
    passing = step.masked & (step.confidence > threshold)
    return rules.top(step.confidence, step.masked, count) | passing


class _SdarRule(Rule):
    settings: SkipValidation[SdarSettings]

    def choose(self, step: Step) -> Tensor:
        settings = self.settings
        if settings.temperature:  # unlike LLaDA's, its confidence is taken after the filters
            allowed = step.canvas.ban_mask(step.logits)
            logits = sharpened(allowed, settings.temperature, top_k=settings.top_k)
            step.prediction = step.canvas.predict(sharpened(logits, top_p=settings.top_p), 1.0)
        count = rules.quota(settings.block_size, settings.steps, step.index)
        if settings.strategy == "sequential":
            return step.masked.cumsum(1) <= count
        if settings.strategy == "low_confidence_static":
            return rules.top(step.confidence, step.masked, count)
        return top_or_above(step, count, settings.threshold)


class _Llada2Rule(Rule):
    settings: SkipValidation[Llada2Settings]

    def choose(self, step: Step) -> Tensor:
        settings = self.settings
        steps = min(settings.steps, settings.gen_length)
        count = rules.quota(settings.block_size, steps, step.index)
        return top_or_above(step, count, settings.threshold)

    def apply(self, step: Step) -> None:
        super().apply(step)
        canvas, block = step.canvas, step.columns
        if not self.settings.eos_early_stop:
            return
        assert isinstance(canvas, BlockCanvas)
        rows = torch.stack([canvas.answer[:, block], step.masked], 1).tolist()
        for row, (ids, was_masked) in zip(canvas.rows, rows, strict=True):
            if any(
                new and id_ in canvas.stop_ids for id_, new in zip(ids, was_masked, strict=True)
            ):
                first = max(row.output.start - block.start, 0)
                end = first + answer_length(ids[first:], canvas.stop_ids) + 1
                if canvas.mask_id not in ids[first:end]:
                    canvas.finish(row, block.start + end)


class _EditingRule(Rule):
    settings: SkipValidation[Llada21Settings]

    declared_extras = (Extra("edits", "Tokens edited", better="lower"),)

    def select_active_rows(self, step: Step) -> bool:
        has_masks = step.masked.any(1)
        if step.previous is None:
            self._post_steps = torch.zeros_like(has_masks, dtype=torch.long)
            return step.canvas.set_active(has_masks)
        self._post_steps += ~has_masks
        may_edit = self._changed & (self._post_steps <= self.settings.max_post_steps)
        return step.canvas.set_active(has_masks | may_edit)

    def apply(self, step: Step) -> None:
        canvas, settings = step.canvas, self.settings
        differs = step.prediction.tokens != canvas.answer[:, step.columns]
        edits = ~step.masked & differs & (step.confidence > settings.editing_threshold)
        edits &= canvas.active if step.own is None else canvas.active & step.own
        chosen = edits | top_or_above(step, settings.num_to_transfer, settings.threshold)
        canvas.commit(step.columns, chosen, step.prediction)
        step.tally("edits", edits.sum(1))
        self._changed = chosen.any(1)


@sampler("sdar", SdarSettings)
def decode_sdar(canvas: BlockCanvas, settings: SdarSettings) -> None:
    """SDAR's sampler: block by block, each pass commits a quota and all that are confident."""
    unmask_blocks(canvas, _SdarRule(settings=settings), settings.temperature, early_stop=True)
    canvas.output_whole_blocks()


@sampler("llada2", Llada2Settings)
def decode_llada2(canvas: BlockCanvas, settings: Llada2Settings) -> None:
    """LLaDA2.0's sampler: block by block, each pass commits a quota and all that are confident."""
    unmask_blocks(canvas, _Llada2Rule(settings=settings), settings.temperature, early_stop=True)
    output_up_to_stop(canvas)


@sampler("llada21", Llada21Settings, extras=_EditingRule.declared_extras)
def decode_llada21(canvas: BlockCanvas, settings: Llada21Settings) -> None:
    """LLaDA2.1's sampler: each pass commits confident masks, and edits the block's tokens."""
    rule = _EditingRule(settings=settings)
    unmask_blocks(canvas, rule, settings.temperature, settings.eos_early_stop)
    output_up_to_stop(canvas)


def output_up_to_stop(canvas: BlockCanvas) -> None:
    """Cut each row's output after its first stop token."""
    for row, ids in zip(canvas.rows, canvas.outputs(), strict=True):
        start = row.output.start
        stop = start + answer_length(ids, canvas.stop_ids) + 1
        row.output = slice(start, min(stop, row.output.stop, row.last_block_end))
