"""The task of `builtin_worksheet`, built to meet the premises of the parallel-decoding papers."""

import re
from itertools import islice
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from runners.tasks.base import Example, task
from runners.tasks.chains import ANSWER_LENGTH, Split
from runners.tasks.generated import GeneratedTask
from runners.tasks.sheets import CITIES, LINES, MAX_CITIES, VARIABLES, VISIT, WORDINGS, sheets


@task("worksheet")
class Worksheet(GeneratedTask):
    """Generated sheets of 12 sums, with dials for depth, free wording and coupled words."""

    gen_length: PositiveInt = ANSWER_LENGTH
    """Answer positions, for samplers that do not set their own."""
    depth: Annotated[int, Field(ge=1, le=LINES)] | None = 2
    """Lines in a chain, each of which needs the one before. With null, it varies by problem."""
    wordings: Annotated[int, Field(ge=1, le=len(WORDINGS))] | None = len(WORDINGS)
    """Equally right ways to write each line's "is". With null, it varies by problem."""
    cities: Annotated[int, Field(ge=0, le=MAX_CITIES)] | None = 1
    """Cities to name, in two words that must agree. With null, it varies by problem."""

    def score(self, output: str, reference: Any) -> bool:
        """Require every value to be right and every city real, with nothing else in the answer."""
        word, city = (f"({'|'.join(map(re.escape, each))})" for each in (WORDINGS, CITIES))
        values = zip(VARIABLES, reference["values"], strict=True)
        lines = [f"{name}{word}{value}" for name, value in values]
        lines += [VISIT + city] * reference["cities"]
        return re.fullmatch(r"\.\s+".join(lines) + r"\.", output.strip()) is not None

    def _generate(self, pool: Split, count: int) -> list[Example]:
        stream = sheets(pool, depth=self.depth, wordings=self.wordings, cities=self.cities)
        return [
            Example(f"{pool}/{n}", sheet.question, {"values": sheet.values, "cities": sheet.cities})
            for n, sheet in enumerate(islice(stream, count))
        ]
