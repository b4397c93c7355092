"""A user's own prompts, with or without answers."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from runners.common.errors import InputError
from runners.common.registry import normalise
from runners.common.tables import DataRow
from runners.tasks.answers import last_box, read_number, same_number
from runners.tasks.base import Example, Splits, Task, task
from runners.tasks.sandbox.process import same_maths
from runners.tasks.sources import local_rows

_USUAL_PROMPT_COLUMNS = ("prompt", "question", "problem")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\u2212", "''\"\"---")


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFC", text).casefold().translate(_TYPOGRAPHY)
    return " ".join(text.split()).removesuffix(".")


def _contains(output: str, reference: str) -> bool:
    """Look for whole words and whole numbers: 5 is not in 15, 0.5, 5,000 or -5."""
    before, after = r"(?<![^\W_])(?<!\d[.,])(?!(?<=[-.])\d)", r"(?![^\W_])(?!(?<=\d)[.,]\d)"
    return re.search(before + re.escape(_plain(reference)) + after, _plain(output)) is not None


_SCORERS: dict[str, Callable[[str, str], bool]] = {
    "exact": lambda output, reference: _plain(output) == _plain(reference),
    "contains": _contains,
    "number": same_number,
    "math": same_maths,
}


@task("file")
class OwnData(Task):
    """Your own prompts, with or without answers, from JSONL, JSON, CSV or Parquet."""

    data: Path | None = None
    """Required: a file, or a folder with a test file and perhaps a train file."""
    prompt_column: str | None = None
    """Default: prompt, question or problem."""
    answer_column: str | None = None
    """Default: answer. Data without it has prompts alone, and measures only speed."""
    scorer: Literal["exact", "contains", "number", "math"] = "exact"
    """How an output is compared with the answer."""

    scores_slowly = True
    # Neither changes what the model is asked, so stored outputs are just scored again.
    outside_protocol = Task.outside_protocol | {"answer_column", "scorer"}

    def scorer_version(self) -> str:
        return f"{super().scorer_version()}/{self.scorer}"

    def load(self) -> Splits:
        if self.data is None:
            raise InputError("Task 'file' needs data, as in task: {name: file, data: mine.jsonl}.")
        prompts = [self.prompt_column] if self.prompt_column else _USUAL_PROMPT_COLUMNS
        answers = self.answer_column or "answer"
        rows = local_rows(self.data, [*prompts, answers])
        prompt = _first_present(rows.test, prompts)
        if prompt is None:
            raise rows.test[0].error(
                f"There is no '{prompts[0]}'. "
                f"Set task.prompt_column to one of: {', '.join(rows.test[0].cells)}."
            )
        answer = self.answer_column or _first_present(rows.test, [answers])
        test = self._examples("test", rows.test, prompt, answer)
        train = self._examples("train", rows.train, prompt, answer)
        return replace(Splits.of(test, train), scored=answer is not None)

    def score(self, output: str, reference: Any) -> bool:
        return reference is not None and _SCORERS[self.scorer](output, str(reference))

    def _examples(
        self, split: str, rows: Sequence[DataRow], prompt: str, answer: str | None
    ) -> list[Example]:
        examples = []
        seen: dict[str, tuple[Any, DataRow]] = {}
        for number, row in enumerate(rows):
            text, reference = row.text(prompt), self._reference(row, answer) if answer else None
            first, first_row = seen.setdefault(text, (reference, row))
            if first != reference:
                raise row.error(f"The same prompt has another answer at {first_row.place}.")
            examples.append(Example(f"{split}/{number}", text, reference))
        return examples

    def _reference(self, row: DataRow, column: str) -> str:
        if self.scorer == "number":
            return read_number(row, column)
        answer = row.text(column).strip()
        if self.scorer == "math":
            return last_box(answer) or re.sub(r"^\$+(.*?)\$+$", r"\1", answer)
        return answer


def _first_present(rows: Sequence[DataRow], columns: Sequence[str]) -> str | None:
    present = {column for row in rows for column in row.cells}
    return next((column for column in columns if normalise(column) in present), None)
