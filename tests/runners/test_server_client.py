"""The client of servers, against a server on loopback that gives set replies."""

import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from runners.backends.servers.client import CompletionClient, Refused
from runners.common.errors import RunError

REQUEST = {"prompt": list(range(500))}


def events(*choices):
    return "".join(f"data: {json.dumps({'choices': [c]}, ensure_ascii=False)}\n\n" for c in choices)


class Replying(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        status, text, lost = self.server.reply
        self.server.paths.append(self.path)
        self.send_response(status)
        self.send_header("Content-Length", len(text.encode()) + lost)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Replying) as running:
        running.url, running.paths = f"http://127.0.0.1:{running.server_port}", []
        running.reply = 200, events({"text": "a\u2028"}, {"text": "b", "finish_reason": "stop"}), 0
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_request_costs_few_calls_since_they_are_timed_with_it(server, concurrency):
    calls = []
    threading.setprofile(lambda frame, event, _: event == "call" and calls.append(None))
    try:
        client = CompletionClient(server.url, 60)
    finally:
        threading.setprofile(None)
    with closing(client):
        client.complete([REQUEST], 1)
        calls.clear()
        replies = client.complete([REQUEST] * 8, concurrency)
    assert [reply.text for reply in replies] == ["a\u2028b"] * 8
    assert 0 < len(calls) / 8 < 1000


@pytest.mark.parametrize(
    ("reply", "kind", "cause"),
    [
        ((400, "sesame is wrong", 0), Refused, r"status 400: \[key\] is wrong"),
        ((307, "", 0), RunError, "status 307"),
        ((200, events({"text": "a"}), 9), RunError, "gave no whole reply"),
        ((200, events({"text": "a"}), 0), RunError, "before it was finished"),
        ((200, "data: {\n\n", 0), RunError, "gave no whole reply"),
        ((200, "error: sesame\n\n", 0), RunError, r"failed a request: +\[key\]"),
    ],
)
def test_a_bad_reply_is_an_error_that_hides_the_key(server, reply, kind, cause):
    server.reply = reply
    with (
        closing(CompletionClient(server.url, 60, "sesame")) as client,
        pytest.raises(RunError, match=cause) as caught,
    ):
        client.complete([REQUEST], 1)
    assert caught.type is kind


def test_a_proxy_is_used_for_every_address_but_loopback(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")
    for url in ("http://model.invalid/v1", f"{server.url}/v1"):
        with closing(CompletionClient(url, 60)) as client:
            client.complete([REQUEST], 1)
    assert server.paths == ["http://model.invalid/v1/completions", "/v1/completions"]

    monkeypatch.setenv("https_proxy", server.url.replace("//", "//me:sesame@"))
    with (
        closing(CompletionClient("https://model.invalid/v1", 60)) as client,
        pytest.raises(RunError, match="501") as caught,
    ):
        client.complete([REQUEST], 1)
    assert "sesame" not in str(caught.value)
