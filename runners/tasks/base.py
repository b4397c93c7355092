"""What a task is: validated options, a way to load examples, and a way to score an answer."""

import inspect
import json
import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Number
from typing import Any, ClassVar, Literal, TypeVar

from pydantic import Field, PositiveInt

from runners.common.data_files import watching_reads
from runners.common.digests import digest
from runners.common.errors import InputError, RunError, describe_error
from runners.common.options import Options, file_contents
from runners.common.records import Extra, NamedScore, Score, by_column
from runners.common.registry import Registry, is_builtin_module
from runners.common.stops import first_stop
from runners.common.versions import code_version
from runners.models.thinking import USUAL, without_first_space
from runners.models.tokenizer import Messages, PromptFormat, Tokenizer

Verdict = bool | float | Mapping[str, float]
_LEFT_TO_SEARCH = 256
_LARGEST_SCORE = 1e30  # Intervals take powers of the scores, which must not overflow.


class PooledScores(dict[str, float]):
    """Named scores, with what their aggregations need to know of the row, by stored field."""

    def __init__(self) -> None:
        super().__init__()
        self.pooled: dict[str, float | str] = {}


@dataclass(frozen=True)
class Example:
    name: str
    prompt: str
    """The whole prompt, shots included, before any chat template."""
    reference: Any
    """What `Task.score` compares with. It must be plain JSON."""
    messages: Messages | None = None
    """If the prompt is a chat of several turns, those. `prompt` is then their JSON."""
    data: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """Plain JSON that exports give as `data.NAME`, such as a subject or a level."""

    @classmethod
    def of_chat(
        cls, name: str, turns: Messages, reference: Any, data: Mapping[str, Any]
    ) -> "Example":
        """Return an example whose prompt is a chat. One user turn is a prompt like any other."""
        if len(turns) == 1:
            return cls(name, turns[0]["content"], reference, data=data)
        return cls(name, json.dumps(turns, ensure_ascii=False), reference, turns, data)

    @cached_property
    def key(self) -> str:
        return digest(self.messages or self.prompt)


@dataclass(frozen=True)
class Splits:
    """A task's examples, by their use.

    A run takes the first so many of each, so raising a count only ever adds examples.
    """

    search: Sequence[Example]
    confirm: Sequence[Example]
    """Disjoint from `search`."""
    test: Sequence[Example]
    """The whole test set, for `search eval`."""
    scored: bool = True
    """False for prompts with no answers, on which accuracy means nothing."""

    @classmethod
    def of(cls, test: Iterable[Example], train: Iterable[Example] = ()) -> "Splits":
        """Search on `train` and confirm on `test`; with no `train`, halve `test` between them.

        Order and halves follow from each prompt's hash, so no example depends on the others.
        Every row counts, and those that repeat a prompt stay in one half.
        """
        test = list(test)
        unseen = _shuffled(test)
        reserved = {example.key for example in unseen}
        search = [example for example in _shuffled(train) if example.key not in reserved]
        if search:
            return cls(search, unseen, test)
        halves: tuple[list[Example], list[Example]] = [], []
        for example in unseen:
            halves[int(example.key, 16) % 2].append(example)
        return cls(*halves, test)


def _shuffled(examples: Iterable[Example]) -> list[Example]:
    """Order by hash. A prompt's repeats are spread out, so that any first rows are a sample."""
    repeats: Counter[str] = Counter()

    def place(example: Example) -> str:
        repeats[example.key] += 1
        count = repeats[example.key]
        return example.key if count == 1 else digest([example.key, count])

    return sorted(examples, key=place)


class Task(Options):
    gen_length: PositiveInt = 256
    """Answer positions, for samplers that do not set their own."""
    chat: bool | None = None
    """Send each prompt as one user turn. Default: if the model has a chat template."""
    samples: PositiveInt = Field(default=1, le=4096)
    """Decodes per example, for pass@k at a temperature above 0."""
    max_prompt_tokens: PositiveInt | None = None
    """Leave out examples with longer prompts. Default: a prompt that does not fit is an error."""
    add_bos_token: bool | None = None
    """Start each prompt with the tokenizer's BOS. Default: as the tokenizer's own flag says."""
    thinking: bool = False
    """Let a model such as Qwen3 think first. Default: only if its template always does."""

    version: ClassVar[int] = 1
    """Raise it when `score` changes; stored outputs are then scored again."""
    scores_slowly: ClassVar[bool] = False
    """Whether `score` can take long enough that it must not hold up the sweep."""
    scores_thinking: ClassVar[bool] = False
    """Whether `score` also gets a thought that opens the output, with `thinking` off."""
    fills_length: ClassVar[bool] = False
    """Whether a right answer takes all of `gen_length`, so that none counts as cut off."""
    skips_rows: ClassVar[bool] = False
    """Whether `score` may give NaN, for a row that the score's mean leaves out."""
    decodes_answer_alone: ClassVar[bool] = False
    """Whether it reads an answer's tokens apart from the prompt's, which may lose a first space."""
    outside_protocol: ClassVar[frozenset[str]] = frozenset(
        {"gen_length", "samples", "max_prompt_tokens", "data"}
    )
    """Options that may change between launches in one run folder."""

    declared_extras: ClassVar[tuple[Extra, ...]] = ()
    """What `score_extras` reports. The `task` decorator sets it."""
    declared_scores: ClassVar[tuple[NamedScore, ...]] = ()
    """What `score` returns, if that is several numbers. The `task` decorator sets it."""

    @property
    def stops(self) -> tuple[str, ...]:
        """The stop strings. The answer ends before the first of them."""
        return ()

    @property
    def drops_first_space(self) -> bool:
        """Whether an answer does lose that space, on the tokenizer that it was loaded for."""
        return False

    @abstractmethod
    def load(self) -> Splits: ...

    def load_for_tokenizer(self, tokenizer: Tokenizer) -> Splits:
        """Load the examples for a run. Override it if they depend on the model's tokens."""
        return self.load()

    @abstractmethod
    def score(self, output: str, reference: Any) -> Verdict:
        """Score `output`: as right or wrong, as a number, or as its declared scores by name.

        `output` is already cut at the first stop string.
        """

    def named_scores(self) -> Sequence[NamedScore]:
        return self.declared_scores

    def accuracy_label(self) -> str | None:
        """Return what tables call `accuracy`, where that is the mean of a number."""
        return next((score.label for score in self.named_scores()), None)

    def score_extras(self, output: str, reference: Any) -> Mapping[str, float]:
        """Return the value of each declared extra for `output`, by name."""
        return {}

    def training_examples(self, count: int) -> list[Example]:
        """Return up to `count` examples that no evaluation uses and that a search uses last."""
        splits = self.load()
        # Prompts with no answers are seldom split, and have no accuracy to flatter.
        reserved = {e.key for e in (*splits.confirm, *(splits.test if splits.scored else ()))}
        spare = [example for example in splits.search if example.key not in reserved]
        left = min(_LEFT_TO_SEARCH, len(spare) // 2)
        searched = {example.key for example in spare[:left]}
        return [example for example in spare[left:] if example.key not in searched][::-1][:count]

    def count_unseen_examples(self) -> int | None:
        """Return how many examples confirmation can use, if that is known without loading them."""
        return None

    def check_can_score(self) -> None:
        """Raise InputError if `score` would refuse. A run calls this before any other work."""

    def cut(self, output: str) -> str:
        return output[: first_stop(output, self.stops)]

    def protocol(self) -> dict[str, Any]:
        """Describe how the model is prompted. Results under different protocols are never mixed."""
        options = self.model_dump(mode="json", exclude=set(self.outside_protocol))
        return options | {"stops": list(self.stops)}

    def changed_protocol(self) -> dict[str, Any]:
        """Return the protocol without its defaults, for a key that a new option must not change."""
        at_default = self.names_at_default()
        return {name: value for name, value in self.protocol().items() if name not in at_default}

    def scorer_version(self) -> str:
        version = code_version(type(self), self.version)
        files = file_contents(self, _users_options(type(self)))
        return digest([version, files]) if files else version


def _users_options(kind: type[Task]) -> set[str]:
    """Return the options that a task's classes declare outside dllm-search."""
    plugins = [base for base in kind.__mro__ if not is_builtin_module(base.__module__)]
    return {option for base in plugins for option in inspect.get_annotations(base)}


def prompt_format(task: Task) -> PromptFormat:
    return PromptFormat(task.chat, task.add_bos_token, task.thinking)


def decoding_stops(task: Task) -> tuple[str, ...]:
    """Return the strings that end a decode.

    A thinking model has none, or they would cut it short.
    """
    return () if task.thinking else task.stops


def final_answer(task: Task, output: str) -> str:
    """Return the part of an output that is scored. Thinking that never ends gives no answer."""
    if task.thinking:
        return task.cut(output.partition(USUAL.closing)[2].lstrip("\n"))
    return output if task.scores_thinking else output[USUAL.answer_start(output) :]


def grade(task: Task, output: str, example: Example) -> Score:
    """Score one output. An error in the task's code is raised as a RunError that names it."""
    try:
        output = without_first_space(output) if task.drops_first_space else output
        answer = final_answer(task, output)
        with watching_reads():
            extras = by_column(task.declared_extras, task.score_extras(answer, example.reference))
            verdict, named = task.score(answer, example.reference), task.named_scores()
        if not named and not isinstance(verdict, Mapping):
            return Score(_number(verdict, task.skips_rows), extras)
        scores = _by_name(named, verdict, task.skips_rows)
        given = {column: value for column, value in scores.items() if not math.isnan(value)}
        pooled = verdict.pooled if isinstance(verdict, PooledScores) else {}
        return Score(scores[named[0].column], {**extras, **given, **pooled})
    except Exception as error:
        raise RunError(f"Scoring example {example.name} failed: {describe_error(error)}") from error


def task_extras(task: Task) -> list[Extra]:
    """Return the numbers that a task reports besides `accuracy`."""
    return [*task.named_scores(), *task.declared_extras]


def has_accuracy(task: Task) -> bool:
    """Say whether its only or first score is a mean in which higher is better."""
    first = task.named_scores()[:1]
    return all(score.better == "higher" and score.aggregation.is_mean for score in first)


def _number(verdict: Any, may_skip: bool) -> float:
    """Return a score as a number. Text is refused, since "0" would count as true."""
    is_number = isinstance(verdict, Number) or getattr(verdict, "ndim", None) == 0
    if not is_number or isinstance(verdict, str):
        raise RunError(f"A score must be True, False or a number, not {verdict!r:.80}.")
    if math.isinf(value := float(verdict)) or (math.isnan(value) and not may_skip):
        raise RunError(f"A score must be finite, not {value}.")
    if abs(value) > _LARGEST_SCORE:
        raise RunError(f"A score of {value:g} is too large. The limit is {_LARGEST_SCORE:g}.")
    return value


def _by_name(declared: Sequence[NamedScore], verdict: Any, may_skip: bool) -> dict[str, float]:
    names = [score.name for score in declared]
    if not declared:
        example = dict.fromkeys(verdict, "higher")
        raise RunError(f"Several scores need their directions, as in @task(..., scores={example}).")
    if not isinstance(verdict, Mapping) or verdict.keys() != set(names):
        raise RunError(f"score should return a dict of {', '.join(names)}, not {verdict!r:.80}.")
    return {score.column: _number(verdict[score.name], may_skip) for score in declared}


TASKS: Registry[type[Task]] = Registry("task")
T = TypeVar("T", bound=type[Task])


def task(
    name: str,
    extras: Sequence[Extra] = (),
    scores: Mapping[str, Literal["higher", "lower"]] | None = None,
) -> Callable[[T], T]:
    """Register a subclass of `Task`. `scores` says, for each of several, which way is better."""
    named = tuple(NamedScore(key, key, better=better) for key, better in (scores or {}).items())

    def register(kind: T) -> T:
        for option in _users_options(kind) & {"add_bos_token", "thinking"}:
            raise InputError(
                f"Task '{name}' declares '{option}', which is already an option of every task. "
                "Rename it, or remove it and set it in the space."
            )
        kind.declared_extras = tuple(extras) or kind.declared_extras
        kind.declared_scores = named or kind.declared_scores
        TASKS.add(name, kind, kind.__module__)
        return kind

    return register
