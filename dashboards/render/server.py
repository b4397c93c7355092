"""Serves Optuna Dashboard to this machine only, with a study's facts at the top of its pages."""

import html
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from socketserver import ThreadingMixIn
from threading import Thread
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

_SCRIPT = "/dllm/banner.js"


@dataclass(frozen=True)
class Page:
    """What we add to the pages of one study."""

    facts: Mapping[str, str]
    links: Mapping[int, str]
    """The names of the run's other studies, by id."""
    importance: Sequence[Mapping[str, float]]
    """Each parameter's share, by objective. It takes the place of Optuna's estimate."""
    is_results: bool
    """Whether it has no importance or timeline, so that their cards are hidden."""
    revision: int
    """A tab reloads when it changes."""


@dataclass(frozen=True)
class Site:
    """A WSGI application around the dashboard's, which refuses every change."""

    dashboard: WSGIApplication
    pages: Mapping[int, Page]
    """By their studies' ids."""
    home: str

    def __call__(self, request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        path = request["PATH_INFO"]
        if request["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return _json(start, {"reason": "This dashboard is read-only."}, "403 Forbidden")
        if path == "/":
            start("302 Found", [("Location", self.home)])
            return []
        if path == _SCRIPT:
            start("200 OK", [("Content-Type", "text/javascript; charset=utf-8")])
            return [(files("dashboards") / "templates" / "banner.js").read_bytes()]
        if path.startswith("/dashboard"):
            return self._with_script(request, start)
        asked = re.fullmatch(r"/api/studies/(\d+)/(banner|param_importances)", path)
        if not (asked and (page := self.pages.get(int(asked[1])))):
            return self.dashboard(request, start)
        if asked[2] == "banner":
            return _json(start, vars(page))
        shares = [
            [{"name": html.escape(name, False), "importance": share} for name, share in own.items()]
            for own in page.importance
        ]
        return _json(start, {"param_importances": shares})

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
