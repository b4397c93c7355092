"""A space and a launch's plan as they are stored. Reading them needs no sampler and no model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from runners.common.records import Extra, NamedScore
from runners.common.sections import ModelSection, WorkersSection
from search.space.sections import Bounds, SearchSection, SelectSection

_LIMITS = {"max_decodes", "max_worker_hours"}
WhyNotKept = Literal["model", "size", "job", "format"]

Replies = list[str | None]
"""The digest of the reply to each of some prompts, or None if two replies to it differed."""


class TaskRecord(BaseModel):
    """A task's name and its options, of which it knows those that every task has."""

    model_config = ConfigDict(extra="allow", frozen=True)

    name: str
    gen_length: int
    chat: bool | None
    samples: int

    def option(self, name: str) -> Any:
        return (self.model_extra or {}).get(name)


class SpaceRecord(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    model: ModelSection
    task: TaskRecord
    samplers: dict[str, dict[str, Any]]
    baselines: dict[str, dict[str, Any]]
    """Both are by label, with each entry's `sampler` and its parameters as a file gives them."""
    objectives: list[str]
    constraints: dict[str, Bounds]
    search: SearchSection
    select: SelectSection
    workers: WorkersSection
    plugins: list[str]

    def as_file(self) -> dict[str, Any]:
        """Return the content of a valid space file, with every default filled in."""
        without_nulls = {"model", "constraints", "search", "select"}
        return self.model_dump() | self.model_dump(include=without_nulls, exclude_none=True)

    @property
    def has_own_frontiers(self) -> bool:
        """Whether each entry has a frontier of its own."""
        return self.search.frontiers == "each" and len(self.samplers) > 1

    @property
    def first_baseline(self) -> str | None:
        return next(iter(self.baselines), None)

    @property
    def limits(self) -> dict[str, Any]:
        return self.search.model_dump(include=_LIMITS)

    def searches_like(self, other: "SpaceRecord") -> bool:
        """Say whether two launches of one study would try the same trials."""
        has_limit = any(self.limits.values())  # Confirmation is then paid from the same budget.
        ignored = {"timing"} if has_limit else {"timing", "confirm"}
        return self._search_basis(ignored) == other._search_basis(ignored)

    def chooses_like(self, other: "SpaceRecord") -> bool:
        """Say whether two launches would choose the same finalists from the same trials."""
        ignored = {"timing", "confirm", *_LIMITS}
        return self._search_basis(ignored) == other._search_basis(ignored) and all(
            getattr(self, key) == getattr(other, key)
            for key in ("objectives", "constraints", "task")
        )

    def _search_basis(self, ignored: set[str]) -> list[Any]:
        aimed_at = [self.select.model_dump(), self.baselines] if self.search.aim == "select" else []
        return [self.search.model_dump(exclude=ignored), *aimed_at]


class StoredSpace(BaseModel):
    """A space as it was written, from which a launch can be made again.

    Each file is named by its original absolute path, wherever it is later read from.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    """For a space that gives none."""
    content: dict[str, Any] = {}
    """With what it extends and, unless it is a matrix, with its overrides."""
    overrides: list[str] = []
    """A matrix's, which apply after each cell's own values."""
    is_matrix: bool = False
    sources: dict[str, str] = {}
    """For each plugin and small file, the place of its copy in the folder."""
    not_kept: dict[str, WhyNotKept] = {}
    spellings: dict[str, str] = {}
    """See `Whereabouts`."""
    file: str = ""
    file_version: str = ""
    """The space file that it was first read from, and a digest of what that then said."""
    examples: int | None = None
    """An evaluation's `--examples`."""


@dataclass(frozen=True)
class EarlierRun:
    """What a folder's stored results were made with."""

    setup: Mapping[str, Any] = field(default_factory=dict)
    revision: str | None = None
    """The `model.revision` that its latest launch asked for."""
    known_parameters: Mapping[str, Sequence[str]] = field(default_factory=dict)
    pinned_files: Mapping[str, str] = field(default_factory=dict)
    """See `LaunchPlan.pinned_files`."""
    replies: Mapping[str, Replies] = field(default_factory=dict)
    """See `LaunchPlan.replies`."""


class LaunchPlan(BaseModel):
    """What a launch set out to measure. It is the `description` of its row in the store."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    space: SpaceRecord
    given_task: dict[str, Any]
    """The task, less the options that its defaults or the model decide."""
    searched: dict[str, list[str]]
    """By label, the parameters that have several values."""
    baselines: list[dict[str, Any]]
    """The fields of each one's `Point`."""
    is_evaluation: bool = Field(alias="evaluation")
    scored: bool
    """Whether it has an accuracy. Prompts with no answers have none."""
    causal: bool
    declared_extras: list[Extra] = Field([], alias="extras")
    named_scores: list[NamedScore] = Field([], alias="scores")
    accuracy_label: str | None = None
    searchable_in_test: int
    """Of an evaluation's examples, how many its settings were chosen on."""
    seen_in_test: list[int] = []
    """The places of those examples, if they are known."""
    horizon: int = 0
    """The number of unseen examples that the task has, or 0 if it is not known."""
    stored: StoredSpace | None = None
    launched_as: list[str] = []
    """In a run with no `stored` space, its space's file or name, and then the overrides."""
    code_versions: dict[str, str] = {}
    """By name, the version of each plugin, and of any sampler or task from the user's program."""
    own_backends: list[str] = []
    """The samplers that load the model themselves."""
    known_parameters: dict[str, list[str]]
    """See `KnownParameters`."""
    fills_length: bool = False
    """See `Task.fills_length`."""
    pinned_files: dict[str, str] = {}
    """For each drafter, indicator or policy on the hub, its name with the commit that was used."""
    replies: dict[str, Replies] = {}
    """By address, how each running server answered its backend's fixed prompts."""
    answer_version: int = 1
    """The `ANSWER_VERSION` under which all of the folder's outputs have been read."""
    drops_first_space: bool = False
    """See `Task.drops_first_space`. The stored outputs keep the space."""
    figures: dict[str, list[float | None]] = {}
    """What a task's aggregation function returned for the run's tables. See `KNOWN_FIGURES`."""
    versions: dict[str, str]
    host_cpus: list[str] = []

    @property
    def is_given_its_settings(self) -> bool:
        return self.space.search.only_confirms(self.searched.values())

    def pinned(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Return a setting's parameters with its files on the hub at the measured commits."""
        return {
            name: self.pinned_files.get(value, value) if isinstance(value, str) else value
            for name, value in parameters.items()
        }
