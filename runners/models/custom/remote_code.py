"""Imports and builds the model that a checkpoint's `auto_map` names. Only trust leads here."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

import torch

from runners.common.digests import digest
from runners.common.errors import InputError
from runners.models.checkpoint import Checkpoint
from runners.models.hf.pretrained import check_all_used, load_pretrained
from runners.models.lora import merge_adapter
from runners.models.tokenizer import quiet_transformers
from runners.models.weights import open_weights, unwrapped

_AUTO_CLASSES = ("AutoModelForMaskedLM", "AutoModelForCausalLM", "AutoModel")


def model_reference(config: Mapping[str, Any]) -> str | None:
    """Return the `module.Class` that `auto_map` gives for a language model, if it gives one."""
    given = config.get("auto_map")
    found = [str(given[key]) for key in _AUTO_CLASSES if isinstance(given, dict) and key in given]
    saved = [name for name in found if name.split(".")[-1] in (config.get("architectures") or ())]
    return next(iter(saved + found), None)


def has_code(checkpoint: Checkpoint, reference: str) -> bool:
    folder, name = checkpoint.locate_code(reference)
    return (folder / f"{name.rpartition('.')[0].replace('.', '/')}.py").is_file()


def import_class(checkpoint: Checkpoint, reference: str) -> Any:
    """Import the folder as a package. Its name changes with its code, so no edit is missed."""
    folder, name = checkpoint.locate_code(reference)
    module, _, attribute = name.rpartition(".")
    if not has_code(checkpoint, reference):
        raise InputError(f"its auto_map names {reference}, but it has no file {module}.py.")
    package = f"_dllm_search_code_{digest([str(folder.resolve()), checkpoint.code_identity()])}"
    if package not in sys.modules:
        spec = ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(folder.resolve())]
        sys.modules[package] = module_from_spec(spec)
    # Python's bytecode cache would miss an edit that is made within a second and keeps the size.
    earlier, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        return getattr(import_module(f"{package}.{module}"), attribute)
    finally:
        sys.dont_write_bytecode = earlier


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    """Return the tokenizer that the checkpoint's own code defines, or None if it defines none."""
    given = checkpoint.read_json("tokenizer_config.json", optional=True).get("auto_map") or {}
    named = given.get("AutoTokenizer") if isinstance(given, dict) else given
    references = [named] if isinstance(named, str) else [name for name in named or () if name]
    if not references:
        return None
    with quiet_transformers():
        kind = import_class(checkpoint, references[-1])  # The fast one comes last.
        return kind.from_pretrained(checkpoint.folder_with("tokenizer_config.json"))


def build(checkpoint: Checkpoint, dtype: torch.dtype = torch.float32) -> Any:
    """Build the model on the CPU. Its weights are never touched, so they take no memory yet.

    transformers builds on `meta`, which leaves garbage in the buffers that a constructor computes
    and the checkpoint does not hold, such as rotary frequencies.
    """
    from transformers import AutoConfig
    from transformers.initialization import no_init_weights

    given = checkpoint.read_json("config.json")
    with quiet_transformers():
        kind = import_class(checkpoint, model_reference(given) or "")
        if own := given["auto_map"].get("AutoConfig"):
            config_class = import_class(checkpoint, own)
        else:
            config_class = getattr(kind, "config_class", None) or AutoConfig
        folder = checkpoint.folder_with("config.json")
        config = config_class.from_pretrained(folder, trust_remote_code=False)
        with no_init_weights(), _default_dtype(dtype), torch.device("cpu"):
            model = kind(config)
        if hasattr(model, "all_tied_weights_keys"):  # It has called post_init.
            model.tie_weights()
    return model


@torch.no_grad()
def load(checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> Any:
    model = build(checkpoint, dtype)
    targets, filled, unused = model.state_dict(keep_vars=True), dict[int, str](), []
    for path in checkpoint.weight_files():
        with open_weights(path) as file:
            for stored in file.keys():  # noqa: SIM118 (the file is not iterable)
                if (target := targets.get(name := unwrapped(stored))) is None:
                    unused.append(name)
                    continue
                if (tensor := file.get_tensor(stored)).shape != target.shape:
                    raise InputError(
                        f"{name} in {path} has shape {list(tensor.shape)}, but its code makes it "
                        f"{list(target.shape)}."
                    )
                if id(target) in filled and not target.equal(tensor.to(target)):
                    raise InputError(f"it ties {name} to {filled[id(target)]}, but the two differ.")
                filled[id(target.copy_(tensor))] = name
    if all(id(target) in filled for target in targets.values()):
        check_all_used(model, unused)
        model = model.to(device).requires_grad_(False).eval()
        merge_adapter(checkpoint, dict(model.named_parameters(remove_duplicate=False)))
        return model
    # transformers renames some tensors as it saves them, and only it can undo that.
    computed = {name: buffer for name, buffer in model.named_buffers() if name not in targets}
    kind, config = type(model), model.config
    del model, targets
    model = load_pretrained(kind, kind.__name__, checkpoint, device, dtype, config=config)
    for name, buffer in computed.items():
        model.get_buffer(name).copy_(buffer)
    return model


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    earlier = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(earlier)
