"""Keeps drafters loaded between batches, since settings take turns and a load takes seconds."""

from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from runners.models.device import total_memory
from runners.models.trained import identity

_SHARE_OF_DEVICE = 1 / 8


class _Key(NamedTuple):
    load: Callable[..., nn.Module]
    folder: Path
    content: str
    device: torch.device
    dtype: torch.dtype


class ResidentDrafters:
    """A drafter is idle unless the current setting uses it. The idle ones have a memory limit."""

    def __init__(self) -> None:
        self._loaded: OrderedDict[_Key, nn.Module] = OrderedDict()
        self._in_use: _Key | None = None

    def use(
        self, load: Callable[..., nn.Module], folder: Path, device: torch.device, dtype: torch.dtype
    ) -> Any:
        """Return the drafter in `folder`, and make all others idle."""
        self._in_use = key = _Key(load, folder, identity(folder), device, dtype)
        if key not in self._loaded:
            self.unload_idle(device, int(total_memory(device) * _SHARE_OF_DEVICE))
            self._loaded[key] = load(folder, device, dtype)
        self._loaded.move_to_end(key)
        return self._loaded[key]

    def use_none(self) -> None:
        self._in_use = None

    def idle_bytes(self, device: torch.device) -> int:
        """Return the memory of the idle drafters, which is no part of a setting's peak."""
        drafters = [self._loaded[key] for key in self._idle(device)]
        return sum(t.nbytes for each in drafters for t in (*each.parameters(), *each.buffers()))

    def unload_idle(self, device: torch.device, keep_bytes: int = 0) -> None:
        """Unload idle drafters, the least recently used first, until `keep_bytes` hold the rest."""
        for key in self._idle(device):
            if self.idle_bytes(device) > keep_bytes:
                del self._loaded[key]

    def _idle(self, device: torch.device) -> list[_Key]:
        return [key for key in self._loaded if key != self._in_use and key.device == device]


DRAFTERS = ResidentDrafters()
