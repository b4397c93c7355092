"""Loads users' own samplers, topologies and tasks. This is the only code that a space can run."""

import ast
import importlib.util
import linecache
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from runners.common.digests import PLUGIN_STAMP, digest
from runners.common.errors import InputError, describe_error
from runners.common.registry import is_builtin_module

_OUR_LIBRARIES = {"torch", "transformers", "safetensors", "numpy", "scipy", "pandas", "pydantic"}
"""An upgrade of these repeats no decode of a plugin, as it repeats none of a built-in sampler."""


@dataclass(frozen=True)
class Plugin:
    """A module's source. It travels to the workers, which may share no disk with the driver."""

    path: str
    source: bytes
    neighbours: Mapping[str, bytes] = field(default_factory=dict)
    """By module name, the files beside it that it imports, directly or through one another."""
    packages: Mapping[str, str] = field(default_factory=dict)
    """By name, a digest of the other packages that it imports. They do not travel."""

    @classmethod
    def find(cls, name: str, folder: Path) -> "Plugin":
        """Read a plugin. `name` is a file relative to `folder`, or a module there or installed."""
        path = folder / Path(name).expanduser()
        installed = None
        if path.suffix != ".py":
            path = folder / (name.replace(".", "/") + ".py")
            installed = None if path.is_file() else _installed(name)
        path = (installed or path).resolve()
        try:
            source = path.read_bytes()
            neighbours = {} if installed else _neighbours(path, source)
            imported = [name] if installed and "." in name else []
            for text in (source, *neighbours.values()):
                imported += _imported_names(text)
            packages = _own_packages(set(imported) - {*neighbours, path.stem}, path.parent)
            return cls(str(path), source, neighbours, packages)
        except OSError as error:
            raise InputError(f"Cannot read plugin {error.filename}: {error.strerror}.") from None

    @property
    def version(self) -> str:
        """A digest that changes with any edit, to the plugin or to the code that it imports."""
        neighbours = {name: source.hex() for name, source in self.neighbours.items()}
        return digest([self.source.hex(), {**neighbours, **self.packages}])

    def load(self) -> None:
        name = f"_dllm_search_plugin_{digest(self.path)}"
        if getattr(sys.modules.get(name), PLUGIN_STAMP, None) == self.version:
            return
        module = sys.modules[name] = ModuleType(name)
        try:
            _NeighbourImporter(self).install()
            _execute(module, self.path, self.source, self.version)
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            where = f"{self.path}: " if isinstance(error, SyntaxError | InputError) else ""
            cause = describe_error(error)
            raise InputError(cause if cause.startswith(self.path) else where + cause) from error

    def neighbour_path(self, name: str) -> str:
        return str(Path(self.path).with_name(f"{name}.py"))


class _NeighbourImporter(Loader):
    """Imports a plugin's neighbours from the copies that it carries."""

    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin

    def install(self) -> None:
        """Add the importer for good, because a function may import when it is called."""
        for name in self._plugin.neighbours.keys() & sys.modules.keys():
            earlier = sys.modules[name]
            is_same_file = getattr(earlier, "__file__", None) == self._plugin.neighbour_path(name)
            if not (is_same_file or hasattr(earlier, PLUGIN_STAMP)):
                raise InputError(f"{name}.py beside it has the name of another module. Rename it.")
            del sys.modules[name]  # it may be an earlier edit
        if self._plugin.neighbours:
            sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self._plugin.neighbours else None

    def exec_module(self, module: ModuleType) -> None:
        plugin, name = self._plugin, module.__name__
        _execute(module, plugin.neighbour_path(name), plugin.neighbours[name], plugin.version)


def _execute(module: ModuleType, path: str, source: bytes, version: str) -> None:
    module.__dict__.update({"__file__": path, PLUGIN_STAMP: version})
    code = compile(source, path, "exec")
    # Tracebacks and pydantic read source by its path, which may by now hold another edit, or none.
    lines = importlib.util.decode_source(source).splitlines(keepends=True)
    linecache.cache[path] = (len(source), None, lines, path)
    exec(code, module.__dict__)


def _neighbours(path: Path, source: bytes) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    unread = [source]
    while unread:
        for name in _imported_names(unread.pop()):
            file = path.with_name(f"{name}.py")
            if name not in found and file != path and file.is_file():
                found[name] = file.read_bytes()
                unread.append(found[name])
    return found


def _own_packages(imported: Iterable[str], folder: Path) -> dict[str, str]:
    """Digest the imported packages, and those that the user's own ones import in turn."""
    found: dict[str, str] = {}
    unread, seen = list(imported), set()
    while unread:
        if (name := unread.pop().partition(".")[0]) in seen or is_builtin_module(name):
            continue
        seen.add(name)
        if files := _source_files(name, folder):
            sources = [file.read_bytes() for file in files]
            found[name] = digest([source.hex() for source in sources])
            if {"site-packages", "dist-packages"}.isdisjoint(files[0].parts):
                unread += [other for source in sources for other in _imported_names(source)]
    return found


def _source_files(name: str, folder: Path) -> list[Path]:
    """List a package's source files, unless it is part of Python or one of our own libraries."""
    beside = folder / name / "__init__.py"
    origin = beside if beside.is_file() else _installed(name)
    if name in sys.stdlib_module_names or origin is None or origin.suffix != ".py":
        return []
    if name in _OUR_LIBRARIES and origin != beside:
        return []
    return sorted(origin.parent.rglob("*.py")) if origin.name == "__init__.py" else [origin]


def _imported_names(source: bytes) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # loading it will say where
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


def _installed(module: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin) if spec and spec.origin else None
