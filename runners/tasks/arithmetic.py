"""The built-in model's task."""

import re
from itertools import islice
from typing import Any

from pydantic import PositiveInt

from runners.tasks.base import Example, Splits, Task, task
from runners.tasks.chains import ANSWER_LENGTH, Split, chains


@task("arithmetic")
class Arithmetic(Task):
    """Generated chains of 4 to 12 operations modulo 100, with a worked answer."""

    gen_length: PositiveInt = ANSWER_LENGTH
    """Answer positions, for samplers that do not set their own."""
    problems: PositiveInt = 2000
    """How many to generate for the search, and how many more for the test set."""

    outside_protocol = Task.outside_protocol | {"problems"}

    def load(self) -> Splits:
        test = self._generate("test", self.problems)
        return Splits(self._generate("search", self.problems), test, test)

    def training_examples(self, count: int) -> list[Example]:
        return self._generate("train", count)

    def score(self, output: str, reference: Any) -> bool:
        # Only the first conclusion counts, or a model could list them all.
        answer = re.search(r"Answer: (\d{1,9})", output)
        return answer is not None and int(answer[1]) == int(reference)

    def _generate(self, pool: Split, count: int) -> list[Example]:
        distinct = dict.fromkeys(islice(chains(pool), count))
        return [
            Example(f"{pool}/{number}", chain.question, chain.values[-1])
            for number, chain in enumerate(distinct)
        ]
