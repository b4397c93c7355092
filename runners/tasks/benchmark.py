"""What the published benchmarks share: where rows come from, and how shots are put before them."""

import logging
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from pydantic import NonNegativeInt

from runners.common.errors import InputError
from runners.common.tables import DataRow
from runners.tasks.base import Example, Splits
from runners.tasks.sources import DataTask, SplitRows

log = logging.getLogger(__name__)
_ASKED_OR_SCORED = (
    *("question", "problem", "prompt", "text", "answer", "solution", "canonical_solution", "code"),
    *("test", "entry_point", "test_list", "test_setup_code", "test_imports", "challenge_test_list"),
)


class Benchmark(DataTask):
    data: Path | None = None
    """A local file, or a folder of splits. Default: the hub."""
    shots: NonNegativeInt = 0
    """Worked examples before each question."""

    id_column: ClassVar[str] = "task_id"
    """Names an example where the data has it; otherwise its row number does."""
    unseen_on_the_hub: ClassVar[int | None] = None
    """How many examples of the hub's copy confirmation can use."""

    @abstractmethod
    def from_hub(self) -> SplitRows: ...

    @abstractmethod
    def from_disk(self, data: Path) -> SplitRows: ...

    @abstractmethod
    def question(self, row: DataRow) -> str: ...

    @abstractmethod
    def worked_answer(self, row: DataRow) -> str:
        """Return what follows the question when the row is a shot."""

    @abstractmethod
    def reference(self, row: DataRow) -> Any: ...

    def count_unseen_examples(self) -> int | None:
        return None if self.data else self.unseen_on_the_hub

    def rows(self) -> SplitRows:
        return self.from_hub() if self.data is None else self.from_disk(self.data)

    def preamble(self, shots: list[DataRow]) -> str:
        return "".join(f"{self.question(row)}{self.worked_answer(row)}\n\n" for row in shots)

    def example(self, row: DataRow, split: str, number: int, preamble: str) -> Example:
        name = row.text(self.id_column) if row.has(self.id_column) else str(number)
        name = name if "/" in name else f"{split}/{name}"
        data = row.others(_ASKED_OR_SCORED)
        return Example(name, preamble + self.question(row), self.reference(row), data=data)

    def load(self) -> Splits:
        rows = self.rows()
        shots = self._choose_shots(rows)
        preamble = self.preamble(shots)
        shown = {self.question(row) for row in shots}

        def examples(split: str, records: list[DataRow]) -> list[Example]:
            return [
                self.example(row, split, number, preamble)
                for number, row in enumerate(records)
                if self.question(row) not in shown
            ]

        return Splits.of(examples("test", rows.test), examples("train", rows.train))

    def _choose_shots(self, rows: SplitRows) -> list[DataRow]:
        spare = rows.shots + rows.train
        borrowed = self.shots - len(spare)
        if borrowed >= len(rows.test):
            raise InputError(
                f"task.shots is {self.shots}, but the data has only "
                f"{len(spare) + len(rows.test)} rows, and one must be left to test."
            )
        if borrowed > 0:
            log.warning(
                "The data has too few training or fewshot rows for %d shots, so the first %d test "
                "rows are shown as shots and not scored. task.shots=0 scores them all.",
                self.shots,
                borrowed,
            )
        return (spare + rows.test)[: self.shots]
