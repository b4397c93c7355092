"""Names and numbers as readers should see them."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from search.terms import CUT_OFF, Quantity, Role, State

if TYPE_CHECKING:
    import pandas as pd

_MANY_CUT_OFF = 0.1
GLUE = "\x01"
STATES = {
    State.COMPLETE: "complete",
    State.PRUNED: "stopped early",
    State.RUNNING: "unfinished",
    State.FAIL: "failed",
}
_WORDS = {
    "brent_kung": "Brent-Kung",
    "kogge_stone": "Kogge-Stone",
    "sklansky": "Sklansky",
    "dfs": "DFS",
    "bfs": "BFS",
    "gsm8k": "GSM8K",
    "math": "MATH",
    "math500": "MATH-500",
    "humaneval": "HumanEval",
    "mbpp": "MBPP",
    "low_confidence": "low confidence",
}
_PARAMETERS = {"gen_length": "Length", "label": "Sampler", "cfg_scale": "CFG scale"}


def parameter_label(name: str) -> str:
    if name.startswith("--"):  # a server's own flag
        return name
    return _PARAMETERS.get(name, name.replace("_", " ").capitalize())


def value_label(value: Any) -> str:
    """Put a parameter's value in words. A method is not one: it keeps the space's spelling."""
    if value is None:
        return "not set"
    if isinstance(value, float):
        return f"{value:g}"
    return _WORDS.get(value, str(value))


def count_range(counts: Iterable[int]) -> str:
    ordered = sorted(counts)
    return " to ".join(dict.fromkeys(f"{count:,}" for count in (ordered[0], ordered[-1])))


def counted(counts: Iterable[int], noun: str) -> str:
    number = count_range(counts)
    return f"{number} {noun}{'' if number == '1' else 's'}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def shortened(text: str, most: int = 44) -> str:
    """Put the text on one line, and cut out its middle if it is too long for a legend."""
    text = " ".join(printable(text).split())
    return text if len(text) <= most else f"{text[: most // 2]}\u2026{text[1 - most // 2 :]}"


def wrapped(text: str, width: int) -> str:
    return "\n".join(lines_of(shortened(text, 3 * width), width))


def axis_label(metric: Quantity) -> str:
    """Name a metric with its unit, in its short form if the whole is too long for a small panel."""
    return metric.short if metric.short and len(metric.axis_label) > 24 else metric.axis_label


def text_width(text: str) -> int:
    """Measure the text in letter widths. A Chinese character is as wide as two."""
    return sum(1 + (unicodedata.east_asian_width(sign) in "WF") for sign in text)


def lines_of(text: str, width: int) -> list[str]:
    """Break each of the text's paragraphs into lines of at most `width` letters."""
    # A filler after each wide character makes it count twice.
    padded = "".join(sign + "\0" * (text_width(sign) - 1) for sign in printable(text))
    paragraphs = (glued(part, caption_parts(part, width)) for part in padded.splitlines())
    lines = (line for part in paragraphs for line in textwrap.wrap(part, width))
    return [line.replace("\0", "").replace(GLUE, " ") for line in lines]


def caption_parts(text: str, width: int) -> list[str]:
    """List the parts of a caption, such as its task or its hardware, that fit on one line."""
    parts = text.split(" \u00b7 ")
    return [part for part in parts if len(part) < width] if parts[1:] else []


def glued(text: str, parts: Iterable[str]) -> str:
    """Replace the spaces in these parts of a text by `GLUE`, at which no line is broken."""
    for part in parts:
        text = text.replace(part, part.replace(" ", GLUE))
    return text


def row_name(row: Mapping[Any, Any]) -> str:
    if row["role"] == Role.BASELINE:
        return f"the baseline '{row['label']}'"
    return f"trial {row['trial']} ({row['label']})"


def printable(text: str) -> str:
    """Remove the control characters by which a name or an output could drive a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def cut_off_note(results: "pd.DataFrame") -> str:
    """Name the setting whose answers most often ran out of length, if that is a tenth or more."""
    if CUT_OFF not in results or not results[CUT_OFF].max() >= _MANY_CUT_OFF:
        return ""
    row = results.nlargest(1, CUT_OFF).to_dict("records")[0]
    return (
        f"{row[CUT_OFF]:.0%} of the answers of {row_name(row)} filled gen_length, so they may "
        "have been cut off."
    )
