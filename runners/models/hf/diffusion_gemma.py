"""Runs transformers' DiffusionGemma: a causal encoder fills the cache, and a decoder denoises.

Shapes: B rows, T tokens fed, S slots so far with those fed, C a canvas, V the vocabulary.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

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
from runners.models.model import ModelInfo, ModelKind, special_token_ids
from runners.models.tokenizer import Tokenizer

_COPIES_OF_LOGITS = 4  # The sampler keeps the last pass's logits, and draws in float64.


@dataclass(frozen=True)
class GemmaShape:
    vocabulary: int
    parameters: int
    width: int
    layers: int
    numbers_per_token: int


class GemmaArchitecture(TransformersArchitecture):
    name = "diffusion_gemma"

    def matches(self, config: Mapping[str, Any]) -> bool:
        return config.get("model_type") == self.name

    def inspect(
        self, checkpoint: Checkpoint, config: Mapping[str, Any], tokenizer: Tokenizer | None
    ) -> ModelInfo:
        from transformers import AutoModelForImageTextToText

        model = build_empty(AutoModelForImageTextToText, checkpoint)
        saved_as = (model.config.architectures or [type(model).__name__])[0]
        if saved_as != type(model).__name__:
            raise InputError(f"it was saved as {saved_as}, not as {type(model).__name__}.")
        check_config(config, model)
        text, layers = model.config.get_text_config(), model.model.decoder.layers
        pad_id = checkpoint.read_json("generation_config.json", optional=True).get("pad_token_id")
        ends = special_token_ids("eos_token_id", checkpoint, tokenizer, text.vocab_size)
        cached = sum(2 * layer.self_attn.k_proj.out_features for layer in layers)
        return ModelInfo(
            architecture=self,
            checkpoint=checkpoint,
            shape=GemmaShape(
                text.vocab_size,
                model.num_parameters(),
                text.hidden_size,
                text.num_hidden_layers,
                numbers_per_token=cached + 64 * text.hidden_size,
            ),
            tokenizer=tokenizer,
            eos_id=ends[0],
            end_ids=frozenset(ends),
            max_length=position_limit(text),
            kind=ModelKind.UNIFORM_NOISE,
            takes_masks=False,
            can_share_passes=False,
            trained_block=model.config.canvas_length,
            pad_id=pad_id if isinstance(pad_id, int) else text.pad_token_id or 0,
            most_positions_read=_COPIES_OF_LOGITS * model.config.canvas_length,
            expert_share=text.top_k_experts / text.num_experts,
        )

    def load(self, info: ModelInfo, device: torch.device, dtype: torch.dtype) -> "DiffusionGemma":
        from transformers import DiffusionGemmaForBlockDiffusion as Published

        # On a CPU, mapped files would stay resident beside their copy in another dtype.
        mapped = device.type != "cpu"
        return DiffusionGemma(
            load_pretrained(Published, "DiffusionGemma", info.checkpoint, device, dtype, mapped)
        )


class DiffusionGemma(TransformersNetwork):
    def encode(self, tokens: Tensor, positions: Tensor, real: Tensor | None, cache: Any) -> None:
        """Add `tokens` [B, T] to the cache. `real` [B, S] is False for padding, if there is any."""
        self.model.model.encoder(tokens, attention_mask=real, position_ids=positions, cache=cache)

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        real: Tensor | None,
        cache: Any,
        previous: Tensor | None,
    ) -> Tensor:
        """Return logits [B, C, V] for a canvas, self-conditioned on `previous`.

        The cache is only read.
        """
        logits: Tensor = self.model(
            decoder_input_ids=tokens,
            decoder_position_ids=positions,
            decoder_attention_mask=real,
            cache=cache,
            self_conditioning_logits=previous,
        ).logits
        return logits

    def new_cache(self, rows: int = 1, slots: int = 0) -> Any:
        """Return an empty cache, which grows as needed."""
        from transformers import DynamicCache

        with torch.device(self.model.device):
            return DynamicCache(config=self.model.config.get_text_config())
