"""The built-in model's task."""

import re
from itertools import islice
from typing import Any

from pydantic import PositiveInt

from runners.tasks.base import Example, task
from runners.tasks.chains import ANSWER_LENGTH, Split, chains
from runners.tasks.generated import GeneratedTask


@task("arithmetic")
class Arithmetic(GeneratedTask):
    """Generated chains of 4 to 12 operations modulo 100, with a worked answer."""

    gen_length: PositiveInt = ANSWER_LENGTH
    """Answer positions, for samplers that do not set their own."""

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
