"""Our reading of "Accelerating Discrete Diffusion Decoding with Parallel Scan".

docs/samplers.md states each choice that we made.

Shapes: B rows, A active blocks, K positions per block, G answer positions.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from runners.common.digests import digest
from runners.common.options import Fraction, Options
from runners.decoding import rules
from runners.decoding.canvas import Canvas, Prediction
from runners.decoding.lengths import blocks_of
from runners.decoding.scan_plan import MAX_BLOCKS, TOPOLOGIES, Level, plan
from runners.models.model import ModelInfo
from runners.samplers.base import AsJson, BlockSettings, sampler


class ScanSettings(BlockSettings):
    block_size: PositiveInt = Field(default_factory=blocks_of(16))
    """Positions per block. Default: 16, or its largest divisor that divides gen_length."""
    topology: str = "brent_kung"
    """The prefix network that orders the blocks."""
    cache_strategy: Literal["dfs", "bfs", "level", "index"] = "bfs"
    """Which earlier blocks a block sees in a local pass."""
    remask_ratio: Fraction = 0.5
    """Share of a block that is masked again each time it is active."""
    merge_steps: Annotated[float, Field(gt=0, le=1)] = 0.25
    """Passes between global passes, as a share of block_size."""
    threshold: Fraction = 0.9
    """Confidence that commits a token."""
    remasking: Literal["low_confidence", "random"] = "low_confidence"
    """Which positions are masked again."""
    drafting: Literal["staggered", "all"] = "staggered"
    """Whether level 0 leaves out the blocks that are only targets at level 1."""
    aggregation: Literal["remask", "best", "none"] = "remask"
    """How a level's first guesses are merged with its commits."""

    spellings: ClassVar[Mapping[str, str]] = {
        "dfs_based": "dfs",
        "bfs_based": "bfs",
        "level_based": "level",
        "index_based": "index",
        "indice_based": "index",
        "indice": "index",
    }

    @classmethod
    def choices(cls, name: str) -> tuple[Any, ...]:
        return tuple(TOPOLOGIES) if name == "topology" else super().choices(name)

    @property
    def merge_interval(self) -> int:
        return max(1, math.floor(self.merge_steps * self.block_size + 0.5))

    @property
    def remask_count(self) -> int:
        # Rounded first, because 0.28 * 25 is 7.000000000000001.
        return math.ceil(round(self.remask_ratio * self.block_size, 9))

    @property
    def levels(self) -> tuple[Level, ...]:
        return plan(TOPOLOGIES[self.topology], self.blocks, self.cache_strategy, self.drafting)

    @model_validator(mode="after")
    def _plan_can_be_built(self) -> Self:
        if self.blocks > MAX_BLOCKS:
            raise ValueError(
                f"gen_length {self.gen_length} in blocks of {self.block_size} makes "
                f"{self.blocks:,} blocks, over scan's limit of {MAX_BLOCKS}. "
                "Raise block_size or lower gen_length."
            )
        return self

    def check_model(self, model: ModelInfo) -> None:
        if self.merge_interval > 1:
            model.require_cache("A local pass of scan")

    def canonical(self, as_json: AsJson = Options.as_json) -> dict[str, Any]:
        planning = {"topology", "cache_strategy", "drafting", "remask_ratio", "merge_steps"}
        return {name: value for name, value in as_json(self).items() if name not in planning} | {
            "levels": _fingerprint(self.levels, self.merge_interval, self.remask_count),
            "merge_interval": self.merge_interval,
            "remask_count": self.remask_count,
        }


@lru_cache(maxsize=4096)
def _fingerprint(levels: tuple[Level, ...], merge_interval: int, remask_count: int) -> str:
    """Compute a digest that differs only between plans that decode differently.

    What a block sees matters only at levels that can make a local pass.
    """
    described = []
    for level in levels:
        only_refines = all(level.redrafted)
        if only_refines and not remask_count:
            continue
        local = merge_interval > 1 and not (only_refines and remask_count == 1)
        described.append([level.active, [sorted(seen) for seen in level.sees] if local else None])
    return digest(described)


@dataclass(frozen=True)
class _Layout:
    """A level, position by position."""

    columns: Tensor  # [A * K]
    sees: Tensor  # [A * K, G]
    redrafted: Tensor  # [A, 1]


@lru_cache(maxsize=256)
def _layout(level: Level, size: int, blocks: int, device: torch.device) -> _Layout:
    columns = [block * size + offset for block in level.active for offset in range(size)]
    sees = torch.tensor([[j in seen for j in range(blocks)] for seen in level.sees], device=device)
    return _Layout(
        torch.tensor(columns, device=device),
        sees.repeat_interleave(size, 0).repeat_interleave(size, 1),
        torch.tensor(level.redrafted, device=device)[:, None],
    )


@sampler("scan", ScanSettings)
def decode(canvas: Canvas, settings: ScanSettings) -> None:
    """Parallel scan: draft many blocks at once, then repair them along a prefix network."""
    stored = torch.zeros_like(canvas.answer, dtype=torch.float32)  # confidence, [B, G]
    for level in settings.levels:
        layout = _layout(level, settings.block_size, settings.blocks, canvas.device)
        columns = layout.columns
        if settings.remask_count and any(level.redrafted):
            _remask(canvas, settings, layout, stored[:, columns])
        if not canvas.has_masks(columns):
            continue
        reopened = canvas.masked(columns)
        bypass, confidence = _fill_level(canvas, settings, layout, stored[:, columns])
        if settings.aggregation != "none":
            disputed = reopened & (bypass.tokens != canvas.answer[:, columns])
            bypass_wins = reopened & (bypass.confidence > confidence)
            canvas.write(columns, bypass_wins, bypass.tokens)
            confidence = torch.where(bypass_wins, bypass.confidence, confidence)
            if settings.aggregation == "remask":
                confidence = confidence.masked_fill(disputed, 0.0)
        stored[:, columns] = confidence


def _remask(canvas: Canvas, settings: ScanSettings, layout: _Layout, confidence: Tensor) -> None:
    at_random = settings.remasking == "random"
    doubt = canvas.uniform(len(layout.columns), every_row=True) if at_random else -confidence
    doubt = doubt.unflatten(1, (-1, settings.block_size))  # [B, A, K]
    chosen = rules.top(doubt, layout.redrafted.expand_as(doubt), settings.remask_count)
    canvas.write(layout.columns, chosen.flatten(1), canvas.mask_id)


def _fill_level(
    canvas: Canvas, settings: ScanSettings, layout: _Layout, confidence: Tensor
) -> tuple[Prediction, Tensor]:
    """Decode until no active block has a mask. Returns pass 0's guesses, and the confidences."""
    columns, size, interval = layout.columns, settings.block_size, settings.merge_interval
    local_mask, step = None, 0
    while step == 0 or canvas.has_masks(columns):
        is_global = step % interval == 0
        if is_global:
            logits = canvas.full_pass(columns, store=interval > 1)
        else:
            local_mask = canvas.attention_mask(layout.sees) if local_mask is None else local_mask
            logits = canvas.partial_pass(columns, exact=True, mask=local_mask)
        prediction = canvas.predict(canvas.ban_mask(logits), settings.temperature)
        if step == 0:
            bypass = prediction
        if is_global:
            latest_global = prediction
        elif canvas.model.info.shifted:  # the row that predicts a block's first token was not fed
            prediction.tokens[:, ::size] = latest_global.tokens[:, ::size]
            prediction.confidence[:, ::size] = latest_global.confidence[:, ::size]
        chosen = rules.above_threshold(
            prediction.confidence.unflatten(1, (-1, size)),
            canvas.masked(columns).unflatten(1, (-1, size)),
            settings.threshold,
        ).flatten(1)
        canvas.commit(columns, chosen, prediction)
        confidence = torch.where(chosen, prediction.confidence, confidence)
        step += 1
    return bypass, confidence
