"""Moves weights between files and the network."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from runners.common.errors import InputError

_WRAPPERS = re.compile(
    r"^(?:module\.|_orig_mod\.)+|\b_(?:orig_mod|(?:fsdp|checkpoint)_wrapped_module)\."
)


@contextmanager
def open_weights(path: Path) -> Iterator[Any]:
    """Open a safetensors file, and report any damage as bad input."""
    try:
        # A memory map would keep the whole file resident beside the network.
        with torch.device("cpu"), safe_open(path, framework="pt", backend="pread") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is damaged or incomplete: {error}") from None


def unwrapped(name: str) -> str:
    """Return a tensor's name without the prefixes that torch.compile, DDP and FSDP add."""
    return _WRAPPERS.sub("", name)


def has_wrapped_names(files: Sequence[Path]) -> bool:
    with open_weights(files[0]) as file:
        return any(name != unwrapped(name) for name in file.keys())  # noqa: SIM118


@torch.no_grad()
def read_tensors(
    targets: Mapping[str, Tensor], files: Sequence[Path], tied: Mapping[str, str] | None = None
) -> None:
    """Fill `targets` one at a time. On `meta`, only the files' names and shapes are checked.

    `tied` maps a tensor's second name to its first. The files may hold either, or two equal copies.
    """
    unfilled, tied = dict(targets), tied or {}
    for path in files:
        with open_weights(path) as file:
            for stored in file.keys():  # noqa: SIM118 (the file is not iterable)
                name, shape = unwrapped(stored), file.get_slice(stored).get_shape()
                name = tied.get(name, name)
                is_copy = name in tied.values() and name not in unfilled
                target = _take(dict(targets) if is_copy else unfilled, name, shape, path)
                if target.is_meta:
                    continue
                if not is_copy:
                    target.copy_(file.get_tensor(stored))
                elif not target.equal(file.get_tensor(stored).to(target)):
                    raise InputError(
                        f"config.json ties the head to {name}, but {path.parent} stores the two "
                        "with different values. If the head was trained apart, untie it there."
                    )
    _check_filled(unfilled, files[0])


def check_tensors(
    targets: Mapping[str, Tensor], shapes: Mapping[str, Sequence[int]], path: Path
) -> None:
    """Refuse a file whose tensors, of these `shapes`, are not exactly the `targets`."""
    unfilled = dict(targets)
    for name, shape in shapes.items():
        _take(unfilled, name, list(shape), path)
    _check_filled(unfilled, path)


def _take(unfilled: dict[str, Tensor], name: str, stored: list[int], path: Path) -> Tensor:
    if name not in unfilled:
        raise InputError(f"{path} holds {name}, which config.json does not imply.")
    if stored != (implied := list(unfilled[name].shape)):
        raise InputError(f"{name} in {path} has shape {stored}, but config.json implies {implied}.")
    return unfilled.pop(name)


def _check_filled(unfilled: Mapping[str, Tensor], path: Path) -> None:
    if unfilled:
        first = next(iter(unfilled))
        raise InputError(f"{path.parent} lacks {len(unfilled)} tensors, among them {first}.")


def read_pickled(path: Path) -> dict[str, Tensor]:
    """Return the tensors that `torch.save` wrote. No code in the file is run."""
    try:
        stored = torch.load(path, "cpu", weights_only=True)
    except Exception:  # unpickling a damaged file can raise anything
        stored = None
    if not isinstance(stored, dict) or not all(isinstance(t, Tensor) for t in stored.values()):
        raise InputError(
            f"{path} is damaged, or holds more than named tensors. It is read as weights only."
        )
    return {unwrapped(name): tensor for name, tensor in stored.items()}


def read_all(files: Sequence[Path], dtype: torch.dtype | None = None) -> dict[str, Tensor]:
    """Return every tensor in `files`, on the CPU, with the floating-point ones in `dtype`."""
    tensors = {}
    for path in files:
        with open_weights(path) as file:
            for name in file.keys():  # noqa: SIM118
                tensors[unwrapped(name)] = _cast(file.get_tensor(name), dtype)
    return tensors


def _cast(tensor: Tensor, dtype: torch.dtype | None) -> Tensor:
    return tensor.to(dtype) if dtype and tensor.is_floating_point() else tensor


def write_tensors(
    tensors: Mapping[str, Tensor], path: Path, dtype: torch.dtype | None = None
) -> None:
    copies = {
        n: _cast(view.detach().cpu(), dtype).contiguous().clone() for n, view in tensors.items()
    }
    path.write_bytes(save(copies, {"format": "pt"}))  # `save_file` makes it unreadable to others
