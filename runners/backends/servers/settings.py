"""The settings of a server: a few named parameters, and any of its flags and request fields."""

from collections.abc import Callable
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, NonNegativeInt, model_validator

from runners.common.errors import InputError
from runners.common.local_files import local_identity
from runners.common.options import Options
from runners.common.server_flags import (
    REQUEST,
    Flags,
    check_open_name,
    flag_of,
    is_open_name,
    nested,
    read_open_value,
    with_paths,
)
from runners.common.serving_engines import LLAMA_CPP, SGLANG, VLLM, ServingEngine
from runners.samplers.base import AsJson, Settings

KEY_VARIABLE = "OPENAI_API_KEY"
_OUR_FIELDS = {
    *("prompt", "messages", "stream", "stream_options", "n", "best_of", "echo", "stop", "seed"),
    *("max_tokens", "max_completion_tokens", "n_predict", "temperature", "top_p", "top_k"),
}
_ALGORITHM_KEYS = {
    "LowConfidence": "threshold",
    "JointThreshold": "threshold edit_threshold max_post_edit_steps penalty_lambda "
    "vectorized_decoding",
    "JointThresholdInDel": "threshold edit_threshold max_post_edit_steps",
}
_NGRAM_METHODS = ("ngram-simple", "ngram-map-k", "ngram-map-k4v", "ngram-mod")
Quantization = Literal[
    "F32", "F16", "BF16", "Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S", "Q5_1", "Q5_0", "Q4_K_M",
    "Q4_K_S", "Q4_1", "Q4_0", "IQ4_NL", "IQ4_XS", "Q3_K_L", "Q3_K_M", "Q3_K_S", "IQ3_M",
    "IQ3_S", "Q2_K",
]  # fmt: skip


class ServerSettings(Settings):
    model_config = ConfigDict(extra="allow")

    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Keep the most likely tokens that reach this mass."""
    top_k: NonNegativeInt = 0
    """Keep this many of the most likely tokens; 0 keeps all."""

    engine: ClassVar[ServingEngine | None] = None

    @classmethod
    def is_open(cls, name: object) -> bool:
        return is_open_name(name)

    @classmethod
    def check_name(cls, name: object) -> None:
        if not (isinstance(name, str) and is_open_name(name)):
            try:
                return super().check_name(name)
            except InputError as error:
                flag = (
                    "The server's own flags go by their long names, with --. " if cls.engine else ""
                )
                raise InputError(f"{error} {flag}A request's field is request.NAME.") from None
        check_open_name(name)
        if not name.startswith("--"):
            if (field := name.split(".")[1]) in _OUR_FIELDS:
                raise InputError(f"{name} cannot be set: {field} follows from the space.")
        elif cls.engine is None:
            raise InputError(f"A running server takes no flag such as {name}, only request.NAME.")
        else:
            cls.engine.check_flag(flag_of(name))
        return None

    @classmethod
    def types(cls, name: str) -> tuple[Any, ...]:
        return (bool, int, float, str, NoneType) if is_open_name(name) else super().types(name)

    @classmethod
    def parse_value(cls, name: str, value: Any) -> Any:
        cls.check_name(name)
        if is_open_name(name):
            return read_open_value(name, value)
        return super().parse_value(name, value)

    @classmethod
    def with_paths(cls, name: str, value: Any, change: Callable[[Path], str], folder: Path) -> Any:
        return with_paths(name, value, change, folder)

    @property
    def flags(self) -> Flags:
        return nested(self.model_extra or {}, "--")

    @property
    def request_fields(self) -> dict[str, Any]:
        return dict(nested(self.model_extra or {}, REQUEST).get(REQUEST, {}))

    @model_validator(mode="after")
    def _names_are_valid(self) -> Self:
        for name in self.model_extra or {}:
            self.check_name(name)
        nested(self.model_extra or {}, "")
        return self

    def unused_parameters(self) -> set[str]:
        return set() if self.temperature else {"top_p", "top_k"}

    def canonical(self, as_json: AsJson = Options.as_json) -> dict[str, Any]:
        """Name each local file by its content, and each flag in one spelling."""
        named = {name: value for name, value in as_json(self).items() if not is_open_name(name)}
        by_content = {
            name: with_paths(name, value, local_identity, Path())
            for name, value in (self.model_extra or {}).items()
        }
        return named | nested(by_content, "")


class LlamaCppSettings(ServerSettings):
    quantization: Quantization | None = None
    """The type that llama-quantize gives the weights. Default: they stay as they were saved."""

    engine = LLAMA_CPP

    def unused_parameters(self) -> set[str]:
        """Add the sizes of the n-gram methods that are off, or each would cost a restart."""
        flags = self.flags
        methods = str(flags.get("--spec-type")).split(",")
        off = [method for method in _NGRAM_METHODS if method not in methods]
        prefixes = () if flags.get("--spec-default") else tuple(f"--spec-{m}-" for m in off)
        idle = {name for name in self.model_extra or () if flag_of(name).startswith(prefixes)}
        return super().unused_parameters() | idle


class VllmSettings(ServerSettings):
    engine = VLLM


class SglangSettings(ServerSettings):
    engine = SGLANG

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        """Refuse what SGLang would accept and then ignore."""
        flags = self.flags
        algorithm, config = flags.get("--dllm-algorithm"), flags.get("--dllm-algorithm-config")
        if algorithm and self.temperature:
            raise InputError("SGLang's diffusion algorithms ignore temperature, so it must be 0.")
        if config and not algorithm:
            raise InputError("--dllm-algorithm-config needs --dllm-algorithm.")
        if algorithm in _ALGORITHM_KEYS and isinstance(config, dict):
            known = ["block_size", *_ALGORITHM_KEYS[algorithm].split()]
            if unknown := sorted(config.keys() - known):
                raise InputError(
                    f"{algorithm} would ignore '{unknown[0]}'. Its keys are {', '.join(known)}."
                )
        return self


class EndpointSettings(ServerSettings):
    url: str
    """The server's address, as http://localhost:8000/v1. A key is read from OPENAI_API_KEY."""

    @model_validator(mode="after")
    def _url_holds_no_secret(self) -> Self:
        try:
            parts = urlsplit(self.url)
            is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_address = False
        if not is_address:
            raise InputError("url should be an address such as http://localhost:8000/v1.")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise InputError(
                f"url is stored with the run, so it cannot hold a login or a query. Put the key in "
                f"{KEY_VARIABLE}."
            )
        return self

    @property
    def base_url(self) -> str:
        """The address that the routes follow."""
        url = self.url.rstrip("/").removesuffix("/completions").removesuffix("/chat")
        return url if urlsplit(url).path else f"{url}/v1"
