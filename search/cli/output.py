"""Results go to standard output or a file; everything else goes to standard error."""

import logging
import sys
from pathlib import Path

from dashboards.labels import printable
from runners.common.errors import InputError
from search.console import console


def notice(text: str) -> None:
    console.print(printable(text), soft_wrap=True)


class NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notice(record.getMessage())


def show(text: str) -> None:
    print(printable(text.rstrip("\n")), flush=True)


def deliver(content: str | bytes, path: Path | None) -> None:
    if path is not None:
        prepare(path).write_bytes(content.encode() if isinstance(content, str) else content)
    elif isinstance(content, str):
        sys.stdout.write(printable(content) if sys.stdout.isatty() else content)
    elif sys.stdout.isatty():
        raise InputError("This format is not text. Name a file with -o.")
    else:
        sys.stdout.buffer.write(content)


def prepare(path: Path) -> Path:
    """Make way for an output file."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if path.name.startswith("study.db"):
        raise InputError(f"Writing to {path} could destroy a run. Choose another name.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}.") from None
    return path
