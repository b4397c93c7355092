"""Runs a transformers causal language model, as the target that a drafter drafts for."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from runners.common.errors import InputError
from runners.models.checkpoint import Checkpoint
from runners.models.drafters.config import drafter_kind
from runners.models.hf.pretrained import build_empty, load_pretrained, position_limit
from runners.models.tokenizer import quiet_transformers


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
        )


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

    @classmethod
    def load(cls, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> "CausalLM":
        from transformers import AutoModelForCausalLM, GenerationConfig

        model = load_pretrained(AutoModelForCausalLM, "causal LM", checkpoint, device, dtype)
        model.generation_config = GenerationConfig()  # a checkpoint's may sample or penalise
        return cls(model)

    def forward(
        self, tokens: Tensor, cache: Any, rows: int, feature_layers: Sequence[int] = ()
    ) -> tuple[Tensor, Tensor]:
        """Logits [rows, V] for the last of the `tokens` [T], and features [T, layers * width].

        Features are the outputs of `feature_layers`, joined. Layer -1 is the embedding.
        """
        states = [layer + 1 for layer in feature_layers]
        out = self.model(
            tokens[None],
            cache=cache,
            use_cache=cache is not None,
            logits_to_keep=rows,
            output_hidden_states=states or False,
            return_dict=True,
        )
        logits = out.logits[0]
        if not states:
            return logits, logits.new_empty(len(tokens), 0)
        return logits, torch.cat([out.hidden_states[state][0] for state in states], -1)

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.head(hidden)
        return logits

    def new_cache(self, batch: int = 1, length: int = 0) -> Any:
        """An empty cache. It grows as needed, and `crop(-n)` drops its last n entries."""
        from transformers import DynamicCache

        with torch.device(self.head.weight.device):
            cache = DynamicCache(config=self.model.config)
        cache.activate_past_recording()  # or a sliding layer forgets what a roll-back needs
        return cache

    def encode_positions(self, positions: Tensor) -> NoReturn:
        raise InputError("A causal model cannot fill in masks.")

    def continue_greedily(
        self, prompts: Sequence[Sequence[int]], length: int, end_ids: Sequence[int]
    ) -> list[list[int]]:
        """Decode a batch greedily. Rows that end early are padded with the first of `end_ids`."""
        start = max(map(len, prompts))
        rows = [F.pad(torch.tensor(p), (start - len(p), 0), value=-1) for p in prompts]
        tokens = torch.stack(rows).to(self.head.weight.device)
        with quiet_transformers():
            tokens = self.model.generate(
                tokens.clamp(min=0),
                attention_mask=(tokens >= 0).long(),
                max_new_tokens=length,
                do_sample=False,
                eos_token_id=list(end_ids),
                pad_token_id=end_ids[0],
            )
        continuations: list[list[int]] = tokens[:, start:].tolist()
        return continuations
