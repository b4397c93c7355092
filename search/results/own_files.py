"""Keeps us from replacing a file that the user did not name, unless it is as we wrote it.

Each folder that we write to has a hidden list of digests. It is only ever added to, so commands
that run side by side need no lock.
"""

import hashlib
import logging
import os
import re
from itertools import chain, count
from pathlib import Path

log = logging.getLogger(__name__)
WRITTEN = ".dllm-search-files"
# How to know what a sweep left in its folder before there was a list.
_UNLISTED = {
    "report.html": rb"<!doctype html>.{0,2000}: decoding report</title>",
    "*.pdf": rb"(?!.*/CreationDate)%PDF.*/Creator \(Matplotlib",
    "pareto.csv": rb"(run\.)?kind,role,trial,label,sampler,",
}


def own_name(path: Path) -> Path:
    """`path` if it is free or ours, or else the first such name like x.dllm-search.csv."""
    tags = chain([".dllm-search"], map(".dllm-search-{}".format, count(2)))
    names = chain([path], (path.with_stem(path.stem + tag) for tag in tags))
    return next(name for name in names if not os.path.lexists(name) or _is_ours(name))


def claim(path: Path) -> Path:
    """Where to write a file whose name the user did not give. A detour is announced."""
    if (name := own_name(path)) != path:
        log.warning("%s is not ours to replace, so it is kept, and ours is %s.", path, name.name)
    return name


def remember(path: Path) -> None:
    """Note that we wrote this file."""
    if (line := _digests(path)) not in _listed(path):
        with (path.parent / WRITTEN).open("ab") as listed:
            listed.write(line + b"\n")


def _is_ours(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    if lines := _listed(path):
        return _digests(path) in lines
    return (path.parent / "study.db").exists() and any(
        path.match(name) and re.match(start, path.read_bytes(), re.DOTALL)
        for name, start in _UNLISTED.items()
    )


def _listed(path: Path) -> list[bytes]:
    """The lines of the folder's list that are about this name."""
    listed = path.parent / WRITTEN
    lines = listed.read_bytes().splitlines() if listed.exists() else []
    return [line for line in lines if line.startswith(_name_digest(path))]


def _digests(path: Path) -> bytes:
    with path.open("rb") as file:
        return _name_digest(path) + b" " + hashlib.file_digest(file, "sha256").hexdigest().encode()


def _name_digest(path: Path) -> bytes:
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16].encode()
