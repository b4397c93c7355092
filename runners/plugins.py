"""Loads users' own samplers, topologies and tasks. This is the only code that a space can run."""

import importlib.util
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from runners.digests import digest
from runners.errors import InputError


@dataclass(frozen=True)
class Plugin:
    """A module's source. It travels to the workers, which may share no disk with the driver."""

    path: str
    source: bytes

    @classmethod
    def find(cls, name: str, folder: Path) -> "Plugin":
        """`name` is a file, relative to `folder`, or the name of a module there or installed."""
        path = folder / Path(name).expanduser()
        if path.suffix != ".py":
            path = folder / (name.replace(".", "/") + ".py")
            if not path.is_file() and (installed := _installed(name)):
                path = installed
        try:
            return cls(str(path.resolve()), path.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read plugin {path}: {error.strerror}.") from None

    def load(self) -> None:
        name = f"_dllm_search_plugin_{digest(self.path)}"
        if getattr(sys.modules.get(name), "__source_digest__", None) == digest(self.source.hex()):
            return
        module = sys.modules[name] = ModuleType(name)
        module.__dict__.update(__file__=self.path, __source_digest__=digest(self.source.hex()))
        try:
            exec(compile(self.source, self.path, "exec"), module.__dict__)
        except Exception as error:
            del sys.modules[name]
            raise InputError(f"{self._where(error)}: {type(error).__name__}: {error}") from error

    def _where(self, error: Exception) -> str:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == self.path]
        return f"{self.path}:{lines[-1]}" if lines else self.path


def _installed(module: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin) if spec and spec.origin else None
