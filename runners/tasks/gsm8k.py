"""GSM8K, prompted as lm-eval prompts it, but with the same shots for every question."""

from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from runners.tasks.answers import read_number, same_number
from runners.tasks.base import task
from runners.tasks.benchmark import Benchmark
from runners.tasks.records import Record
from runners.tasks.sources import Rows, hub_split, local_rows


@task("gsm8k")
class Gsm8k(Benchmark):
    """Grade-school word problems (Cobbe et al. 2021)."""

    shots: NonNegativeInt = 5
    """Worked examples before each question: the first rows of the training split."""

    @property
    def stops(self) -> tuple[str, ...]:
        return ("Question:", "</s>", "<|im_end|>")

    def from_hub(self) -> Rows:
        return Rows(*(hub_split("openai/gsm8k", "main", split) for split in ("test", "train")))

    def from_disk(self, data: Path) -> Rows:
        return local_rows(data, ("question", "answer"), subfolders=["main"])

    def question(self, row: Record) -> str:
        return f"Question: {row.text('question')}\nAnswer:"

    def worked_answer(self, row: Record) -> str:
        return f" {row.text('answer')}"

    def reference(self, row: Record) -> str:
        return read_number(row, "answer")

    def score(self, output: str, reference: Any) -> bool:
        return same_number(output, reference)
