"""Identifies a local model or other file by its content, wherever it lies."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from runners.common.digests import digest, file_digest

_known_folders: ContextVar[dict[Path, str]] = ContextVar("known_folders")


def files_under(folder: Path) -> list[Path]:
    """List a folder's files at any depth, but for hidden ones, bytecode and the folders of runs."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        is_matrix = "matrix.json" in names and any(Path(parent).rglob("study.db"))
        if is_matrix or not {"study.db", "pyvenv.cfg"}.isdisjoint(names):
            folders.clear()
            continue
        folders[:] = [n for n in folders if n[0] != "." and n not in ("__pycache__", "runs")]
        found += [Path(parent, name) for name in names if name[0] != "."]
    return sorted(path for path in found if path.is_file())


def is_installed(path: str | Path) -> bool:
    """Say whether a file belongs to an installed library, and so not to the user's own project."""
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)


def local_identity(path: Path) -> str:
    """Digest a file, or all the files of a folder with their names in it."""
    if not path.is_dir():
        return digest([remembered_digest(path)])
    known = _known_folders.get({})
    if path not in known:
        files = files_under(path)
        with ThreadPoolExecutor() as threads:
            contents = list(threads.map(remembered_digest, files))
        known[path] = digest([[file.relative_to(path).as_posix() for file in files], contents])
    return known[path]


@contextmanager
def walking_folders_once() -> Iterator[None]:
    """Have `local_identity` remember each folder until the block ends."""
    token = _known_folders.set({})
    try:
        yield
    finally:
        _known_folders.reset(token)


def remembered_digest(path: Path) -> str:
    """Digest a file, and read it again only if it has changed since this process last did."""
    status = path.stat()
    return _digest_of_version(path.absolute(), status.st_ino, status.st_ctime_ns, status.st_size)


@cache
def _digest_of_version(path: Path, inode: int, changed: int, size: int) -> str:
    return file_digest(path)
