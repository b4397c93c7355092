"""The workers' half of the server backends: they start a server, and time requests against it."""

import logging
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any, ClassVar

from runners.backends.external import ExternalWorker
from runners.backends.messages import Chunk, Failure, Host, Outcome, Setup
from runners.backends.servers.client import CompletionClient, Refused, Request
from runners.backends.servers.gguf_files import served_file
from runners.backends.servers.process import ServerProcess
from runners.backends.servers.protocol import Prompt, Served, build_request, read_reply
from runners.backends.servers.settings import KEY_VARIABLE, EndpointSettings, ServerSettings
from runners.common.errors import InputError, RunError
from runners.common.hub_flags import with_revisions
from runners.common.local_files import local_identity
from runners.common.records import ACCEPTANCE, UNKNOWN_DTYPE, Conditions, Generation
from runners.common.server_flags import Flags
from runners.common.serving_engines import LLAMA_CPP, SGLANG, VLLM, Load, ServingEngine
from runners.models.checkpoint import BUILTIN
from runners.models.device import host_cpu
from runners.samplers.base import SAMPLERS

log = logging.getLogger(__name__)
_WARM_UP_TOKENS = 16


def _settings(chunk: Chunk) -> Any:
    return SAMPLERS[chunk.sampler].settings.combine(chunk.settings)


class _ServerWorker(ExternalWorker):
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._client: CompletionClient | None = None
        self._remembers = False
        """Whether a request may be faster because the server has seen its prompt before."""

    def close(self) -> None:
        if self._client:
            client, self._client = self._client, None
            client.close()

    def _own_fields(self, served: Served) -> Request:
        raise NotImplementedError

    def _requests(
        self, chunk: Chunk, prompts: Sequence[Prompt], seeds: Sequence[int], cycles: bool = False
    ) -> Iterator[Request]:
        settings, stops = _settings(chunk), self._setup.stops_for(chunk)
        rows = list(zip(prompts, seeds, strict=True))
        for prompt, seed in cycle(rows) if cycles else rows:
            yield build_request(prompt, seed, settings, stops, self._own_fields(prompt.served))

    def _filler(self, chunk: Chunk) -> Iterator[Request]:
        """Yield, without end, requests that load the server as the chunk's own do."""
        prompts = [prompt.scrambled() if self._remembers else prompt for prompt in chunk.prompts]
        return self._requests(chunk, prompts[::-1], chunk.seeds[::-1], cycles=True)

    def _warm_up(self, chunk: Chunk) -> None:
        assert self._client
        size = self._setup.batch_size
        batch = [
            request | {"max_tokens": min(request["max_tokens"], _WARM_UP_TOKENS)}
            for request in islice(self._filler(chunk), size)
        ]
        self._client.complete(batch, size)

    def _measure(self, chunk: Chunk) -> list[Generation]:
        assert self._client
        size, requests = self._setup.batch_size, self._requests(chunk, chunk.prompts, chunk.seeds)
        sent, started = list(requests), time.perf_counter()
        filler = self._filler(chunk) if chunk.is_timed and size > 1 else None
        replies = self._client.complete(sent, size, filler)
        elapsed = time.perf_counter() - started
        rows = [read_reply(*row, size) for row in zip(replies, chunk.prompts, sent, strict=True)]
        unused = max(elapsed - sum(row.seconds for row in rows), 0) / len(rows)
        return [replace(row, filler_seconds=unused) for row in rows]


class LocalServerWorker(_ServerWorker):
    """Runs one server at a time, on the worker's own devices."""

    engine: ClassVar[ServingEngine]

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.engine.require()
        here = self.engine.version()
        if here != (wanted := dict(setup.versions).get(self.engine.name, here)):
            raise InputError(
                f"Its node has {self.engine.title} {here}, but the driver has {wanted}."
            )
        self.server: ServerProcess | None = None
        self._seen: set[object] = set()
        self._served = Served()

    @staticmethod
    def inspect_host(setup: Setup) -> Host:
        host = ExternalWorker.inspect_host(setup)
        device = host.conditions.device
        device = f"{setup.gpus} x {device}" if setup.gpus > 1 else device
        return replace(host, conditions=replace(host.conditions, device=device))

    def restart(self, chunk: Chunk) -> None:
        self.close()
        setup, settings, served = self._setup, _settings(chunk), chunk.prompts[0].served
        gpus = setup.gpus if setup.chosen_device().type == "cuda" else 0
        positions = served.longest_prompt + settings.gen_length
        model, flags = self._model_and_flags(settings, served)
        sizing = self.engine.sizing(Load(setup.batch_size, gpus, setup.threads, positions))
        flags = self.engine.with_defaults(flags, sizing | self.engine.measuring(flags))
        variables = {"CUDA_VISIBLE_DEVICES": _own_gpus(gpus)}
        self.server = ServerProcess.started(self.engine, model, flags, variables, setup.timeout)
        self._client = CompletionClient(self.server.url, setup.timeout)
        self._remembers, self._seen, self._served = self.engine.remembers(flags), set(), served
        try:
            self._check_server(self.server, served)
            self._warm_up(chunk)
        except RunError as error:
            raise self._failed(error) from None

    def decode(self, chunk: Chunk) -> Outcome:
        contents, restart_seconds = {prompt.content for prompt in chunk.prompts}, 0.0
        if chunk.prompts[0].served != self._served or (self._remembers and contents & self._seen):
            started = time.perf_counter()
            self.restart(chunk)
            restart_seconds = time.perf_counter() - started
        self._seen |= contents
        try:
            rows = [self._completed(row, _settings(chunk)) for row in self._measure(chunk)]
        except RunError as error:
            return Failure(str(self._failed(error)))
        return [replace(rows[0], restart_seconds=restart_seconds), *rows[1:]]

    def pause(self) -> None:
        self.close()

    def close(self) -> None:
        server, self.server = self.server, None
        try:
            super().close()
        finally:
            if server:
                server.stop()

    def _own_fields(self, served: Served) -> Request:
        assert self.server
        thinking = {"chat_template_kwargs": {"enable_thinking": served.thinking}}
        return {"model": self.server.served_name, **self.engine.request, **thinking}

    def _model_and_flags(self, settings: ServerSettings, served: Served) -> tuple[str, Flags]:
        return self._source(served), with_revisions(self.engine, settings.flags, served.commit)

    def _source(self, served: Served) -> str:
        """Return the model's hub id, or its path if this node has the driver's files there."""
        source = self._setup.source
        if served.commit:
            return source
        if not (path := BUILTIN.get(source) or Path(source)).exists():
            raise InputError(f"Its node has no {source}. Put it at that path, or use a hub id.")
        if local_identity(path) != served.identity:
            raise InputError(f"Its copy of {source} is not the one that the run began with.")
        return str(path)

    def _check_server(self, server: ServerProcess, served: Served) -> None:
        """Raise RunError if the server cannot answer this run's prompts rightly."""

    def _completed(self, row: Generation, settings: ServerSettings) -> Generation:
        """Fill in what the engine's reply leaves unsaid."""
        if self._served.is_diffusion or "--dllm-algorithm" in settings.flags:
            return row
        return replace(row, extras={ACCEPTANCE.column: 1.0} | row.extras)  # Nothing was drafted.

    def _failed(self, error: RunError) -> RunError:
        assert self.server
        failure = self.server.failure(str(error))
        self.close()
        return failure


class LlamaCppWorker(LocalServerWorker):
    engine = LLAMA_CPP

    def _model_and_flags(self, settings: Any, served: Served) -> tuple[str, Flags]:
        flags = settings.flags
        weights = str(flags.pop("--model", None) or self._source(served))
        return str(served_file(weights, served.commit, settings.quantization)), flags

    def _check_server(self, server: ServerProcess, served: Served) -> None:
        ids, text = served.sample
        if ids and (server.ask("/detokenize", {"tokens": ids}) or {}).get("content") != text:
            raise RunError(f"has another vocabulary than the tokenizer of {self._setup.source}.")


class VllmWorker(LocalServerWorker):
    engine = VLLM


class SglangWorker(LocalServerWorker):
    engine = SGLANG

    def _completed(self, row: Generation, settings: ServerSettings) -> Generation:
        is_seeded = settings.flags.get("--enable-deterministic-inference")
        repeats = bool(is_seeded or not settings.temperature)
        return replace(super()._completed(row, settings), repeats=repeats)


class EndpointWorker(_ServerWorker):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._url = ""
        self._takes_extensions = True

    @staticmethod
    def inspect_host(setup: Setup) -> Host:
        conditions = Conditions("a running server", UNKNOWN_DTYPE, 1, setup.batch_size)
        return Host(conditions, host_cpu())

    def decode(self, chunk: Chunk) -> Outcome:
        settings: EndpointSettings = _settings(chunk)
        try:
            if settings.base_url != self._url:
                self._connect(settings.base_url, chunk)
            return self._measure(chunk)
        except RunError as error:
            hint = f" Set {KEY_VARIABLE} to its key." if "status 401" in str(error) else ""
            return Failure(f"{settings.url} {error}{hint}")

    def _connect(self, url: str, chunk: Chunk) -> None:
        self.close()
        key = os.environ.get(KEY_VARIABLE, "").strip()
        self._client, self._url = CompletionClient(url, self._setup.timeout, key), ""
        self._takes_extensions, self._remembers = True, False
        try:
            self._warm_up(chunk)
        except Refused:
            self._takes_extensions, self._remembers = False, True
            self._warm_up(chunk)
            log.warning(
                "%s takes only OpenAI's own fields. So its prefix cache may favour the settings "
                "that are measured later, and its own defaults decide whether the model thinks.",
                url,
            )
        self._url = url

    def _own_fields(self, served: Served) -> Request:
        if not self._takes_extensions:
            return {"model": self._setup.source}
        # Each engine reads its own fields, and ignores those of the others.
        return {
            **LLAMA_CPP.request,
            **SGLANG.request,
            "model": self._setup.source,
            "chat_template_kwargs": {"enable_thinking": served.thinking},
            "cache_prompt": False,
            "cache_salt": secrets.token_hex(16),
        }


def _own_gpus(count: int) -> str:
    """Name the first `count` visible GPUs. Under Ray those are all that it gave the worker."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return ",".join(visible.split(",")[:count] if visible else map(str, range(count)))
