"""Multiple choice: a row's choices and answer, and the choice that an output makes."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import Any

from runners.common.tables import DataRow
from runners.tasks.texts import contains, plain

log = logging.getLogger(__name__)
_LISTS = ("choices", "options")
_PREFIXES = ("", "option_", "option", "choice_", "choice", "answer_", "op")
_OPT_OUT = "If these are not multiple-choice questions, set task.multiple_choice: false."
_LABEL = r"[\s*(\[]*([A-Za-z])[\s*]*"
_STATED = re.compile(
    r"(?:(?i:answer|option|choice)(?:\s+is)?(?i:\s+option)?|\\boxed)[\s:*({\[]*(?:\\text\w*\{\(?)?"
    r"([A-Z])\b(?! (?:or|and) [A-Z]\b)(?<![AI](?= [a-z]))"
)


@dataclass(frozen=True)
class Question:
    row: DataRow
    choices: list[str]
    labels: list[str]
    """What the data calls them, if not by their letters."""

    def asked(self, prompt: str) -> str:
        """Return the prompt with its choices, unless it lists them already."""
        pairs = list(zip(LETTERS, self.choices, strict=False))
        if all(re.search(rf"(?i)\b{at}[.):]\s*{re.escape(text)}", prompt) for at, text in pairs):
            return prompt
        return "\n".join([prompt, *(f"{letter}. {text}" for letter, text in pairs), "Answer:"])

    def by_label(self, answer: str) -> int | None:
        found = re.fullmatch(rf"{_LABEL}(?:[.):\]]\s*(.*))?", answer, re.DOTALL)
        if answer in self.labels:
            return self.labels.index(answer)
        if not found or (place := LETTERS.index(found[1].upper())) >= len(self.choices):
            return None
        return place if plain(found[2] or "") in ("", plain(self.choices[place])) else None

    def by_text(self, answer: str) -> int | None:
        return next((n for n, c in enumerate(self.choices) if plain(c) == plain(answer)), None)

    def by_index(self, answer: str, first: int = 0) -> int | None:
        is_index = re.fullmatch(r"\d\d?", answer) and 0 <= int(answer) - first < len(self.choices)
        return int(answer) - first if is_index else None


def read_questions(rows: Sequence[DataRow], answer: str | None) -> list[Question | None]:
    """Return each row's choices, from a list or from columns A, B and so on.

    None where it has none.
    """
    listed = [_from_list(row) for row in rows]
    if any(listed):
        return listed
    lettered = [_from_columns(row) for row in rows]
    # Columns a and b may as well be a sum's terms, so most answers have to name one of them.
    fitting = [
        question
        for question in filter(None, lettered)
        if (_could_answer(question, answer) if answer else len(question.choices) > 2)
    ]
    return lettered if 2 * len(fitting) > len(rows) else listed


def references(questions: Sequence[Question], column: str) -> list[dict[str, Any]]:
    """Return each question's right letter, with its choices.

    A file's numbers are all read one way.
    """
    answers = [question.row.text(column).strip() for question in questions]
    numbered = [
        (question, answer)
        for question, answer in zip(questions, answers, strict=True)
        if answer.isdecimal() and question.by_label(answer) is None
    ]
    by_number = _reading_of(numbered, column) if numbered else Question.by_text
    found = []
    for question, answer in zip(questions, answers, strict=True):
        if (place := question.by_label(answer)) is None:
            place = (by_number if answer.isdecimal() else Question.by_text)(question, answer)
        if place is None:
            raise question.row.error(
                f"The answer {answer[:40]!r} is no choice's letter, index or text. {_OPT_OUT}"
            )
        found.append({"answer": LETTERS[place], "choices": question.choices})
    return found


def is_right_choice(output: str, reference: Mapping[str, Any]) -> bool:
    """Say whether the output gives the right letter, or else only that choice's text."""
    choices = dict(zip(LETTERS, reference["choices"], strict=False))
    opening = re.match(rf"{_LABEL}(?:[.):\]](?!\w)|\n|$)", output)
    listed = re.findall(r"(?m)^[\s*(]*([A-Z])[.)]", output)
    candidates = (
        [letter for letter in _STATED.findall(output) if letter in choices][-1:],
        [opening[1].upper()] if opening and len(set(listed)) < 2 else [],
        [letter for letter, text in choices.items() if plain(text) == plain(output)],
        re.findall(r"\b(?![AI] [a-z])([A-Z])\b(?!')", output),
        _named(output, choices),
    )
    chosen = next(filter(None, (set(letters) & choices.keys() for letters in candidates)), set())
    return chosen == {reference["answer"]}


def _named(output: str, choices: Mapping[str, str]) -> list[str]:
    """Return the choices whose text is in the output, less those that are only part of another."""
    found = {letter: text for letter, text in choices.items() if text and contains(output, text)}
    return [
        letter
        for letter, text in found.items()
        if not any(other != text and contains(other, text) for other in found.values())
    ]


def _reading_of(
    numbered: Sequence[tuple[Question, str]], column: str
) -> Callable[[Question, str], int | None]:
    """Say whether a file's numeric answers count from 0, count from 1, or are the choices' text."""

    def from_one(question: Question, answer: str) -> int | None:
        return question.by_index(answer, first=1)

    readings = (Question.by_index, from_one, Question.by_text)
    places = [[reading(*pair) for pair in numbered] for reading in readings]
    gaps = [found.count(None) for found in places]
    best, row = gaps.index(min(gaps)), numbered[0][0].row
    if best < 2 and not gaps[2] and places[2] != places[best]:
        if isinstance(row.value(column), str) or _has_numeric_choices(row):
            raise row.error(
                f"'{column}' may be a choice's index or its text. Give letters instead. {_OPT_OUT}"
            )
    elif not any(gaps[:2]):
        log.warning(
            "%s: Taking the answer 1 for the second choice, B. Letters are safer.", row.place
        )
    return readings[best]


def _has_numeric_choices(row: DataRow) -> bool:
    lists = [row.nested(name) for name in _LISTS if row.has(name)]
    return not lists or any(isinstance(choice, int | float) for choice in lists[0])


def _could_answer(question: Question, column: str) -> bool:
    answer = str(question.row.value(column) if question.row.has(column) else "").strip()
    readings = question.by_label(answer), question.by_text(answer), question.by_index(answer)
    return readings != (None, None, None) or question.by_index(answer, first=1) is not None


def _from_list(row: DataRow) -> Question | None:
    if (column := next(filter(row.has, _LISTS), None)) is None:
        return None
    given, labels = row.nested(column), []
    if isinstance(given, dict):  # ARC's {text: [...], label: [...]}, or {A: ..., B: ...}
        pairs = (given["label"], given["text"]) if given.keys() >= {"label", "text"} else None
        labels, given = pairs or (list(given), list(given.values()))
    elif isinstance(given, list) and all(isinstance(c, dict) and "text" in c for c in given):
        labels, given = [c["label"] for c in given if "label" in c], [c["text"] for c in given]
    if not isinstance(given, list) or not 2 <= len(given) <= len(LETTERS):
        raise row.error(f"'{column}' should be a list of 2 to 26 choices. {_OPT_OUT}")
    texts = [row.as_text(choice, column).strip() for choice in given]
    own = [
        re.match(rf"(?i)\(?{at}[.):]\s*", text) for at, text in zip(LETTERS, texts, strict=False)
    ]
    if all(own):  # as in "A) plum"
        texts = [found.string[found.end() :] for found in filter(None, own)]
    return Question(row, texts, [str(label) for label in labels][: len(texts)])


def _from_columns(row: DataRow) -> Question | None:
    if any(isinstance(row.cells.get(name), list | dict) for name in LETTERS.lower()):
        return None
    for prefix in _PREFIXES:
        names = [prefix + letter for letter in LETTERS.lower()]
        present = names[: next((n for n, name in enumerate(names) if name not in row.cells), 26)]
        while present and not row.has(present[-1]):  # a question may have fewer than the others
            present.pop()
        cells = [row.text(name).strip() if row.has(name) else "" for name in present]
        if len(present) > 1:
            return Question(row, cells, [])
    return None
