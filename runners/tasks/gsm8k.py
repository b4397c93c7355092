"""GSM8K, prompted as lm-eval prompts it, but with the same shots for every question."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from runners.errors import InputError
from runners.tasks.base import Example, Splits, Task, task
from runners.tasks.records import Record, hub_split, read_records, split_file

_FIELDS = ("question", "answer")
# A minus sign counts unless it follows a digit or word, where it is a subtraction or a hyphen.
_NUMBER = re.compile(
    r"(?:(?<![\w)])-)?\$?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
)


@task("gsm8k")
class Gsm8k(Task):
    """Grade-school word problems (Cobbe et al. 2021)."""

    data: Path | None = None
    """A folder with test.jsonl and perhaps train.jsonl, or one file. Default: the hub."""
    shots: NonNegativeInt = 5
    """Worked examples before each question: the first rows of the training split."""

    @property
    def stops(self) -> tuple[str, ...]:
        return ("Question:", "</s>", "<|im_end|>")

    def load(self) -> Splits:
        train, test = self._read()
        shots = (train or test)[: self.shots]
        preamble = "".join(f"{_ask(shot)} {shot['answer']}\n\n" for shot in shots)
        shown = {shot["question"] for shot in shots}

        def examples(split: str, rows: list[Record]) -> list[Example]:
            return [
                Example(f"{split}/{number}", preamble + _ask(row), _reference(row, split, number))
                for number, row in enumerate(rows)
                if row["question"] not in shown
            ]

        return Splits.of(examples("test", test), examples("train", train))

    def score(self, output: str, reference: Any) -> bool:
        answer = final_number(output)
        return answer is not None and answer == final_number(str(reference))

    def _read(self) -> tuple[list[Record], list[Record]]:
        if self.data is None:
            train, test = (hub_split("openai/gsm8k", "main", split) for split in ("train", "test"))
            return train, test
        if not self.data.is_dir():
            return [], read_records(self.data, _FIELDS)
        train_file, test_file = split_file(self.data, "train"), split_file(self.data, "test")
        if test_file is None:
            raise InputError(f"{self.data} has no test.jsonl.")
        train = read_records(train_file, _FIELDS) if train_file else []
        return train, read_records(test_file, _FIELDS)


def _ask(row: Record) -> str:
    return f"Question: {row['question']}\nAnswer:"


def _reference(row: Record, split: str, number: int) -> str:
    answer = final_number(str(row["answer"]))
    if answer is None:
        raise InputError(f"Row {number + 1} of the {split} data has no number in its answer.")
    return str(answer)


def final_number(text: str) -> Decimal | None:
    """The number that follows `####`, or else the last one."""
    text = text.replace("\u2212", "-")
    marked = re.search(rf"####\s*({_NUMBER.pattern})\.?[^\S\n]*(?:$|\n|[^\d\n]*$)", text)
    numbers = [marked[1]] if marked else _NUMBER.findall(text)
    return Decimal(re.sub(r"[$,]", "", numbers[-1])) if numbers else None
