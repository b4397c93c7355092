"""Joins a Ray cluster, or starts a private one that talks to nothing but loopback."""

import logging
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch
from urllib.parse import urlsplit

import joblib

from runners.common.errors import InputError, RunError

log = logging.getLogger(__name__)
_ANYWHERE = {
    # Under `uv run`, Ray would upload the working folder and build the workers a new environment.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}
_LOCAL = {
    # Despite its name, this makes every Ray process bind to 127.0.0.1 on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Ray lowers its workers' priority, which would let any other process stretch their timings.
    "RAY_worker_niceness": "0",
}
_OBJECT_STORE_BYTES = 256 * 2**20  # it holds token ids, text and at most a small model
_STARTS = 3
_LONGEST_TEMP_FOLDER = 32  # Ray's sockets lie about 70 bytes below it, and may have 103 in all
_CONNECT_SECONDS = 10
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_HTTP2_SETTINGS = b"\x04"


@contextmanager
def ray_session(address: str | None) -> Iterator[bool]:
    """Connect to Ray for the length of the block.

    With no `address`, and none in RAY_ADDRESS, Ray is started here and ended on exit.
    Yields whether the connection, and so every actor, ends with the session.
    """
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    is_local = address == "local"
    with patch.dict(os.environ, _ANYWHERE | (_LOCAL | _socket_folder() if is_local else {})):
        import ray  # only now, because it reads those variables as it is imported

        if ray.is_initialized():  # by the calling program, which will also end it
            yield False
            return
        if address not in ("local", "auto"):
            _check_reachable(address)
        try:
            for attempts_left in reversed(range(_STARTS)):
                try:
                    _connect(address, is_local)
                    break
                except RunError as error:
                    # Ray gives its processes a fixed time to start, which a busy machine can miss.
                    if not attempts_left or "timed out during startup" not in str(error):
                        raise
                    log.warning("Ray was too slow to start. Trying again.")
                    ray.shutdown()
            yield True
        finally:
            ray.shutdown()


def _socket_folder() -> dict[str, str]:
    """Move Ray's files to /tmp, if the paths of its sockets would otherwise be too long."""
    folder = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    if len(os.fsencode(folder)) <= _LONGEST_TEMP_FOLDER or os.name != "posix":
        return {}
    return {"RAY_TMPDIR": tempfile.mkdtemp(prefix="ray", dir="/tmp")}


def _check_reachable(address: str) -> None:
    """Refuse an address that does not answer, which Ray would try for many minutes."""
    advice = (
        "Give the head's HOST:PORT (6379 by default), or its http:// address to `search submit`."
    )
    try:
        place = urlsplit(f"//{address}")
        if "://" in address or not place.hostname or place.port is None:
            raise ValueError("that is not HOST:PORT")
        with socket.create_connection((place.hostname, place.port), _CONNECT_SECONDS) as head:
            head.sendall(_HTTP2_GREETING)  # the head speaks gRPC, which its dashboard does not
            if head.recv(4, socket.MSG_WAITALL)[3:] != _HTTP2_SETTINGS:
                raise ValueError("something else listens there")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot join a Ray cluster at {address}: {reason}. {advice}") from None


def _connect(address: str, is_local: bool) -> None:
    import ray
    from ray._private import node, ray_constants, worker

    with ExitStack() as during_start:
        if threading.current_thread() is threading.main_thread():  # Ray replaces this handler
            during_start.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        # The calling program may have imported Ray before the variables were set.
        during_start.enter_context(
            patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)
        )
        # It prints pages of a dead node's log on standard output, where our results go.
        during_start.enter_context(patch.object(worker, "listen_error_messages", lambda *_: None))
        if is_local:
            during_start.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            # The API server probes cloud metadata addresses, even with the dashboard and usage
            # reports off, and has no switch of its own. We need nothing that it serves.
            during_start.enter_context(
                patch.object(node.Node, "start_api_server", lambda *_, **__: None)
            )
        try:
            ray.init(
                address,
                # Ray's own count ignores affinity, and it starts an idle process for each CPU.
                num_cpus=joblib.cpu_count() if is_local else None,
                include_dashboard=False if is_local else None,
                object_store_memory=_OBJECT_STORE_BYTES if is_local else None,
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
        except Exception as error:
            if is_local:
                raise RunError(f"Ray did not start: {error}") from error
            raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error
