"""A worker: it starts each backend once, and then decodes the chunks that it is sent."""

import time
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from runners.backends import BACKENDS, Backend, backend_name
from runners.backends.base import BackendWorker
from runners.backends.messages import Chunk, Failure, Host, Outcome, Setup
from runners.common.data_files import allow_reading, watching_reads
from runners.common.errors import InputError, RunError, describe_error
from runners.samplers import SAMPLERS


def inspect_host(setup: Setup) -> Host:
    """Say what this process would be timed on."""
    if (here := version("dllm-search")) != setup.release:
        raise InputError(f"Its node has dllm-search {here}, but the driver has {setup.release}.")
    return _find_backend(setup, setup.backends[0]).worker.inspect_host(setup)


class Worker:
    def __init__(self, setup: Setup) -> None:
        for plugin in setup.plugins:
            plugin.load()
        if setup.source:
            allow_reading(setup.source)
        with watching_reads():
            self._workers = {name: _started(setup, name) for name in setup.backends}
        self._last = setup.backends[0]
        self.graph_use = self._workers[self._last].graph_use
        self._started_with: dict[str, Any] = {}

    def decode(self, chunk: Chunk) -> Outcome:
        """Decode a chunk. An error fails this chunk only, and the worker stays usable."""
        name = backend_name(chunk.sampler, list(self._workers))
        try:
            restart_seconds = self._switch_to(name, chunk)
            with watching_reads():
                outcome = self._workers[name].decode(chunk)
        except (Exception, SystemExit) as error:
            outcome = Failure(describe_error(error))
        if isinstance(outcome, Failure):
            self._started_with = {}  # A server may have crashed or hung.
            return outcome
        if restart_seconds:
            restart_seconds += outcome[0].restart_seconds
            outcome[0] = replace(outcome[0], restart_seconds=restart_seconds)
        return outcome

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def _switch_to(self, name: str, chunk: Chunk) -> float:
        """Make a backend ready for a chunk, and return the seconds of any restart."""
        if name != self._last:
            self._workers[self._last].pause()
            self._last, self._started_with = name, {}
        values = BACKENDS[name].restart_values(chunk.settings)
        if not values or values == self._started_with:
            return 0.0
        started = time.perf_counter()
        self._workers[name].restart(chunk)
        self._started_with = values
        return time.perf_counter() - started


def _started(setup: Setup, name: str) -> BackendWorker:
    try:
        return _find_backend(setup, name).worker(setup)
    except (Exception, SystemExit) as error:
        if name not in SAMPLERS or isinstance(error, InputError):
            raise
        raise RunError(f"'{name}' could not start: {describe_error(error)}") from error


def _find_backend(setup: Setup, name: str) -> type[Backend]:
    if name not in BACKENDS:
        for plugin in setup.plugins:
            plugin.load()
    return BACKENDS.find(name)
