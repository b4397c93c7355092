"""The files of the small networks that select tokens for one model: indicators and policies."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import BaseModel, ValidationError
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from runners.common.errors import InputError
from runners.common.options import Fraction

FORMAT_VERSION = 1
Module = TypeVar("Module", bound=nn.Module)


class Origin(BaseModel):
    """What our files say of themselves. The released indicator holds only tensors."""

    format_version: int = FORMAT_VERSION
    model: str
    fingerprint: list[float]
    training: dict[str, Any]
    threshold: Fraction | None = None
    """For an indicator, the default of `indicator_threshold`."""


@dataclass(frozen=True)
class SelectorFile:
    kind: str
    """`indicator` or `policy`."""
    path: Path

    @classmethod
    def find(cls, kind: str, path: Path) -> "SelectorFile":
        """`path` is a file, or a folder that holds one."""
        if not path.is_dir():
            return cls(kind, path)
        files = sorted([*path.glob("*.safetensors"), *path.glob("*.pth")])
        if len(files) != 1:
            found = ", ".join(file.name for file in files) or "no .safetensors or .pth file"
            raise InputError(f"{path} holds {found}. Name the {kind}'s file.")
        return cls(kind, files[0])

    def __str__(self) -> str:
        return f"{self.kind.capitalize()} {self.path}"

    def read(self) -> tuple[dict[str, Tensor], Origin | None]:
        tensors, metadata = self._content()
        text = metadata.get(_key(self.kind))
        return tensors, None if text is None else self._origin(text)

    def load(self, network: Module, tensors: Mapping[str, Tensor]) -> Module:
        """Give `network`, which may be on the meta device, its weights in float32."""
        copies = {}
        for name, wanted in network.state_dict().items():
            if name not in tensors or tensors[name].shape != wanted.shape:
                raise InputError(f"{self} needs a tensor {name} of shape {list(wanted.shape)}.")
            if not tensors[name].isfinite().all():
                raise InputError(f"{self} has values in {name} that are not finite.")
            copies[name] = tensors[name].to(torch.float32, copy=True)
        network.load_state_dict(copies, assign=True)
        return network.requires_grad_(False).eval()

    def _content(self) -> tuple[dict[str, Tensor], dict[str, str]]:
        with self.path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        try:
            if is_safetensors:
                with safe_open(self.path, framework="pt") as opened:
                    names = opened.keys()
                    return {n: opened.get_tensor(n) for n in names}, opened.metadata() or {}
            content = torch.load(self.path, map_location="cpu", weights_only=True)
        except Exception as error:  # unpickling a damaged file can raise anything
            raise InputError(
                f"Cannot read {self.kind} {self.path}: it is damaged, or holds more than weights "
                f"({type(error).__name__})."
            ) from error
        if isinstance(content, dict) and all(isinstance(t, Tensor) for t in content.values()):
            return {str(name): tensor for name, tensor in content.items()}, {}
        raise InputError(f"{self} is not a bare state dict of tensors.")

    def _origin(self, text: str) -> Origin:
        try:
            if (version := json.loads(text)["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{self} has format {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade dllm-search."
                )
            return Origin.model_validate_json(text)
        except (json.JSONDecodeError, KeyError, TypeError, ValidationError):
            raise InputError(f"{self} has a damaged description.") from None


def selector_bytes(kind: str, tensors: Mapping[str, Tensor], origin: Origin) -> bytes:
    stored = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    return save(stored, {_key(kind): origin.model_dump_json()})


def _key(kind: str) -> str:
    return f"dllm_search_{kind}"
