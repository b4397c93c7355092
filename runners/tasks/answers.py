"""Finds the final answer in a piece of writing."""

import re
from decimal import Decimal

from runners.common.tables import DataRow

# A minus sign counts unless it follows a digit or word, where it is a subtraction or a hyphen.
_NUMBER = re.compile(
    r"(?:(?<![\w)])-)?\$?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
)


def final_number(text: str) -> Decimal | None:
    """The number that follows `####`; or else the last in the last box; or else the last."""
    text = re.sub(r"(?<=\d)(\{,\}|,?\\[,!])(?=\d{3})", ",", text)  # LaTeX's thousands separators
    text = text.replace("\u2212", "-").replace("\\$", "$").replace("$-", " -")
    # A line with more numbers on it, or `#### 1. Find the cost`, is a Markdown heading.
    marked = re.search(rf"####\s*({_NUMBER.pattern})\.?[^\S\n]*(?:$|\n|[^\d\n]*$)", text)
    numbers = [marked[1]] if marked else _NUMBER.findall(last_box(text) or "")
    numbers = numbers or _NUMBER.findall(text)
    return Decimal(re.sub(r"[$,]", "", numbers[-1])) if numbers else None


def same_number(output: str, reference: object) -> bool:
    answer = final_number(output)
    return answer is not None and answer == final_number(str(reference))


def read_number(row: DataRow, column: str) -> str:
    """A reference answer: one number, alone or after `####`. Anything doubtful is refused."""
    written = row.text(column).split("####")[-1].strip().replace("\u2212", "-")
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
    """One spelling for each number, with no exponent, so that equal references are equal text."""
    digits = f"{number:f}"
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def last_box(text: str) -> str | None:
    r"""What the last `\boxed` or `\fbox` holds, if it is closed."""
    boxes = list(re.finditer(r"\\(?:boxed|fbox)(?![a-zA-Z])\s*", text))
    if not boxes:
        return None
    rest, depth = text[boxes[-1].end() :], 0
    if not rest.startswith("{"):  # as in `$\boxed 5$`
        return re.split(r"[$\n]", rest)[0].strip() or None
    for token in re.finditer(r"\\.|[{}]", rest):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return rest[1 : token.start()]
    return None
