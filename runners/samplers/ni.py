"""NI Sampling: a trained indicator commits tokens that a confidence threshold would hold back.

Shapes: B rows, R positions read, which start at the current block.
"""

import copy
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, PositiveInt, PrivateAttr, model_validator
from torch import Tensor

from runners.common.errors import InputError
from runners.common.options import Fraction
from runners.decoding import rules
from runners.decoding.canvas import Canvas, Prediction
from runners.models.indicator import matching
from runners.models.indicator.files import BUILTIN_INDICATOR, IndicatorFile, read_indicator
from runners.models.indicator.network import Indicator
from runners.models.model import Model, ModelInfo
from runners.models.trained import BUILTIN, Trained
from runners.samplers.base import (
    BlockSettings,
    blocks_of,
    check_steps,
    require_cache,
    same_as_gen_length,
    sampler,
)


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
    indicator: Annotated[str, Trained(builtin=BUILTIN_INDICATOR)] = BUILTIN
    """A file, a folder or owner/repository/file on the hub. It must be this model's own."""
    indicator_threshold: Fraction | None = 0.89
    """A score above it commits a token, in any block. With null, no indicator is run."""
    cache: Literal["none", "prefix", "dual"] = "none"
    """Fast-dLLM's caches. A cached pass scores only the positions that it feeds."""
    early_stop: bool = False
    """Skip the blocks that are already full, and those after the one that completes the answer."""

    # On the model's device. It is freed with these settings, and adds to no other's peak memory.
    _network: Indicator | None = PrivateAttr(None)

    @property
    def network(self) -> Indicator:
        assert self._network is not None, "prepare() loads it"
        return self._network

    def check_model(self, model: ModelInfo) -> None:
        if self.cache != "none":
            require_cache(model, f"ni with cache: {self.cache}")
        if self.indicator_threshold is not None:
            stored = read_indicator(self.file("indicator"))
            weights = matching.fingerprint_on_disk(model) if stored.origin else None
            self._check_fit(
                stored, model, weights, matching.hidden_size(model) if model.family else 0
            )

    def prepare(self, model: Model) -> None:
        if self.indicator_threshold is None:
            return
        stored, embedding = read_indicator(self.file("indicator")), matching.input_embedding(model)
        self._check_fit(stored, model.info, matching.fingerprint(model), embedding.shape[1])
        if model.device.type == "cpu":
            self._network = stored.network
        elif not self._network or self._network.logits_proj.weight.device != embedding.device:
            self._network = copy.deepcopy(stored.network).to(model.device)

    def _check_fit(
        self, stored: IndicatorFile, model: ModelInfo, weights: list[float] | None, embedding: int
    ) -> None:
        """Refuse an indicator that was trained for another model.

        Until the model is loaded, `weights` may be None and the `embedding` size 0.
        """
        sizes, origin = stored.network.sizes, stored.origin
        if sizes.hidden != (hidden := matching.hidden_size(model)):
            reason = f"it reads hidden states of size {sizes.hidden}, not {hidden}"
        elif embedding not in (0, sizes.embedding):
            reason = f"it reads embeddings of size {sizes.embedding}, not {embedding}"
        elif (read := max(sizes.probabilities, sizes.tokens)) > model.shape.vocabulary:
            reason = f"it reads the likeliest {read} tokens, of only {model.shape.vocabulary}"
        elif origin and weights and not matching.same_weights(origin.fingerprint, weights):
            reason = "their weights differ"
        else:
            return
        theirs = f"model '{origin.model}'" if origin else "another model"
        raise InputError(
            f"Indicator '{self.indicator}' was made for {theirs}, not for '{model.name}': {reason}."
            " Set indicator to this model's own, which `search train indicator` makes."
        )


@sampler("ni", NiSettings)
def decode(canvas: Canvas, settings: NiSettings) -> None:
    """NI Sampling: each pass also commits every token that a trained indicator finds safe."""
    for commit in commits(canvas, settings):
        canvas.commit(*commit)


def without_indicator(settings: BaseRuleSettings) -> NiSettings:
    shared: dict[str, Any] = settings.model_dump(include=set(BaseRuleSettings.model_fields))
    return NiSettings(**shared, indicator_threshold=None)


def commits(canvas: Canvas, settings: NiSettings) -> Iterator[tuple[slice, Tensor, Prediction]]:
    """What each pass would commit. The caller writes it before asking for the next."""
    size, bar, cached = settings.block_size, settings.indicator_threshold, settings.cache != "none"
    for block, busy in _blocks(canvas, settings):
        rest = slice(block.start, settings.gen_length)
        fed = block if settings.cache == "dual" else rest
        masks, step = canvas.masked(block).sum(-1, keepdim=True), 0
        while step == 0 or canvas.keep_live(busy := canvas.masked(block).any(1)):
            read = block if bar is None else fed if step else rest
            if cached and step:
                hidden = canvas.cached_hidden(fed, slice(0, read.stop - read.start))
            else:
                hidden = canvas.full_hidden(read, store=cached)
            logits = canvas.model.network.logits(hidden)
            prediction = canvas.predict(logits, settings.temperature)
            masked = canvas.masked(read) & busy[:, None]
            chosen = torch.zeros_like(masked)
            chosen[:, :size] = _base_rule(settings, prediction, masked[:, :size], masks, step)
            if cached and step == 0 and canvas.model.info.shifted:
                chosen[:, 0] = masked[:, 0]  # no cached pass can predict a block's first position
            if bar is not None:
                safe = masked & (
                    _scores(canvas, settings.network, hidden, logits, prediction) > bar
                )
                chosen |= safe
                if settings.temperature:
                    prediction = _likeliest_at(safe, canvas.predict(logits), prediction)
            yield read, chosen, prediction
            step += 1


def _blocks(canvas: Canvas, settings: NiSettings) -> Iterator[tuple[slice, Tensor]]:
    """Each block, with the rows [B] that take part in its first pass."""
    if settings.early_stop:
        for block in canvas.blocks(settings.block_size, early_stop=True):
            yield block, canvas.masked(block).any(1)
        return
    # As published, a block that the indicator has already filled still gets a pass.
    rows = len(canvas.answer)
    for start in range(0, settings.gen_length, settings.block_size):
        canvas.keep_live([True] * rows)
        everyone = torch.ones(rows, dtype=torch.bool, device=canvas.device)
        yield slice(start, start + settings.block_size), everyone


def _base_rule(
    settings: NiSettings, prediction: Prediction, masked: Tensor, masks: Tensor, step: int
) -> Tensor:
    """Choose by the base sampler's rule. A quota shares out the block's `masks` [B, 1]."""
    confidence, steps = (
        prediction.confidence[:, : masked.shape[1]],
        settings.steps // settings.blocks,
    )
    quota = 1 if steps >= settings.block_size else rules.quota(masks, steps, step)
    chosen = rules.top(confidence, masked, quota)
    if settings.threshold is None:
        return chosen
    return chosen | (masked & (confidence >= settings.threshold))


def _scores(
    canvas: Canvas, indicator: Indicator, hidden: Tensor, logits: Tensor, prediction: Prediction
) -> Tensor:
    embedding = matching.input_embedding(canvas.model)
    return indicator.score(indicator.features(embedding, hidden, logits, prediction.tokens))


def _likeliest_at(where: Tensor, likeliest: Prediction, sampled: Prediction) -> Prediction:
    """The likeliest token at the chosen positions.

    As published, the indicator judges the sampled token but commits the likeliest.
    """
    return Prediction(
        torch.where(where, likeliest.tokens, sampled.tokens),
        torch.where(where, likeliest.confidence, sampled.confidence),
    )
