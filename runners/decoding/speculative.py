"""One left-to-right decode by a causal model, which checks any drafts in the pass that it makes.

Shapes: b tokens fed (the anchor, which is the newest token, then b - 1 drafts), V the vocabulary.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from runners.common.records import Pass, PassKind
from runners.decoding.passes import PassLog
from runners.decoding.sampling import draw, tempered
from runners.decoding.stopwatch import Stopwatch
from runners.models.device import widest_float
from runners.models.hf.causal_lm import CausalLM
from runners.models.model import Model

Draft = Callable[[Tensor, Tensor, int], Tensor]
"""From the features that it has not seen yet, the anchor [1] and b, to the drafts [b - 1]."""


def accepted(drafts: Sequence[int], chosen: Sequence[int]) -> int:
    """How many drafts, from the first, are the target's own choice.

    Only the target's choices are ever emitted, so its distribution holds at any temperature.
    """
    return next((i for i, draft in enumerate(drafts) if draft != chosen[i]), len(drafts))


@dataclass(frozen=True)
class Sampling:
    """How the target chooses its tokens, and when it stops."""

    gen_length: int
    temperature: float
    top_k: int
    top_p: float
    stop_ids: frozenset[int]


class Continuation:
    """The state of one decode on a causal model."""

    def __init__(
        self,
        model: Model,
        prompt: Sequence[int],
        settings: Sampling,
        seed: int,
        stops: Sequence[str] = (),
    ) -> None:
        assert isinstance(model.network, CausalLM)
        self.model, self.target, self.prompt = model, model.network, prompt
        self.tokens: list[int] = []
        self.passes = PassLog()
        self.acceptance_lengths: list[int] = []
        self.drafting, self.verifying = Stopwatch(model.device), Stopwatch(model.device)
        self._settings, self._stop_ids = settings, settings.stop_ids
        self._stops = stops if model.info.tokenizer else ()
        self._has_ended = False
        if settings.temperature:
            # One number for each position, however often it is drafted. So a seed gives the same
            # text under every drafter and block size, and on every device.
            draws = torch.empty(settings.gen_length + 1, dtype=torch.float64, device="cpu")
            draws.uniform_(generator=torch.Generator("cpu").manual_seed(seed))
            self._draws, self._filters = (
                draws.to(model.device, widest_float(model.device)),
                _filters(settings),
            )

    def run(
        self, draft: Draft | None = None, block_size: int = 1, feature_layers: Sequence[int] = ()
    ) -> None:
        """Decode to the end: draft a block, verify it in one pass, and keep what is accepted."""
        cache = self.target.new_cache()
        prompt = torch.tensor(self.prompt, device=self.model.device)
        logits, features = self._run_target(PassKind.FULL, prompt, cache, 1, feature_layers)
        cache.crop(0)  # a sliding layer now lets go of what is outside its window
        block = self._choose(logits)
        self._emit(block.tolist())
        while not self._has_ended:
            size = min(block_size, self._settings.gen_length - len(self.tokens) + 1)
            if draft and size > 1:
                with self.drafting:
                    block = torch.cat([block, draft(features, block, size)])
            with self.verifying:
                logits, features = self._run_target(
                    PassKind.CACHED, block, cache, size, feature_layers
                )
                chosen = self._choose(logits)  # row j is the choice after slot j
            fed, choices = torch.stack([block, chosen]).tolist()  # a cycle's one wait for a GPU
            length = self._emit(choices[: accepted(fed[1:], choices) + 1])
            self.acceptance_lengths.append(length)
            cache.crop(length - size)
            features, block = features[:length], chosen[length - 1 : length]

    def extras(self) -> dict[str, float]:
        """The values of `SPECULATIVE_EXTRAS`. Call it once the device has been synchronised."""
        return {
            # The prompt's pass alone yields one token.
            "acceptance_length": fmean(self.acceptance_lengths or [1]),
            "draft_seconds": self.drafting.seconds(),
            "verify_seconds": self.verifying.seconds(),
        }

    def _run_target(
        self, kind: PassKind, tokens: Tensor, cache: Any, read: int, layers: Sequence[int]
    ) -> tuple[Tensor, Tensor]:
        before = 0 if kind is PassKind.FULL else len(self.prompt) + len(self.tokens) - 1
        shape = Pass(kind, len(tokens), before + len(tokens), read, writes_cache=True)
        outputs: tuple[Tensor, Tensor] = self.passes.run(
            self.target, (tokens, cache, read, layers), shape
        )
        return outputs

    def _choose(self, logits: Tensor) -> Tensor:
        """The tokens [b] at the next positions, from their `logits` [b, V]."""
        if not self._settings.temperature:
            return logits.argmax(-1)
        logits = tempered(logits, self._settings.temperature)
        for narrow in self._filters:
            logits = narrow(None, logits)
        return draw(logits, self._draws[len(self.tokens) :][: len(logits)])

    def _emit(self, tokens: Sequence[int]) -> int:
        """Append `tokens` up to the one that ends the answer. How many were appended?"""
        before = len(self.tokens)
        may_stop = self._completes_stop_string(tokens)
        for token in tokens:
            self._has_ended = (
                token in self._stop_ids
                or len(self.tokens) + 1 == self._settings.gen_length
                or (may_stop and self._completes_stop_string([token]))
            )
            self.tokens.append(token)
            if self._has_ended:
                break
        return len(self.tokens) - before

    def _completes_stop_string(self, tokens: Sequence[int]) -> bool:
        if not self._stops:
            return False
        assert self.model.info.tokenizer is not None
        return self.model.info.tokenizer.completes_stop(self.tokens, tokens, self._stops)


def _filters(settings: Sampling) -> list[Any]:
    from transformers import TopKLogitsWarper, TopPLogitsWarper

    filters: list[Any] = [TopKLogitsWarper(settings.top_k)] if settings.top_k else []
    return [*filters, TopPLogitsWarper(settings.top_p)] if settings.top_p < 1 else filters
