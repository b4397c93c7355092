"""Backends turn prompts into replies. Importing this package registers ours."""

from runners.backends.base import BACKENDS, Backend
from runners.backends.engine import Engine
from runners.backends.recorded import Recorded

__all__ = ["BACKENDS", "Backend", "backend_for"]

for _backend in (Engine, Recorded):
    BACKENDS.add(_backend.name, _backend, __name__)


def backend_for(source: str) -> type[Backend]:
    """Choose the backend for a space's `model.path`. Our engine runs what no other accepts."""
    return next((backend for backend in BACKENDS.values() if backend.accepts(source)), Engine)
