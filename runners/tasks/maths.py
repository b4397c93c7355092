"""Compares mathematical answers, with checks for what math-verify passes over."""

import re

from runners.tasks.answers import from_open_box, last_box
from runners.tasks.sandbox.process import same_maths

_BASE_NAMES = (
    "two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
)
_BASES = {name: str(base) for base, name in enumerate(_BASE_NAMES.split(), 2)}
_IN_BASE = re.compile(
    rf"(\d[\da-f.]*|[a-f][\da-f]+)\s*(?:_\(?|\(?(?:in )?base[ -]?)\s*(\d+|(?:{'|'.join(_BASES)})\b)"
)
_HALF_DAY = r"\s*([ap])\.?\s?m\b"
_TIME = re.compile(rf"(?<![\d:.])(\d\d?)(?::(\d\d)(?![\d:])|(?={_HALF_DAY}))(?:{_HALF_DAY})?")


def same_answer(output: str, reference: str) -> bool:
    """Say whether the final answer in `output` is equivalent to `reference`.

    A base, or a.m. or p.m., may be left out, but not given wrongly.
    """
    output = from_open_box(output) or output
    given, wanted = _without_markup(last_box(output) or output), _without_markup(reference)
    bases = _bases(given)
    if any(bases.get(digits, base) != base for digits, base in _bases(wanted).items()):
        return False
    time, times = _TIME.fullmatch(wanted.strip(" .")), list(_TIME.finditer(given))
    if time and times and (time[4] or times[-1][4]):  # with neither marked, they may be ratios
        return bool(_minutes(time) & _minutes(times[-1]))
    return same_maths(output, reference)


def _without_markup(text: str) -> str:
    text = re.sub(r"\\(?:text|math|mbox|rm)[a-z]*|\\!|[{}$]", "", text)
    return re.sub(r"\\[ ,;:]|~", " ", text).lower()


def _bases(text: str) -> dict[str, str]:
    """Return the base that each number is last written in."""
    return {digits: _BASES.get(base, base) for digits, base in _IN_BASE.findall(text)}


def _minutes(time: re.Match[str]) -> set[int]:
    """Return the minutes after midnight that a time may mean."""
    hour, minute = int(time[1]), int(time[2] or 0)
    if not 1 <= hour <= 12:
        return {hour * 60 + minute}
    halves = {"a": [0], "p": [12], None: [0, 12]}[time[4]]
    return {(hour % 12 + half) * 60 + minute for half in halves}
