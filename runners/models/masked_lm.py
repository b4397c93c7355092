"""Runs a transformers masked language model behind the same calls as our own network."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from runners.errors import InputError
from runners.models.checkpoint import Checkpoint
from runners.models.network import ALL, Columns, Rotary
from runners.models.text import Tokenizer, quiet_transformers

_NO_LIMIT = 10**9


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
        from transformers import AutoConfig, AutoModelForMaskedLM

        try:
            with quiet_transformers(), torch.device("meta"):
                config = AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
                model = AutoModelForMaskedLM.from_config(config, trust_remote_code=False)
        except Exception as error:  # each architecture checks its config in its own way
            raise InputError(f"transformers cannot build it: {error}") from None
        for flag in ("is_decoder", "is_encoder_decoder", "causal"):
            if getattr(config, flag, False):
                raise InputError(f"config.json sets {flag}, so it is not a bidirectional encoder.")
        length = getattr(config, "max_position_embeddings", None) or _NO_LIMIT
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

        checkpoint.weight_files()  # fetches them, or says which is missing
        try:
            with quiet_transformers():
                model, report = AutoModelForMaskedLM.from_pretrained(
                    checkpoint.folder,
                    dtype=dtype,
                    use_safetensors=True,
                    trust_remote_code=False,
                    ignore_mismatched_sizes=True,  # so that the report names them
                    output_loading_info=True,
                )
        except Exception as error:  # from safetensors, torch or the architecture
            raise InputError(f"Cannot load the weights of '{checkpoint.source}': {error}") from None
        # transformers fills these at random, as for a checkpoint saved without its head.
        unfilled = sorted({*report["missing_keys"], *(m[0] for m in report["mismatched_keys"])})
        if unfilled:
            raise InputError(
                f"Model '{checkpoint.source}' lacks {len(unfilled)} of the tensors that its config "
                f"implies for a masked LM, or has them in other shapes, among them {unfilled[0]}."
            )
        closing = torch.tensor([shape.closing], dtype=torch.long, device=device)
        return cls(model.to(device).requires_grad_(False).eval(), closing)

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
        """Architectures share no way to call the head alone, so `forward` has applied it."""
        return hidden

    def encode_positions(self, positions: Tensor) -> Rotary:
        """Empty tables: the model encodes positions itself."""
        empty = positions.new_empty(*positions.shape, 1, 0)
        return Rotary(empty, empty)

    def new_cache(self, batch: int, length: int) -> Tensor:
        raise InputError("This sampler needs a key/value cache, which a masked LM lacks.")

    def _run(self, **inputs: Tensor) -> Tensor:
        logits: Tensor = self.model(**inputs, return_dict=True).logits
        return logits
