"""Models of LLaDA's shape with random weights, which cost the same to run as trained ones."""

import json
from dataclasses import replace
from pathlib import Path

import torch

from runners.models.families import LLADA
from runners.models.model import Model, inspect_model
from runners.models.network import Shape
from runners.models.weights import empty_network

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
EIGHTH = replace(LLADA_8B, width=512, heads=4, kv_heads=4, mlp_width=1536, vocabulary=15_808)


@torch.no_grad()
def random_model(shape: Shape, folder: Path, device: torch.device, dtype: torch.dtype) -> Model:
    """Build a model with random weights. Only its config is written to `folder`."""
    config = {
        "model_type": LLADA.model_type,
        **{key: getattr(shape, field) for field, key in LLADA.shape_keys.items()},
        LLADA.max_length_key: 4096,
        "mask_token_id": shape.vocabulary - 1,
        "eos_token_id": shape.vocabulary - 2,
    }
    (folder / "config.json").write_text(json.dumps(config))
    network, generator = empty_network(shape, device, dtype), torch.Generator(device).manual_seed(0)
    for weight in network.parameters():
        if weight.ndim == 1:
            weight.fill_(1)
        else:
            weight.normal_(std=weight.shape[1] ** -0.5, generator=generator)
    assert network.head is not None
    network.head[-1] = 0  # the baseline, as published, would loop for ever on predicting the mask
    return Model(inspect_model(folder), network, device, dtype)


def random_prompt(shape: Shape, length: int) -> list[int]:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(shape.vocabulary - 2, (length,), generator=generator).tolist()
