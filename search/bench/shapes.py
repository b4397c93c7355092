"""Models of published shapes with random weights, which cost the same to run as trained ones."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from runners.models.experts import ExpertShape
from runners.models.families import LLADA, Family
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
    for weight in network.parameters():
        if weight.ndim == 1:
            weight.fill_(1)
        else:
            weight.normal_(std=weight.shape[-1] ** -0.5, generator=generator)
    assert network.head is not None
    network.head[-1] = 0  # the baseline, as published, would loop for ever on predicting the mask
    return Model(inspect_model(folder), network, device, dtype)


def random_prompt(shape: Shape, length: int) -> list[int]:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(shape.vocabulary - 2, (length,), generator=generator).tolist()
