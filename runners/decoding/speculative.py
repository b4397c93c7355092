"""One left-to-right decode by a causal model, which checks any drafts in the pass that it makes.

Shapes: b tokens fed (the anchor, which is the newest token, then b - 1 drafts), V the vocabulary.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from runners.decoding.stopwatch import Stopwatch
from runners.models.device import widest_float
from runners.models.hf.causal_lm import CausalLM
from runners.models.model import Model
from runners.samplers.causal_settings import CausalSettings

Draft = Callable[[Tensor, Tensor, int], Tensor]
"""From the features that it has not seen yet, the anchor [1] and b, to the drafts [b - 1]."""


def accepted(drafts: Sequence[int], chosen: Sequence[int]) -> int:
    """How many drafts, from the first, are the target's own choice.

    Only the target's choices are ever emitted, so its distribution holds at any temperature.
    """
    return next((i for i, draft in enumerate(drafts) if draft != chosen[i]), len(drafts))


class Continuation:
    def __init__(
        self,
        model: Model,
        prompt: Sequence[int],
        settings: CausalSettings,
        seed: int,
        stops: Sequence[str] = (),
    ) -> None:
        assert isinstance(model.network, CausalLM)
        self.model, self.target, self.prompt = model, model.network, prompt
        self.tokens: list[int] = []
        self.acceptance_lengths: list[int] = []
        self.drafting, self.verifying = Stopwatch(model.device), Stopwatch(model.device)
        self._settings, self._stop_ids = settings, settings.stop_ids(model.info)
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
        cache = self.target.new_cache()
        prompt = torch.tensor(self.prompt, device=self.model.device)
        logits, features = self.target(prompt, cache, 1, feature_layers)
        cache.crop(0)  # a sliding layer now lets go of what is outside its window
        block = self._choose(logits)
        self._emit(block.tolist())
        while not self._has_ended:
            size = min(block_size, self._settings.gen_length - len(self.tokens) + 1)
            if draft and size > 1:
                with self.drafting:
                    block = torch.cat([block, draft(features, block, size)])
            with self.verifying:
                logits, features = self.target(block, cache, size, feature_layers)
                chosen = self._choose(logits)  # row j is the choice after slot j
            fed, choices = torch.stack([block, chosen]).tolist()  # a cycle's one wait for a GPU
            length = self._emit(choices[: accepted(fed[1:], choices) + 1])
            self.acceptance_lengths.append(length)
            cache.crop(length - size)
            features, block = features[:length], chosen[length - 1 : length]

    def _choose(self, logits: Tensor) -> Tensor:
        """The tokens [b] at the next positions, from their `logits` [b, V]."""
        if not self._settings.temperature:
            return logits.argmax(-1)
        logits = logits.to(self._draws.dtype) / self._settings.temperature
        for narrow in self._filters:
            logits = narrow(None, logits)
        cumulative = logits.softmax(-1).cumsum(-1)
        draws = self._draws[len(self.tokens) :][: len(logits), None]
        # In (0, total], so the search can never land on a token of probability 0.
        tokens = torch.searchsorted(cumulative, (1 - draws) * cumulative[:, -1:])
        return tokens[:, 0].clamp(max=logits.shape[-1] - 1)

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
        # A token is at least a byte. One more is read, since the first may lose its leading space.
        reach = max(len(stop.encode()) for stop in self._stops) + 1
        text = self.model.info.tokenizer.decode([*self.tokens[-reach:], *tokens])
        return any(stop in text for stop in self._stops)


def _filters(settings: CausalSettings) -> list[Any]:
    from transformers import TopKLogitsWarper, TopPLogitsWarper

    filters: list[Any] = [TopKLogitsWarper(settings.top_k)] if settings.top_k else []
    return [*filters, TopPLogitsWarper(settings.top_p)] if settings.top_p < 1 else filters
