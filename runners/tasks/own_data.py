"""A user's own prompts, with or without answers."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from runners.common.errors import InputError
from runners.common.registry import normalise
from runners.common.tables import DataRow
from runners.tasks.answers import last_box, read_number, same_number
from runners.tasks.base import Example, Splits, task
from runners.tasks.choices import is_right_choice, read_questions, references
from runners.tasks.conversations import (
    CHAT_COLUMNS,
    Conversation,
    is_messages,
    last_reply,
    read_conversation,
)
from runners.tasks.maths import same_answer
from runners.tasks.sources import DataTask, local_rows
from runners.tasks.texts import chrf, contains, plain, rouge_l, same_text

log = logging.getLogger(__name__)
USUAL_PROMPT_COLUMNS = ("prompt", "question", "problem", *CHAT_COLUMNS)
_USUAL_ANSWER_COLUMNS = ("answer", "answers", "answerkey")
_SCORERS: dict[str, Callable[[str, str], bool]] = {
    "exact": same_text,
    "contains": contains,
    "number": same_number,
    "math": same_answer,
}
_GRADERS = {"rouge_l": ("ROUGE-L", rouge_l), "chrf": ("chrF", chrf)}


@task("file")
class OwnData(DataTask):
    """Your own prompts, with or without answers, from JSONL, JSON, CSV or Parquet."""

    data: Path | None = None
    """Required: a file, or a folder with a test file and perhaps a train file."""
    prompt_column: str | None = None
    """Default: prompt, question, problem, messages, conversations or turns."""
    answer_column: str | None = None
    """Default: answer. Data without it has prompts alone, and measures only speed."""
    scorer: Literal["exact", "contains", "number", "math", "rouge_l", "chrf"] = "exact"
    """How an output is compared with the answer. The last two give a number from 0 to 1."""
    multiple_choice: bool = True
    """Ask rows that have choices, in a list or in columns A, B, ..., as multiple choice."""

    spellings: ClassVar[Mapping[str, str]] = {"rougel": "rouge_l"}
    version = 3
    scores_slowly = True
    # Outputs are stored by their prompt, so with any of these changed they stay valid.
    outside_protocol = DataTask.outside_protocol | {
        "prompt_column",
        "answer_column",
        "scorer",
        "multiple_choice",
    }

    def scorer_version(self) -> str:
        return f"{super().scorer_version()}/{self.scorer}"

    def accuracy_label(self) -> str | None:
        return _GRADERS[self.scorer][0] if self.scorer in _GRADERS else super().accuracy_label()

    def load(self) -> Splits:
        if self.data is None:
            raise InputError("Task 'file' needs data, as in task: {name: file, data: mine.jsonl}.")
        prompts = [self.prompt_column] if self.prompt_column else USUAL_PROMPT_COLUMNS
        answers = [self.answer_column] if self.answer_column else _USUAL_ANSWER_COLUMNS
        found = local_rows(self.data, [*prompts, *answers], self.encoding)
        rows = [*found.test, *found.train]
        prompt = _prompt_column(found.test, prompts)
        answer = self.answer_column or next(iter(_present(found.test, answers)), None)
        asked = self._read(rows, prompt, answer)
        test = self._examples("test", found.test, asked[: len(found.test)], [prompt, answer])
        train = self._examples("train", found.train, asked[len(found.test) :], [prompt, answer])
        return replace(Splits.of(test, train), scored=asked[0][1] is not None)

    def score(self, output: str, reference: Any) -> bool | float:
        if isinstance(reference, dict):
            return is_right_choice(output, reference)
        if reference is not None and self.scorer in _GRADERS:
            return _GRADERS[self.scorer][1](output, _listed(reference))
        return any(_SCORERS[self.scorer](output, answer) for answer in _listed(reference))

    def _read(
        self, rows: Sequence[DataRow], prompt: str, answer: str | None
    ) -> list[tuple[Conversation, Any]]:
        """Return each row's prompt, and its reference."""
        chats = [read_conversation(row, prompt) for row in rows]
        if cut := sum(chat.has_follow_ups for chat in chats):
            log.warning("%d rows have several user turns. Only the first of each is sent.", cut)
        questions = read_questions(rows, answer) if self.multiple_choice else [None] * len(rows)
        with_choices = [question for question in questions if question]
        chosen = iter(references(with_choices, answer) if answer else ())
        has_replies = not answer and all(chat.reply for chat in chats)
        if has_replies:
            log.info("Taking each conversation's last reply as its answer.")
        asked = []
        for row, chat, question in zip(rows, chats, questions, strict=True):
            reference: Any = None
            if question:
                chat.messages[-1]["content"] = question.asked(chat.messages[-1]["content"])
            if answer:
                reference = next(chosen) if question else self._reference(row, answer)
            elif has_replies:
                reference = self._answer(row, prompt, chat.reply)
            asked.append((chat, reference))
        return asked

    def _examples(
        self,
        split: str,
        rows: Sequence[DataRow],
        asked: Sequence[tuple[Conversation, Any]],
        used: Sequence[str | None],
    ) -> list[Example]:
        examples = []
        seen: dict[str, tuple[Any, DataRow]] = {}
        for number, (row, (chat, reference)) in enumerate(zip(rows, asked, strict=True)):
            example = Example.of_chat(
                f"{split}/{number}", chat.messages, reference, row.others(used)
            )
            first, first_row = seen.setdefault(example.key, (reference, row))
            if self._meaning(first) != self._meaning(reference):
                raise row.error(f"The same prompt has another answer at {first_row.place}.")
            examples.append(example)
        return examples

    def _meaning(self, reference: Any) -> Any:
        """Return a key that two references share if they accept the same outputs."""
        if isinstance(reference, dict) or self.scorer == "math":
            return reference
        return set(map(plain, _listed(reference)))

    def _reference(self, row: DataRow, column: str) -> str | list[str]:
        given = row.value(column)
        if isinstance(given, dict):  # as SQuAD and TriviaQA keep their answers
            given = given.get("text") or given.get("aliases") or given
        elif is_messages(turns := row.nested(column)):  # as TRL keeps a completion
            given = last_reply(row, column, turns)
        listed = given if isinstance(given, list) else [given]
        answers = [*dict.fromkeys(filter(None, (self._answer(row, column, a) for a in listed)))]
        if not answers:
            raise row.error(f"'{column}' is empty.")
        return answers if len(answers) > 1 else answers[0]

    def _answer(self, row: DataRow, column: str, value: Any) -> str:
        answer = row.as_text(value, column).strip()
        if self.scorer == "number":
            return read_number(row, column, answer)
        if self.scorer == "math":
            return last_box(answer) or re.sub(r"^\$+(.*?)\$+$", r"\1", answer)
        return answer


def _listed(reference: Any) -> list[str]:
    if reference is None:
        return []
    return [str(answer) for answer in (reference if isinstance(reference, list) else [reference])]


def _present(rows: Sequence[DataRow], columns: Sequence[str]) -> list[str]:
    present = {column for row in rows for column in row.cells}
    return [column for column in columns if normalise(column) in present]


def _prompt_column(rows: Sequence[DataRow], columns: Sequence[str]) -> str:
    """Return the one column that holds prompts. Several may, if they hold the same."""
    if not (present := _present(rows, columns)):
        raise rows[0].error(
            f"There is no '{columns[0]}'. "
            f"Set task.prompt_column to one of: {', '.join(rows[0].cells)}."
        )
    first, *others = [name for name in present if any(row.has(name) for row in rows)] or present
    for other in others:
        for row in rows:
            asked = [read_conversation(row, n).messages for n in (first, other) if row.has(n)]
            if row.has(other) and (len(asked) < 2 or asked[0] != asked[1]):
                raise row.error(
                    f"Both '{first}' and '{other}' could be the prompt. "
                    "Say which with task.prompt_column."
                )
    return first
