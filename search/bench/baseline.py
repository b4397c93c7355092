"""The baseline of our speed figures: a plain loop on transformers' Llama.

It works as the published samplers do. It takes logits for every position that it feeds, a float64
softmax over all of them, and rebuilds its caches by slicing and joining.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import LlamaConfig, LlamaForCausalLM

from runners.decoding.rules import quota
from runners.models.families import DREAM
from runners.models.family import Family
from runners.models.model import Model
from runners.models.transformer import Transformer


@dataclass
class _StoredLayers:
    """Holds a whole pass's keys and values, and puts those of the tokens fed in their place."""

    layers: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    fed: slice | None = None

    def update(self, keys: Tensor, values: Tensor, depth: int, **_: Any) -> tuple[Tensor, ...]:
        if self.fed is None:
            self.layers.append((keys, values))
            return keys, values
        return tuple(
            torch.cat([old[:, :, : self.fed.start], new, old[:, :, self.fed.stop :]], dim=2)
            for old, new in zip(self.layers[depth], (keys, values), strict=True)
        )


def on_transformers(model: Model, names: Family, config_class: Any, model_class: Any) -> Any:
    """Build a transformers network with the weights of `model`, under the tensor `names`."""
    assert isinstance(model.network, Transformer)
    shape = model.network.shape
    config = config_class(
        vocab_size=shape.vocabulary,
        hidden_size=shape.width,
        intermediate_size=shape.mlp_width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.kv_heads,
        head_dim=shape.head_size,
        rms_norm_eps=shape.norm_eps,
        rope_parameters={"rope_type": "default", "rope_theta": shape.rope_theta},
    )
    with torch.device("meta"):
        network = model_class(config).eval()
    weights = {name: view.contiguous() for name, view in names.tensors(model.network)}
    weights.setdefault("lm_head.weight", model.network.embedding)
    network.load_state_dict(weights, assign=True)
    network.model.rotary_emb = type(network.model.rotary_emb)(config).to(model.device)
    return network


class Baseline:
    def __init__(self, model: Model) -> None:
        """Take the weights of `model`, which must be in LLaDA's layout."""
        # Dream's tensor names are Llama's.
        self._llama = on_transformers(model, DREAM, LlamaConfig, LlamaForCausalLM)
        self._model = model

    @torch.inference_mode()
    def decode(
        self,
        prompt: Sequence[int],
        gen_length: int,
        block_size: int,
        steps: int | None = None,
        threshold: float | None = None,
        cache: str = "none",
    ) -> list[int]:
        """LLaDA's sampler with `steps`; Fast-dLLM's with a `threshold` or a `cache`."""
        mask_id = self._model.info.mask_id
        tokens = torch.tensor([[*prompt, *[mask_id] * gen_length]], device=self._model.device)
        length, steps = tokens.shape[1], (steps or gen_length) // (gen_length // block_size)
        for start in range(len(prompt), length, block_size):
            end, step = start + block_size, 0
            stored = None if cache == "none" else _StoredLayers()
            while (tokens[:, start:end] == mask_id).any():
                fed = slice(0, length)
                if stored and step:
                    fed = stored.fed = slice(start, end if cache == "dual" else length)
                logits = self._logits(tokens, fed, stored)
                candidates = logits.argmax(-1)
                probabilities = logits.double().softmax(-1)
                confidence = probabilities.gather(-1, candidates[:, None])[:, 0]
                confidence[tokens[0, fed] != mask_id] = -torch.inf
                confidence[end - fed.start :] = -torch.inf
                if threshold is None:
                    count = quota(block_size, steps, step)
                else:
                    count = max(1, int((confidence >= threshold).sum()))
                chosen = confidence.topk(count).indices
                tokens[0, fed.start + chosen] = candidates[chosen]
                step += 1
        return tokens[0, len(prompt) :].tolist()

    def _logits(self, tokens: Tensor, fed: slice, cache: _StoredLayers | None) -> Tensor:
        model = self._model
        positions = torch.arange(fed.start, fed.stop, device=model.device)[None]
        shape = (1, 1, positions.shape[1], tokens.shape[1])
        sees_all = torch.zeros(shape, device=model.device, dtype=model.dtype)
        output = self._llama(tokens[:, fed], sees_all, positions, cache, use_cache=False)
        logits: Tensor = output.logits[0]
        return logits
