"""Turns a task's examples into the token ids that a model is given, and checks that they fit."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from runners.common.digests import digest
from runners.common.errors import InputError
from runners.models.model import ModelInfo
from runners.tasks.base import Example, Task, prompt_format

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Problem:
    """An example, ready to be decoded and scored."""

    example: Example
    token_ids: list[int]
    """Its prompt. Empty for a backend that offers no tokenizer."""
    scorer: str
    """Identifies the scorer's version and the reference answer."""


def tokenized(
    task: Task, model: ModelInfo | None, examples: Iterable[Example], too_long: list[str]
) -> Iterator[Problem]:
    """Yield each within `max_prompt_tokens`, and add the names of the others to `too_long`."""
    scorer = task.scorer_version()
    for example in examples:
        ids = (
            model.encode(example.messages or example.prompt, *prompt_format(task)) if model else []
        )
        if task.max_prompt_tokens and len(ids) > task.max_prompt_tokens:
            too_long.append(example.name)
        else:
            yield Problem(example, ids, digest([scorer, example.reference]))


def first_problems(
    task: Task,
    model: ModelInfo | None,
    examples: Iterable[Example],
    count: int | None,
    key: str = "",
) -> list[Problem]:
    """Return the first `count` that are short enough, or all.

    `key` is what errors call the count.
    """
    too_long: list[str] = []
    problems = list(islice(tokenized(task, model, examples, too_long), count))
    report_too_long(too_long)
    if count and count > len(problems):
        raise InputError(f"{key} is {count}, but the task has only {len(problems)} for that use.")
    return problems


def report_too_long(names: Sequence[str]) -> None:
    if names:
        first = ", ".join(names[:5]) + (", ..." if names[5:] else "")
        log.warning("Left out %d examples over task.max_prompt_tokens: %s", len(names), first)


def check_lengths(model: ModelInfo, problems: Sequence[Problem], gen_length: int) -> None:
    longest = max(problems, key=lambda problem: len(problem.token_ids))
    longest_allowed = model.max_length - gen_length
    try:
        model.check_fits(len(longest.token_ids), gen_length)
    except InputError as error:
        advice = "Use fewer shots or a lower gen_length"
        if (over := sum(len(problem.token_ids) > longest_allowed for problem in problems)) < len(
            problems
        ):
            advice += f", or leave out the {over} too long with "
            advice += f"--set task.max_prompt_tokens={longest_allowed}"
        raise InputError(f"Example {longest.example.name}: {error} {advice}.") from None
