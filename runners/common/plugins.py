"""Loads users' own samplers, topologies and tasks. This is the only code that a space can run."""

import importlib.util
import linecache
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from runners.common.data_files import DataFiles, folders_put_on_the_path, watch, watching_reads
from runners.common.digests import COPY_FOLDER, PLUGIN_STAMP, digest
from runners.common.errors import InputError, describe_error
from runners.common.imported_code import (
    find_packages,
    importable_file,
    imported_names,
    neighbours_of,
    source_digest,
    source_files,
)
from runners.common.local_files import is_installed

_IMPORTED_LOCALLY: dict[str, str] = {}
"""By name, the digest of each of `Plugin.local_packages` that this process last took."""


@dataclass(frozen=True)
class Plugin:
    """A module's source. It travels to the workers, which may share no disk with the driver."""

    path: str
    source: bytes
    name: str
    """What a stored space calls it: its original path, or its name if it is installed."""
    neighbours: Mapping[str, bytes] = field(default_factory=dict)
    """By module name, the files beside it that it imports, directly or through one another."""
    packages: Mapping[str, str] = field(default_factory=dict)
    """By name, a digest of the other packages that it imports. They do not travel."""
    local_packages: Mapping[str, Path] = field(default_factory=dict)
    """The places of those that lie beside it, or in a folder that it puts on `sys.path`."""
    data: DataFiles = field(default_factory=DataFiles)
    """The files that its code reads. They do not travel."""

    @classmethod
    def find(cls, name: str, folder: Path, original: str = "") -> "Plugin":
        """Read a plugin as `find_code` does, and find the data files that it reads."""
        plugin = cls.find_code(name, folder, original)
        try:
            return replace(plugin, data=DataFiles.find(plugin._code(), Path(plugin.path).parent))
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None

    @classmethod
    def find_code(cls, name: str, folder: Path, original: str = "") -> "Plugin":
        """Read a plugin. `name` is a file relative to `folder`, or a module there or installed.

        `original` is the plugin that it is a run's copy of, and that it replaces when it is loaded.
        """
        path = folder / Path(name).expanduser()
        installed = None
        if path.suffix != ".py":
            path = folder / (name.replace(".", "/") + ".py")
            installed = None if path.is_file() else importable_file(name)
        path = (installed or path).resolve()
        try:
            source = path.read_bytes()
            neighbours = {} if installed else neighbours_of(path, source)
            sources = {path.name: source, **{f"{n}.py": text for n, text in neighbours.items()}}
            imported = {own for text in sources.values() for own in imported_names(text)}
            imported |= {name} if installed and "." in name else set()
            added = folders_put_on_the_path(sources, path.parent)
            places = find_packages(imported - {*neighbours, path.stem}, path.parent, added)
            packages = {own: source_digest(place) for own, place in places.items()}
            local = {
                own: place
                for own, place in sorted(places.items())
                if _is_imported_from(place, path.parent, added)
            }
            name = original or (name if installed else str(path))
            return cls(str(path), source, name, neighbours, packages, local)
        except OSError as error:
            raise InputError(f"Cannot read plugin {error.filename}: {error.strerror}.") from None

    @property
    def version(self) -> str:
        """A digest that changes with any edit, to the plugin or to what it imports or reads."""
        neighbours = {name: source.hex() for name, source in self.neighbours.items()}
        return digest([self.source.hex(), {**neighbours, **self.packages, **self.data.digests}])

    def files(self) -> dict[str, bytes]:
        """Return its source and the files beside it that it imports or reads, by relative path."""
        return self._code() | self.data.to_keep()

    def _code(self) -> dict[str, bytes]:
        path = Path(self.path)
        below = (own for own in self.local_packages.values() if own.is_relative_to(path.parent))
        in_packages = (file for place in below for file in source_files(place))
        return {
            path.name: self.source,
            **{f"{name}.py": source for name, source in self.neighbours.items()},
            **{file.relative_to(path.parent).as_posix(): file.read_bytes() for file in in_packages},
        }

    def load(self) -> None:
        name = f"_dllm_search_plugin_{digest(self.name)}"
        loaded = sys.modules.get(name)
        # A plugin may use the files beside it, so a run's copy does not pass for its original.
        is_in_place = getattr(loaded, "__file__", None) == self.path
        if getattr(loaded, PLUGIN_STAMP, None) == self.version and is_in_place:
            return
        watch(self.version, self.data)
        module = sys.modules[name] = ModuleType(name)
        try:
            self.data.check_unchanged()
            _NeighbourImporter(self).install()
            with watching_reads():
                _execute(module, self.path, self.source, self.version)
            self._check_imports_were_foreseen()
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            where = f"{self.path}: " if isinstance(error, SyntaxError | InputError) else ""
            cause = describe_error(error)
            raise InputError(cause if cause.startswith(self.path) else where + cause) from error

    def _check_imports_were_foreseen(self) -> None:
        """Refuse code of the user's own that was imported, but is not part of the version."""
        sources = (self.source, *self.neighbours.values())
        names = {name.partition(".")[0] for source in sources for name in imported_names(source)}
        names -= {*self.neighbours, *self.packages, Path(self.path).stem}
        for name, place in find_packages(names & sys.modules.keys(), Path(os.devnull), ()).items():
            if name in names and not is_installed(place):
                raise InputError(
                    f"It imports {place} from a folder that its source does not show, so an edit "
                    f"there would go unseen. Put {place.parent} on PYTHONPATH."
                )

    def neighbour_path(self, name: str) -> str:
        return str(Path(self.path).with_name(f"{name}.py"))


class _NeighbourImporter(Loader):
    """Imports a plugin's neighbours from the copies that it carries, and the packages beside it."""

    def __init__(self, plugin: Plugin) -> None:
        self._plugin, self._folder = plugin, Path(plugin.path).parent

    def install(self) -> None:
        """Add the importer for good, because a function may import when it is called."""
        for name in self._plugin.neighbours.keys() & sys.modules.keys():
            earlier = sys.modules[name]
            is_same_file = getattr(earlier, "__file__", None) == self._plugin.neighbour_path(name)
            if not (is_same_file or hasattr(earlier, PLUGIN_STAMP)):
                raise InputError(f"{name}.py beside it has the name of another module. Rename it.")
            del sys.modules[name]  # it may be an earlier edit
        data = self._plugin.data.digests  # A package may have read some of it on import.
        for name, place in self._plugin.local_packages.items():
            version = digest([self._plugin.packages[name], data])
            if name in sys.modules and not is_installed(old := _place_of_loaded(sys.modules[name])):
                is_edited = _IMPORTED_LOCALLY.get(name, version) != version
                if is_edited or old.resolve() != place.resolve():
                    for part in [module for module in sys.modules if module.split(".")[0] == name]:
                        del sys.modules[part]
            _IMPORTED_LOCALLY[name] = version
        if self._plugin.neighbours or self._plugin.local_packages:
            sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self._plugin.local_packages.get(name) == self._folder / name:
            return PathFinder.find_spec(name, [str(self._folder)])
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


def _is_imported_from(place: Path, folder: Path, added: Sequence[Path]) -> bool:
    """Say whether a package should come from `place`, for lying beside a plugin or on its path."""
    if place.parent in added or place.parent != folder:
        return place.parent in added
    if COPY_FOLDER.fullmatch(folder.name) or place.name in _IMPORTED_LOCALLY:
        return True
    usual = importable_file(place.name)
    return usual is None or usual.parent.resolve() == place.resolve()


def _place_of_loaded(module: ModuleType) -> Path:
    return Path(next(iter(getattr(module, "__path__", ())), None) or module.__file__ or "")
