"""The terminal: results on standard output, and notices and live displays on standard error."""

import json
import logging
import re
import shlex

from rich.console import Console

from dashboards.labels import printable
from dashboards.render.wrapping import wrap

# Notices and the live display share it, so that neither garbles the other.
console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def notice(text: str) -> None:
    """Print a message. A log keeps its lines whole, and a terminal breaks them between words."""
    lines = printable(text).split("\n")
    if console.is_terminal:  # An indented line is a command, which may be copied.
        lines = [line if line.startswith(" ") else wrap(line) for line in lines]
    console.print("\n".join(lines), soft_wrap=True)


class NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notice(record.getMessage())


def show(text: str) -> None:
    print(printable(text.rstrip("\n")), flush=True)


def set_flag(key: str, text: str) -> str:
    """Spell the `--set` that gives a key this text, quoted for YAML and then for the shell."""
    is_plain = re.fullmatch(r"[\w./-]*/[\w./-]*", text)
    value = text if is_plain else json.dumps(text, ensure_ascii=False)
    return f"--set {shlex.quote(f'{key}={value}')}"
