"""The keys of a space file, and those of its sections that say how a model is run."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from runners.common.digests import SOURCES
from runners.common.model_options import ModelOptions
from runners.common.options import Options

REQUIRED_KEYS = ("model", "task", "samplers")
MATRIX_KEYS = ("matrix", "tune_on")
KEYS = (
    *REQUIRED_KEYS,
    *("name", "baselines", "objectives", "constraints", "search", "select", "workers"),
    *("plugins", SOURCES, "extends", *MATRIX_KEYS),
)
# `model: x` is short for `model: {path: x}`.
SHORTHANDS = {"model": "path", "task": "name"}
Seed = Annotated[int, Field(ge=0, lt=2**63)]


class _ModelSource(Options):
    path: str
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"


class ModelSection(ModelOptions, _ModelSource):
    @property
    def options(self) -> ModelOptions:
        return ModelOptions(**self.given_options())


class WorkersSection(Options):
    count: Literal["auto"] | PositiveInt = "auto"
    gpus: Literal["auto"] | Annotated[int, Field(ge=0, le=64)] = "auto"
    threads: PositiveInt = Field(default=1, le=1024)
    batch_size: PositiveInt = Field(default=1, le=4096)
    compile: bool = False
    cuda_graphs: bool = False
    timeout: PositiveFloat = 1800.0
    ray: bool = True

    @model_validator(mode="after")
    def _one_worker_without_ray(self) -> Self:
        if not self.ray and self.count not in ("auto", 1):
            raise ValueError(
                f"With ray: false there is one worker, so count cannot be {self.count}."
            )
        return self
