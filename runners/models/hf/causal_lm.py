"""Runs a transformers causal language model, as the target that a drafter drafts for."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from runners.common.errors import InputError
from runners.models.checkpoint import Checkpoint
from runners.models.drafters.config import drafter_kind
from runners.models.hf.pretrained import build_empty, load_pretrained, position_limit


def is_causal_lm(config: Mapping[str, Any]) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    return str(config.get("model_type")) in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES


@dataclass(frozen=True)
class CausalShape:
    vocabulary: int
    parameters: int
    max_length: int
    width: int
    layers: int
    takes_masks: bool
    """Whether it runs under our own positions and mask, as a batch or a tree must."""

    @classmethod
    def inspect(cls, checkpoint: Checkpoint) -> "CausalShape":
        from transformers import AutoModelForCausalLM

        given = checkpoint.read_json("config.json")
        saved_as = str((given.get("architectures") or [""])[0])
        if drafter_kind(given):
            raise InputError("it is a drafter. Give it as `drafter`, and its target as the model.")
        model = build_empty(AutoModelForCausalLM, checkpoint)
        if saved_as and saved_as.lower() != type(model).__name__.lower():
            raise InputError(f"it was saved as {saved_as}, not as {type(model).__name__}.")
        _check_cache(model)
        config = model.config.get_text_config()
        return cls(
            config.vocab_size,
            model.num_parameters(),
            position_limit(config),
            config.hidden_size,
            config.num_hidden_layers,
            model._supports_attention_backend
            and "position_ids" in inspect.signature(model.forward).parameters
            and _windows(config) is not None,
        )


def _windows(config: Any) -> dict[str, int | None] | None:
    """How far back each type of layer sees, unless that is more than one window can say."""
    from transformers.cache_utils import get_layer_types_and_kwargs

    types, options = get_layer_types_and_kwargs(config)
    found = {(kind, own.get("sliding_window")) for kind, own in zip(types, options, strict=True)}
    is_known = set(types) <= {"full_attention", "sliding_attention"}
    return dict(found) if is_known and len(found) == len(set(types)) else None


def _check_cache(model: Any) -> None:
    from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

    try:
        kinds: set[type] = {type(layer) for layer in DynamicCache(config=model.config).layers}
    except (KeyError, AttributeError):  # layers that this cache cannot hold at all
        kinds = {object}
    takes = inspect.signature(model.forward).parameters.keys()
    if kinds - {DynamicLayer, DynamicSlidingWindowLayer} or {"cache", "logits_to_keep"} - takes:
        raise InputError(
            "its cache cannot be rolled back past a refused draft. Only models whose layers all "
            "have full or sliding attention over a key/value cache can be run."
        )


class CausalLM(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.config = model.config.get_text_config()
        self.embed = model.get_input_embeddings()
        self.head = model.get_output_embeddings()
        self._windows = _windows(self.config) or {}

    @classmethod
    def load(cls, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> "CausalLM":
        from transformers import AutoModelForCausalLM, GenerationConfig

        model = load_pretrained(AutoModelForCausalLM, "causal LM", checkpoint, device, dtype)
        model.generation_config = GenerationConfig()  # a checkpoint's may sample or penalise
        return cls(model)

    def forward(
        self,
        tokens: Tensor,
        cache: Any,
        read: int,
        feature_layers: Sequence[int] = (),
        positions: Tensor | None = None,
        mask: Any = None,
    ) -> tuple[Tensor, Tensor]:
        """Logits [..., read, V] for the last of the `tokens` [..., T], and features [..., T, F].

        Features are the outputs of `feature_layers`, joined. Layer -1 is the embedding.
        """
        states = [layer + 1 for layer in feature_layers]
        out = self.model(
            torch.atleast_2d(tokens),
            cache=cache,
            use_cache=cache is not None,
            logits_to_keep=read,
            output_hidden_states=sorted(set(states)) or False,
            return_dict=True,
            **({} if positions is None else {"position_ids": positions, "attention_mask": mask}),
        )
        logits = out.logits if tokens.ndim > 1 else out.logits[0]
        if not states:
            return logits, logits.new_empty(*tokens.shape, 0)
        features = torch.cat([out.hidden_states[state] for state in states], -1)
        return logits, features.view(*tokens.shape, -1)

    def attention_mask(self, sees: Tensor, positions: Tensor, seen: Tensor) -> Any:
        """The mask for tokens at `positions` [B, T], each of which `sees` some slots [B, T, S].

        `seen` [B, S] is the position in each slot, by which a sliding layer narrows the mask.
        """
        masks, dtype = {}, self.head.weight.dtype
        for kind, window in self._windows.items():
            near = sees & (positions[..., None] - seen[:, None] < window) if window else sees
            hidden = torch.full_like(near, torch.finfo(dtype).min, dtype=dtype)
            masks[kind] = hidden.masked_fill_(near, 0)[:, None]
        return masks if len(masks) > 1 else masks.popitem()[1]

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.head(hidden)
        return logits

    def new_cache(self, batch: int = 1, length: int = 0) -> Any:
        """An empty `SlotCache`. It grows as needed."""
        from runners.models.hf.slot_cache import SlotCache

        return SlotCache(self.config.num_hidden_layers)

    def encode_positions(self, positions: Tensor) -> NoReturn:
        raise InputError("A causal model cannot fill in masks.")
