"""A space made concrete: its model inspected, examples tokenized, and all that can be checked."""

import logging
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

from runners.digests import digest
from runners.errors import InputError
from runners.models.model import ModelInfo, inspect_model
from runners.tasks import Example
from search.space.domain import Domain, Point
from search.space.loading import Space

log = logging.getLogger(__name__)
_LIBRARIES = ("dllm-search", "torch", "transformers", "optuna", "ray")


@dataclass(frozen=True)
class Problem:
    example: Example
    token_ids: list[int]
    scorer: str
    """Identifies the scorer's version and the reference answer."""


@dataclass(frozen=True)
class Workload:
    space: Space
    model: ModelInfo
    domain: Domain
    baselines: Sequence[Point]
    problems: Mapping[str, Sequence[Problem]]
    """By split: `search` and `confirm` for a sweep, `test` for an evaluation."""
    setup: Mapping[str, Any]
    """What every decode depends on, but for the hardware."""
    searchable_in_test: int = 0
    """How many test examples a search of this space sees."""

    @property
    def study_key(self) -> str:
        """Equal for launches whose trials Optuna can hold in one study, with the same values."""
        space = self.space.describe()
        return digest(
            [
                [space[key] for key in ("samplers", "objectives", "constraints")],
                [[entry.sampler.version, *entry.axes] for entry in self.space.samplers],
                [plugin.source.hex() for plugin in self.space.plugins],
                [(p.example.key, p.scorer) for p in self.problems.get("search", ())],
                [self.space.search.seed, self.space.task.samples, "test" in self.problems],
            ]
        )

    @property
    def search_key(self) -> str:
        """Equal, within a study, for launches that would search alike."""
        search = self.space.search
        has_budget = (
            search.max_decodes or search.max_worker_hours
        )  # which confirmation comes out of
        return digest(search.model_dump(exclude=None if has_budget else {"confirm"}))

    def describe(self) -> dict[str, Any]:
        return {
            "space": self.space.describe(),
            "searched": {entry.label: list(entry.axes) for entry in self.space.samplers},
            "baselines": [asdict(point) for point in self.baselines],
            "evaluation": "test" in self.problems,
            "searchable_in_test": self.searchable_in_test,
            "versions": {name: version(name) for name in _LIBRARIES}
            | {"python": platform.python_version()},
        }


def prepare_sweep(space: Space) -> Workload:
    model = inspect_model(space.model.path, space.model.revision)
    splits = space.task.load()
    chosen = {
        "search": _first(splits.search, space.search.examples, "search.examples"),
        "confirm": _first(splits.confirm, space.search.confirm, "search.confirm"),
    }
    searched = {example.key for example in chosen["search"]}
    if any(example.key in searched for example in chosen["confirm"]):
        raise InputError(f"Task '{space.task_name}' has an example in both search and confirm.")
    return _prepare(space, model, chosen)


def prepare_evaluation(space: Space, limit: int | None) -> Workload:
    for entry in space.samplers:
        for name in entry.axes:
            raise entry.item.entries()[name].error("An evaluation takes one value, not several.")
    model = inspect_model(space.model.path, space.model.revision)
    splits = space.task.load()
    test = _first(splits.test, limit or len(splits.test), "--examples")
    if not test:
        raise InputError(f"Task '{space.task_name}' has no test examples.")
    searchable = {example.key for example in splits.search[: space.search.examples]}
    return _prepare(space, model, {"test": test}, sum(e.key in searchable for e in test))


def _first(examples: Sequence[Example], count: int, key: str) -> Sequence[Example]:
    if count > len(examples):
        raise InputError(f"{key} is {count}, but the task has only {len(examples)} for that use.")
    return examples[:count]


def _prepare(
    space: Space, model: ModelInfo, chosen: Mapping[str, Sequence[Example]], searchable: int = 0
) -> Workload:
    task = space.task
    domain = space.domain(lambda settings: settings.check_model(model))
    baselines = space.baseline_points(lambda settings: settings.check_model(model))
    for reason, count in domain.left_out.items():
        log.info("Left out %d combinations: %s", count, reason)
    longest = max(point.parameters["gen_length"] for point in [*domain.points, *baselines])
    scorer = task.scorer_version()

    def problem(example: Example) -> Problem:
        ids = model.encode(example.prompt, task.chat)
        try:
            model.check_fits(len(ids), longest)
        except InputError as error:
            raise InputError(
                f"Example {example.name}: {error} Use fewer shots or a lower gen_length."
            ) from None
        return Problem(example, ids, digest([scorer, example.reference]))

    problems = {split: [problem(e) for e in examples] for split, examples in chosen.items()}
    assert model.tokenizer is not None  # or encoding would have failed
    chat = model.tokenizer.has_chat_template if task.chat is None else task.chat
    setup = {
        "model": {"weights": model.checkpoint.identity()},
        "task": {"name": space.task_name, **task.protocol(), "chat": chat},
    }
    return Workload(space, model, domain, baselines, problems, setup, searchable)
