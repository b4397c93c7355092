"""What the config.json of every drafter has in common."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError

from runners.common.errors import InputError
from runners.models.family import with_plain_rope
from runners.models.layers import LayerShape

T = TypeVar("T")
CONFIG, WEIGHTS = "config.json", "model.safetensors"
ASSUMED = {
    "attention_bias": False,
    "hidden_act": "silu",
    "mlp_bias": False,
    "rope_type": "default",
    "quantization_config": None,
}
"""Any other value would change the network."""


class DrafterConfig(BaseModel):
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    rms_norm_eps: PositiveFloat = 1e-6
    vocab_size: PositiveInt


def is_speculators_format(config: Mapping[str, Any]) -> bool:
    return bool({"speculators_config", "speculators_model_type"} & config.keys())


def drafter_kind(config: Mapping[str, Any]) -> str | None:
    """Return the sampler that a config is a drafter for, if it is a drafter's."""
    if "DFlash" in str(config.get("architectures")):
        return "dflash"
    is_eagle = "draft_vocab_size" in config or "Eagle3" in str(config.get("architectures"))
    return "eagle3" if is_eagle else None


def read_config(folder: Path, kind: str, parse: Callable[[dict[str, Any]], T]) -> T:
    """Parse the config of a drafter for the sampler `kind`. Any error names the file."""
    if not folder.is_dir():
        raise InputError(f"Drafter {folder} is a file. Give the folder that holds {CONFIG}.")
    if not (folder / CONFIG).is_file():
        raise InputError(f"Drafter {folder} has no {CONFIG}.")
    try:
        given = json.loads((folder / CONFIG).read_text(encoding="utf-8-sig"))
        if not isinstance(given, dict):
            raise InputError("it does not hold a JSON object.")
        if is_speculators_format(given):
            raise InputError("it is in the speculators format, which is not implemented.")
        if (found := drafter_kind(given)) not in (kind, None):
            raise InputError(f"it is a drafter for the sampler {found}, not for {kind}.")
        return parse(with_plain_rope(given))
    except ValidationError as error:
        first = error.errors()[0]
        reason = f"{first['loc'][0]}: {first['msg']}."
    except (OSError, ValueError) as error:
        reason = str(error)
    raise InputError(f"Cannot use {folder / CONFIG} as a drafter's: {reason}")


def check_assumed(given: Mapping[str, Any], assumed: Mapping[str, Any]) -> None:
    for key, value in assumed.items():
        if given.get(key) not in (None, value):
            found, known = json.dumps(given[key], ensure_ascii=False), json.dumps(value)
            raise InputError(f"it sets {key} to {found}, and only {known} is implemented.")


def write_config(folder: Path, layer: LayerShape, own: Mapping[str, Any]) -> None:
    config = {
        "attention_bias": False,
        "hidden_act": "silu",
        "tie_word_embeddings": False,
        "hidden_size": layer.width,
        "intermediate_size": layer.mlp_width,
        "num_attention_heads": layer.heads,
        "num_key_value_heads": layer.kv_heads,
        "head_dim": layer.head_size,
        "rms_norm_eps": layer.norm_eps,
        **own,
    }
    (folder / CONFIG).write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
