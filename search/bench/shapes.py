"""Models of published shapes with random weights, which cost the same to run as trained ones."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from runners.common.model_options import ModelOptions
from runners.models.checkpoint import Checkpoint
from runners.models.experts import ExpertShape
from runners.models.families import LLADA
from runners.models.family import Family
from runners.models.loading import inspect_model
from runners.models.model import Model
from runners.models.transformer import Shape, empty_network

LLADA_8B = Shape(
    width=4096,
    layers=32,
    heads=32,
    kv_heads=32,
    mlp_width=12_288,
    vocabulary=126_464,
    rope_theta=500_000.0,
    norm_eps=1e-5,
)
SDAR_4B = Shape(
    width=2560,
    layers=36,
    heads=32,
    kv_heads=8,
    mlp_width=9728,
    vocabulary=151_936,
    rope_theta=1e6,
    norm_eps=1e-6,
    qk_norm=True,
    own_head_size=128,
)
QWEN3_8B = replace(SDAR_4B, width=4096, mlp_width=12_288)
A2D_0_6B = replace(SDAR_4B, width=1024, layers=28, heads=16, mlp_width=3072, tied_head=True)
FAST_DLLM_V2_7B = Shape(
    width=3584,
    layers=28,
    heads=28,
    kv_heads=4,
    mlp_width=18_944,
    vocabulary=152_064,
    rope_theta=1e6,
    norm_eps=1e-6,
    qkv_bias=True,
    own_head_size=128,
)
LLADA2_MINI = Shape(
    width=2048,
    layers=20,
    heads=16,
    kv_heads=4,
    mlp_width=5120,
    vocabulary=157_184,
    rope_theta=6e5,
    norm_eps=1e-6,
    qk_norm=True,
    own_head_size=128,
    rotary_share=0.5,
    experts=ExpertShape(
        count=256,
        per_token=8,
        groups=8,
        groups_kept=4,
        scale=2.5,
        width=512,
        shared=1,
        dense_layers=1,
    ),
)


def eighth_of(shape: Shape) -> Shape:
    """Return an eighth of each width and of the vocabulary.

    The layers, heads' size and experts stay.
    """
    widths = ("width", "heads", "kv_heads", "mlp_width", "vocabulary")
    narrow: dict[str, Any] = {name: max(getattr(shape, name) // 8, 1) for name in widths}
    experts = shape.experts and replace(shape.experts, width=shape.experts.width // 8)
    return replace(shape, **narrow, experts=experts)


EIGHTH = eighth_of(LLADA_8B)


@torch.no_grad()
def random_model(
    shape: Shape, folder: Path, device: torch.device, dtype: torch.dtype, family: Family = LLADA
) -> Model:
    """Build a model with random weights. Only its config is written to `folder`."""
    config = {
        "model_type": family.name,
        **{key: getattr(shape, field) for field, key in family.shape_keys.items()},
        **{key: getattr(shape.experts, field) for field, key in family.expert_keys.items()},
        family.max_length_key: 4096,
        "mask_token_id": shape.vocabulary - 1,
        "eos_token_id": shape.vocabulary - 2,
    }
    (folder / "config.json").write_text(json.dumps(config))
    network, generator = empty_network(shape, device, dtype), torch.Generator(device).manual_seed(0)
    for name, weight in network.named_parameters():
        if name.endswith(".bias"):
            weight.zero_()
        elif weight.ndim == 1:
            weight.fill_(1)
        else:
            weight.normal_(std=weight.shape[-1] ** -0.5, generator=generator)
    # The baselines, as published, would loop for ever on predicting the mask.
    if network.head is not None:
        network.head[-1] = 0
    else:  # the mask's logit becomes its input's tiny share of the final state
        network.embedding[-1] *= 1e-3
    return Model(inspect_model(random_checkpoint(folder, family)), network, device, dtype)


def random_checkpoint(folder: Path, family: Family) -> Checkpoint:
    """Find a random model's files. A family that has a choice of attention is block-causal."""
    options = ModelOptions(attention="block" if family.attention_by_name else None)
    return Checkpoint.find(folder, options=options)


def random_prompt(shape: Shape, length: int) -> list[int]:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(shape.vocabulary - 2, (length,), generator=generator).tolist()
