"""Finds the decoding settings that give the best accuracy for the speed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from search.api import Run, evaluate, launch, load_run

__all__ = ["Run", "evaluate", "launch", "load_run"]


def __getattr__(name: str) -> Any:
    # These are imported on first use, so that `search --help` does not wait for pandas.
    if name not in __all__:
        raise AttributeError(f"module 'search' has no attribute '{name}'")
    return getattr(import_module("search.api"), name)
