"""Locks a folder, and writes a file so that a kill cannot leave a part of it."""

import errno
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from filelock import FileLock, Timeout

from runners.common.errors import InputError, RunError

_NO_ROOM = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "your quota on the disk is full",
    errno.EFBIG: "the disk or your limits allow no file this large",
}


@contextmanager
def locked(lock_file: Path, if_taken: str) -> Iterator[None]:
    """Hold a lock, creating its folder if need be. `if_taken` is the error if another has it."""
    lock = FileLock(lock_file, timeout=1)
    try:
        with naming_full_disk(lock_file.parent):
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
    with naming_full_disk(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_output(path: Path, content: bytes) -> None:
    """Write a file for the user. If the disk is full, an earlier file of that name is kept."""
    with naming_full_disk(path):
        # A link, a pipe or a device is written through, as is a file in a read-only folder.
        is_special = path.is_symlink() or (path.exists() and not path.is_file())
        if is_special or not os.access(path.parent, os.W_OK):
            path.write_bytes(content)
            return
        # Unlike `replacing`, it may run beside another command, and among the user's own files.
        partial = path.with_name(f".{uuid4().hex}.partial")
        try:
            partial.write_bytes(content)
            if path.exists():
                path.open("ab").close()  # refuses a file that is write-protected
                shutil.copymode(path, partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def naming_full_disk(target: Path | None = None) -> Iterator[None]:
    """Turn a write that failed for lack of space into a RunError that says so."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        # PyTorch raises an error of its own while it handles the system's.
        cause = error if isinstance(error, OSError | RunError) else error.__context__
        if not isinstance(cause, OSError) or cause.errno not in _NO_ROOM:
            raise
        raise RunError(
            f"Cannot write {target or cause.filename or 'the output'}: {_NO_ROOM[cause.errno]}. "
            "Free some space, then run the same command again."
        ) from None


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
