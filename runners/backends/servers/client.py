"""Keeps a number of streamed requests in flight against an OpenAI-compatible server."""

import asyncio
import json
import threading
import time
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from itertools import islice
from typing import Any, TypeVar
from urllib.parse import urlsplit

from runners.common.errors import RunError

T = TypeVar("T")
Request = dict[str, Any]
"""The body of a completion, or of a chat completion if it has `messages`."""
_STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
_IDLE_SECONDS = 1.0  # A server closes an idle connection after about 5, and a request would fail.


class Refused(RunError):
    """The server found fault with a request."""


@dataclass
class Completion:
    text: str = ""
    reasoning: str = ""
    """The thinking that a chat route took out of the text."""
    finish_reason: str | None = None
    first_token: float | None = None
    """The seconds until the first text came."""
    latency: float = 0.0
    details: dict[str, Any] = field(default_factory=dict)
    """The last value of each top-level field, such as `usage`."""

    def add(self, event: Mapping[str, Any], waited: float) -> None:
        if event.get("error") or event.get("object") == "error":
            raise RunError(f"failed a request: {event.get('error') or event!s:.500}.")
        self.details |= {name: value for name, value in event.items() if value is not None}
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            text = choice.get("text") or delta.get("content") or ""
            thought = delta.get("reasoning_content") or delta.get("reasoning") or ""
            self.text += text
            self.reasoning += thought
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            if self.first_token is None and (text or thought or self.finish_reason):
                self.first_token = waited


class CompletionClient:
    """Its errors are sentences without a subject, since the caller knows the server's name."""

    def __init__(self, url: str, timeout: float, key: str = "") -> None:
        import httpx2
        import openai

        self._timeout, self._key = timeout, key
        # llama-server drops a connection after a stream, unannounced. So only those are used again
        # whose handshake would add to every latency.
        self._keeps_alive = url.startswith("https")
        limits = httpx2.Limits(
            max_connections=None,
            max_keepalive_connections=None if self._keeps_alive else 0,
            keepalive_expiry=_IDLE_SECONDS,
        )
        is_local = _is_loopback(url)
        transport = httpx2.AsyncClient(
            limits=limits, trust_env=not is_local, verify=self._keeps_alive or not is_local
        )
        # A retry would hide a failure inside a latency.
        self._client = openai.AsyncOpenAI(
            base_url=url, api_key=key or "none", max_retries=0, timeout=None, http_client=transport
        )
        # A notebook already runs a loop in the main thread.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def complete(
        self, requests: Sequence[Request], concurrency: int, filler: Iterator[Request] | None = None
    ) -> list[Completion]:
        """Send each request as soon as fewer than `concurrency` are in flight.

        With `filler`, the server is under that full load for the whole of every request: a round
        of filler goes first, and more follows until the last request has been answered.
        """
        return self._run(self._closed_loop(requests, concurrency, filler))

    def close(self) -> None:
        self._run(self._client.close())
        self._run(self._loop.shutdown_asyncgens())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # It is still running after Ctrl-C.

    async def _closed_loop(
        self, requests: Sequence[Request], concurrency: int, filler: Iterator[Request] | None
    ) -> list[Completion]:
        waiting, done = iter(enumerate(requests)), dict[int, Completion]()
        lead_in = list(islice(filler or (), concurrency))

        async def keep_one_in_flight() -> None:
            if lead_in:
                await self._send(lead_in.pop())
            for place, request in waiting:
                done[place] = await self._send(request)
            while filler and len(done) < len(requests):
                await self._send(next(filler))

        running = {asyncio.create_task(keep_one_in_flight()) for _ in range(concurrency)}
        tasks = list(running)
        try:
            while len(done) < len(requests):
                ended, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for task in ended:
                    task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        return [done[place] for place in range(len(requests))]

    async def _send(self, request: Request) -> Completion:
        import httpx2
        import openai

        try:
            async with asyncio.timeout(self._timeout):
                if self._keeps_alive:
                    with suppress(openai.APIConnectionError):  # It was stale, and no reply began.
                        return await self._stream(request)
                return await self._stream(request)
        except TimeoutError:
            raise RunError(
                f"did not answer in {self._timeout:g} seconds (workers.timeout)."
            ) from None
        except openai.APIStatusError as error:
            kind = Refused if error.status_code in (400, 422) else RunError
            said = self._without_key(str(error.body or error))
            raise kind(f"answered with status {error.status_code}: {said:.500}") from None
        except (openai.APIError, httpx2.HTTPError, ValueError) as error:
            cause = self._without_key(str(error.__cause__ or error) or type(error).__name__)
            raise RunError(f"gave no whole reply: {cause.rstrip('.')}.") from None
        except RunError as error:
            raise RunError(self._without_key(str(error))) from None

    async def _stream(self, request: Request) -> Completion:
        import httpx2

        route = "/chat/completions" if "messages" in request else "/completions"
        completion, started = Completion(), time.perf_counter()
        # The library's typed requests and events cost more than a fast server's tokens do.
        post: Any = self._client.post
        response = await post(route, body=request | _STREAMED, cast_to=httpx2.Response, stream=True)
        async with aclosing(response):
            # Its own `aiter_lines` also splits at characters that JSON allows inside a string.
            rest = b""
            async for received in response.aiter_bytes():
                *lines, rest = (rest + received).split(b"\n")
                for line in lines:
                    kind, _, data = line.partition(b":")
                    if kind == b"error":
                        raise RunError(f"failed a request: {data.decode(errors='replace'):.500}.")
                    if kind == b"data" and data.strip() != b"[DONE]":
                        completion.add(json.loads(data), time.perf_counter() - started)
            completion.latency = time.perf_counter() - started
        if completion.finish_reason in (None, "abort", "error"):
            raise RunError("ended a reply before it was finished.")
        return completion

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
