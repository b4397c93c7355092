"""Serves a WSGI application to this machine only."""

from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import WSGIApplication


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True  # or a browser's idle connection would hold up Ctrl-C


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since the page polls every few seconds."""


def loopback_server(app: WSGIApplication, port: int) -> WSGIServer:
    return make_server("127.0.0.1", port, app, _Server, _QuietHandler)
