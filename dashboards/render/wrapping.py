"""Breaks prose into lines that fit a terminal."""

import re
import shutil
import textwrap
from collections.abc import Sequence

from dashboards.labels import GLUE, caption_parts, glued

_WIDEST, _NARROWEST = 100, 60


def terminal_width() -> int:
    return max(min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST), _NARROWEST)


def wrap(text: str, indent: int = 0) -> str:
    """Break a paragraph between words, and indent the lines after the first.

    A path or a span in backticks stays whole, so that it can be copied. So does each part of a
    caption, if it fits a line.
    """
    width = terminal_width()
    text = glued(text, [*re.findall("`[^`]*`", text), *caption_parts(text, width - indent)])
    lines = textwrap.fill(
        text, width, subsequent_indent=" " * indent, break_on_hyphens=False, break_long_words=False
    )
    return lines.replace(GLUE, " ")


def headed(lines: Sequence[tuple[str, str]]) -> str:
    """Set each text beside its heading, wrapped within its own column."""
    indent = max(len(heading) for heading, _ in lines) + 2
    return "\n".join(
        wrap((f"{heading}:" if heading else "").ljust(indent) + text, indent)
        for heading, text in lines
    )
