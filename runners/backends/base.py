"""The interface between a sweep and whatever decodes for it.

A backend has two halves. A `Backend` lives in the driver, and says what it can report and run.
A `BackendWorker` lives in each worker, and turns chunks of prompts into replies.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from runners.backends.messages import Chunk, GraphUse, Host, Outcome, Setup
from runners.common.errors import InputError
from runners.common.model_options import ModelOptions
from runners.common.records import COUNTS
from runners.common.registry import Registry
from runners.models.artifacts import Artifact
from runners.models.model import ModelInfo
from runners.models.tokenizer import Tokenizer
from runners.samplers.base import Settings
from runners.tasks.base import Task
from runners.tasks.prompts import Problem


class BackendWorker(ABC):
    graph_use = GraphUse()

    @abstractmethod
    def __init__(self, setup: Setup) -> None:
        """Load what decoding needs."""

    @staticmethod
    @abstractmethod
    def inspect_host(setup: Setup) -> Host:
        """Say what this process would be timed on, without loading anything."""

    @abstractmethod
    def decode(self, chunk: Chunk) -> Outcome:
        """Return a reply to each of the chunk's prompts. An exception fails only this chunk."""

    def restart(self, chunk: Chunk) -> None:
        """Take up this chunk's `restart_values`, and warm up. It counts in no speed."""
        raise NotImplementedError

    def pause(self) -> None:  # noqa: B027 (a backend may share the device)
        """Make way for another backend. A `restart` comes before its next chunk."""

    def close(self) -> None:  # noqa: B027 (a backend may hold nothing)
        """Release what it holds."""


class Backend(ABC):
    """The defaults suit a backend that takes text, and reports only text and seconds."""

    name: ClassVar[str]
    worker: ClassVar[type[BackendWorker]]
    model: ModelInfo | None = None
    """Its checkpoint, if it offers one. Prompts are then tokenized and checked by the driver."""
    has_pass_log: ClassVar[bool] = False
    """Whether a reply lists its passes, which modelled time needs."""
    missing_counts = COUNTS
    """The counts of a `Generation` that it is known never to report."""
    needs_gpu: ClassVar[bool | None] = False
    """None if its workers use a GPU wherever there is one."""
    spans_gpus: ClassVar[bool] = False
    """Whether one worker can use several GPUs."""
    is_remote: ClassVar[bool] = False
    """Whether its model runs outside the workers, where two of them would slow one another."""

    @abstractmethod
    def __init__(self, source: str, revision: str | None = None, earlier: str = "") -> None:
        """`earlier` is the `identity` that a run folder's results have, and that it should keep."""

    @classmethod
    def open(
        cls, source: str, revision: str | None, earlier: str, options: ModelOptions
    ) -> "Backend":
        """Construct it from a space's `model`. Only a backend that runs a network has options."""
        if given := options.given_options():
            raise InputError(f"model.{min(given)} describes a network, and '{source}' is not one.")
        return cls(source, revision, earlier)

    @staticmethod
    @abstractmethod
    def accepts(source: str) -> bool:
        """Say whether `model.path` is meant for this backend."""

    @abstractmethod
    def identity(self) -> str:
        """Return a name that changes whenever the same request may get another reply."""

    def recognition_chunks(self, settings: Iterable[Mapping[str, Any]]) -> dict[str, list[Chunk]]:
        """Return fixed greedy work for each model of these settings that `identity` cannot see.

        Its replies show whether that model has changed since an earlier launch.
        """
        return {}

    @staticmethod
    def restart_values(parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of a setting's values that a worker cannot change without a slow restart."""
        return {}

    @staticmethod
    def chunk_size(batch_size: int) -> int | None:
        """Return the decodes that a chunk needs to be timed rightly, or None if any number does."""
        return None

    @classmethod
    def hub_commits(cls, name: str, value: Any, earlier: Mapping[str, str]) -> dict[str, str]:
        """Map each hub model in a parameter's value to its name with a commit.

        That is its `earlier` one, if the run folder has used the model before.
        """
        return {}

    def tokenizer(self) -> Tokenizer | None:
        """Return the model's tokenizer if it has one at hand, for a task that is cut by tokens."""
        return self.model.tokenizer if self.model else None

    @classmethod
    def program_version(cls) -> str:
        """Return the version of the outside program that it runs on this machine, if any."""
        return ""

    def take_task(self, task: Task) -> Task:
        """Note the task that its prompts will be from, and fill in what that leaves open."""
        return task

    def prompt(self, problem: Problem) -> Any:
        """Return what a worker is sent for one example."""
        return problem.example.prompt

    def check_settings(self, settings: Settings, batch_size: int) -> None:  # noqa: B027
        """Raise InputError if it cannot decode with these settings."""

    def fetch(self) -> None:  # noqa: B027
        """Download what its workers will load."""

    def files(self, identity: str) -> tuple[Artifact, ...]:
        """Return what its workers are sent to load."""
        return ()


BACKENDS: Registry[type[Backend]] = Registry("backend")
