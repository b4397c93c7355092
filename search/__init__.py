"""Finds the decoding settings that give the best accuracy for the speed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from search.launching import launch
    from search.run import Run, load_run

__all__ = ["Run", "launch", "load_run"]

# Imported on first use, so that reading a run never pays for torch or Ray.
_HOMES = {"Run": "search.run", "launch": "search.launching", "load_run": "search.run"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'search' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
