"""The driver's half of the server backends: they identify the model, and build its prompts."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from runners.backends.base import BACKENDS
from runners.backends.external import External
from runners.backends.messages import Chunk
from runners.backends.prompt_format import with_prompt_format
from runners.backends.servers import flag_models, gguf_files, workers
from runners.backends.servers.conversion import Conversion
from runners.backends.servers.protocol import MISSING_COUNTS, Prompt, Served
from runners.backends.servers.settings import (
    EndpointSettings,
    LlamaCppSettings,
    ServerSettings,
    SglangSettings,
    VllmSettings,
)
from runners.common.errors import InputError
from runners.common.local_files import local_identity
from runners.common.model_options import ModelOptions
from runners.common.records import SERVER_EXTRAS
from runners.common.server_flags import nested
from runners.common.serving_engines import LLAMA_CPP, SGLANG, VLLM, ServingEngine
from runners.models.checkpoint import BUILTIN, Checkpoint
from runners.models.loading import inspect_model
from runners.models.model import ModelInfo, special_token_ids
from runners.models.tokenizer import Tokenizer
from runners.samplers.base import SAMPLERS, Sampler, Settings
from runners.tasks.base import Example, Task, prompt_format
from runners.tasks.prompts import Problem

_VERSION = 2  # It follows the client too, since its cost is in every stored timing.
_TEMPLATE_TOKENS = 512  # An allowance for a chat template that we cannot see.
_SERVER_CHUNK, _SERVER_CHUNK_BATCHES = 64, 16
_ENDPOINT_CHUNK_BATCHES = 4
_SAMPLE_TEXT = "Is 42 the answer to everything"
_RECOGNITION_TOKENS = 32
_OPEN_PROMPTS = (
    "Invent ten unrelated words.",
    "Write an odd poem about a lighthouse.",
    "Continue: 83 17 52 96 40",
    "Make up a name and a biography.",
    "Tell me something that nobody expects.",
    "Start a story in the middle of a sentence.",
    "Write one line of code, for any purpose.",
    "vek tola 7 marin oss?",
)
"""Many replies to these are about equally likely, so a small change of weights shows.

Runs store the replies in this order, so never change the list or `_RECOGNITION_TOKENS`.
"""


class _ServerBackend(External):
    settings: ClassVar[type[ServerSettings]]
    missing_counts = MISSING_COUNTS

    def __init__(self, source: str, revision: str | None = None, earlier: str = "") -> None:
        super().__init__(source, revision, earlier)
        self._longest_prompt = 0

    @cached_property
    def _tokenizer(self) -> Tokenizer | None:
        """With one, prompts go as token ids. Without one, the server applies its own template."""
        return None

    @cached_property
    def _served(self) -> Served:
        return Served()

    def tokenizer(self) -> Tokenizer | None:
        return self._tokenizer

    def take_task(self, task: Task) -> Task:
        if self._tokenizer:
            task = with_prompt_format(task, self._tokenizer)
        elif task.add_bos_token is not None:
            raise InputError(
                f"task.add_bos_token needs a tokenizer, and '{self.name}' has none at hand for "
                f"'{self.source}'."
            )
        elif task.chat is None:
            task = task.model_copy(update={"chat": self._chats_by_default()})
        if task.thinking and not task.chat:
            raise InputError("task.thinking needs a chat prompt.")
        self._task = task
        return task

    def prompt(self, problem: Problem) -> Prompt:
        example, task = problem.example, self._task
        content: Any = example.messages or example.prompt
        if self._tokenizer:
            ids = problem.token_ids or self._tokenizer.encode(content, *prompt_format(task))
            if not ids:
                raise InputError(f"Example {example.name} has an empty prompt.")
            content, length = tuple(ids), len(ids)
        else:
            length = len(str(content).encode()) + _TEMPLATE_TOKENS
            if task.chat:
                turns = example.messages or [{"role": "user", "content": example.prompt}]
                content = tuple((turn["role"], turn["content"]) for turn in turns)
            elif example.messages:
                raise InputError(
                    f"Example {example.name} has several turns, so it needs chat: true."
                )
        # A run has seen all of its prompts before it sends any.
        self._longest_prompt = max(self._longest_prompt, length)
        served = replace(self._served, thinking=task.thinking, longest_prompt=self._longest_prompt)
        return Prompt(content, served)

    def _chats_by_default(self) -> bool:
        return True


class _StartedServer(_ServerBackend):
    engine: ClassVar[ServingEngine]
    spans_gpus = True

    @classmethod
    def open(
        cls, source: str, revision: str | None, earlier: str, options: ModelOptions
    ) -> "_StartedServer":
        if given := options.given_options():
            raise InputError(
                f"model.{min(given)} is for our own networks. Give '{cls.name}' its own flag."
            )
        return cls(source, revision, earlier)

    @classmethod
    def program_version(cls) -> str:
        return cls.engine.version()

    @staticmethod
    def restart_values(parameters: Mapping[str, Any]) -> dict[str, Any]:
        flags = {k: v for k, v in parameters.items() if k.startswith("--") and v is not None}
        return {"flags": flags}

    @staticmethod
    def chunk_size(batch_size: int) -> int:
        """A server is measured under a steady load, and the next chunk may need a restart."""
        return max(_SERVER_CHUNK_BATCHES, _SERVER_CHUNK // batch_size) * batch_size

    @classmethod
    def hub_commits(cls, name: str, value: Any, earlier: Mapping[str, str]) -> dict[str, str]:
        sources = flag_models.hub_models(cls.engine, nested({name: value}, "--"))
        return {source: earlier.get(source) or flag_models.at_commit(source) for source in sources}

    @cached_property
    def _checkpoint(self) -> Checkpoint | None:
        """None for a single file of weights."""
        if Path(self.source).is_file():
            return None
        checkpoint = Checkpoint.find(self.source, self.revision, self._earlier)
        if checkpoint.has_adapter:
            raise InputError(
                f"'{self.name}' would ignore the adapter in '{self.source}'. Merge it."
            )
        return checkpoint

    @cached_property
    def _known_model(self) -> ModelInfo | None:
        """The model as our own engine reads it, if it can. A family may have its own prompts."""
        with suppress(InputError):
            return inspect_model(self._checkpoint) if self._checkpoint else None
        return None

    @cached_property
    def _tokenizer(self) -> Tokenizer | None:
        if self._known_model:
            return self._known_model.tokenizer
        if self._checkpoint is None:
            return None
        return Tokenizer.load(self._checkpoint, "AutoTokenizer")

    @cached_property
    def _served(self) -> Served:
        checkpoint, tokenizer = self._checkpoint, self._tokenizer
        served = Served(checkpoint.commit if checkpoint else None, self.identity())
        if checkpoint is None:
            return served
        names = str(checkpoint.read_json("config.json", optional=True).get("architectures"))
        served = replace(served, is_diffusion="Diffusion" in names)
        if tokenizer is None:
            return served
        added = tokenizer.backend.added_tokens_decoder.values()
        ends = special_token_ids("eos_token_id", checkpoint, tokenizer, 2**31, required=False)
        sample = tokenizer.encode(_SAMPLE_TEXT, chat=False, add_bos_token=False)
        return replace(
            served,
            end_ids=tuple(sorted(self._known_model.end_ids if self._known_model else set(ends))),
            special_tokens=tuple(token.content for token in added if token.special),
            markers=tokenizer.markers,
            sample=(tuple(sample), _SAMPLE_TEXT),
        )

    def identity(self) -> str:
        if self._checkpoint and self._checkpoint.commit:
            return f"{self.source}@{self._checkpoint.commit}"
        return local_identity(BUILTIN.get(self.source) or Path(self.source))

    def check_settings(self, settings: Settings, batch_size: int) -> None:
        assert isinstance(settings, ServerSettings)
        flag_models.check_models_are_fixed(self.engine, settings.flags)
        for flag in settings.flags if self._tokenizer else ():
            if flag.startswith(("--chat-template", "--reasoning", "--default-chat-template")):
                raise InputError(
                    f"{flag} would have no effect: prompts are sent as token ids, made with the "
                    "model's own template. See task.chat and task.thinking."
                )

    def fetch(self) -> None:
        self.engine.require()
        if self._checkpoint and self._checkpoint.commit:
            self._checkpoint.fetch()


class LlamaCpp(_StartedServer):
    """llama.cpp's llama-server, with its --flags as parameters. It converts checkpoints itself."""

    name, engine = "llama_cpp", LLAMA_CPP
    worker, settings = workers.LlamaCppWorker, LlamaCppSettings

    def __init__(self, source: str, revision: str | None = None, earlier: str = "") -> None:
        super().__init__(source, revision, earlier)
        self._files: dict[tuple[str, str | None], None] = {}
        """The weights and the quantization of each setting that was checked."""

    @staticmethod
    def restart_values(parameters: Mapping[str, Any]) -> dict[str, Any]:
        own = {name: parameters.get(name) for name in ("quantization", "gen_length")}
        return _StartedServer.restart_values(parameters) | own

    def check_settings(self, settings: Settings, batch_size: int) -> None:
        assert isinstance(settings, LlamaCppSettings)
        super().check_settings(settings, batch_size)
        weights = str(settings.flags.get("--model", self.source))
        if (weights, settings.quantization) in self._files:
            return
        if weights == self.source and self._checkpoint:
            Conversion(self._checkpoint)
        else:
            gguf_files.check_is_gguf(Path(weights))
        self._files[weights, settings.quantization] = None

    def fetch(self) -> None:
        """Convert and quantize too, which would otherwise count as a slow restart."""
        self.engine.require()
        for weights, quantization in self._files:
            gguf_files.served_file(weights, self._served.commit, quantization)

    def _chats_by_default(self) -> bool:
        path = Path(self.source)
        return not path.is_file() or gguf_files.has_chat_template(path)


class Vllm(_StartedServer):
    """vLLM's server, with its --flags as parameters."""

    name, engine = "vllm", VLLM
    worker, settings = workers.VllmWorker, VllmSettings


class Sglang(_StartedServer):
    """SGLang's server, with its --flags as parameters."""

    name, engine = "sglang", SGLANG
    worker, settings = workers.SglangWorker, SglangSettings


class Endpoint(_ServerBackend):
    """An OpenAI-compatible server that is already running, with request fields as parameters."""

    name, worker, settings = "endpoint", workers.EndpointWorker, EndpointSettings
    needs_gpu, is_remote = False, True

    def identity(self) -> str:
        """Return the model's name, which is the server's own and may be no repository's."""
        return self.source

    def recognition_chunks(self, settings: Iterable[Mapping[str, Any]]) -> dict[str, list[Chunk]]:
        """Each chunk is one untimed request, so that no other of ours alters its rounding."""
        prompts = [self.prompt(Problem(Example("", text, None), [], "")) for text in _OPEN_PROMPTS]
        chunks = {}
        for url in dict.fromkeys(own["url"] for own in settings):
            greedy = {"url": url, "gen_length": _RECOGNITION_TOKENS}
            chunks[url] = [
                Chunk(self.name, greedy, [prompt], [0], stops=(), is_timed=False)
                for prompt in prompts
            ]
        return chunks

    @staticmethod
    def chunk_size(batch_size: int) -> int | None:
        """Above one request in flight, each chunk has to fill the server anew."""
        return _ENDPOINT_CHUNK_BATCHES * batch_size if batch_size > 1 else None


class _ServerSampler(Sampler):
    @property
    def version(self) -> str:
        return f"{self.declared_version} {BACKENDS[self.backend].program_version()}".strip()


def register() -> None:
    for kind in (LlamaCpp, Vllm, Sglang, Endpoint):
        entry = _ServerSampler(kind.name, kind.settings, kind, _VERSION, SERVER_EXTRAS, kind.name)
        SAMPLERS.add(kind.name, entry, __name__)
        BACKENDS.add(kind.name, kind, __name__)
