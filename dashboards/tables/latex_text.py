"""Text for LaTeX: how it is escaped, how wide it is set, and where its lines break."""

import re
import unicodedata
from functools import cache

from dashboards.tables.display import one_line

_COMMANDS = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]"},  # or they could pass for a command's option
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "*": r"$\ast$",
    "\u00a7": r"\S{}",
    "\u00b7": r"$\cdot$",
    "\u00d7": r"$\times$",
    "\u0394": r"$\Delta$",
    "\u200b": r"\allowbreak{}",
    "\u2020": r"$\dagger$",
    "\u2021": r"$\ddagger$",
    "\u2026": r"\dots{}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030c\u0327", "`'^~\"vc", strict=True))
_EMS = {
    sign: ems
    for ems, signs in {
        0.28: ".,:;!'`[]|il\u00b7",
        0.34: " fj",
        0.40: "rst()_I",
        0.45: "cez\u00a7\u2020\u2021",
        0.50: "0123456789ago/*?$",
        0.56: "bdhknpquvxy",
        0.84: "m%#\u0394",
        1.17: "MW\u2026",
    }.items()
    for sign in signs
}
"""The widths in Computer Modern at 10 points, rounded up. Most papers' fonts are narrower."""
_OTHER_EMS = 0.78
_POINTS_PER_EM = {6: 7.34, 7: 7.98, 8: 8.5}
"""By type size. The small sizes have wider letters."""
BOLD_WIDENING = 1.15
_WORDS = re.compile(r"(?:[*\u0394] )?\S+(?: [?\u00a7\u2020\u2021]$)?")
_PARTS = re.compile(r".*?[_/,=-]+|.+")


def escaped(text: str) -> str:
    """Escape text, so that pdfLaTeX prints whatever it holds."""
    quoted = re.sub(r"(?<!\S)'", "`", one_line(text))
    latex = re.sub("-(?=-)", "-{}", "".join(map(_character, quoted)))  # "--" is a dash.
    return re.sub(r"(\\(?:ast|d?dagger)\$|\\S\{\}) ", r"\1~", latex)


def _character(character: str) -> str:
    if character in _COMMANDS or character.isascii():
        return _COMMANDS.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"(U+{ord(character):04X})"  # pdfLaTeX stops at a character that it has no glyph for


def width(text: str, size: int) -> float:
    """Estimate the text's width in points, in type of `size` points."""
    return sum(map(_ems, text)) * _POINTS_PER_EM[size]


@cache
def _ems(character: str) -> float:
    if (latex := _character(character)).startswith("(U+"):
        return sum(map(_ems, latex))
    return _EMS.get(character, _OTHER_EMS)


def words(text: str) -> list[str]:
    """Split text at its spaces, but keep a mark with the word that it is on."""
    return _WORDS.findall(one_line(text))


def word_parts(text: str) -> list[str]:
    """Split text wherever a line may break, as after the slash of "s/example"."""
    return [part for word in words(text) for part in _PARTS.findall(word)]


def broken(text: str, room: float, size: int) -> list[str]:
    """Break text into lines of at most `room` points: at spaces, and inside a word if need be."""
    lines: list[str] = []
    for word in words(text):
        if lines and width(f"{lines[-1]} {word}", size) <= room:
            lines[-1] += f" {word}"
            continue
        lines.append("")
        for part in _PARTS.findall(word):
            for piece in [part] if width(part, size) <= room else part:
                if lines[-1] and width(lines[-1] + piece, size) > room:
                    lines.append("")
                lines[-1] += piece
    return lines or [""]
