"""The task of `builtin_hometowns`, built to meet DFlash's premise: the target knows more."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Any

from pydantic import PositiveInt

from runners.tasks.base import Example, task
from runners.tasks.chains import Split, pool_of
from runners.tasks.generated import GeneratedTask

NAMES_ASKED = 8
_STEMS = ("Bal", "Dor", "Fen", "Gal", "Kas", "Mir", "Tor", "Vel")
_GIVEN_NAMES = ["".join(p) for p in product(_STEMS, ("a", "i", "o", "u", "an", "en", "is", "us"))]
_SURNAMES = [
    "".join(p)
    for p in product(_STEMS, ("by", "dale", "field", "ford", "ley", "man", "son", "wood"))
]
TOWNS = (
    *("Accra", "Amman", "Baku", "Bern", "Bogota", "Cairo", "Dakar", "Delhi", "Doha", "Dublin"),
    *("Hanoi", "Havana", "Kabul", "Kyiv", "Lagos", "Lima", "Lisbon", "Madrid", "Manila", "Nairobi"),
    *("Oslo", "Paris", "Prague", "Quito", "Riga", "Rome", "Seoul", "Sofia", "Sydney", "Tokyo"),
    *("Tunis", "Vienna"),
)
PEOPLE = [f"{given} {surname}" for given, surname in product(_GIVEN_NAMES, _SURNAMES)]
# Drawn for the whole name, so there is no rule to learn: each must be remembered.
HOMETOWNS = dict(zip(PEOPLE, random.Random("hometowns").choices(TOWNS, k=len(PEOPLE)), strict=True))

_ASK, _LINE_START, _LINE_END = "Where were they born?", "In", ".\n"
# The built-in tokenizer keeps these whole.
PHRASES = [_ASK, _LINE_START, _LINE_END, *_GIVEN_NAMES, *(f" {w}" for w in (*_SURNAMES, *TOWNS))]


def question(people: Sequence[str]) -> str:
    return "".join(f"{person}\n" for person in people) + _ASK


def solution(people: Sequence[str]) -> str:
    return "".join(f"{_LINE_START} {HOMETOWNS[person]}{_LINE_END}" for person in people)


def groups(pool: Split, seed: int = 0) -> Iterator[list[str]]:
    """Yield an endless, repeatable stream of the groups of people that one pool asks about.

    A group's pool follows from its members alone, so no seed leaks it to training.
    """
    rng = random.Random(f"hometowns/{pool}/{seed}")
    while True:
        people = rng.sample(PEOPLE, NAMES_ASKED)
        if pool_of("".join(sorted(people))) == pool:
            yield people


@task("hometowns")
class Hometowns(GeneratedTask):
    """Generated lists of 8 invented people, whose home towns the model must remember."""

    gen_length: PositiveInt = 32
    """Answer positions, for samplers that do not set their own."""

    def score(self, output: str, reference: Any) -> bool:
        """Require every town to be right, with nothing else in the answer."""
        return output.split() == str(reference).split()

    def _generate(self, pool: Split, count: int) -> list[Example]:
        return [
            Example(f"{pool}/{number}", question(people), solution(people))
            for number, people in enumerate(islice(groups(pool), count))
        ]
