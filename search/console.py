"""The terminal: results on standard output, and notices and live displays on standard error."""

import logging

from rich.console import Console

from dashboards.labels import printable

# Notices and the live display share it, so that neither garbles the other.
console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def notice(text: str) -> None:
    console.print(printable(text), soft_wrap=True)


class NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notice(record.getMessage())


def show(text: str) -> None:
    print(printable(text.rstrip("\n")), flush=True)
