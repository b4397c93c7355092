"""Runs a transformers masked language model behind the same calls as our own network."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from runners.common.errors import InputError
from runners.models.checkpoint import Checkpoint
from runners.models.hf.pretrained import build_empty, load_pretrained, position_limit
from runners.models.layers import ALL, Columns, Rotary
from runners.models.tokenizer import Tokenizer


def is_masked_lm(config: Mapping[str, Any]) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    return str(config.get("model_type")) in MODEL_FOR_MASKED_LM_MAPPING_NAMES


@dataclass(frozen=True)
class MaskedShape:
    vocabulary: int
    parameters: int
    max_length: int
    """Positions for the prompt and the answer."""
    closing: tuple[int, ...]
    """What the model expects at the end of any text, such as [SEP]. It follows the answer."""

    @classmethod
    def inspect(cls, checkpoint: Checkpoint, tokenizer: Tokenizer | None) -> "MaskedShape":
        from transformers import AutoModelForMaskedLM

        model = build_empty(AutoModelForMaskedLM, checkpoint)
        config = model.config
        for flag in ("is_decoder", "is_encoder_decoder", "causal"):
            if getattr(config, flag, False):
                raise InputError(f"config.json sets {flag}, so it is not a bidirectional encoder.")
        length = position_limit(config)
        for name, table in model.named_modules():
            padding_row = getattr(table, "padding_idx", None)
            if name.endswith("position_embeddings") and padding_row is not None:
                length -= padding_row + 1  # RoBERTa numbers its positions from there
        closing = tokenizer.closing if tokenizer else ()
        vocabulary = config.get_text_config().vocab_size
        return cls(vocabulary, model.num_parameters(), length - len(closing), closing)


class MaskedLM(nn.Module):
    def __init__(self, model: nn.Module, closing: Tensor) -> None:
        super().__init__()
        self.model, self.closing = model, closing

    @classmethod
    def load(
        cls, checkpoint: Checkpoint, shape: MaskedShape, device: torch.device, dtype: torch.dtype
    ) -> "MaskedLM":
        from transformers import AutoModelForMaskedLM

        model = load_pretrained(AutoModelForMaskedLM, "masked LM", checkpoint, device, dtype)
        closing = torch.tensor([shape.closing], dtype=torch.long, device=device)
        return cls(model, closing)

    def forward(
        self,
        tokens: Tensor,
        positions: Rotary,
        cache: None = None,
        slots: Columns = ALL,
        mask: Tensor | None = None,
        rows: Columns = ALL,
    ) -> Tensor:
        """Logits [B, R, V] for `rows` of the `tokens` [B, T]. `mask` may hide only left padding."""
        read = torch.arange(tokens.shape[1], device=tokens.device)[rows]
        tokens = torch.cat([tokens, self.closing.expand(len(tokens), -1)], 1)
        if mask is None:
            return self._run(input_ids=tokens)[:, read]
        # These models number their positions from the first slot, so the padding goes last.
        real = F.pad(mask[:, 0, 0] == 0, (0, self.closing.shape[1]), value=True)
        order = real.argsort(dim=1, descending=True, stable=True)
        logits = self._run(
            input_ids=tokens.gather(1, order), attention_mask=real.gather(1, order).long()
        )
        return logits.take_along_dim((read - (~real).sum(1, keepdim=True))[..., None], 1)

    def logits(self, hidden: Tensor) -> Tensor:
        """Return the input: `forward` has applied the head, which cannot be called alone."""
        return hidden

    def encode_positions(self, positions: Tensor) -> Rotary:
        return Rotary.unused(positions)

    def new_cache(self, batch: int, length: int) -> Tensor:
        raise InputError("This sampler needs a key/value cache, which a masked LM lacks.")

    def _run(self, **inputs: Tensor) -> Tensor:
        logits: Tensor = self.model(**inputs, return_dict=True).logits
        return logits
