"""NI Sampling's rule: a trained indicator commits tokens that a threshold would hold back."""

import copy
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field, PrivateAttr
from torch import Tensor
from torch.nn import functional as F

from runners.common.errors import InputError
from runners.common.options import Fraction
from runners.decoding import rules
from runners.decoding.canvas import Prediction
from runners.decoding.commits.plain import Quota
from runners.decoding.pieces import Reads, rule
from runners.decoding.step import Step
from runners.models.indicator import matching
from runners.models.indicator.files import INDICATOR, IndicatorFile, own_threshold, read_indicator
from runners.models.indicator.network import Indicator
from runners.models.model import Model, ModelInfo
from runners.models.trained import BUILTIN


@rule("ni")
class Ni(Quota):
    """NI Sampling: also commit, in any window, what a trained indicator finds safe."""

    threshold: Fraction | None = 0.95
    """Confidence that commits a token in the current block, besides each pass's quota."""
    indicator: Annotated[str, INDICATOR] = BUILTIN
    """A file, a folder or owner/repository/file on the hub. It must be this model's own."""
    indicator_threshold: Fraction | Literal["auto"] | None = Field(default_factory=own_threshold)
    """A score above it commits a token; null runs no indicator. Default: the indicator's own."""

    needs_later_blocks: ClassVar[bool] = True
    # On the model's device. It is freed with its settings, and adds to no other's peak memory.
    _network: Indicator | None = PrivateAttr(None)
    _bar: float = PrivateAttr(1.0)

    def reads(self) -> Reads:
        return "window" if self.indicator_threshold is None else "ahead"

    def apply(self, step: Step) -> None:
        seen = step.at(step.read) if step.reads_ahead else step
        before, after = (
            step.columns.start - seen.columns.start,
            seen.columns.stop - step.columns.stop,
        )
        confidence = seen.confidence[:, before : before + step.masked.shape[1]]
        chosen = self.base_choice(step, confidence)
        if self.indicator_threshold is not None:
            safe = seen.masked & (self._scores(seen) > self._bar)
            chosen = F.pad(chosen, (before, after)) | safe
            if (
                step.temperature
            ):  # as published, it judges the sampled token but commits the likeliest
                likeliest = step.canvas.predict(seen.logits)
                seen.prediction = Prediction(
                    torch.where(safe, likeliest.tokens, seen.prediction.tokens),
                    torch.where(safe, likeliest.confidence, seen.confidence),
                )
        seen.commit(chosen)

    def base_choice(self, step: Step, confidence: Tensor) -> Tensor:
        """Choose in the window: a quota of the masks that it began with, and all that pass."""
        if step.index == 0:
            self._masks = step.masked.sum(1, keepdim=True)
        chosen = rules.top(confidence, step.masked, self.quota(step, self._masks))
        if self.threshold is None:
            return chosen
        return chosen | (step.masked & (confidence >= self.threshold))

    def _scores(self, step: Step) -> Tensor:
        indicator, embedding = self._network, step.canvas.model.network.input_embedding
        assert indicator is not None, "prepare() loads it"
        tokens = step.prediction.tokens
        return indicator.score(indicator.features(embedding, step.hidden, step.logits, tokens))

    def check_model(self, model: ModelInfo) -> None:
        if self.indicator_threshold is not None:
            stored = read_indicator(self.file("indicator"))
            weights = matching.fingerprint_on_disk(model) if stored.origin else None
            self._check_fit(
                stored, model, weights, model.shape.width if model.embedding_tensor else 0
            )

    def prepare(self, model: Model) -> None:
        if self.indicator_threshold is None:
            return
        stored, embedding = read_indicator(self.file("indicator")), model.network.input_embedding
        self._check_fit(stored, model.info, matching.fingerprint(model), embedding.shape[1])
        given = self.indicator_threshold
        self._bar = stored.threshold if given == "auto" else given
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
        if (hidden := model.shape.width) not in (0, sizes.hidden):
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
