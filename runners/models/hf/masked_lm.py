"""Runs a transformers masked language model behind the same calls as our own network."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from runners.common.errors import InputError
from runners.models.checkpoint import Checkpoint
from runners.models.hf.config_keys import check_config
from runners.models.hf.pretrained import (
    TransformersArchitecture,
    TransformersNetwork,
    build_empty,
    load_pretrained,
    position_limit,
)
from runners.models.kv_cache import ALL, Columns
from runners.models.layers import Rotary
from runners.models.model import ModelInfo, given_mask_id, special_token_ids
from runners.models.tokenizer import Tokenizer


@dataclass(frozen=True)
class MaskedShape:
    """The head cannot be called alone, so the states that a pass returns are the logits."""

    vocabulary: int
    parameters: int
    layers: int

    @property
    def width(self) -> int:
        return self.vocabulary

    @property
    def numbers_per_token(self) -> int:
        return self.vocabulary  # The head runs at every position, and dwarfs the rest.


class MaskedArchitecture(TransformersArchitecture):
    name = "the masked LMs of transformers"

    def matches(self, config: Mapping[str, Any]) -> bool:
        from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

        return str(config.get("model_type")) in MODEL_FOR_MASKED_LM_MAPPING_NAMES

    def inspect(
        self, checkpoint: Checkpoint, config: Mapping[str, Any], tokenizer: Tokenizer | None
    ) -> ModelInfo:
        from transformers import AutoModelForMaskedLM

        def special(*roles: str) -> list[int]:
            keys = [f"{role}_token_id" for role in roles]
            ids = [getattr(tokenizer.backend, key, None) for key in keys] if tokenizer else []
            for candidates in (ids, [config.get(key) for key in keys]):
                if found := [token for token in candidates if isinstance(token, int)]:
                    return found
            raise InputError(f"neither a tokenizer nor config.json gives its {keys[0]}.")

        model = build_empty(AutoModelForMaskedLM, checkpoint)
        for flag in ("is_decoder", "is_encoder_decoder", "causal", "is_causal"):
            if getattr(model.config, flag, False):
                raise InputError(f"config.json sets {flag}, so it is not a bidirectional encoder.")
        check_config(config, model)
        length, text = position_limit(model.config), model.config.get_text_config()
        for name, table in model.named_modules():
            padding_row = getattr(table, "padding_idx", None)
            if name.endswith("position_embeddings") and padding_row is not None:
                length -= padding_row + 1  # RoBERTa numbers its positions from there.
        layers = getattr(text, "num_hidden_layers", 0)
        shape = MaskedShape(text.vocab_size, model.num_parameters(), layers)
        given, ends = given_mask_id(checkpoint, tokenizer), special("eos", "sep", "pad")
        if (mask_id := special("mask")[0] if given is None else given) >= shape.vocabulary:
            raise InputError(f"its mask token's id, {mask_id}, is outside its vocabulary.")
        ends += special_token_ids(
            "eos_token_id", checkpoint, tokenizer, shape.vocabulary, required=False
        )
        return ModelInfo(
            architecture=self,
            checkpoint=checkpoint,
            shape=shape,
            tokenizer=tokenizer,
            mask_id=mask_id,
            eos_id=ends[0],
            end_ids=frozenset(ends),
            max_length=length - len(tokenizer.closing if tokenizer else ()),
            has_cache=False,
            takes_masks=False,
        )

    def load(self, info: ModelInfo, device: torch.device, dtype: torch.dtype) -> "MaskedLM":
        from transformers import AutoModelForMaskedLM

        model = load_pretrained(AutoModelForMaskedLM, "masked LM", info.checkpoint, device, dtype)
        closing = info.tokenizer.closing if info.tokenizer else ()
        return MaskedLM(model, torch.tensor([closing], dtype=torch.long, device=device))


class MaskedLM(TransformersNetwork):
    def __init__(self, model: Any, closing: Tensor) -> None:
        """`closing` is what the model expects at the end of any text, such as [SEP]."""
        super().__init__(model)
        self.closing = closing

    def forward(
        self,
        tokens: Tensor,
        positions: Rotary,
        cache: None = None,
        slots: Columns = ALL,
        mask: Tensor | None = None,
        rows: Columns = ALL,
    ) -> Tensor:
        """Return logits [B, R, V] for `rows` of the `tokens` [B, T].

        `mask` may hide only left padding.
        """
        read = torch.arange(tokens.shape[1], device=tokens.device)[rows]
        tokens = torch.cat([tokens, self.closing.expand(len(tokens), -1)], 1)
        if mask is None:
            return self.run(tokens)[:, read]
        # These models number their positions from the first slot, so the padding goes last.
        real = F.pad(mask[:, 0, 0] == 0, (0, self.closing.shape[1]), value=True)
        order = real.argsort(dim=1, descending=True, stable=True)
        logits = self.run(tokens.gather(1, order), real.gather(1, order).long())
        return logits.take_along_dim((read - (~real).sum(1, keepdim=True))[..., None], 1)

    def run(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        """Return logits [B, T, V] for rows that are padded on the right."""
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        logits: Tensor = self.model(**inputs, return_dict=True).logits
        return logits
