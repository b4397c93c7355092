"""A copying task that any pretrained masked LM can do, and does better with more passes."""

import logging
import re
import unicodedata
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from runners.common.errors import InputError
from runners.common.files import ENCODING_KEY, decode_text
from runners.common.tables import DataRow
from runners.models.tokenizer import Tokenizer
from runners.tasks.base import Example, Splits, task
from runners.tasks.gsm8k import Gsm8k
from runners.tasks.sources import DataTask, SplitRows, local_rows

log = logging.getLogger(__name__)
_COLUMNS = ("text", "passage", "question", "prompt")


@task("recall")
class Recall(DataTask):
    """Show a passage twice, the second time less its last tokens, which the model must supply."""

    data: Path | None = None
    """A .txt file, a table with a text column, or a GSM8K folder. Default: GSM8K, from the hub."""
    gen_length: PositiveInt = 16
    """The tokens that are left off."""
    chat: bool | None = False
    """Send each prompt as one user turn."""
    fills_length = True

    def load(self) -> Splits:
        raise InputError("Task 'recall' is cut by a model's tokens, so it has no prompts alone.")

    def load_for_tokenizer(self, tokenizer: Tokenizer) -> Splits:
        rows = self._rows()
        test, train = (
            self._examples(tokenizer, split, records)
            for split, records in (("test", rows.test), ("train", rows.train))
        )
        if left_out := len(rows.test) + len(rows.train) - len(test) - len(train):
            log.info(
                "Left out %d passages that have no more than %d tokens, or cannot be cut there.",
                left_out,
                self.gen_length,
            )
        return Splits.of(test, train)

    def score(self, output: str, reference: Any) -> bool:
        return bool(output == reference)

    def _rows(self) -> SplitRows:
        if self.data is None:
            return Gsm8k().from_hub()
        if self.data.suffix.lower() not in (".txt", ".md"):
            return local_rows(self.data, _COLUMNS, self.encoding, subfolders=["main"])
        text = decode_text(self.data.read_bytes(), self.data, self.encoding, ENCODING_KEY).strip()
        paragraphs = re.split(r"\n\s*\n", text)
        passages = paragraphs if len(paragraphs) > 1 else text.split("\n")
        return SplitRows([DataRow({"text": p}, str(self.data)) for p in passages if p.strip()])

    def _examples(self, tokenizer: Tokenizer, split: str, rows: list[DataRow]) -> list[Example]:
        examples = []
        for number, row in enumerate(rows):
            column = next((name for name in _COLUMNS if name in row.cells), _COLUMNS[0])
            passage = " ".join(unicodedata.normalize("NFC", row.text(column)).split())
            if tokenizer.count(passage) <= self.gen_length:
                continue
            if parts := tokenizer.split_off(f"{passage}\n{passage}", self.gen_length):
                examples.append(Example(f"{split}/{number}", *parts, data=row.others([column])))
        return examples
