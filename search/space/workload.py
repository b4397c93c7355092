"""A space made concrete: its model inspected, examples tokenized, and all that can be checked."""

import logging
import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from importlib.metadata import distributions
from itertools import islice
from pathlib import Path
from typing import Any

from runners.common.digests import digest
from runners.common.errors import InputError
from runners.common.stored_keys import later_options, stored_form
from runners.models.checkpoint import Checkpoint
from runners.models.model import ModelInfo, inspect_model
from runners.models.network import Shape
from runners.models.tokenizer import Tokenizer
from runners.models.trained import identity, trained_parameters
from runners.samplers.base import check_can_run
from runners.tasks import Example, Splits, Task
from runners.tasks.base import prompt_format
from search.space.domain import Domain, Point
from search.space.load import Space
from search.stats.metrics import CAUSAL_METRICS

log = logging.getLogger(__name__)
_LIBRARIES = ("dllm-search", "torch", "transformers", "optuna", "ray")


@dataclass(frozen=True)
class Problem:
    example: Example
    token_ids: list[int]
    scorer: str
    """Identifies the scorer's version and the reference answer."""


@dataclass(frozen=True)
class EarlierRun:
    """What a folder's stored results were made with."""

    setup: Mapping[str, Any] = field(default_factory=dict)
    revision: str | None = None
    """The `model.revision` that its latest launch asked for."""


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
    scored: bool
    """False for prompts with no answers. Every output is then stored as wrong."""
    searchable_in_test: int = 0
    """How many test examples a search of this space sees."""

    @cached_property
    def trained(self) -> list[tuple[str, Path]]:
        """The trained files that its samplers name, and where they are on this machine."""
        entries = [*self.space.samplers, *self.space.baselines]
        return [
            (source, parameter.locate(source))
            for entry in entries
            for name, parameter in trained_parameters(entry.sampler.settings).items()
            for source in entry.choices(name)
        ]

    @property
    def optional_keys(self) -> set[str]:
        """The keys that `setup` lacks while they are at their default."""
        return {f"task.{name}" for name in later_options(type(self.space.task))}

    @property
    def study_key(self) -> str:
        """Equal for launches whose trials Optuna can hold in one study, with the same values."""
        space = self.space.describe()
        return digest(
            [
                [space[key] for key in ("samplers", "objectives", "constraints")],
                [[entry.sampler.version, *entry.axes] for entry in self.space.samplers],
                [plugin.version for plugin in self.space.plugins],
                sorted({identity(path) for _, path in self.trained}),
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
        return digest(stored_form(search, () if has_budget else {"confirm"}))

    def describe(self) -> dict[str, Any]:
        return {
            "space": self.space.describe(),
            "searched": {entry.label: list(entry.axes) for entry in self.space.samplers},
            "baselines": [asdict(point) for point in self.baselines],
            "evaluation": "test" in self.problems,
            "scored": self.scored,
            "causal": self.model.causal,
            "searchable_in_test": self.searchable_in_test,
            "versions": {
                name: found.version
                for name in _LIBRARIES
                for found in islice(distributions(name=name), 1)
            }
            | {"python": platform.python_version()},
        }


def prepare_sweep(space: Space, earlier: EarlierRun | None = None) -> Workload:
    space.task.check_can_score()
    space, model, splits = _inspect(space, earlier)
    chosen = {
        "search": _first(space, model, splits.search, space.search.examples, "search.examples"),
        "confirm": _first(space, model, splits.confirm, space.search.confirm, "search.confirm"),
    }
    searched = {problem.example.key for problem in chosen["search"]}
    if any(problem.example.key in searched for problem in chosen["confirm"]):
        raise InputError(f"Task '{space.task_name}' has an example in both search and confirm.")
    return _prepare(space, model, chosen, splits.scored)


def prepare_evaluation(
    space: Space, limit: int | None, earlier: EarlierRun | None = None, scoring: bool = True
) -> Workload:
    if scoring:
        space.task.check_can_score()
    for entry in space.samplers:
        for name in entry.axes:
            raise entry.item.entries()[name].error("An evaluation takes one value, not several.")
    space, model, splits = _inspect(space, earlier)
    test = _first(space, model, splits.test, limit, "--examples")
    if not test:
        raise InputError(f"Task '{space.task_name}' has no test examples.")
    searched = islice(_problems(space, model, splits.search, []), space.search.examples)
    searchable = {problem.example.key for problem in searched}
    seen = sum(problem.example.key in searchable for problem in test)
    return replace(_prepare(space, model, {"test": test}, splits.scored), searchable_in_test=seen)


def training_prompts(space: Space, most: int) -> tuple[Space, ModelInfo, list[list[int]]]:
    """For a drafter."""
    space, model = _open(space)
    if not model.causal:
        raise InputError(f"A drafter is for a causal model, and '{model.name}' is not one.")
    problems = _first(space, model, space.task.training_examples(most), None, "--examples")
    if not problems:
        raise InputError(
            f"Task '{space.task_name}' has no prompts that evaluation does not use. Choose a task "
            "with a training split, or give prompts without answers: --task file --set "
            "task.data=prompts.jsonl."
        )
    _check_lengths(model, problems, space.task.gen_length)
    log.info("Training on %d prompts.", len(problems))
    return space, model, [problem.token_ids for problem in problems]


def _inspect(space: Space, earlier: EarlierRun | None) -> tuple[Space, ModelInfo, Splits]:
    space, model = _open(space, earlier)
    splits = space.task.load_for_tokenizer(_tokenizer(model))
    if not splits.scored:
        _refuse_accuracy(space)
    for name in [
        *(m.name for m in space.objectives),
        *space.constraints,
        *(space.select.weights or ()),
    ]:
        if name in CAUSAL_METRICS and not model.causal:
            raise InputError(f"{name} is measured only on a causal model, not on '{model.name}'.")
    return space, model, splits


def _open(space: Space, earlier: EarlierRun | None = None) -> tuple[Space, ModelInfo]:
    """Inspect the model, and settle what the space leaves to it or to the folder's results."""
    earlier, source = earlier or EarlierRun(), space.model
    keeps_commit = earlier.setup and source.revision in (None, earlier.revision)
    pinned = earlier.setup["model"]["weights"] if keeps_commit else ""
    model = inspect_model(Checkpoint.find(source.path, source.revision, pinned))
    if (commit := model.checkpoint.commit) and commit in pinned and commit != source.revision:
        log.info("Keeping commit %s of %s, as in this folder's results.", commit[:8], source.path)
    if space.workers.compile and not isinstance(model.shape, Shape):
        raise InputError(f"workers.compile is for LLaDA and Dream, which '{model.name}' is not.")
    task = _settle_prompts(space.task, _tokenizer(model), earlier.setup.get("task"))
    return replace(space, task=task), model


def _tokenizer(model: ModelInfo) -> Tokenizer:
    if model.tokenizer is None:
        raise InputError(f"Model '{model.name}' has no tokenizer, so it needs token ids.")
    return model.tokenizer


def _settle_prompts(task: Task, tokenizer: Tokenizer, stored: Mapping[str, Any] | None) -> Task:
    """Fill in `chat` and `add_bos_token`, on which the stop strings and stored keys depend.

    Format 1 had other defaults for a few tokenizers. A folder that began under those keeps them.
    """
    settled: dict[str, bool] = {}
    if (chat := task.chat) is None:
        chat = settled["chat"] = tokenizer.chats_by_default
        if stored and stored["chat"] and tokenizer.has_chat_template and not chat:
            log.warning("Keeping this folder's chat prompts, though the model lacks their markers.")
            chat = settled["chat"] = True
    is_open = "add_bos_token" in later_options(type(task)) and task.add_bos_token is None
    if is_open and tokenizer.adds_opening(chat) and not tokenizer.opening:
        settled["add_bos_token"] = not stored or "add_bos_token" in stored
        if not settled["add_bos_token"]:
            log.warning("Keeping this folder's prompts without BOS, though the tokenizer adds one.")
    return task.model_copy(update=settled)


def _protocol(space: Space, tokenizer: Tokenizer) -> dict[str, Any]:
    """The task's part of a setup. It has `add_bos_token` only where format 1 did otherwise."""
    task, protocol = space.task, {"name": space.task_name, **space.task.protocol()}
    if prompt_format(task).add_bos_token == (not task.chat and bool(tokenizer.opening)):
        protocol.pop("add_bos_token", None)
    return protocol


def _refuse_accuracy(space: Space) -> None:
    metrics = {
        "objectives": [metric.name for metric in space.objectives],
        "constraints": list(space.constraints),
        "select.weights": list(space.select.weights or ()),
    }
    uses = [f"{name} in {key}" for key in metrics for name in metrics[key] if _needs_answers(name)]
    rules = space.select.model_dump(include={"max_drop", "min_accuracy"}, exclude_none=True)
    if uses := uses + [f"select.{rule}" for rule in rules]:
        raise InputError(
            f"The data has prompts but no answers, so it cannot serve {', '.join(uses)}. "
            "Name the answers' column in task.answer_column, or measure speed alone, as in "
            "--set objectives=tokens_per_second."
        )


def _needs_answers(metric: str) -> bool:
    return metric == "accuracy" or metric.startswith("pass@")


def _problems(
    space: Space, model: ModelInfo, examples: Sequence[Example], too_long: list[str]
) -> Iterator[Problem]:
    """The names of the examples that are passed over are added to `too_long`."""
    task, scorer = space.task, space.task.scorer_version()
    for example in examples:
        ids = model.encode(example.prompt, *prompt_format(task))
        if task.max_prompt_tokens and len(ids) > task.max_prompt_tokens:
            too_long.append(example.name)
        else:
            yield Problem(example, ids, digest([scorer, example.reference]))


def _first(
    space: Space, model: ModelInfo, examples: Sequence[Example], count: int | None, key: str
) -> list[Problem]:
    too_long: list[str] = []
    problems = list(islice(_problems(space, model, examples, too_long), count))
    if too_long:
        names = ", ".join(too_long[:5]) + (", ..." if too_long[5:] else "")
        log.warning("Left out %d examples over task.max_prompt_tokens: %s", len(too_long), names)
    if count and count > len(problems):
        raise InputError(f"{key} is {count}, but the task has only {len(problems)} for that use.")
    return problems


def _prepare(
    space: Space, model: ModelInfo, problems: Mapping[str, Sequence[Problem]], scored: bool
) -> Workload:
    check = partial(check_can_run, model=model, batch_size=space.workers.batch_size)
    domain, baselines = space.domain(check), space.baseline_points(check)
    for reason, count in domain.left_out.items():
        log.info("Left out %d combinations: %s", count, reason)
    gen_length = max(point.parameters["gen_length"] for point in [*domain.points, *baselines])
    _check_lengths(model, [p for split in problems.values() for p in split], gen_length)
    setup = {
        "model": {"weights": model.checkpoint.identity()},
        "task": _protocol(space, _tokenizer(model)),
    }
    return Workload(space, model, domain, baselines, problems, setup, scored)


def _check_lengths(model: ModelInfo, problems: Sequence[Problem], gen_length: int) -> None:
    longest = max(problems, key=lambda problem: len(problem.token_ids))
    room = model.max_length - gen_length
    try:
        model.check_fits(len(longest.token_ids), gen_length)
    except InputError as error:
        advice = "Use fewer shots or a lower gen_length"
        if (over := sum(len(problem.token_ids) > room for problem in problems)) < len(problems):
            advice += f", or leave out the {over} too long with --set task.max_prompt_tokens={room}"
        raise InputError(f"Example {longest.example.name}: {error} {advice}.") from None
