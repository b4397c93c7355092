"""NI Sampling, as its authors' code has it."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from runners.common.options import Fraction
from runners.decoding.caches import AS_PUBLISHED
from runners.decoding.canvas import Canvas
from runners.decoding.commits.ni import Ni
from runners.decoding.lengths import blocks_of, check_steps, same_as_gen_length
from runners.decoding.step import Step
from runners.decoding.unmask import unmask
from runners.models.indicator.files import INDICATOR, own_threshold
from runners.models.model import Model, ModelInfo
from runners.models.trained import BUILTIN
from runners.samplers.base import BlockSettings, blocks_for, sampler


class BaseRuleSettings(BlockSettings):
    """The sampler that the indicator adds to, and that the oracles take for their reference."""

    block_size: PositiveInt = Field(default_factory=blocks_of(32))
    """Positions per block. Default: 32, or its largest divisor that divides gen_length."""
    steps: PositiveInt = Field(default_factory=same_as_gen_length)
    """The most passes, shared equally among the blocks. Default: gen_length."""
    threshold: Fraction | None = None
    """Confidence that commits a token in the current block, besides each pass's quota."""

    @model_validator(mode="after")
    def _steps_fit_blocks(self) -> Self:
        check_steps(self.steps, self.blocks)
        return self


class NiSettings(BaseRuleSettings):
    threshold: Fraction | None = 0.95
    """Confidence that commits a token in the current block, besides each pass's quota."""
    indicator: Annotated[str, INDICATOR] = BUILTIN
    """A file, a folder or owner/repository/file on the hub. It must be this model's own."""
    indicator_threshold: Fraction | Literal["auto"] | None = Field(default_factory=own_threshold)
    """A score above it commits a token; null runs no indicator. Default: the indicator's own."""
    cache: Literal["none", "prefix", "dual"] = "none"
    """Fast-dLLM's caches. A cached pass scores only the positions that it feeds."""
    early_stop: bool = False
    """Skip the blocks that are already full, and those after the one that completes the answer."""

    @cached_property
    def _rule(self) -> "_PublishedNi":
        return _PublishedNi(**self.model_dump(include=set(_PublishedNi.model_fields)))

    def check_model(self, model: ModelInfo) -> None:
        if self.cache != "none":
            model.require_cache(f"ni with cache: {self.cache}")
        self._rule.check_model(model)

    def prepare(self, model: Model) -> None:
        self._rule.prepare(model)


class _PublishedNi(Ni):
    cache: str
    early_stop: bool

    def select_active_rows(self, step: Step) -> bool:
        if step.index or self.early_stop:
            return super().select_active_rows(step)
        # A block that the indicator has already filled still gets a pass.
        return step.canvas.set_active([True] * len(step.canvas.answer))

    def base_choice(self, step: Step, confidence: Tensor) -> Tensor:
        chosen = super().base_choice(step, confidence)
        if self.cache != "none" and step.index == 0 and step.canvas.model.info.shifted:
            chosen[:, 0] = True  # no cached pass can predict a block's first position
        return chosen


@sampler("ni", NiSettings)
def decode(canvas: Canvas, settings: NiSettings) -> None:
    """NI Sampling: each pass also commits every token that a trained indicator finds safe."""
    cache = AS_PUBLISHED[settings.cache](gen_length=settings.gen_length)
    order, rule = blocks_for(settings), settings._rule.model_copy()
    unmask(canvas, order, cache, rule, settings.temperature, settings.early_stop)


def without_indicator(settings: BaseRuleSettings) -> NiSettings:
    shared: dict[str, Any] = settings.model_dump(include=set(BaseRuleSettings.model_fields))
    return NiSettings(**shared, indicator_threshold=None)
