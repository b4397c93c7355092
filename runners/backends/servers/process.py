"""Starts one server on loopback, waits until it is ready, and ends it."""

import json
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import psutil

from runners.common.errors import RunError
from runners.common.server_flags import Flags
from runners.common.serving_engines import ServingEngine

HOST = "127.0.0.1"
_WATCHDOG = Path(__file__).with_name("watchdog.py")
_POLL_SECONDS, _PROBE_SECONDS, _GRACE_SECONDS, _RELEASE_SECONDS = 0.02, 5, 3, 30
_LOG_LINES, _LOG_BYTES = 12, 16_384
_STARTS = 3
_PORT_TAKEN = re.compile("address already in use|couldn't bind", re.IGNORECASE)


class ServerProcess:
    def __init__(
        self, engine: ServingEngine, model: str, flags: Flags, variables: Mapping[str, str]
    ) -> None:
        self._engine, self._held = engine, ExitStack()
        self.port = _free_port()
        self.served_name = f"dllm-search-{secrets.token_hex(6)}"
        """It tells this server from another that took the port first."""
        self.url = f"http://{HOST}:{self.port}/v1"
        self._log = self._held.enter_context(TemporaryFile("a+b"))  # noqa: SIM115
        own = {engine.name_flag: self.served_name, "--host": HOST, "--port": self.port}
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(engine.hidden_variables)
        }
        command = engine.arguments(model, flags | own, self._save)
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", str(_WATCHDOG), *command],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            env={**inherited, **engine.environment, **variables},
            start_new_session=True,
        )

    @classmethod
    def started(
        cls,
        engine: ServingEngine,
        model: str,
        flags: Flags,
        variables: Mapping[str, str],
        timeout: float,
    ) -> "ServerProcess":
        """Return a server that is ready. One that lost its port to another process starts again."""
        starts = 0
        while True:
            server, starts = cls(engine, model, flags, variables), starts + 1
            try:
                server._wait_until_ready(timeout)
            except BaseException as error:
                server.stop()
                if starts == _STARTS or not _PORT_TAKEN.search(str(error)):
                    raise
            else:
                return server

    def ask(self, route: str, body: Any = None) -> Any:
        """Return the reply of one of its own routes, or None if it gives none."""
        with (
            suppress(OSError, HTTPException, ValueError),
            closing(HTTPConnection(HOST, self.port, timeout=_PROBE_SECONDS)) as connection,
        ):
            method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, route, content, {"Content-Type": "application/json"})
            if (response := connection.getresponse()).status == 200:
                return json.loads(response.read() or "{}")
        return None

    def failure(self, what: str) -> RunError:
        """Describe what went wrong, with how the server ended and the last lines of its log."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.2)  # Its connections close just before it is seen to have ended.
        code, ended = self._process.poll(), ""
        if code is not None:
            how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            ended = f" It {how}."
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
        lines = [s for s in self._log.read().decode(errors="replace").splitlines() if s.strip()]
        last = "".join(f"\n  {line[:300]}" for line in lines[-_LOG_LINES:]) or " (empty)"
        return RunError(f"{self._engine.program} {what}{ended} Its log ends:{last}")

    def stop(self) -> None:
        """End the server and all that it started, and wait until their memory is free."""
        with self._held:
            family = []
            if self._process.poll() is None:
                with suppress(psutil.Error, OSError, subprocess.TimeoutExpired):
                    family = psutil.Process(self._process.pid).children(recursive=True)
                    os.killpg(self._process.pid, signal.SIGTERM)
                    self._process.wait(_GRACE_SECONDS)
            assert self._process.stdin
            self._process.stdin.close()
            self._process.kill()
            self._process.wait()
            deadline = time.monotonic() + _RELEASE_SECONDS
            for member in family:
                with suppress(psutil.Error, OSError):
                    if os.getpgid(member.pid) != self._process.pid:  # The watchdog cannot reach it.
                        member.kill()
                    while member.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                        time.sleep(_POLL_SECONDS)

    def _wait_until_ready(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while self._process.poll() is None:
            is_healthy = self.ask(self._engine.health_route) is not None
            if is_healthy and self.served_name in str(self.ask("/v1/models")):
                return
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready in {timeout:g} seconds (workers.timeout).")
            time.sleep(_POLL_SECONDS)
        raise self.failure("did not start.")

    def _save(self, name: str, text: str) -> str:
        path = Path(self._held.enter_context(TemporaryDirectory(prefix="dllm-")), name)
        path.write_text(text, encoding="utf-8")
        return str(path)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])
