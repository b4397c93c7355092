"""The generated problems of the `arithmetic` task: chains of operations modulo 100."""

import random
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

MODULUS = 100
MIN_STEPS, MAX_STEPS = 4, 12
# In built-in tokens: a line of working, and the longest answer with its end-of-text.
LINE_LENGTH, ANSWER_LENGTH = 5, 64
VARIABLES = "abcdefghijklm"

# Every operation permutes 0..99, so the answer is uniform and a guess is right once in 100.
OPERATIONS = {
    **{f" + {k}": [(x + k) % MODULUS for x in range(MODULUS)] for k in range(1, 10)},
    **{f" - {k}": [(x - k) % MODULUS for x in range(MODULUS)] for k in range(1, 10)},
    **{f" * {k}": [(x * k) % MODULUS for x in range(MODULUS)] for k in (3, 7, 9)},
    " reversed": [x % 10 * 10 + x // 10 for x in range(MODULUS)],
}
_WEIGHTS = [1 if name[1] in "+-" else 3 for name in OPERATIONS]

_OPENING, _ASK, _CONCLUDE = "Work modulo 100.\na = ", "\nWhat is ", "\nAnswer: "
_ASSIGNMENTS = [f"\n{new} = {old}" for old, new in pairwise(VARIABLES)]
# The built-in tokenizer keeps these whole.
PHRASES = [_OPENING, _ASK, _CONCLUDE, " = ", _ASSIGNMENTS[0].lstrip(), *_ASSIGNMENTS, *OPERATIONS]

Split = Literal["train", "search", "test"]


def pool_of(text: str) -> Split:
    """Assign a text to the search (an eighth), the test (an eighth) or training."""
    bucket = zlib.crc32(text.encode()) % 8
    return "search" if bucket == 0 else "test" if bucket == 1 else "train"


@dataclass(frozen=True)
class Chain:
    start: int
    operations: tuple[str, ...]

    @property
    def values(self) -> list[int]:
        values = [self.start]
        for operation in self.operations:
            values.append(OPERATIONS[operation][values[-1]])
        return values[1:]

    @property
    def question(self) -> str:
        program = "".join(self._lines())
        return f"{_OPENING}{self.start:02}{program}{_ASK}{VARIABLES[len(self.operations)]}?"

    @property
    def solution(self) -> str:
        values = self.values
        steps = zip(self._lines(), values, strict=True)
        working = "".join(f"{line} = {value:02}" for line, value in steps)
        return f"{working.lstrip()}{_CONCLUDE}{values[-1]:02}"

    @property
    def pool(self) -> Split:
        """The pool of a problem, decided by its text alone so that no seed leaks it to training."""
        return pool_of(self.question)

    def _lines(self) -> list[str]:
        return [_ASSIGNMENTS[step] + name for step, name in enumerate(self.operations)]


def chains(pool: Split, seed: int = 0) -> Iterator[Chain]:
    """Yield an endless, repeatable stream of the problems in one pool."""
    rng = random.Random(f"{pool}/{seed}")
    names = list(OPERATIONS)
    while True:
        steps = rng.randint(MIN_STEPS, MAX_STEPS)
        chain = Chain(rng.randrange(MODULUS), tuple(rng.choices(names, _WEIGHTS, k=steps)))
        if chain.pool == pool:
            yield chain
