"""The copies that a run folder keeps of the plugins and small files that its space names.

A copy lies at `sources/DIGEST/NAME`, with the files that belong to it. The digest is of their
content, so a copy can be checked, and serves equally well wherever it is found.
"""

import hashlib
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from runners.common.digests import COPY_FOLDER, SOURCES, digest
from runners.common.errors import InputError
from runners.common.files import naming_full_disk
from runners.common.local_files import files_under
from runners.common.plugins import Plugin

log = logging.getLogger(__name__)
MAX_KEPT_BYTES = 64 * 2**20
"""For all of one launch's copies together."""
_MAX_READ_BYTES = 2 * MAX_KEPT_BYTES  # A job's copies may be larger than a folder's.
_ADDED = re.compile(r"/(__pycache__/|\.DS_Store|\._)[^/]*$")
Files = Mapping[str, bytes]
"""Contents by relative path. The first part of the first path is the name of the whole."""


@dataclass(frozen=True)
class Whereabouts:
    """Where a stored space's files are on this machine. Each key is a file's original path."""

    copies: Mapping[str, str] = field(default_factory=dict)
    """The copy to read, where the original is gone or has changed."""
    missing: Mapping[str, str] = field(default_factory=dict)
    """Why it cannot be had."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    """How a matrix first wrote it. Its cells are named after that."""


def is_here(path: str | Path) -> bool:
    """Say whether a file exists. One in a folder that cannot be entered, as another's, does not."""
    with suppress(OSError):
        return Path(path).exists()
    return False


def what_became_of(original: str) -> str:
    if not is_here(original):
        return f"{original} is not here"
    imported = ", or a file that it imports or reads," if original.endswith(".py") else ""
    return f"{original}{imported} has changed since it was measured"


def replace_paths(value: Any, paths: Mapping[str, str]) -> Any:
    """Replace each of `paths` in plain JSON, also inside the list that a server's flag takes."""
    if not paths:
        return value
    if isinstance(value, Mapping):
        return {key: replace_paths(part, paths) for key, part in value.items()}
    if isinstance(value, list):
        return [replace_paths(part, paths) for part in value]
    if not isinstance(value, str):
        return value
    any_path = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
    return re.sub(rf'(?<![^,:="])({any_path})(?![^,:="])', lambda found: paths[found[0]], value)


def inverted(paths: Mapping[str, str]) -> dict[str, str]:
    return {value: key for key, value in paths.items()}


def read_source(name: str, limit: int = _MAX_READ_BYTES, folder: Path = Path()) -> Files:
    """Read a plugin, a file or a folder. Return nothing if it is absent or over `limit` bytes.

    A `name` that is no absolute path is an installed plugin's, as seen from `folder`.
    """
    path = Path(name)
    with suppress(InputError, OSError):
        if path.suffix == ".py" or not path.is_absolute():
            return Plugin.find(name, folder).files()
        if path.is_dir():
            return _read(files_under(path), path.parent, limit)
        is_yaml = path.suffix in (".yaml", ".yml")
        if path.is_file():
            return _read(_with_files_it_mentions(path) if is_yaml else [path], path.parent, limit)
    return {}


def place_of(files: Files) -> str:
    """Return where a run folder keeps these files, relative to itself."""
    return f"{SOURCES}/{_digest(files)}/{next(iter(files)).split('/')[0]}"


def write_copy(files: Files, run: Path) -> None:
    """Keep a copy in a run folder, which must be locked. An edited copy there is moved aside."""
    copy, parent = run / place_of(files), run / SOURCES
    if parent.is_symlink():
        raise InputError(f"{parent} is a link, so it cannot hold the run's files. Remove it.")
    if _is_intact(copy):
        return
    with naming_full_disk(parent):
        parent.mkdir(exist_ok=True)
        with TemporaryDirectory(dir=parent, prefix=".writing") as scratch:
            for name, content in files.items():
                (file := Path(scratch, "copy", name)).parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)
            if os.path.lexists(copy.parent):
                aside = copy.parent.rename(f"{copy.parent}.edited-{uuid4().hex[:6]}")
                log.warning("%s had been edited, and is now %s.", copy.parent, aside.name)
            Path(scratch, "copy").rename(copy.parent)


def read_copies(run: Path) -> Iterator[Files]:
    """Yield each of a run folder's copies that is as it was written."""
    for folder in sorted(run.glob(f"{SOURCES}/*")):
        if _digest(files := _read_copy(folder)) == folder.name:
            yield files


def by_place(files: Files) -> dict[str, bytes]:
    """Return a copy's files by their paths in a run folder, as an archive holds them."""
    folder = f"{SOURCES}/{_digest(files)}"
    return {f"{folder}/{name}": content for name, content in files.items()}


def find_sources(places: Mapping[str, str], near: Path) -> Whereabouts:
    """Find each file as it was measured: the original if it is unchanged, or else a copy.

    `places` says where each copy was. One that has moved is sought around the folder `near`.
    """
    copies, missing = {}, {}
    for original, place in places.items():
        wanted = Path(place).parent.name
        if not COPY_FOLDER.fullmatch(wanted):
            raise InputError(f"'{place}' is not the place of a copy, {SOURCES}/DIGEST/NAME.")
        if _digest(read_source(original, folder=near)) == wanted:
            continue
        found = list(filter(is_here, _candidates(Path(place), near)))
        if copy := next(filter(_is_intact, found), None):
            copies[original] = str(copy.parent.resolve() / copy.name)
            continue
        missing[original] = f"{what_became_of(original)}, and " + (
            f"the run's copy, {found[0]}, has been edited."
            if found
            else f"the run's copy is not at {near / place}. Put the run's folder, or only its "
            f"folder `{SOURCES}`, in {near.absolute()}."
        )
    return Whereabouts(copies, missing)


def _candidates(place: Path, near: Path) -> Iterator[Path]:
    """Yield where a copy may be: in its old place, or in a run that was moved along with a file."""
    tail, near = Path(SOURCES, place.parent.name), near.resolve()
    yield near / place
    for folder in (near, near.parent, Path.cwd()):
        for between in ("", "*/", "runs/*/"):
            yield from (found / place.name for found in folder.glob(f"{between}{tail}"))


def _is_intact(copy: Path) -> bool:
    return copy.exists() and _digest(_read_copy(copy.parent)) == copy.parent.name


def _read_copy(folder: Path) -> Files:
    """Read a copy's files, but for those that Python, a file browser or its plugin has added."""
    with suppress(OSError):
        listed = (f for f in folder.rglob("*") if f.is_file() and not _ADDED.search(f.as_posix()))
        if _digest(files := _read(listed, folder, _MAX_READ_BYTES)) == folder.name:
            return files
        # A plugin may write a log beside itself.
        plugins = (read_source(str(file.absolute())) for file in folder.glob("*.py"))
        return next((own for own in plugins if _digest(own) == folder.name), files)
    return {}


def _digest(files: Files) -> str:
    return digest({name: hashlib.sha256(content).hexdigest() for name, content in files.items()})


def _read(files: Iterable[Path], root: Path, limit: int) -> Files:
    listed = []
    for file in files:
        if (limit := limit - file.stat().st_size) < 0:
            return {}
        listed.append(file)
    return {file.relative_to(root).as_posix(): file.read_bytes() for file in listed}


def _with_files_it_mentions(path: Path) -> list[Path]:
    """List an lm-eval task's file, and the code and templates beside it that it refers to."""
    others = [p for p in path.parent.iterdir() if p.is_file() and not p.name.startswith(".")]
    others = [p for p in others if p.suffix in (".py", ".yaml", ".yml", "")]
    found = [path]
    for file in found:
        words = set(re.findall(r"[\w-]+", file.read_text(errors="replace")))
        found += [other for other in others if other.stem in words and other not in found]
    return found
