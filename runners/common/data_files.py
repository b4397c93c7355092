"""The data files that a plugin reads, which are part of its version as its source is.

The source says which they are, since a version is needed before any code runs. While the code does
run, `watching_reads` refuses a file that the source did not show.
"""

import glob
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from runners.common.digests import COPY_FOLDER, PLUGIN_STAMP
from runners.common.errors import InputError
from runners.common.local_files import files_under, is_installed, remembered_digest
from runners.common.named_files import BESIDE, DECLARATION, NamedFiles
from runners.common.registry import is_builtin_module

MAX_KEPT_DATA_BYTES = 32 * 2**20
"""For one plugin. Further files are still part of its version."""
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", f"{sysconfig.get_path('stdlib')}/")
_EVENTS = {"open": 0, "tempfile.mkdtemp": 0, "os.rename": 1}
"""The audit events that read or make a file, each with the argument that names it."""
_READERS = ("numpy.", "pandas.", "torch.serialization.", "PIL.")
"""The libraries that open only the files that they are given."""
_READERS_OF_CODE = ("importlib._bootstrap", "importlib.metadata", "linecache")
Listing = Callable[[Path], Iterable[Path]]


@dataclass(frozen=True)
class DataFiles:
    folder: Path = Path()
    """The plugin's."""
    digests: Mapping[str, str] = field(default_factory=dict)
    """By name. One that does not start with `BESIDE` is absolute, or in the working folder."""
    paths: Mapping[str, Path] = field(default_factory=dict)
    """By name, where each was found."""
    written: tuple[str, ...] = ()
    """Patterns for the files that the plugin writes, which are not its data."""

    @classmethod
    def find(cls, sources: Mapping[str, bytes], folder: Path) -> "DataFiles":
        """Find the files that these modules read. Their keys are relative to `folder`."""
        named, paths = NamedFiles.of(sources), {}
        for pattern in sorted((named.read - named.written) | named.declared):
            for name, path in _matches(pattern, folder):
                # A log may lie among the files of a folder or a pattern.
                is_written = name != pattern and any(fnmatchcase(name, w) for w in named.written)
                is_source = name.removeprefix(BESIDE) in sources
                if not (is_written or is_source or name.startswith(_SYSTEM)):
                    paths[name] = path
        digests = {name: remembered_digest(path) for name, path in paths.items()}
        return cls(folder, digests, paths, tuple(sorted(named.written)))

    def to_keep(self) -> dict[str, bytes]:
        """Return those that can lie beside a copy of the plugin, by relative path."""
        kept, room = {}, MAX_KEPT_DATA_BYTES
        for name, path in sorted(self.paths.items()):
            place, size = Path(name.removeprefix(BESIDE)), path.stat().st_size
            # A hidden file may hold a secret, and `..` leads out of the copy.
            is_plain = not any(part.startswith((".", "/")) for part in place.parts)
            if is_plain and size <= room:
                kept[place.as_posix()], room = path.read_bytes(), room - size
        return kept

    def check_unchanged(self) -> None:
        """Refuse a file that is here with other content, as on another node or after an edit."""
        for name in self.digests:
            path = _located(name, self.folder)
            if path.is_file() and (why := self.change_in(name, path)):
                raise InputError(why)

    def names_for(self, path: Path) -> list[str]:
        """List the names by which the plugin's source could mean an absolute path."""
        beside = os.path.relpath(path, self.folder)
        return [BESIDE + beside, beside, os.path.relpath(path), str(path)]

    def writes(self, path: Path) -> bool:
        names = self.names_for(path)
        patterns = (written + end for written in self.written for end in ("", "/*"))
        return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)

    def change_in(self, name: str, path: Path) -> str | None:
        """Say how the file at `path` differs from the one of this name, or return None."""
        if path.is_file() and remembered_digest(path) == self.digests[name]:
            return None
        cause = f"The plugin reads {path}, which " + (
            "is not the file that the launch began with." if path.is_file() else "is not there."
        )
        if path.is_file() or name.startswith(BESIDE) or Path(name).is_absolute():
            return (
                f"{cause} To take up an edit, launch again. On a cluster, every node needs the "
                "same file. If the plugin itself writes the file, keep it in a hidden folder."
            )
        return (
            f"{cause} It looks in the working folder, so put {self.paths[name]} there, or open the "
            "file by a path built on __file__."
        )


def folders_put_on_the_path(sources: Mapping[str, bytes], folder: Path) -> list[Path]:
    """List the folders that these modules add to `sys.path` by fixed names."""
    patterns = sorted(NamedFiles.of(sources).import_folders)
    return [
        (root / name).resolve()
        for pattern in patterns
        for root in [folder if pattern.startswith(BESIDE) else Path.cwd()]
        for name in glob.glob(pattern.removeprefix(BESIDE), root_dir=root)  # noqa: PTH207
    ]


def _matches(pattern: str, folder: Path) -> Iterator[tuple[str, Path]]:
    """Yield the name and path of each file that a pattern matches, or that is in such a folder."""
    prefix = BESIDE if pattern.startswith(BESIDE) else ""
    # A bare name may be joined to the plugin's folder later, as by a function that reads it.
    roots = [folder] if prefix else [Path.cwd(), folder]
    if COPY_FOLDER.fullmatch(folder.name):
        roots.reverse()  # A run keeps the working folder's files beside the plugin.
    # These hold much besides data.
    around = {folder, *folder.parents, Path.cwd(), *Path.cwd().parents}
    for root in roots:
        found = glob.glob(pattern.removeprefix(prefix), root_dir=root)  # noqa: PTH207
        for name in found:
            if (path := root / name).is_file():
                yield prefix + name, path
            elif path.is_dir() and path.resolve() not in around:
                for file in files_under(path):
                    yield prefix + str(name / file.relative_to(path)), file
        if found:
            return


def _located(name: str, folder: Path) -> Path:
    return folder / name.removeprefix(BESIDE) if name.startswith(BESIDE) else Path(name).absolute()


_loaded: dict[str, DataFiles] = {}
"""By the version of each plugin that this process has loaded."""
_accounted_for: set[Path] = set()
"""The files that have versions of their own, and the files and folders that a plugin has made."""
_versioned_folders: dict[Path, Listing] = {}
"""Each folder that has a version of its own, and what lists the files that this covers."""
_objections: ContextVar[list[str] | None] = ContextVar("objections", default=None)
_open_blocks: dict[int, list[str]] = {}
"""The objections of each `watching_reads`, for the threads that a plugin starts."""


def watch(version: str, data: DataFiles) -> None:
    """Have `watching_reads` check what a plugin opens."""
    _install_hook()
    _loaded[version] = data


def allow_reading(path: str | Path, listing: Listing = files_under) -> None:
    """Let plugins read a file or folder that has a version of its own, such as the model's.

    Of a folder, they may read the files that `listing` gives, which are those in its version.
    """
    if (real := Path(os.path.realpath(path))).is_dir():
        _versioned_folders[real] = listing
    else:
        _accounted_for.add(real)


@contextmanager
def watching_reads() -> Iterator[None]:
    """Raise InputError, after the block, if a plugin read a file that its version does not cover.

    An error at the read itself could be caught by the plugin.
    """
    found: list[str] = []
    token, _open_blocks[id(found)] = _objections.set(found), found
    try:
        yield
    finally:
        _objections.reset(token)
        del _open_blocks[id(found)]
        if found:
            raise InputError(found[0])


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _open_blocks:
        return
    name = arguments[_EVENTS[event]]
    if isinstance(name, int) or not (plugins := _plugins_calling(sys._getframe(1))):
        return
    path = Path(os.path.normpath(Path(os.fsdecode(name)).absolute()))
    if event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR):
        _accounted_for.add(path.resolve())
    elif objection := _objection(path, plugins):
        own = _objections.get()
        for found in list(_open_blocks.values()) if own is None else [own]:
            found.append(objection)


def _plugins_calling(frame: FrameType | None) -> list[DataFiles]:
    """List the plugins whose code opens a file, itself or through one of the `_READERS`."""
    plugins = []
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if data := _loaded.get(frame.f_globals.get(PLUGIN_STAMP, "")):
            plugins.append(data)
        elif (
            is_builtin_module(module)
            or module.startswith(_READERS_OF_CODE)
            or (is_installed(frame.f_code.co_filename) and not f"{module}.".startswith(_READERS))
        ):
            break
        frame = frame.f_back
    return plugins


def _objection(path: Path, plugins: list[DataFiles]) -> str | None:
    for data in plugins:
        for name in data.digests.keys() & data.names_for(path):
            return data.change_in(name, path)
    # Installed files and hidden folders are most often a library's, or the hub's cache.
    roots = [root for root in (plugins[0].folder, Path.cwd()) if path.is_relative_to(root)]
    below = path.relative_to(roots[0]) if roots else path
    parts = below.parts if path.parent == Path.home() else below.parent.parts
    is_hidden = any(part.startswith((".", "models--", "datasets--")) for part in parts)
    is_of_a_library = is_installed(below) or str(path).startswith(_SYSTEM)
    if is_hidden or is_of_a_library or path.suffix == ".py" or not path.is_file():
        return None
    if _is_accounted_for(path) or any(data.writes(path) for data in plugins):
        return None
    listed = os.path.relpath(path, plugins[0].folder) if roots else path
    return (
        f'Add {DECLARATION} = ["{listed}"] to the plugin, or name that file in a parameter of type '
        "Path. The plugin reads it by a name that cannot be worked out from its source, so an edit "
        "would go unseen. If the file is a cache, keep it in a hidden folder."
    )


def _is_accounted_for(path: Path) -> bool:
    real = path.resolve()
    folders = [*path.parents, *(path.parent.resolve() / path.name).parents]
    if not _accounted_for.isdisjoint([real, *folders]):
        return True
    for folder in _versioned_folders.keys() & {folder.resolve() for folder in folders}:
        _accounted_for.update(file.resolve() for file in _versioned_folders[folder](folder))
    return real in _accounted_for
