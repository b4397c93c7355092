"""Reads an indicator, in the released format or in ours, and writes ours."""

import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from runners.common.errors import InputError
from runners.models.indicator.network import Indicator, Sizes
from runners.models.trained import identity

BUILTIN_INDICATOR = Path(__file__).parent / "builtin.safetensors"
FORMAT_VERSION = 1
_KEY = "dllm_search_indicator"


class Origin(BaseModel):
    """What our files say of themselves. The released file holds only tensors."""

    format_version: int = FORMAT_VERSION
    model: str
    fingerprint: list[float]
    training: dict[str, Any]


@dataclass(frozen=True)
class IndicatorFile:
    network: Indicator
    origin: Origin | None


def read_indicator(path: Path) -> IndicatorFile:
    """Read an indicator, unless it is unchanged since the last call.

    `path` is a file, or a folder that holds one.
    """
    file = _only_file(path) if path.is_dir() else path
    return _read(file, identity(file))


def indicator_bytes(network: Indicator, origin: Origin) -> bytes:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    return save(tensors, {_KEY: origin.model_dump_json()})


def _only_file(folder: Path) -> Path:
    files = sorted([*folder.glob("*.safetensors"), *folder.glob("*.pth")])
    if len(files) != 1:
        found = ", ".join(file.name for file in files) or "no .safetensors or .pth file"
        raise InputError(f"{folder} holds {found}. Name the indicator's file.")
    return files[0]


@lru_cache(maxsize=8)
def _read(path: Path, content: str) -> IndicatorFile:
    tensors, metadata = _tensors(path)
    origin = _origin(path, metadata[_KEY]) if _KEY in metadata else None
    with torch.device("meta"):
        network = Indicator(_sizes(path, tensors))
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    if unknown := sorted(tensors.keys() - shapes.keys()):
        raise InputError(
            f"Indicator {path} holds {unknown[0]}, which the released network lacks. "
            "use_positional_embedding and concat_proj are not implemented."
        )
    for name, shape in shapes.items():
        if name not in tensors or tensors[name].shape != shape:
            raise InputError(f"Indicator {path} needs a tensor {name} of shape {list(shape)}.")
        if not tensors[name].isfinite().all():
            raise InputError(f"Indicator {path} has values in {name} that are not finite.")
    copies = {name: tensor.to(torch.float32, copy=True) for name, tensor in tensors.items()}
    network.load_state_dict(copies, assign=True)
    return IndicatorFile(network.requires_grad_(False).eval(), origin)


def _tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        if is_safetensors:
            with safe_open(path, framework="pt") as opened:
                names = opened.keys()
                return {name: opened.get_tensor(name) for name in names}, opened.metadata() or {}
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # unpickling a damaged file can raise anything
        raise InputError(
            f"Cannot read indicator {path}: it is damaged, or holds more than weights "
            f"({type(error).__name__})."
        ) from error
    if not isinstance(content, dict) or not all(isinstance(t, Tensor) for t in content.values()):
        raise InputError(f"Indicator {path} is not a bare state dict of tensors.")
    return {str(name): tensor for name, tensor in content.items()}, {}


def _origin(path: Path, text: str) -> Origin:
    try:
        if (version := json.loads(text)["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"Indicator {path} has format {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade dllm-search."
            )
        return Origin.model_validate_json(text)
    except (json.JSONDecodeError, KeyError, TypeError, ValidationError):
        raise InputError(f"Indicator {path} has a damaged description.") from None


def _sizes(path: Path, tensors: dict[str, Tensor]) -> Sizes:
    def shape(layer: str) -> torch.Size:
        weight = tensors.get(f"{layer}.weight")
        if weight is None or weight.ndim != 2 or not weight.numel():
            raise InputError(f"{path} is not an indicator: it has no matrix {layer}.weight.")
        return weight.shape

    (width, hidden), embedding = shape("hidden_states_proj"), shape("token_emb_proj")[1]
    extra = shape("extra_token_proj")[1] if "extra_token_proj.weight" in tensors else 0
    blocks = {name.split(".")[1] for name in tensors if name.startswith("backbone.")}
    probabilities = shape("logits_proj")[1]
    return Sizes(width, len(blocks), hidden, embedding, probabilities, 1 + extra // embedding)
