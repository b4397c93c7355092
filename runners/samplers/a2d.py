"""The samplers of Tiny-A2D's two kinds of model, MDLM and BD3LM, which share one quota."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
from pydantic import Field, PositiveInt
from torch import Tensor

from runners.decoding import rules
from runners.decoding.block_canvas import BlockCanvas, BlockLayout, unmask_blocks
from runners.decoding.caches import NoCache
from runners.decoding.canvas import Canvas
from runners.decoding.lengths import same_as_gen_length
from runners.decoding.pieces import Order, Rule
from runners.decoding.step import Step
from runners.decoding.unmask import unmask
from runners.models.model import ModelInfo
from runners.samplers.base import Settings, sampler
from runners.samplers.block_diffusion import BlockCausalSettings


class MdlmSettings(Settings):
    block_size: PositiveInt = Field(default_factory=same_as_gen_length)
    """Positions per block; the last block may be shorter. Default: gen_length."""
    steps: PositiveInt = Field(default_factory=same_as_gen_length)
    """Passes in all. Each block gets an equal share, rounded up. Default: gen_length."""
    early_stop: bool = False
    """Skip the blocks after the one that completes the answer."""


class Bd3lmSettings(BlockCausalSettings):
    block_size: PositiveInt = 32
    """Positions per block, counted from the end of the prompt; the last block may be shorter."""
    steps: PositiveInt = Field(default_factory=same_as_gen_length)
    """Passes in all. Each block gets an equal share, rounded up. Default: gen_length."""

    def block_layout(self, model: ModelInfo) -> BlockLayout:
        stop_ids = self.stop_ids(model)
        return BlockLayout(
            self.block_size, stop_ids, answer_opens_block=True, length=self.gen_length
        )


@cache
def linear_schedule(masks: int, steps: int) -> tuple[int, ...]:
    """Return how many of `masks` each pass commits. A step that would commit none makes no pass.

    With r steps to go, it is 1/r of the masks that are left. The arithmetic is the authors', whose
    rounding errors in float32 decide which way a half goes.
    """
    one, counts = np.float32(1), []
    for left in range(steps, 0, -1):
        now, then = np.float32(left / steps), np.float32((left - 1) / steps)
        stays_masked = float((one - (one - then)) / (one - (one - now)))
        if count := round(masks * (1 - stays_masked)):
            counts.append(count)
            masks -= count
    return tuple(counts)


class _LinearQuota(Rule):
    steps_per_block: int

    @classmethod
    def of(cls, settings: MdlmSettings | Bd3lmSettings) -> "_LinearQuota":
        blocks = math.ceil(settings.gen_length / settings.block_size)
        return cls(steps_per_block=math.ceil(settings.steps / blocks))

    def choose(self, step: Step) -> Tensor:
        counts = linear_schedule(step.columns.stop - step.columns.start, self.steps_per_block)
        return rules.top(step.confidence, step.masked, counts[step.index])


class _UnevenBlocks(Order):
    block_size: int

    def windows(self, canvas: Canvas) -> Iterator[slice]:
        for start in range(0, canvas.gen_length, self.block_size):
            yield slice(start, min(start + self.block_size, canvas.gen_length))


@sampler("mdlm", MdlmSettings)
def decode_mdlm(canvas: Canvas, settings: MdlmSettings) -> None:
    """Tiny-A2D's MDLM sampler: each whole-sequence pass commits a share of the block's masks."""
    order, rule = _UnevenBlocks(block_size=settings.block_size), _LinearQuota.of(settings)
    unmask(canvas, order, NoCache(), rule, settings.temperature, settings.early_stop)


@sampler("bd3lm", Bd3lmSettings)
def decode_bd3lm(canvas: BlockCanvas, settings: Bd3lmSettings) -> None:
    """Tiny-A2D's BD3LM sampler: block by block, each pass commits a share of the block's masks."""
    unmask_blocks(canvas, _LinearQuota.of(settings), settings.temperature, early_stop=True)
    canvas.output_whole_blocks()
