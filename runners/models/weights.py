"""Moves weights between safetensors files and the network."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from runners.errors import InputError
from runners.models.families import Family
from runners.models.network import Network, Shape


def empty_network(shape: Shape, device: torch.device, dtype: torch.dtype) -> Network:
    with torch.device("meta"):
        network = Network(shape).to(dtype)
    if device.type == "cpu" and dtype == torch.float32:
        for linear in network.modules():
            if isinstance(linear, torch.nn.Linear):  # laid out [in, out], CPU products are faster
                linear.weight.data = linear.weight.T.contiguous().T
    return network.to_empty(device=device).requires_grad_(False).eval()


@torch.no_grad()
def load_network(
    family: Family, shape: Shape, files: list[Path], device: torch.device, dtype: torch.dtype
) -> Network:
    """Allocate the network once, on its device, and fill it one tensor at a time."""
    network = empty_network(shape, device, dtype)
    unfilled = dict(family.tensors(network))
    for path in files:
        try:
            # A memory map would keep the whole file resident beside the network.
            with safe_open(path, framework="pt", backend="pread") as file:
                for name in file.keys():  # noqa: SIM118 (the file is not iterable)
                    if name not in unfilled:
                        raise InputError(f"{path} holds {name}, which config.json does not imply.")
                    _fill(unfilled.pop(name), file.get_tensor(name), f"{name} in {path}")
        except SafetensorError as error:
            raise InputError(f"{path} is damaged or incomplete: {error}") from None
    if unfilled:
        first = next(iter(unfilled))
        raise InputError(f"{files[0].parent} lacks {len(unfilled)} tensors, among them {first}.")
    return network


def _fill(target: torch.Tensor, stored: torch.Tensor, what: str) -> None:
    if stored.shape != target.shape:
        raise InputError(
            f"{what} has shape {list(stored.shape)}, but config.json implies {list(target.shape)}."
        )
    target.copy_(stored)


def save_network(family: Family, network: Network, path: Path) -> None:
    tensors = {
        name: view.detach().cpu().contiguous().clone() for name, view in family.tensors(network)
    }
    path.write_bytes(save(tensors, {"format": "pt"}))  # `save_file` makes it unreadable to others
