"""Runs transformers' DiffusionGemma: a causal encoder fills the cache, and a decoder denoises.

Shapes: B rows, T tokens fed, S slots so far with those fed, C a canvas, V the vocabulary.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from runners.common.errors import InputError
from runners.models.checkpoint import Checkpoint
from runners.models.hf.pretrained import build_empty, load_pretrained, position_limit
from runners.models.layers import Rotary

GEMMA_TYPE = "diffusion_gemma"


@dataclass(frozen=True)
class GemmaShape:
    vocabulary: int
    parameters: int
    max_length: int
    width: int
    layers: int
    canvas_length: int
    pad_id: int
    cache_width: int
    """The numbers that one token adds to the cache, at most."""
    expert_share: float

    @classmethod
    def inspect(cls, checkpoint: Checkpoint) -> "GemmaShape":
        from transformers import AutoModelForImageTextToText

        model = build_empty(AutoModelForImageTextToText, checkpoint)
        saved_as = (model.config.architectures or [type(model).__name__])[0]
        if saved_as != type(model).__name__:
            raise InputError(f"it was saved as {saved_as}, not as {type(model).__name__}.")
        config, layers = model.config.get_text_config(), model.model.decoder.layers
        pad_id = checkpoint.read_json("generation_config.json", optional=True).get("pad_token_id")
        return cls(
            config.vocab_size,
            model.num_parameters(),
            position_limit(config),
            config.hidden_size,
            config.num_hidden_layers,
            model.config.canvas_length,
            pad_id if isinstance(pad_id, int) else config.pad_token_id or 0,
            sum(2 * layer.self_attn.k_proj.out_features for layer in layers),
            config.top_k_experts / config.num_experts,
        )


class DiffusionGemma(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    @classmethod
    def load(
        cls, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype
    ) -> "DiffusionGemma":
        from transformers import DiffusionGemmaForBlockDiffusion as Published

        # On a CPU, mapped files would stay resident beside their copy in another dtype.
        mapped = device.type != "cpu"
        return cls(load_pretrained(Published, "DiffusionGemma", checkpoint, device, dtype, mapped))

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
        """Logits [B, C, V] for a canvas, self-conditioned on `previous`. The cache is only read."""
        logits: Tensor = self.model(
            decoder_input_ids=tokens,
            decoder_position_ids=positions,
            decoder_attention_mask=real,
            cache=cache,
            self_conditioning_logits=previous,
        ).logits
        return logits

    def logits(self, hidden: Tensor) -> Tensor:
        """Return the input: `forward` has applied the head."""
        return hidden

    def encode_positions(self, positions: Tensor) -> Rotary:
        return Rotary.unused(positions)

    def new_cache(self, batch: int = 1, length: int = 0) -> Any:
        """An empty cache, which grows as needed."""
        from transformers import DynamicCache

        with torch.device(self.model.device):
            return DynamicCache(config=self.model.config.get_text_config())
