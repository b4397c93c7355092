"""Models, samplers and tasks: the side of dllm-search that does the decoding."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from runners.common.errors import InputError, RunError
from runners.common.records import Extra, Generation

if TYPE_CHECKING:
    from runners.backends.own_generate import Reply, backend
    from runners.generation import generate
    from runners.models.custom.registry import network
    from runners.models.loading import load_model
    from runners.setting.loaded import load_setting
    from runners.tasks import score

__all__ = [
    "Extra",
    "Generation",
    "InputError",
    "Reply",
    "RunError",
    "backend",
    "generate",
    "load_model",
    "load_setting",
    "network",
    "score",
]

# Imported on first use, so that reading a run never pays for torch.
_HOMES = {
    "Reply": "runners.backends.own_generate",
    "backend": "runners.backends.own_generate",
    "generate": "runners.generation",
    "load_model": "runners.models.loading",
    "load_setting": "runners.setting.loaded",
    "network": "runners.models.custom.registry",
    "score": "runners.tasks",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'runners' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
