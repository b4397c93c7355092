"""The `worksheet` task: its dials, its scorer and its pools."""

from collections import Counter
from dataclasses import replace
from itertools import islice

import pytest

import runners
from runners.tasks.sheets import CITIES, Sheet, sheets
from runners.tasks.worksheet import Worksheet

SHEET = Sheet((7, 0, 4, 0) * 3, (" + 5\n", " * 3\n", " - 9\n", " * 7\n") * 3, 2, 1, 1)
REFERENCE = {"values": [2, 6, 5, 5] * 3, "cities": 1}
WORKING = "".join(f"{n} is {v}.\n" for n, v in zip("abcdefghijkl", "2655" * 3, strict=True))


def test_a_problem_and_its_working():
    assert SHEET.question.startswith("a = 7 + 5\nb = a * 3\nc = 4 - 9\nd = c * 7\ne = 7 + 5\n")
    assert SHEET.question.endswith("Work modulo 10. Use one wording. Then name a city.")
    assert SHEET.values == REFERENCE["values"]
    assert SHEET.solution in [f"{WORKING}Visit {city}.\n" for city in CITIES]
    assert replace(SHEET, depth=12).values[:4] == [2, 6, 7, 9]


@pytest.mark.parametrize(
    ("output", "is_right"),
    [
        (WORKING + "Visit New Delhi.\n", True),
        (WORKING.replace("c is", "c comes to") + "Visit Panama City.", True),
        (WORKING + "Visit New City.\n", False),
        (WORKING, False),
        (WORKING + "Visit New York.\n" * 2, False),
        (WORKING.replace("c is 5", "c is 6") + "Visit New York.\n", False),
        (WORKING.replace("c is", "c is not") + "Visit New York.\n", False),
    ],
)
def test_any_wording_is_right_but_every_value_and_city_must_be(output, is_right):
    assert runners.score("worksheet", output, REFERENCE) is is_right


def test_the_likeliest_words_of_a_city_do_not_agree():
    firsts, seconds = Counter(), Counter()
    for name, chance in CITIES.items():
        first, second = name.split()
        firsts[first] += chance
        seconds[second] += chance
    assert f"{firsts.most_common(1)[0][0]} {seconds.most_common(1)[0][0]}" not in CITIES


def test_no_seed_or_dial_brings_an_evaluation_problem_into_training():
    trained = {sheet.operations for seed in (0, 1) for sheet in islice(sheets("train", seed), 500)}
    for pool in ("search", "test"):
        usual = list(islice(sheets(pool, depth=2, wordings=8, cities=1), 100))
        other = list(islice(sheets(pool, depth=12, wordings=1, cities=0), 100))
        assert [sheet.operations for sheet in usual] == [sheet.operations for sheet in other]
        assert {sheet.pool for sheet in usual + other} == {pool}
        assert not trained & {sheet.operations for sheet in usual}
        examples = getattr(Worksheet(problems=100).load(), pool)
        assert [example.prompt for example in examples] == [sheet.question for sheet in usual]


def test_each_dial_is_in_the_protocol_and_has_limits():
    dials = [{}, {"depth": 3}, {"depth": None}, {"wordings": 1}, {"cities": 0}]
    assert len({str(Worksheet.parse(dial).protocol()) for dial in dials}) == len(dials)
    for dial in ({"depth": 0}, {"depth": 13}, {"wordings": 9}, {"cities": 4}):
        with pytest.raises(runners.InputError, match=next(iter(dial))):
            Worksheet.parse(dial)
