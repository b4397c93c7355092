"""Serves Optuna Dashboard to this machine only, with a study's facts at the top of its pages."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib.resources import files
from io import BytesIO
from socketserver import ThreadingMixIn
from threading import Thread
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from pydantic import BaseModel

from runners.common.errors import InputError, RunError

_SCRIPT = "/dllm/banner.js"
_BANNER = re.compile(r"/api/studies/(\d+)/banner")
_NOTE = re.compile(r"/api/studies/(?P<study_id>\d+)(?:/(?P<trial_id>\d+))?/note")


@dataclass(frozen=True)
class Page:
    """What we add to the pages of one study."""

    facts: Mapping[str, str]
    links: Sequence[tuple[int, str]]
    """The ids and names of the run's other studies."""
    revision: int
    """It changes when an open tab has to reload to be right."""
    age: float
    """The seconds since the run was last read."""


class NoteEdit(BaseModel):
    """The dashboard's request to save the note of a study, or of one of its trials."""

    study_id: int
    trial_id: int | None
    version: int
    body: str


@dataclass(frozen=True)
class Site:
    """A WSGI application around the dashboard's, which refuses every change but to a note."""

    dashboard: WSGIApplication
    home: str
    page: Callable[[int], Page | None]
    """Takes a study's id."""
    saving: Callable[[NoteEdit], AbstractContextManager[None]]
    """Surrounds the dashboard's handling of a note, and raises if the note cannot be kept."""

    def __call__(self, request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        method, path = request["REQUEST_METHOD"], request["PATH_INFO"]
        if method == "PUT" and (place := _NOTE.fullmatch(path)):
            return self._save_note(place.groupdict(), request, start)
        if method not in ("GET", "HEAD"):
            return _json(start, {"reason": "Only notes can be changed here."}, "403 Forbidden")
        if path == "/":
            start("302 Found", [("Location", self.home)])
            return []
        if path == _SCRIPT:
            start("200 OK", [("Content-Type", "text/javascript; charset=utf-8")])
            return [(files("dashboards") / "templates" / "banner.js").read_bytes()]
        if path.startswith("/dashboard"):
            return self._with_script(request, start)
        if (asked := _BANNER.fullmatch(path)) and (page := self.page(int(asked[1]))):
            return _json(start, vars(page))
        return self.dashboard(request, start)

    def _save_note(
        self, place: dict[str, Any], request: WSGIEnvironment, start: StartResponse
    ) -> Iterable[bytes]:
        try:
            sent = request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            edit = NoteEdit.model_validate(json.loads(sent) | place)
        except (ValueError, TypeError):
            return _json(start, {"reason": "A note needs a version and a body."}, "400 Bad Request")
        statuses: list[str] = []

        def keep_status(status: str, *_: Any) -> Any:
            statuses.append(status)

        try:
            with self.saving(edit):
                again = request | {"wsgi.input": BytesIO(sent)}
                answer = b"".join(self.dashboard(again, keep_status))
        except (InputError, RunError) as error:
            reason = f"The note was not saved. {error}"
            return _json(start, {"reason": reason}, "503 Service Unavailable")
        # The dashboard answers a saved note with no body, which its own page takes for an error.
        return _json(start, json.loads(answer), statuses[0]) if answer else _json(start, {})

    def _with_script(self, request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        """Add our script to the dashboard's page.

        It is never cached, as the plain one shares the port.
        """

        def start_uncached(status: str, headers: list[tuple[str, str]], *_: Any) -> Any:
            kept = [h for h in headers if h[0] in ("Content-Type", "Content-Security-Policy")]
            return start(status, [*kept, ("Cache-Control", "no-store")])

        fresh = {key: value for key, value in request.items() if not key.startswith("HTTP_IF_")}
        body: Any = self.dashboard(fresh, start_uncached)
        page = b"".join(body)
        if hasattr(body, "close"):
            body.close()
        return [
            page.replace(b"</head>", f'<script defer src="{_SCRIPT}"></script></head>'.encode())
        ]


def _json(start: StartResponse, value: object, status: str = "200 OK") -> list[bytes]:
    start(status, [("Content-Type", "application/json")])
    return [json.dumps(value).encode()]


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True  # or a browser's idle connection would hold up Ctrl-C


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since the page polls every few seconds."""


def loopback_server(app: WSGIApplication, port: int) -> WSGIServer:
    return make_server("127.0.0.1", port, app, _Server, _QuietHandler)


@contextmanager
def in_background(server: WSGIServer) -> Iterator[None]:
    Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
