"""Lets a module that is already in memory stand where a model's path does."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn
from xxhash import xxh3_128

from runners.common.digests import digest
from runners.common.errors import InputError
from runners.common.versions import code_version
from runners.models.checkpoint import VOCABULARY_FILES, Checkpoint
from runners.models.custom.registry import NETWORKS, NetworkLoader
from runners.models.tokenizer import Tokenizer

LOADED_MODULE = "loaded_module"


@contextmanager
def as_model_section(module: nn.Module, given: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the keys of a space's `model` that give `module`, for as long as the block runs.

    `given` holds the user's other keys, and `tokenizer`: a tokenizer, a folder or a hub id.
    """
    given = {key: value for key, value in given.items() if value is not None and value != "auto"}
    if taken := sorted(given.keys() & {"network", "revision"}):
        raise InputError(f"A module is already loaded, so it takes no {taken[0]}.")
    own = {"device": "cpu", "dtype": "float32"}
    if (
        weight := next((w for w in module.parameters() if w.is_floating_point()), None)
    ) is not None:
        own = {"device": weight.device.type, "dtype": str(weight.dtype).removeprefix("torch.")}
    with TemporaryDirectory(prefix="dllm-") as scratch, NETWORKS.restored():
        folder = Path(scratch, type(module).__name__)
        folder.mkdir()
        _describe(module, given.pop("tokenizer", None), folder)
        loader = NetworkLoader(lambda *_: module, lambda: _version(module), is_local=True)
        NETWORKS.add(LOADED_MODULE, loader, __name__)
        modes = {part: part.training for part in module.modules()}
        try:
            yield own | given | {"path": str(folder), "network": LOADED_MODULE}
        finally:
            for part, mode in modes.items():
                part.training = mode


def _describe(module: nn.Module, tokenizer: Any, folder: Path) -> None:
    """Write the module's config and its tokenizer. By default that is from where it was loaded."""
    config = getattr(module, "config", None)
    values = json.loads(config.to_json_string()) if config and hasattr(config, "to_dict") else {}
    source = tokenizer or getattr(module, "name_or_path", None)
    if isinstance(source, str | Path) and source:
        checkpoint = Checkpoint.find(source)
        found = Tokenizer.load(checkpoint, "AutoTokenizer")
        if tokenizer and not found:
            raise InputError(f"'{source}' has none of {', '.join(VOCABULARY_FILES)}.")
        tokenizer = found and found.backend
        theirs = checkpoint.read_json("config.json", optional=True)
        values = values or {key: ids for key, ids in theirs.items() if key.endswith("_token_id")}
    if tokenizer:
        if not hasattr(tokenizer, "save_pretrained"):
            raise InputError("tokenizer must be one of transformers', a folder or a hub id.")
        tokenizer.save_pretrained(folder)
    elif not values:
        raise InputError("A module with no config needs a tokenizer. Give it as `tokenizer`.")
    if (generation := getattr(module, "generation_config", None)) is not None:
        ends = {"eos_token_id": getattr(generation, "eos_token_id", None)}
        (folder / "generation_config.json").write_text(json.dumps(ends))
    (folder / "config.json").write_text(json.dumps(values, sort_keys=True))


def _version(module: nn.Module) -> str:
    """Digest a module's weights, its classes' code and the plain values that its parts hold."""
    weights = xxh3_128()
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        weights.update(name.encode())
        weights.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    classes = {kind for part in module.modules() for kind in type(part).__mro__}
    own = [k for k in classes if k.__module__.split(".")[0] not in ("torch", "builtins")]
    values = [
        [name, value]
        for part in module.modules()
        for name, value in vars(part).items()
        if isinstance(value, int | float | str) and name != "training" and name[0] != "_"
    ]
    return digest([weights.hexdigest(), sorted(code_version(kind, 1) for kind in own), values])
