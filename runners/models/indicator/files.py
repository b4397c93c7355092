"""Reads an indicator, in the released format or in ours, and writes ours."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from runners.common.errors import InputError
from runners.models.indicator.network import Indicator, Sizes
from runners.models.selector_files import Origin, SelectorFile, selector_bytes
from runners.models.trained import Trained, identity

BUILTIN_INDICATOR = Path(__file__).parent / "builtin.safetensors"
INDICATOR = Trained(
    BUILTIN_INDICATOR,
    others=(("builtin_worksheet", BUILTIN_INDICATOR.with_stem("builtin_worksheet")),),
)

PUBLISHED_THRESHOLD = 0.89
# Stored results are found by an indicator's content, so this shipped file cannot be rewritten.
_THRESHOLDS_BY_CONTENT = {"b811d4d5b86c5beb5eac": 0.5}  # builtin_worksheet


@dataclass(frozen=True)
class IndicatorFile:
    network: Indicator
    origin: Origin | None
    threshold: float
    """The default of `indicator_threshold`: the file's own, or else the paper's."""


def own_threshold(settings: dict[str, Any]) -> float | Literal["auto"]:
    """Return the default threshold of the settings' indicator, or `auto` if it is not at hand."""
    source = settings["indicator"]
    with suppress(InputError, OSError):  # Checking it against the model says what is wrong.
        return read_indicator(INDICATOR.shipped(source) or Path(source).expanduser()).threshold
    return "auto"


def read_indicator(path: Path) -> IndicatorFile:
    """Read an indicator, unless it is unchanged since the last call.

    `path` is a file, or a folder that holds one.
    """
    file = SelectorFile.find("indicator", path)
    return _read(file, identity(file.path))


def indicator_bytes(network: Indicator, origin: Origin) -> bytes:
    return selector_bytes("indicator", network.state_dict(), origin)


def build_indicator(file: SelectorFile, tensors: dict[str, Tensor]) -> Indicator:
    with torch.device("meta"):
        network = Indicator(_sizes(file.path, tensors))
    if unknown := sorted(tensors.keys() - network.state_dict().keys()):
        raise InputError(
            f"{file} holds {unknown[0]}, which the released network lacks. "
            "use_positional_embedding and concat_proj are not implemented."
        )
    return file.load(network, tensors)


@lru_cache(maxsize=8)
def _read(file: SelectorFile, content: str) -> IndicatorFile:
    tensors, origin = file.read()
    threshold = origin.threshold if origin else None
    if threshold is None:
        threshold = _THRESHOLDS_BY_CONTENT.get(content, PUBLISHED_THRESHOLD)
    return IndicatorFile(build_indicator(file, tensors), origin, threshold)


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
