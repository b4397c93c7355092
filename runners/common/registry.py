"""Named things that a space file can refer to: samplers, topologies and tasks."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Generic, TypeVar

from runners.common.errors import InputError, suggest
from runners.common.stored_keys import is_ours

T = TypeVar("T")


@lru_cache(maxsize=4096)
def normalise(name: str) -> str:
    """`Brent-Kung` and `brent kung` both mean `brent_kung`."""
    return re.sub(r"[\s\-\u2013]+", "_", name.strip().lower())


class Registry(Mapping[str, T], Generic[T]):
    def __init__(self, kind: str, reserved: str) -> None:
        """Start an empty registry.

        No plugin may take the `reserved` names. Any that we add later are a plugin's to take.
        """
        self._kind, self._reserved = kind, reserved.split()
        self._entries: dict[str, T] = {}
        self._modules: dict[str, str] = {}

    def add(self, name: str, entry: T, module: str) -> None:
        """Register `entry`. Only the module that first used a name may define it again."""
        name = normalise(name)
        if name not in self._reserved and is_ours(self._modules.get(name, "")):
            del self._modules[name]
        if self._modules.setdefault(name, module) != module:
            raise InputError(f"There is already a {self._kind} named '{name}'. Pick another name.")
        self._entries[name] = entry

    def find(self, name: str) -> T:
        try:
            return self._entries[normalise(name)]
        except KeyError:
            raise InputError(f"Unknown {self._kind} '{name}'. {suggest(name, self)}") from None

    def __getitem__(self, name: str) -> T:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
