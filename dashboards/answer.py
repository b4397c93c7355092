"""A run's answer, as the short statements that the terminal and the report both show."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from dashboards.labels import capitalised, shortened
from search.store.launch import Launch
from search.terms import COMPARISONS, speedup_quantity

LONGEST_REASON = 120


class Topic(StrEnum):
    """The heading of a statement. An answer has its statements in this order."""

    RECOMMENDED = "Recommended"
    NO_RECOMMENDATION = "No recommendation"
    SETTINGS = "Settings"
    RULE = "Rule"
    MEASURED = "Measured"
    PROVEN = "Proven"
    UNPROVEN = "Unproven"
    UNCONFIRMED = "Unconfirmed"
    TIES = "Ties with"
    CONSTRAINTS = "Constraints"
    FAILURES = "Failures"
    NOTE = "Note"


@dataclass(frozen=True)
class Statement:
    topic: Topic
    text: str
    phrase: str = ""
    """The same in a few words, for a table's cell or another sentence. Few topics have one."""

    def __str__(self) -> str:
        return f"{self.topic}: {self.text}"


def in_reading_order(statements: Iterable[Statement]) -> list[Statement]:
    return sorted(statements, key=lambda statement: list(Topic).index(statement.topic))


def failures_in_words(subjects: str, reasons: Iterable[str]) -> str:
    """Say that the subjects failed, and give the commonest of their reasons."""
    kinds: dict[str, list[str]] = {}
    for reason in reasons:  # One error often has each setting's own numbers in its message.
        kinds.setdefault(re.sub(r"[\d.]+", "", reason), []).append(reason)
    reason = shortened(max(kinds.values(), key=len)[0], LONGEST_REASON)
    which = "The reason" if len(kinds) == 1 else f"The commonest of {len(kinds)} reasons"
    return f"{capitalised(subjects)} failed. {which}: {reason}"


def constraints_in_words(launch: Launch) -> list[str]:
    """Spell each of the space's `constraints`, as in "accuracy at least 95%"."""
    comparisons = COMPARISONS | {"speedup": speedup_quantity(launch.space.objectives)}
    phrases = []
    for name, bounds in launch.space.constraints.items():
        quantity = comparisons.get(name) or launch.metric(name)
        noun, unit = quantity.noun, quantity.unit
        if name == "accuracy_difference":
            noun, unit = "accuracy less the first baseline's", "points"
        unit = unit if unit in ("", "%") else f" {unit}"
        limits = [
            f"{words} {limit * quantity.scale:,.10g}{unit}"
            for words, limit in (("at least", bounds.min), ("at most", bounds.max))
            if limit is not None
        ]
        if limits:
            phrases.append(f"{noun} {' and '.join(limits)}")
    return phrases
