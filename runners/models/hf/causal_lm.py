"""Runs a transformers causal language model, as the target that a drafter drafts for.

One that our own network computes exactly is handed over to `runners.models.causal`.
"""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

from runners.common.errors import InputError
from runners.models.causal import CausalTransformer, own_shape, take_weights
from runners.models.checkpoint import Checkpoint
from runners.models.drafters.config import drafter_kind
from runners.models.hf.config_keys import check_config
from runners.models.hf.pretrained import (
    TransformersArchitecture,
    TransformersNetwork,
    build_empty,
    load_pretrained,
    position_limit,
)
from runners.models.model import ModelInfo, ModelKind, special_token_ids
from runners.models.tokenizer import Tokenizer

_POSITIONS_VERIFIED = 64  # As many as a large tree of drafts has.


@dataclass(frozen=True)
class CausalShape:
    vocabulary: int
    parameters: int
    width: int
    layers: int

    @property
    def numbers_per_token(self) -> int:
        return (2 * self.layers + 16) * self.width  # At most: grouped heads make the cache smaller.


class CausalArchitecture(TransformersArchitecture):
    name = "the causal LMs of transformers"

    def matches(self, config: Mapping[str, Any]) -> bool:
        from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

        return str(config.get("model_type")) in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    def inspect(
        self, checkpoint: Checkpoint, config: Mapping[str, Any], tokenizer: Tokenizer | None
    ) -> ModelInfo:
        if drafter_kind(config):
            raise InputError("it is a drafter. Give it as `drafter`, and its target as the model.")
        _check_transformers()
        model = self.build(checkpoint)
        _check_cache(model)
        text = model.config.get_text_config()
        for key, value in (("is_causal", False), ("use_bidirectional_attention", True)):
            if getattr(text, key, None) in (value, "all"):
                raise InputError(
                    f"config.json sets {key}, so it is no causal model. To run it as a diffusion "
                    "model, load it through model.network."
                )
        ends = special_token_ids("eos_token_id", checkpoint, tokenizer, text.vocab_size)
        takes_masks = (
            model._supports_attention_backend
            and "position_ids" in inspect.signature(model.forward).parameters
            and _windows(text) is not None
        )
        return ModelInfo(
            architecture=self,
            checkpoint=checkpoint,
            shape=CausalShape(
                text.vocab_size, model.num_parameters(), text.hidden_size, text.num_hidden_layers
            ),
            tokenizer=tokenizer,
            eos_id=ends[0],
            end_ids=frozenset(ends),
            max_length=position_limit(text),
            kind=ModelKind.CAUSAL,
            shifted=True,
            takes_masks=takes_masks,
            takes_batches=takes_masks,
            can_share_passes=False,
            can_compile=self.runs_on_own_network(model),
            most_positions_read=_POSITIONS_VERIFIED,
        )

    def build(self, checkpoint: Checkpoint) -> Any:
        """Return the model without its weights."""
        from transformers import AutoModelForCausalLM

        config = checkpoint.read_json("config.json")
        model = build_empty(AutoModelForCausalLM, checkpoint)
        check_config(config, model)
        saved_as = str((config.get("architectures") or [""])[0])
        if saved_as and saved_as.lower() != type(model).__name__.lower():
            raise InputError(f"it was saved as {saved_as}, not as {type(model).__name__}.")
        return model

    def runs_on_own_network(self, model: Any) -> bool:
        return own_shape(model) is not None

    def load_model(self, info: ModelInfo, device: torch.device, dtype: torch.dtype) -> Any:
        from transformers import AutoModelForCausalLM

        return load_pretrained(AutoModelForCausalLM, "causal LM", info.checkpoint, device, dtype)

    def load(self, info: ModelInfo, device: torch.device, dtype: torch.dtype) -> "Target":
        from transformers import GenerationConfig

        if info.can_compile:
            # It is read on the host, so that a GPU never holds two copies.
            host = device if device.type == "meta" else torch.device("cpu")
            model = self.load_model(info, host, dtype)
            shape = own_shape(model)
            assert shape is not None
            return take_weights(model, shape, device)
        model = self.load_model(info, device, dtype)
        model.generation_config = GenerationConfig()  # A checkpoint's own may sample or penalise.
        return CausalLM(model)


def _windows(config: Any) -> dict[str, int | None] | None:
    """Return how far back each type of layer sees, unless that is more than one window can say."""
    from transformers.cache_utils import get_layer_types_and_kwargs

    types, options = get_layer_types_and_kwargs(config)
    found = {(kind, own.get("sliding_window")) for kind, own in zip(types, options, strict=True)}
    is_known = set(types) <= {"full_attention", "sliding_attention"}
    return dict(found) if is_known and len(found) == len(set(types)) else None


def _check_transformers() -> None:
    """An offline machine may have an older release, whose models all seem to lack a cache."""
    found = version("transformers")
    if tuple(map(int, found.split(".")[:2])) < (5, 27):
        raise InputError(f"causal models need transformers 5.27 or later, and this is {found}.")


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


class CausalLM(TransformersNetwork):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.config = model.config.get_text_config()
        self.embed = model.get_input_embeddings()
        self.head = model.get_output_embeddings()
        self._windows = _windows(self.config) or {}

    def forward(
        self,
        tokens: Tensor,
        cache: Any,
        read: int,
        feature_layers: Sequence[int] = (),
        positions: Tensor | None = None,
        mask: Any = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the logits of the last `read` tokens, and the features of all the tokens.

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
        """Return the mask for tokens at `positions` [B, T] that see the slots in `sees`.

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

    def new_cache(self, rows: int = 1, slots: int = 0) -> Any:
        """Return an empty `SlotCache`. It grows as needed."""
        from runners.models.hf.slot_cache import SlotCache

        return SlotCache(self.config.num_hidden_layers)


Target = CausalLM | CausalTransformer
"""A causal network, as the speculative loop and the drafters' trainers see it."""
