"""What the driver and its workers send one another."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any, TypeVar

import torch

from runners.common.plugins import Plugin
from runners.common.records import Conditions, Generation
from runners.models.artifacts import Artifact
from runners.models.checkpoint import BUILTIN
from runners.models.device import choose_device, cuda_problem

WITH_GRAPHS = " with CUDA graphs"


@dataclass(frozen=True)
class Setup:
    """All that a worker needs before its first chunk."""

    model: tuple[Artifact, ...]
    device: str
    """A pool leaves `auto` only for a worker that it gives a GPU."""
    dtype: str
    threads: int
    batch_size: int
    stops: tuple[str, ...]
    plugins: tuple[Plugin, ...]
    trained: tuple[Artifact, ...] = ()
    compile: bool = False
    backends: tuple[str, ...] = ("engine",)
    """The first loads `model`, and runs every sampler that is not itself one of these."""
    source: str = ""
    """The space's `model.path`, for a backend that loads it on its own."""
    release: str = field(default_factory=lambda: version("dllm-search"))
    """The driver's. Results are stored under its samplers' versions."""
    versions: tuple[tuple[str, str], ...] = ()
    """By backend, the version of its outside program on the driver's machine."""
    gpus: int = 1
    """For each worker, if it uses any."""
    timeout: float = 1800.0
    """Seconds that a server may take to start, or to answer one request."""
    cuda_graphs: bool = False

    @property
    def is_builtin(self) -> bool:
        return self.model[-1].source in BUILTIN

    def chosen_device(self) -> torch.device:
        if self.device != "auto":
            return choose_device(self.device)
        return choose_device("cpu" if self.is_builtin and cuda_problem() else "cuda")

    def stops_for(self, chunk: "Chunk") -> tuple[str, ...]:
        return self.stops if chunk.stops is None else chunk.stops


@dataclass(frozen=True)
class Host:
    """What a worker finds on its machine."""

    conditions: Conditions
    cpu: str
    warning: str | None = None


@dataclass(frozen=True)
class GraphUse:
    """Whether a worker that has loaded its model decodes on CUDA graphs."""

    is_on: bool = False
    why_not: str | None = None
    """Set if `workers.cuda_graphs` asked for them."""

    @property
    def notice(self) -> str | None:
        return self.why_not and f"A worker runs without CUDA graphs, because {self.why_not}."

    def applied_to(self, conditions: Conditions) -> Conditions:
        """Name the graphs with the device, so that their timings are never pooled with others."""
        return replace(conditions, device=conditions.device + (WITH_GRAPHS if self.is_on else ""))


@dataclass(frozen=True)
class Chunk:
    """Some decodes under one setting: the unit of work that a worker is sent."""

    sampler: str
    settings: dict[str, Any]
    prompts: Sequence[Any]
    """As `Backend.prompt` gives them: text, or token ids."""
    seeds: Sequence[int]
    records_order: bool = False
    stops: tuple[str, ...] | None = None
    """In place of the setup's, on a worker that serves several tasks."""
    is_timed: bool = True
    """If not, its passes are shared and its examples may be decoded in a larger batch."""


@dataclass(frozen=True)
class Failure:
    reason: str
    of_the_device: bool = False
    """Whether the worker's device, rather than the setting, may be at fault."""
    broke_the_device: bool = False
    """After some CUDA errors, every later call in the process fails too."""


Outcome = list[Generation] | Failure
"""What comes back for a chunk."""
Ticket = TypeVar("Ticket")
"""What the sender knows a chunk by."""
