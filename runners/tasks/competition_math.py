"""MATH and MATH-500, in the prompt format of Minerva and lm-eval."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from runners.common.tables import DataRow
from runners.tasks.answers import last_box
from runners.tasks.base import task
from runners.tasks.benchmark import Benchmark
from runners.tasks.maths import same_answer
from runners.tasks.sources import SplitRows, hub_split, local_rows

_SUBJECTS = (
    "algebra",
    "counting_and_probability",
    "geometry",
    "intermediate_algebra",
    "number_theory",
    "prealgebra",
    "precalculus",
)


@task("math")
class Math(Benchmark):
    """Competition mathematics (Hendrycks et al. 2021)."""

    shots: NonNegativeInt = 4
    """Worked examples before each problem: a folder's fewshot file, then the training split."""

    version = 3
    unseen_on_the_hub = 5000
    id_column = "unique_id"
    scores_slowly = True

    @property
    def stops(self) -> tuple[str, ...]:
        return ("Problem:",)

    def from_hub(self) -> SplitRows:
        return _answered(SplitRows(_all_subjects("test"), _all_subjects("train")))

    def from_disk(self, data: Path) -> SplitRows:
        columns = ("problem", "solution", "answer")
        return _answered(local_rows(data, columns, self.encoding, _SUBJECTS))

    def question(self, row: DataRow) -> str:
        return f"Problem:\n{row.text('problem')}\n\nSolution:"

    def worked_answer(self, row: DataRow) -> str:
        solution = row.text("solution")
        if "Final Answer:" not in solution:
            closing = f"The final answer is ${self.reference(row)}$. I hope it is correct."
            solution += f"\nFinal Answer: {closing}"
        return f" {solution}"

    def reference(self, row: DataRow) -> str:
        answer = row.text("answer") if row.has("answer") else last_box(row.text("solution"))
        if not answer:
            raise row.error(r"The row has no 'answer', and no \boxed{} one in its solution.")
        return answer

    def score(self, output: str, reference: Any) -> bool:
        return same_answer(output, str(reference))


@task("math500")
class Math500(Math):
    """500 problems of MATH's test set (Lightman et al. 2023)."""

    unseen_on_the_hub = 500

    def from_hub(self) -> SplitRows:
        test = hub_split("HuggingFaceH4/MATH-500", "default", "test")
        return _answered(SplitRows(test, _all_subjects("train")))


def _all_subjects(split: str) -> list[DataRow]:
    return [
        row for name in _SUBJECTS for row in hub_split("EleutherAI/hendrycks_math", name, split)
    ]


def _answered(rows: SplitRows) -> SplitRows:
    """Drop the training rows that have no answer.

    A published training row with an empty box must not stop a run. A test row does.
    """
    usable = [row for row in rows.train if row.has("answer") or last_box(row.text("solution"))]
    return replace(rows, train=usable)
