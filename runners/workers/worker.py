"""A worker: it starts its backend once, and then decodes the chunks that it is sent."""

from importlib.metadata import version
from typing import Any

from runners.backends import BACKENDS, Backend
from runners.backends.messages import Chunk, Failure, Host, Outcome, Setup
from runners.common.errors import InputError, describe_error


def inspect_host(setup: Setup) -> Host:
    """Say what this process would be timed on."""
    if (here := version("dllm-search")) != setup.release:
        raise InputError(f"Its node has dllm-search {here}, but the driver has {setup.release}.")
    return _find_backend(setup).worker.inspect_host(setup)


class Worker:
    def __init__(self, setup: Setup) -> None:
        for plugin in setup.plugins:
            plugin.load()
        self._backend = _find_backend(setup)
        self._running = self._backend.worker(setup)
        self._started_with: dict[str, Any] = {}

    def decode(self, chunk: Chunk) -> Outcome:
        """Decode a chunk. An error fails this chunk only, and the worker stays usable."""
        names = self._backend.restart_parameters(chunk.sampler)
        values = {name: chunk.settings.get(name) for name in names}
        try:
            if values and values != self._started_with:
                self._started_with = {}  # If the restart fails, the next chunk needs another.
                self._running.restart(values)
                self._started_with = values
            return self._running.decode(chunk)
        except (Exception, SystemExit) as error:
            return Failure(describe_error(error))

    def close(self) -> None:
        self._running.close()


def _find_backend(setup: Setup) -> type[Backend]:
    if setup.backend not in BACKENDS:
        for plugin in setup.plugins:
            plugin.load()
    return BACKENDS.find(setup.backend)
