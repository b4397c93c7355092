"""Locks a folder, and writes a file so that a kill cannot leave a part of it."""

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
    """A file to write, which takes the place of `path` only once it is whole."""
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
