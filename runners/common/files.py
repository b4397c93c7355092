"""Locks a folder, and writes a file so that a kill cannot leave a part of it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from runners.common.errors import InputError


@contextmanager
def locked(lock_file: Path, if_taken: str) -> Iterator[None]:
    """Hold a lock, creating its folder if need be. `if_taken` is the error if another has it."""
    lock = FileLock(lock_file, timeout=1)
    try:
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(if_taken) from None
    except OSError as error:
        raise InputError(f"Cannot write to {lock_file.parent}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file, which replaces `path` only once it has been written completely."""
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


ENCODING_KEY = "task.encoding"


def decode_text(content: bytes, path: Path, encoding: str | None = None, option: str = "") -> str:
    """Decode UTF-8 or UTF-16, or else `encoding`, and end each line with LF.

    No other encoding is guessed. `option` is what the user sets to name one.
    """
    try:
        text = content.decode(encoding or json.detect_encoding(content))
    except LookupError:
        raise InputError(
            f"{option}: Unknown encoding '{encoding}'. One example is cp1252."
        ) from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        advice = f", or name its encoding with {option} (Excel's is often cp1252)" if option else ""
        raise InputError(
            f"{path}:{line}: not {encoding or 'UTF-8 or UTF-16'} text. Save it as UTF-8{advice}."
        ) from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
