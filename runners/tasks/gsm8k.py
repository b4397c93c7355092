"""GSM8K, in the prompt formats that the papers use."""

import random
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeInt

from runners.common.errors import InputError
from runners.common.tables import DataRow
from runners.tasks.answers import read_number, same_number
from runners.tasks.base import Example, Splits, task
from runners.tasks.benchmark import Benchmark
from runners.tasks.sources import SplitRows, hub_split, local_rows

_SHOT_SEED = 1234  # lm-eval's
_TEMPLATES = {
    "question_answer": ("Question: {}\nAnswer:", ("Question:", "</s>", "<|im_end|>")),
    "cot": ("Q: {}\nA:", ("Q:", "</s>", "<|im_end|>")),
    "boxed": ("{}\nPlease reason step by step, and put your final answer within \\boxed{{}}.", ()),
}


@task("gsm8k")
class Gsm8k(Benchmark):
    """Grade-school word problems (Cobbe et al. 2021)."""

    shots: NonNegativeInt = 5
    """Worked examples before each question: the first rows of the training split."""
    random_shots: bool = False
    """Draw new shots for each question, as lm-eval does."""
    template: Literal["question_answer", "cot", "boxed"] = "question_answer"
    """The wording of lm-eval's gsm8k, of its gsm8k_cot, or of DFlash's benchmark."""

    unseen_on_the_hub = 1319

    version = 3

    @property
    def stops(self) -> tuple[str, ...]:
        return _TEMPLATES[self.template][1]

    def load(self) -> Splits:
        if not self.random_shots:
            return super().load()
        rows = self.rows()
        tested = {self.question(row) for row in rows.test}
        if len(rows.train) <= self.shots:
            raise InputError(f"task.random_shots needs over {self.shots} training rows.")

        def examples(split: str, records: list[DataRow]) -> list[Example]:
            draw, made = random.Random(_SHOT_SEED), []
            for number, row in enumerate(records):
                # A training row draws one more, in case it draws itself.
                drawn = draw.sample(rows.train, self.shots + (split == "train"))
                shots = [shot for shot in drawn if shot is not row][: self.shots]
                made.append(self.example(row, split, number, self.preamble(shots)))
            return made

        spare = [row for row in rows.train if self.question(row) not in tested]
        return Splits.of(examples("test", rows.test), examples("train", spare))

    def from_hub(self) -> SplitRows:
        return SplitRows(*(hub_split("openai/gsm8k", "main", split) for split in ("test", "train")))

    def from_disk(self, data: Path) -> SplitRows:
        return local_rows(data, ("question", "answer"), self.encoding, subfolders=["main"])

    def question(self, row: DataRow) -> str:
        return _TEMPLATES[self.template][0].format(row.text("question"))

    def worked_answer(self, row: DataRow) -> str:
        return f" {row.text('answer')}"

    def reference(self, row: DataRow) -> str:
        return read_number(row, "answer", row.text("answer"))

    def score(self, output: str, reference: Any) -> bool:
        return same_number(output, reference)
