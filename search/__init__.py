"""Finds the decoding settings that give the best accuracy for the speed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from search.results.run import Run, load_run
    from search.sweep.evaluate import evaluate
    from search.sweep.launch import launch

__all__ = ["Run", "evaluate", "launch", "load_run"]

# Imported on first use, so that reading a run never pays for torch or Ray.
_HOMES = {
    "Run": "search.results.run",
    "evaluate": "search.sweep.evaluate",
    "launch": "search.sweep.launch",
    "load_run": "search.results.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'search' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
