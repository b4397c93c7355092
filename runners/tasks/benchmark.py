"""What the published benchmarks share: where rows come from, and how shots are put before them."""

import logging
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from pydantic import NonNegativeInt

from runners.errors import InputError
from runners.tasks.base import Example, Splits, Task
from runners.tasks.records import Record
from runners.tasks.sources import Rows

log = logging.getLogger(__name__)


class Benchmark(Task):
    data: Path | None = None
    """A local file, or a folder of splits. Default: the hub."""
    shots: NonNegativeInt = 0
    """Worked examples before each question."""

    id_column: ClassVar[str] = "task_id"
    """Names an example where the data has it; otherwise its row number does."""

    @abstractmethod
    def from_hub(self) -> Rows: ...

    @abstractmethod
    def from_disk(self, data: Path) -> Rows: ...

    @abstractmethod
    def question(self, row: Record) -> str: ...

    @abstractmethod
    def worked_answer(self, row: Record) -> str:
        """What follows the question when the row is a shot."""

    @abstractmethod
    def reference(self, row: Record) -> Any: ...

    def load(self) -> Splits:
        rows = self.from_hub() if self.data is None else self.from_disk(self.data)
        shots = self._choose_shots(rows)
        preamble = "".join(f"{self.question(row)}{self.worked_answer(row)}\n\n" for row in shots)
        shown = {self.question(row) for row in shots}

        def examples(split: str, records: list[Record]) -> list[Example]:
            return [
                Example(self._name(row, split, number), preamble + question, self.reference(row))
                for number, row in enumerate(records)
                if (question := self.question(row)) not in shown
            ]

        return Splits.of(examples("test", rows.test), examples("train", rows.train))

    def _choose_shots(self, rows: Rows) -> list[Record]:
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

    def _name(self, row: Record, split: str, number: int) -> str:
        name = row.text(self.id_column) if row.has(self.id_column) else str(number)
        return name if "/" in name else f"{split}/{name}"
