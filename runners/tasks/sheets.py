"""The generated problems of the `worksheet` task: short chains, free wording and coupled words."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

from runners.tasks.chains import Split, pool_of

MODULUS, LINES, MAX_CITIES = 10, 12, 3
LINE_LENGTH = 4  # in built-in tokens, so blocks of 4, 8 or 16 positions hold whole lines
VARIABLES = "abcdefghijkl"

# Every operation permutes 0..9, so a value cannot be guessed before its operand is known.
OPERATIONS = {
    **{f" + {k}\n": [(x + k) % MODULUS for x in range(MODULUS)] for k in range(1, 10)},
    **{f" - {k}\n": [(x - k) % MODULUS for x in range(MODULUS)] for k in range(1, 10)},
    **{f" * {k}\n": [(x * k) % MODULUS for x in range(MODULUS)] for k in (3, 7, 9)},
}
_OPERATION_WEIGHTS = [3 if "*" in name else 1 for name in OPERATIONS]

# The first is twice as likely as each other, so the likeliest of n has probability 2 / (n + 1).
WORDINGS = (" is ", " = ", " equals ", " makes ", " gives ", " becomes ", " yields ", " comes to ")
# The likeliest first word is "New" (0.55) and the likeliest second is "City" (0.45), so a
# sampler that commits both in one pass names no city.
CITIES = {"New York": 0.33, "New Delhi": 0.22, "Mexico City": 0.27, "Panama City": 0.18}
VISIT, LINE_END = "Visit ", ".\n"

_WORK = "Work modulo 10."
_WORDING_REQUESTS = [" Use one wording."] + [
    f" Use any of {count} wordings." for count in range(2, len(WORDINGS) + 1)
]
_CITY_REQUESTS = [" Name no city.", " Then name a city."] + [
    f" Then name {count} cities." for count in range(2, MAX_CITIES + 1)
]
# The built-in tokenizer keeps these whole.
PHRASES = [
    *(_WORK, *_WORDING_REQUESTS, *_CITY_REQUESTS, *OPERATIONS, *WORDINGS, VISIT, LINE_END),
    *("New", "Mexico", "Panama", " York", " Delhi", " City"),
]


@dataclass(frozen=True)
class Sheet:
    starts: tuple[int, ...]
    """A number for each line. Only a line that starts a chain uses its own."""
    operations: tuple[str, ...]
    depth: int
    wordings: int
    cities: int

    @property
    def values(self) -> list[int]:
        values: list[int] = []
        for line, operation in enumerate(self.operations):
            operand = values[-1] if line % self.depth else self.starts[line]
            values.append(OPERATIONS[operation][operand])
        return values

    @property
    def question(self) -> str:
        program = "".join(
            f"{VARIABLES[line]} = {VARIABLES[line - 1] if line % self.depth else start}{operation}"
            for line, (start, operation) in enumerate(
                zip(self.starts, self.operations, strict=True)
            )
        )
        return program + _WORK + _WORDING_REQUESTS[self.wordings - 1] + _CITY_REQUESTS[self.cities]

    @property
    def solution(self) -> str:
        """One of the right answers, drawn with the question as the seed."""
        rng = random.Random(self.question)
        words = rng.choices([WORDINGS[0], *WORDINGS[: self.wordings]], k=LINES)
        cities = rng.choices(list(CITIES), list(CITIES.values()), k=self.cities)
        working = zip(VARIABLES, words, self.values, strict=True)
        lines = [f"{name}{word}{value}" for name, word, value in working]
        return "".join(line + LINE_END for line in lines + [VISIT + city for city in cities])

    @property
    def pool(self) -> Split:
        """Decided by the operations alone, so that no seed or dial leaks a problem to training."""
        return pool_of("".join(self.operations))


def sheets(
    pool: Split,
    seed: int = 0,
    depth: int | None = None,
    wordings: int | None = None,
    cities: int | None = None,
) -> Iterator[Sheet]:
    """Yield an endless, repeatable stream of one pool.

    A dial left at None is drawn for each problem.

    The numbers and operations of the n-th problem are the same at every setting of the dials.
    """
    rng = random.Random(f"worksheet/{pool}/{seed}")
    names, depths = list(OPERATIONS), range(1, LINES + 1)
    while True:
        starts = tuple(rng.randrange(MODULUS) for _ in range(LINES))
        operations = tuple(rng.choices(names, _OPERATION_WEIGHTS, k=LINES))
        (any_depth,) = rng.choices(depths, [1 / each for each in depths])
        any_wordings, any_cities = rng.randint(1, len(WORDINGS)), rng.randint(0, MAX_CITIES)
        sheet = Sheet(
            starts,
            operations,
            depth or any_depth,
            wordings or any_wordings,
            any_cities if cities is None else cities,
        )
        if sheet.pool == pool:
            yield sheet
