"""Keeps a number of streamed requests in flight against an OpenAI-compatible server.

Its own work falls inside the time that it measures. So it uses aiohttp, as vLLM's and SGLang's
benchmarks do: with OpenAI's library, a request costs about as much as a small model's answer.
"""

import asyncio
import json
import re
import threading
import time
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from ipaddress import ip_address
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from runners.common.errors import RunError

if TYPE_CHECKING:
    import aiohttp

T = TypeVar("T")
Request = dict[str, Any]
"""The body of a completion, or of a chat completion if it has `messages`."""
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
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
        self._url, self._timeout, self._key = url, timeout, key
        # llama-server drops a connection after a stream, unannounced. So only those are used again
        # whose handshake would add to every latency.
        self._keeps_alive = url.startswith("https")
        # A notebook already runs a loop in the main thread.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._session = self._run(self._open_session())

    def complete(
        self, requests: Sequence[Request], concurrency: int, filler: Iterator[Request] | None = None
    ) -> list[Completion]:
        """Send each request as soon as fewer than `concurrency` are in flight.

        With `filler`, the server is under that full load for the whole of every request: a round
        of filler goes first, and more follows until the last request has been answered.
        """
        return self._run(self._closed_loop(requests, concurrency, filler))

    def close(self) -> None:
        self._run(self._session.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # It is still running after Ctrl-C.

    async def _open_session(self) -> "aiohttp.ClientSession":
        import aiohttp

        if self._keeps_alive:
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS)
        else:
            connector = aiohttp.TCPConnector(limit=0, force_close=True)
        return aiohttp.ClientSession(
            connector=connector,
            headers={
                "Authorization": f"Bearer {self._key or 'none'}",
                "Content-Type": "application/json",
            },
            proxy=_proxy_for(self._url),  # With `trust_env`, every request would look it up.
            timeout=aiohttp.ClientTimeout(),
        )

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
        import aiohttp

        route = "/chat/completions" if "messages" in request else "/completions"
        body = json.dumps(request | STREAMED).encode()
        try:
            async with asyncio.timeout(self._timeout):
                response, started = await self._post(route, body)
                async with response:
                    return await self._read(response, started)
        except TimeoutError:
            raise RunError(
                f"did not answer in {self._timeout:g} seconds (workers.timeout)."
            ) from None
        except (aiohttp.ClientError, ValueError) as error:
            cause = self._without_secrets(str(error) or type(error).__name__)
            raise RunError(f"gave no whole reply: {cause.rstrip('.')}.") from None
        except RunError as error:
            raise type(error)(self._without_secrets(str(error))) from None

    async def _post(self, route: str, body: bytes) -> tuple["aiohttp.ClientResponse", float]:
        """Return a reply that has begun, and the time at which its request was sent."""
        import aiohttp

        post = partial(self._session.post, self._url + route, data=body, allow_redirects=False)
        if self._keeps_alive:
            with suppress(aiohttp.ClientConnectionError):  # It was stale, and no reply began.
                started = time.perf_counter()
                return await post(), started
        started = time.perf_counter()
        return await post(), started

    async def _read(self, response: "aiohttp.ClientResponse", started: float) -> Completion:
        if response.status != 200:
            kind = Refused if response.status in (400, 422) else RunError
            said = self._without_secrets(await response.text(errors="replace")).strip()
            raise kind(f"answered with status {response.status}: {said:.500}")
        completion, rest = Completion(), b""
        async for received in response.content.iter_any():
            waited = time.perf_counter() - started
            *lines, rest = (rest + received).split(b"\n")
            for line in filter(None, lines):
                name, _, data = line.partition(b":")
                if name == b"error":
                    raise RunError(f"failed a request: {data.decode(errors='replace'):.500}.")
                if name == b"data" and data.strip() != b"[DONE]":
                    completion.add(json.loads(data), waited)
        completion.latency = time.perf_counter() - started
        if completion.finish_reason in (None, "abort", "error"):
            raise RunError("ended a reply before it was finished.")
        return completion

    def _without_secrets(self, text: str) -> str:
        """Remove the key, and the login in a proxy's address. Errors are stored with the run."""
        text = re.sub(r"(?<=://)[^/\s]*@", "", text)
        return text.replace(self._key, "[key]") if self._key else text


def _proxy_for(url: str) -> str | None:
    """Return the proxy that the environment names for an address. Loopback never has one."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    with suppress(ValueError):
        if host == "localhost" or ip_address(host).is_loopback:
            return None
    proxies = {} if proxy_bypass(parts.netloc) else getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
