"""Finds the final answer in a piece of writing."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction

from runners.common.tables import DataRow

_LONGEST_NUMBER = 400
# A minus sign counts unless it follows a digit or word, where it is a subtraction or a hyphen.
_SIGN = r"(?:(?<![\w)])-)?"
_DIGITS = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
_NUMBER = re.compile(rf"{_SIGN}\$?{_DIGITS}")
_POWER = r"\^\s*[{(]?\s*(?P<%s>-?\d{1,3})(?!\d)[})]?"
_QUANTITY = re.compile(
    rf"""(?P<sign>{_SIGN})\$?(?:
        (?P<other>\\sqrt\s*\{{?{_DIGITS} | \\[dtc]?frac(?:\{{(?:[^{{}}]|\{{[^{{}}]*\}})*\}}){{2}}
          | \d+/\d+(?:/\d+)+ | \d+(?::\d+){{2,}})
      | (?P<hour>\d+):(?P<minute>\d+)
      | (?:(?P<whole>\d+)[ ](?=\d{{1,2}}/))?(?P<top>{_DIGITS})[ ]?/[ ]?\$?(?P<bottom>{_DIGITS})
      | (?P<digits>{_DIGITS})(?:
            {_POWER % "power"}
          | \s*(?:\\times|\\cdot|[x*\u00d7])\s*10{_POWER % "tens"}
          | [eE](?P<exponent>[-+]?\d{{1,3}})\b
        )?
    )""",
    re.VERBOSE,
)
# Digits that are part of a unit or a name: m^2, \text{s}^{-1}, cm3, CO_2, x_1.
_NOT_A_NUMBER = re.compile(
    r"(?<=[A-Za-z}])(?:\^\s*[{(]?-?\d+[})]?|(?<!_[A-Za-z])_\{?\d+\}?(?!_))"
    r"|(?<![A-Za-z])(?:[kcdm]?m|ft|in|yd|CO)[23]\b|\bH2O\b"
)
_FRACTION = re.compile(
    rf"(\d+\s*)?\\[dtc]?frac\s*(?:\{{\s*(-?)\$?({_DIGITS})\s*\}}|(\d))\s*(?:\{{\s*({_DIGITS})\s*\}}|(\d))"
)
_BOX = re.compile(r"\\(?:boxed|fbox)(?![a-zA-Z])\s*")
_MARKED = re.compile(r"####+\s*(.*)")
_BEFORE_MARKED = re.compile(
    r"(?:[\s*_`$({\[:=~\u00a3\u20ac\u00a5\u20b9]|\\[(\[]|\\(?:boxed|text|math)\w*"
    r"|(?i:the|final|answer|is|about)\b)*"
)
_SECTION = re.compile(r"(\d{1,2})(?:\.\d)*(?:[.):][\s*_]+[^\W\d]|[\s\-\u2013*]+[A-Z][a-z]+ \w)")
_ARITHMETIC = re.compile(r"\s*(?:[-+x\u00d7\u00f7]|\*(?!\*)|\\times|\\cdot)\s*\$?\d|[^(]*=")


def final_number(text: str) -> Fraction | None:
    """Return the number that follows `####`, or else the last boxed one, or else the last.

    None if that is no plain number, as 3:30 is not.
    """
    text = _plain_numbers(text)
    if marked := _marked(text):
        return _value(marked)
    text = from_open_box(text) or text
    boxes = (_held(text[start.end() :]) or "" for start in reversed([*_BOX.finditer(text)]))
    box = next(filter(_QUANTITY.search, boxes), "")
    for part in (re.sub(r"\\text\w*\{[^{}]*\}", " ", box), box, text):
        if found := list(_QUANTITY.finditer(part)):
            return _value(found[-1])
    return None


def same_number(output: str, reference: object) -> bool:
    answer = final_number(output)
    return answer is not None and answer == final_number(str(reference))


def _plain_numbers(text: str) -> str:
    """Spell each number one way, and remove the digits that are none."""

    def fraction(found: re.Match[str]) -> str:
        whole = f"{found[1].strip()} " if found[1] else " "
        return f"{whole}{found[2] or ''}{found[3] or found[4]}/{found[5] or found[6]}"

    text = re.sub(r"(?<=\d)(\{,\}|,?\\[,!])(?=\d{3})", ",", text)  # LaTeX's thousands separators
    text = text.replace("\u2212", "-").replace("\\$", "$").replace("$-", " -")
    text = re.sub(
        "[\u00bc-\u00be\u2150-\u215e]", lambda c: " " + unicodedata.normalize("NFKD", c[0]), text
    )
    text = re.sub(r"(?<=\d)  (?=\d+\u2044)", " ", text).replace("\u2044", "/")
    text = re.sub(r"-\s*(?=\\[dtc]?frac)", "-\0", text)
    text = _FRACTION.sub(fraction, text).replace("\0 ", "").replace("\0", "")
    return _NOT_A_NUMBER.sub("", text)


def _marked(text: str) -> re.Match[str] | None:
    """Return the number on the first `####` line that is neither a Markdown heading nor a sum."""
    sections = 0
    for line in _MARKED.finditer(text):
        lead = _BEFORE_MARKED.match(line[1])
        rest = line[1][lead.end() if lead else 0 :].rstrip()
        if (section := _SECTION.match(rest)) and text[line.end() :].strip():
            is_in_turn = int(section[1]) in (sections, sections + 1)
            if is_in_turn or (not rest.endswith(".") and int(section[1]) < 10):
                sections = int(section[1])
                continue
        if (found := _QUANTITY.match(rest)) and not _ARITHMETIC.match(rest, found.end()):
            return found
    return None


def _value(found: re.Match[str]) -> Fraction | None:
    if len(found[0]) > _LONGEST_NUMBER:  # its power could take minutes
        return None
    parts = {
        name: Fraction(Decimal(text.replace(",", "")))
        for name, text in found.groupdict().items()
        if text and name not in ("sign", "other")
    }
    if found["other"] or (found["hour"] and found["minute"] != "00"):
        return None
    try:
        if "top" in parts:
            value = parts.get("whole", 0) + parts["top"] / parts["bottom"]
        else:
            value = parts["hour" if found["hour"] else "digits"] ** int(parts.get("power", 1))
            value *= Fraction(10) ** int(parts.get("tens", parts.get("exponent", 0)))
    except ZeroDivisionError:
        return None
    return -value if found["sign"] else value


def read_number(row: DataRow, column: str, text: str) -> str:
    """Return a reference answer: one number, alone or after `####`.

    Anything doubtful is refused.
    """
    written = text.split("####")[-1].strip().replace("\u2212", "-")
    if re.fullmatch(r"-?\d+(\.\d+)?[eE][-+]?\d{1,3}", written):
        return _plain_digits(Decimal(written))
    if not _NUMBER.fullmatch(written) or re.match(r"\D*0\d*,", written):
        raise row.error(
            f"'{column}' should be one number, with a point for decimals, not {written[:40]!r}."
        )
    if row.may_have_decimal_commas and re.fullmatch(r"\D*[1-9]\d{0,2}[.,]\d{3}", written):
        raise row.error(
            f"In a file with semicolons, {written} may be thousands or a decimal. "
            "Write thousands with no separator, or end the decimal with one more 0."
        )
    return _plain_digits(Decimal(re.sub(r"[$,]", "", written)))


def _plain_digits(number: Decimal) -> str:
    """Spell a number in one way, with no exponent, so that equal numbers are equal text."""
    digits = f"{number:f}"
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def last_box(text: str) -> str | None:
    r"""Return what the last `\boxed` or `\fbox` holds, if it is closed."""
    boxes = list(_BOX.finditer(text))
    return _held(text[boxes[-1].end() :]) if boxes else None


def _held(rest: str) -> str | None:
    """Return the argument of the box command that `rest` follows, if it is closed."""
    depth = 0
    if not rest.startswith("{"):  # as in `$\boxed 5$`
        return re.split(r"[$\n]", rest)[0].strip() or None
    for token in re.finditer(r"\\.|[{}]", rest):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return rest[1 : token.start()]
    return None


def from_open_box(text: str) -> str | None:
    """Return the text from its last box on, if that is left open.

    It is closed where its line ends.
    """
    boxes = list(_BOX.finditer(text))
    if not boxes or last_box(text) is not None:
        return None
    rest = text[boxes[-1].end() :].removeprefix("{").lstrip()
    held = re.split(r"\n|(?<=[^\\])\$|\\[)\]]|</|\.(?:\s|$)", rest)[0]
    braces = re.findall(r"\\.|[{}]", held)
    closing = "}" * (1 + braces.count("{") - braces.count("}"))
    return "$\\boxed{" + held + closing + "$ " + rest[len(held) :].lstrip("$")
