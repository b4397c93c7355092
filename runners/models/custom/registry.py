"""The functions that `@runners.network` has registered."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from runners.common.errors import InputError, suggest
from runners.common.registry import Registry, normalise
from runners.common.versions import code_version

Load = TypeVar("Load", bound=Callable[[Any, Any, Any], Any])


@dataclass(frozen=True)
class NetworkLoader:
    load: Callable[[Any, Any, Any], Any]
    version: Callable[[], str]
    """Returns a digest of all that decides the network, other than its folder."""
    is_local: bool
    """Whether it exists only in this program, where Ray's workers cannot see it."""


NETWORKS: Registry[NetworkLoader] = Registry("network")


def network(name: str) -> Callable[[Load], Load]:
    """Register `load(path, device, dtype)` as the network that `model.network` can name.

    It returns a module that maps `(input_ids, attention_mask)` to logits.
    """
    if not isinstance(name, str):
        raise InputError('A network needs a name, as in @runners.network("mine").')

    def register(load: Load) -> Load:
        loader = NetworkLoader(load, lambda: code_version(load, 1), load.__module__ == "__main__")
        NETWORKS.add(name, loader, load.__module__)
        return load

    return register


def find_network(name: str) -> NetworkLoader:
    if normalise(name) not in NETWORKS:
        advice = suggest(name, NETWORKS) if NETWORKS else "No plugin has registered one."
        raise InputError(
            f"Unknown network '{name}'. {advice} The file with its @runners.network must be "
            "listed under plugins."
        )
    return NETWORKS.find(name)
