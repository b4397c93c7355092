"""Finds, without running it, the code that a plugin imports."""

import ast
import importlib.util
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from runners.common.digests import digest
from runners.common.local_files import is_installed
from runners.common.registry import is_builtin_module

_OUR_LIBRARIES = {"torch", "transformers", "safetensors", "numpy", "scipy", "pandas", "pydantic"}
"""An upgrade of these repeats no decode of a plugin, as it repeats none of a built-in sampler."""


def imported_names(source: bytes) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # loading it will say where
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


def neighbours_of(path: Path, source: bytes) -> dict[str, bytes]:
    """Read the files beside a module that it imports, directly or through one another."""
    found: dict[str, bytes] = {}
    unread = [source]
    while unread:
        for name in imported_names(unread.pop()):
            file = path.with_name(f"{name}.py")
            if name not in found and file != path and file.is_file():
                found[name] = file.read_bytes()
                unread.append(found[name])
    return found


def find_packages(imported: Iterable[str], folder: Path, added: Sequence[Path]) -> dict[str, Path]:
    """Locate the imported packages, and those that the user's own ones import in turn.

    `folder` is the plugin's, and `added` are those that it puts on `sys.path`. A package's place is
    its folder, or its file if it has only one.
    """
    found: dict[str, Path] = {}
    unread, seen = list(imported), set()
    while unread:
        if (name := unread.pop().partition(".")[0]) in seen or is_builtin_module(name):
            continue
        seen.add(name)
        if (place := _place_of(name, folder, added)) and (files := source_files(place)):
            found[name] = place
            if not is_installed(place):
                unread += [other for file in files for other in imported_names(file.read_bytes())]
    return found


def source_files(place: Path) -> list[Path]:
    return sorted(place.rglob("*.py")) if place.is_dir() else [place]


def source_digest(place: Path) -> str:
    return digest([file.read_bytes().hex() for file in source_files(place)])


def importable_file(module: str) -> Path | None:
    """Return the file that importing a module would run, on `sys.path` as it is."""
    spec = _importable(module)
    return Path(spec.origin) if spec and spec.origin else None


def _importable(module: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return None


def _place_of(name: str, folder: Path, added: Sequence[Path]) -> Path | None:
    """Locate a package's source, unless it is part of Python or one of our own libraries."""
    if name in sys.stdlib_module_names:
        return None
    if (folder / name / "__init__.py").is_file():
        return folder / name
    local = PathFinder.find_spec(name, [*map(str, added)])
    usual = None if name in _OUR_LIBRARIES else _importable(name)
    if origin := next((Path(own.origin) for own in (local, usual) if own and own.origin), None):
        if origin.suffix != ".py":
            return None
        return origin.parent if origin.name == "__init__.py" else origin
    # A folder with no __init__.py is a package too, if nothing else has its name.
    elsewhere = [Path(own) for own in (usual and usual.submodule_search_locations) or ()]
    if name in _OUR_LIBRARIES or any(map(is_installed, elsewhere)):
        return None
    return next(filter(Path.is_dir, [*(own / name for own in (folder, *added)), *elsewhere]), None)
