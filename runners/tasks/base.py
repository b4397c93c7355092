"""What a task is: validated options, a way to load examples, and a way to score an answer."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from pydantic import PositiveInt

from runners.common.digests import digest
from runners.common.errors import RunError, describe_error
from runners.common.options import Options
from runners.common.records import Extra, Score, by_column
from runners.common.registry import Registry
from runners.common.stored_keys import later_options, stored_form
from runners.common.versions import code_version
from runners.models.tokenizer import Messages, PromptFormat, Tokenizer

_LEFT_TO_SEARCH = 256


@dataclass(frozen=True)
class Example:
    name: str
    prompt: str
    """The whole prompt, shots included, before any chat template."""
    reference: Any
    """What `Task.score` compares with. It must be plain JSON."""
    messages: Messages | None = None
    """If the prompt is a chat of several turns, those. `prompt` is then their JSON."""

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
        A prompt that is repeated counts once.
        """
        test = _distinct(test)
        unseen = _shuffled(test)
        reserved = {example.key for example in unseen}
        search = [example for example in _shuffled(train) if example.key not in reserved]
        if search:
            return cls(search, unseen, test)
        halves: tuple[list[Example], list[Example]] = [], []
        for example in unseen:
            halves[int(example.key, 16) % 2].append(example)
        return cls(*halves, test)


def _distinct(examples: Iterable[Example]) -> list[Example]:
    first: dict[str, Example] = {}
    for example in examples:
        first.setdefault(example.key, example)
    return list(first.values())


def _shuffled(examples: Iterable[Example]) -> list[Example]:
    return sorted(_distinct(examples), key=lambda example: example.key)


class Task(Options):
    gen_length: PositiveInt = 256
    """Answer positions, for samplers that do not set their own."""
    chat: bool | None = None
    """Send each prompt as one user turn. Default: if the model has a chat template."""
    samples: PositiveInt = 1
    """Decodes per example, for pass@k at a temperature above 0."""
    max_prompt_tokens: PositiveInt | None = None
    """Leave out examples with longer prompts. Default: a prompt that does not fit is an error."""
    add_bos_token: bool | None = None
    """Start each prompt with the tokenizer's BOS. Default: as the tokenizer's own flag says."""
    thinking: bool = False
    """Let a model such as Qwen3 think first. Only what follows </think> is scored."""

    version: ClassVar[int] = 1
    """Raise it when `score` changes; stored outputs are then scored again."""
    scores_slowly: ClassVar[bool] = False
    """Whether `score` can take long enough that it must not hold up the sweep."""
    outside_protocol: ClassVar[frozenset[str]] = frozenset(
        {"gen_length", "samples", "max_prompt_tokens", "data"}
    )
    """Options that may change between launches in one run folder."""

    declared_extras: ClassVar[tuple[Extra, ...]] = ()
    """What `score_extras` reports. The `task` decorator sets it."""

    @property
    def stops(self) -> tuple[str, ...]:
        """The stop strings. The answer ends before the first of them."""
        return ()

    @abstractmethod
    def load(self) -> Splits: ...

    def load_for_tokenizer(self, tokenizer: Tokenizer) -> Splits:
        """Load the examples for a run. Override it if they depend on the model's tokens."""
        return self.load()

    @abstractmethod
    def score(self, output: str, reference: Any) -> bool:
        """Whether `output`, already cut at the first stop string, is right."""

    def score_extras(self, output: str, reference: Any) -> Mapping[str, float]:
        """The value of each declared extra for `output`, by name."""
        return {}

    def training_examples(self, count: int) -> list[Example]:
        """Up to `count` examples that no evaluation uses, and that a search comes to last."""
        splits = self.load()
        # Prompts with no answers are seldom split, and have no accuracy to flatter.
        reserved = {e.key for e in (*splits.confirm, *(splits.test if splits.scored else ()))}
        spare = [example for example in splits.search if example.key not in reserved]
        return spare[min(_LEFT_TO_SEARCH, len(spare) // 2) :][::-1][:count]

    def check_can_score(self) -> None:
        """Raise InputError if `score` would refuse. A run calls this before any other work."""

    def cut(self, output: str) -> str:
        ends = [output.index(stop) for stop in self.stops if stop in output]
        return output[: min(ends, default=None)]

    def protocol(self) -> dict[str, Any]:
        """How the model is asked. Results under different protocols are never mixed."""
        options = stored_form(self, self.outside_protocol)
        return options | {"stops": list(self.stops)}

    def scorer_version(self) -> str:
        return code_version(type(self), self.version)


def prompt_format(task: Task) -> PromptFormat:
    """How the task's prompts are encoded. A plugin's own option of the same name means nothing."""
    ours = later_options(type(task)) & {"add_bos_token", "thinking"}
    return PromptFormat(task.chat, **{name: getattr(task, name) for name in ours})


def decoding_stops(task: Task) -> tuple[str, ...]:
    """The strings that end a decode. None may cut a model's thinking short."""
    return () if prompt_format(task).thinking else task.stops


def final_answer(task: Task, output: str) -> str:
    """The part of an output that is scored. Thinking that never ends gives no answer."""
    if prompt_format(task).thinking:
        output = output.partition("</think>")[2].lstrip("\n")
        return task.cut(output)
    return output


def grade(task: Task, output: str, example: Example) -> Score:
    """Score one output. An error in the task's code is raised as a RunError that names it."""
    try:
        answer = final_answer(task, output)
        extras = by_column(task.declared_extras, task.score_extras(answer, example.reference))
        return Score(bool(task.score(answer, example.reference)), extras)
    except Exception as error:
        raise RunError(f"Scoring example {example.name} failed: {describe_error(error)}") from error


TASKS: Registry[type[Task]] = Registry("task", "arithmetic gsm8k math math500 humaneval mbpp file")
T = TypeVar("T", bound=type[Task])


def task(name: str, extras: Sequence[Extra] = ()) -> Callable[[T], T]:
    """Register a subclass of `Task`."""

    def register(kind: T) -> T:
        kind.declared_extras = tuple(extras) or kind.declared_extras
        TASKS.add(name, kind, kind.__module__)
        return kind

    return register
