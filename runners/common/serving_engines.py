"""What differs between the serving engines: one table of facts for each.

They are those of llama.cpp build 9222, vLLM 0.36.0 and SGLang 1.0.1.
"""

import re
import shutil
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from runners.common.errors import InputError
from runners.common.server_flags import Flags, as_words

MISSING = "not installed"
_VERSION_SECONDS = 300  # vLLM and SGLang import all of PyTorch first.
_LOOPBACK = "the server listens on a free port of loopback, for this launch alone"
_MODEL = "the space's `model` says what is served"
_REQUEST = "every request sets it. Use temperature, top_p, top_k, gen_length or request.FIELD"


@dataclass(frozen=True)
class Load:
    """What a server is started for. None leaves a size to the engine."""

    concurrency: int
    gpus: int
    threads: int | None = None
    positions: int | None = None
    """The longest prompt and answer, in tokens."""


def _refused(reason: str, names: str) -> dict[str, str]:
    return {f"--{name}": reason for name in names.split()}


@dataclass(frozen=True, kw_only=True)
class ServingEngine:
    name: str
    title: str
    command: tuple[str, ...]
    """The arguments before the model's path."""
    version_arguments: tuple[str, ...] = ("--version",)
    installation: str
    health_route: str = "/health"
    name_flag: str = "--served-model-name"
    sizing: Callable[[Load], Flags]
    """The flags that fit it to the load. By its own defaults, requests may queue or be cut off."""
    measuring: Callable[[Flags], Flags]
    """Given the other flags, those that only a measurement wants."""
    synonyms: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For a flag that we set by default, the others by which a space decides the same thing."""
    refused: Mapping[str, str]
    """The flags that a space cannot set, each with the reason."""
    takes_abbreviations: bool = True
    has_negation: Callable[[str], bool]
    """Whether a switch is turned off by `--no-NAME`, and not by leaving it out."""
    yaml_flags: tuple[str, ...] = ()
    """The flags that take their keys in a YAML file, and not as JSON."""
    remembers: Callable[[Flags], bool]
    """Whether these flags make it draft from earlier requests."""
    request: Mapping[str, Any]
    """The request fields that make it sample plainly, and report acceptance."""
    environment: Mapping[str, str] = field(default_factory=dict)
    hidden_variables: tuple[str, ...] = ()
    """The prefixes of the variables that would set its flags behind a space's back."""

    @property
    def program(self) -> str:
        return self.command[0]

    def version(self) -> str:
        """Return the version of the program on `PATH`, or `MISSING`."""
        if not (path := shutil.which(self.program)):
            return MISSING
        return _version(path, Path(path).stat().st_mtime_ns, self.version_arguments)

    def require(self, program: str = "") -> None:
        if not shutil.which(program := program or self.program):
            raise InputError(
                f"'{self.name}' needs the program {program}, which is not on PATH. "
                f"Install it with `{self.installation}`."
            )

    def check_flag(self, flag: str) -> None:
        for name, reason in self.refused.items():
            if flag == name or (self.takes_abbreviations and name.startswith(flag)):
                raise InputError(f"A space cannot set {name}: {reason}.")

    def with_defaults(self, flags: Flags, defaults: Flags) -> Flags:
        """Add the defaults on which `flags` are silent."""
        given = set(map(_positive, flags))
        return flags | {
            name: value
            for name, value in defaults.items()
            if not given & {_positive(name), *self.synonyms.get(name, ())}
        }

    def arguments(self, model: str, flags: Flags, save: Callable[[str, str], str]) -> list[str]:
        """Return the whole command. `save(name, text)` stores a YAML file and returns its path."""
        words = [*self.command, model]
        for name, value in flags.items():
            if name in self.yaml_flags and isinstance(value, dict):
                words += [name, save(f"{name[2:]}.yaml", yaml.safe_dump(value))]
            elif value is not False:
                words += [name, *as_words(value)]
            elif self.has_negation(positive := _positive(name)):
                words.append(f"--no-{name[2:]}" if name == positive else positive)
        return words


def _positive(flag: str) -> str:
    return re.sub("^--no-", "--", flag)


@cache
def _version(path: str, modified: int, arguments: tuple[str, ...]) -> str:
    try:
        done = subprocess.run(
            [path, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_VERSION_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"{path} does not run: {error}") from None
    said = f"{done.stdout}\n{done.stderr}".strip()
    # Its other lines may name the devices or the time.
    found = re.search(r"(?m)^(?:(?:sglang )?version: (.+)|(\d+\.\d+\S*))$", said)
    if done.returncode or not found:
        last = "\n".join(said.splitlines()[-5:])
        raise InputError(f"`{path} {' '.join(arguments)}` gives no version:\n{last}")
    return (found[1] or found[2]).strip()


def _llama_sizing(load: Load) -> Flags:
    # Each slot gets an equal part of the context, which a draft may overrun a little.
    context = load.positions and load.concurrency * (load.positions // 256 + 2) * 256
    flags = {"--parallel": load.concurrency, "--ctx-size": context, "--threads": load.threads}
    return {name: value for name, value in flags.items() if value}


def _switches(names: str) -> Callable[[str], bool]:
    return {f"--{name}" for name in names.split()}.__contains__


# llama.cpp parses even a plain completion as a chat, and fails the request if the model writes a
# byte that is not UTF-8. This parser accepts anything.
_NO_PARSER = '{"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0}'
LLAMA_CPP = ServingEngine(
    name="llama_cpp",
    title="llama.cpp",
    command=("llama-server", "--model"),
    installation="conda install -c conda-forge llama.cpp",
    name_flag="--alias",
    sizing=_llama_sizing,
    measuring=lambda flags: {"--cache-prompt": False, "--cache-ram": 0},
    refused={
        **_refused(
            _LOOPBACK,
            "host port reuse-port api-prefix api-key api-key-file ssl-key-file ssl-cert-file alias "
            "path media-path tools ui-mcp-proxy webui-mcp-proxy rpc",
        ),
        **_refused(
            "its content could change unseen. Download the file, and give it as --model",
            "model-url docker-repo hf-repo hf-file models-dir models-preset",
        ),
        **_refused("it would be stored with the run. Set HF_TOKEN", "hf-token"),
        **_refused(
            _REQUEST,
            "temp temperature top-k top-p min-p repeat-penalty presence-penalty frequency-penalty "
            "seed predict n-predict",
        ),
    },
    takes_abbreviations=False,
    has_negation=_switches(
        "cache-idle-slots cache-prompt cont-batching context-shift direct-io escape jinja "
        "kv-offload kv-unified log-prefix log-timestamps mmap mmproj-auto mmproj-offload "
        "op-offload perf prefill-assistant repack skip-chat-parsing slots ui warmup webui"
    ),
    remembers=lambda flags: bool(
        re.search("ngram-(mod|cache|map)", str(flags.get("--spec-type")))
        or flags.get("--spec-default")
    ),
    request={"top_k": 0, "min_p": 0.0, "repeat_penalty": 1.0, "chat_parser": _NO_PARSER},
    hidden_variables=("LLAMA_ARG_", "LLAMA_API_KEY", "LLAMA_LOG_"),
)


def _vllm_measuring(flags: Flags) -> Flags:
    own: Flags = {"--enable-prefix-caching": False}
    if "--speculative-config" in flags:  # It refuses the flag without one.
        own["--per-request-spec-decode-metrics"] = "summary"
    return own


def _split_over_gpus(flag: str, load: Load) -> Flags:
    return {flag: load.gpus} if load.gpus > 1 else {}


VLLM = ServingEngine(
    name="vllm",
    title="vLLM",
    command=("vllm", "serve"),
    installation="pip install vllm",
    sizing=lambda load: (
        {"--max-num-seqs": load.concurrency, "--generation-config": "vllm"}
        | _split_over_gpus("--tensor-parallel-size", load)
    ),
    measuring=_vllm_measuring,
    synonyms={"--tensor-parallel-size": ("--pipeline-parallel-size", "--data-parallel-size")},
    refused={
        **_refused(
            _LOOPBACK,
            "host port uds api-key root-path ssl-keyfile ssl-certfile served-model-name grpc "
            "headless master-addr data-parallel-address",
        ),
        **_refused(_MODEL, "model revision"),
        **_refused("the space must show every flag. List the file's flags instead", "config"),
    },
    has_negation=lambda flag: flag != "--disable-log-stats",
    remembers=lambda flags: "suffix" in str(flags.get("--speculative-config", {})),
    request={"top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0},
    environment={"VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1"},
    hidden_variables=("VLLM_API_KEY",),
)

SGLANG = ServingEngine(
    name="sglang",
    title="SGLang",
    command=("sglang", "serve", "--model-path"),
    version_arguments=("version",),
    installation="pip install sglang",
    health_route="/ready",
    sizing=lambda load: (
        {"--max-running-requests": load.concurrency} | _split_over_gpus("--tp-size", load)
    ),
    measuring=lambda flags: {"--disable-radix-cache": True},
    synonyms={
        "--tp-size": (
            *("--tp", "--tensor-parallel-size", "--pp-size", "--pipeline-parallel-size"),
            *("--dp-size", "--data-parallel-size"),
        )
    },
    refused={
        **_refused(
            _LOOPBACK,
            "host port api-key admin-api-key ssl-keyfile ssl-certfile served-model-name grpc-mode "
            "grpc-port dist-init-addr nccl-init-addr",
        ),
        **_refused(_MODEL, "model-path revision"),
        **_refused("the space must show every flag. List the file's flags instead", "config"),
    },
    has_negation=_switches(
        "allow-local-media-files allow-private-media-hosts dcp-replicate-q-proj dllm-fdfo "
        "enable-decoder-swa-bounded-replay enable-dsa-fused-indexer "
        "enable-flashmla-prefill-token-packing enable-fused-qk-norm-rope "
        "enable-megamoe-for-layernorm-sp enable-tf32-matmul enable-tp-lm-head-all-to-all "
        "experts-shared-outer-loras lora-strict-loading mm-enable-dp-encoder "
        "ple-offload-embedding speculative-enable-w4a4-mxfp4-megamoe"
    ),
    yaml_flags=("--dllm-algorithm-config",),
    remembers=lambda flags: str(flags.get("--speculative-algorithm")).upper() == "NGRAM",
    request={
        "top_k": -1,
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "return_spec_tokens_details": True,
    },
    environment={"SGLANG_HOST_IP": "127.0.0.1"},
)

ENGINES = {engine.name: engine for engine in (LLAMA_CPP, VLLM, SGLANG)}
