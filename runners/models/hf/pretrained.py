"""Builds and loads the models that transformers runs, with none of a checkpoint's own code."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from runners.common.errors import InputError
from runners.models.checkpoint import Checkpoint
from runners.models.lora import merge_adapter
from runners.models.model import Architecture, ModelInfo, Network
from runners.models.tokenizer import quiet_transformers
from runners.models.weights import has_wrapped_names, open_weights, read_all

NO_LIMIT = 10**9


class TransformersArchitecture(Architecture):
    """An architecture whose network is one of transformers' models."""

    def check_weights(self, info: ModelInfo) -> None:
        for path in info.checkpoint.weight_files():  # Only transformers knows what they must hold.
            with open_weights(path):
                pass


class TransformersNetwork(Network):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    @property
    def input_embedding(self) -> Tensor:
        table: Tensor = self.model.get_input_embeddings().weight
        return table


def build_empty(auto_class: Any, checkpoint: Checkpoint) -> Any:
    """Build the model without its weights."""
    from transformers import AutoConfig

    try:
        with quiet_transformers(), torch.device("meta"):
            config = AutoConfig.from_pretrained(
                checkpoint.folder_with("config.json"), trust_remote_code=False
            )
            return auto_class.from_config(config, trust_remote_code=False)
    except Exception as error:  # each architecture checks its config in its own way
        raise InputError(f"transformers cannot build it: {error}") from None


def position_limit(config: Any) -> int:
    return getattr(config, "max_position_embeddings", None) or NO_LIMIT


def load_pretrained(
    auto_class: Any,
    kind: str,
    checkpoint: Checkpoint,
    device: torch.device,
    dtype: torch.dtype,
    mapped: bool = True,
    config: Any = None,
) -> Any:
    """Load the model. Unless its files are `mapped`, they are read here, a tensor at a time."""
    from transformers import AutoConfig

    checkpoint.fetch()
    if mapped and has_wrapped_names(checkpoint.weight_files()):
        # Only a model's own class takes tensors that were read and renamed here.
        auto_class = auto_class if config else type(build_empty(auto_class, checkpoint))
        mapped = False
    try:
        with quiet_transformers(), _without_adapter(checkpoint) as folder:
            given: dict[str, Any] = {"config": config} if config else {}
            if not mapped:
                given["config"] = config or AutoConfig.from_pretrained(
                    folder, trust_remote_code=False
                )
                given["state_dict"] = read_all(checkpoint.weight_files(), dtype)
            model, report = auto_class.from_pretrained(
                folder if mapped else None,
                **given,
                dtype=dtype,
                use_safetensors=True,
                trust_remote_code=False,
                use_kernels=False,  # they are code from the hub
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
            f"implies for a {kind}, or has them in other shapes, among them {unfilled[0]}."
        )
    try:
        check_all_used(model, report["unexpected_keys"])
    except InputError as error:
        raise InputError(f"Model '{checkpoint.source}': {error}") from None
    model = model.to(device).requires_grad_(False).eval()
    merge_adapter(checkpoint, dict(model.named_parameters(remove_duplicate=False)))
    return model


def check_all_used(model: Any, unused: Iterable[str]) -> None:
    """Refuse stored weights that belong in the model's layers, and that it has no place for.

    Others are harmless, such as the head for another task or an old release's buffers.
    """
    parts = dict(model.named_modules())
    stacks = {name for name, part in parts.items() if isinstance(part, torch.nn.ModuleList)}
    has_draft_layers = getattr(model.config, "num_nextn_predict_layers", 0)
    for name in sorted(unused):
        layer, (owner, _, role) = re.match(r"(.+?)\.\d+(?=\.)", name), name.rpartition(".")
        if not layer or layer[1] not in stacks or (has_draft_layers and layer[0] not in parts):
            continue
        if role == "weight" or (role == "bias" and hasattr(parts.get(owner), "weight")):
            raise InputError(
                f"its weights hold {name}, which {type(model).__name__} would leave out under "
                "this config.json."
            )


@contextmanager
def _without_adapter(checkpoint: Checkpoint) -> Iterator[Path]:
    """Yield a folder of the base weights alone, or transformers with PEFT would add the adapter."""
    if not checkpoint.has_adapter:
        yield checkpoint.folder
        return
    folder = (checkpoint.base or checkpoint).folder
    paths = {path.name: path for path in folder.iterdir() if not path.name.startswith("adapter_")}
    paths["config.json"] = checkpoint.folder_with("config.json") / "config.json"
    with TemporaryDirectory() as scratch:
        for name, path in paths.items():
            Path(scratch, name).symlink_to(path.resolve())
        yield Path(scratch)
