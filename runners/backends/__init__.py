"""Backends turn prompts into replies. Importing this package registers ours."""

from collections.abc import Sequence

from runners.backends.base import BACKENDS, Backend
from runners.backends.engine import Engine
from runners.backends.recorded import Recorded
from runners.backends.servers import backends as _servers
from runners.samplers import SAMPLERS

__all__ = ["BACKENDS", "Backend", "backend_for", "backend_name"]

for _backend in (Engine, Recorded):
    BACKENDS.add(_backend.name, _backend, __name__)
_servers.register()


def backend_for(source: str) -> type[Backend]:
    """Choose the backend for a space's `model.path`. Our engine runs what no other accepts."""
    return next((backend for backend in BACKENDS.values() if backend.accepts(source)), Engine)


def backend_name(sampler: str, opened: Sequence[str]) -> str:
    """Name the one of a run's backends that runs a sampler: its own, or else the first."""
    own = SAMPLERS[sampler].backend if sampler in SAMPLERS else ""
    return own if own in opened else opened[0]
