"""Named things that a space file can refer to: samplers, topologies and tasks."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Generic, TypeVar

from runners.common.errors import InputError, suggest

log = logging.getLogger(__name__)
T = TypeVar("T")


def is_builtin_module(module: str) -> bool:
    """Say whether a module is part of dllm-search, and not a user's."""
    return module.split(".")[0] in ("runners", "search")


@lru_cache(maxsize=4096)
def normalise(name: str) -> str:
    """`Brent-Kung` and `brent kung` both mean `brent_kung`."""
    return re.sub(r"[\s\-\u2013]+", "_", name.strip().lower())


class Registry(Mapping[str, T], Generic[T]):
    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._entries: dict[str, T] = {}
        self._modules: dict[str, str] = {}

    def add(self, name: str, entry: T, module: str) -> None:
        """Register `entry`, which `module` defines.

        A plugin's name wins over a built-in one, so that a name we add never breaks a plugin.
        """
        name = normalise(name)
        owner = self._modules.get(name, module)
        if owner != module and is_builtin_module(owner) == is_builtin_module(module):
            raise InputError(f"There is already a {self._kind} named '{name}'. Pick another name.")
        if owner != module and is_builtin_module(module):
            return
        if owner != module:
            log.warning("A plugin's %s '%s' replaces the built-in one.", self._kind, name)
        self._entries[name], self._modules[name] = entry, module

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Undo, when the block ends, all that was registered inside it."""
        entries, modules = dict(self._entries), dict(self._modules)
        try:
            yield
        finally:
            self._entries, self._modules = entries, modules

    def find(self, name: str) -> T:
        try:
            return self._entries[normalise(name)]
        except KeyError:
            advice = f"{suggest(name, self)} One of your own needs its file under `plugins`."
            raise InputError(f"Unknown {self._kind} '{name}'. {advice}") from None

    def __getitem__(self, name: str) -> T:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
