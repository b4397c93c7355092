"""Trained files that a sampler's parameter names, such as an indicator or a drafter."""

import re
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from runners.common.data_files import allow_reading
from runners.common.digests import digest
from runners.common.errors import InputError
from runners.common.local_files import remembered_digest
from runners.common.options import Options
from runners.models.artifacts import Artifact
from runners.models.hub import REPOSITORY, download

BUILTIN = "builtin"
_HUB = re.compile(rf"(?P<repository>{REPOSITORY})(/(?P<file>[^@]+))?(@(?P<revision>.+))?")
_SUFFIXES = (".json", ".safetensors", ".pth")
PICKLED_WEIGHTS = "pytorch_model.bin"


@dataclass(frozen=True)
class Trained:
    """Marks a parameter, as in `drafter: Annotated[str, Trained()]`.

    Its value is a file, a folder, or `owner/repository[/file][@revision]` on the hub.
    """

    builtin: Path | None = None
    """What the value `builtin` stands for."""
    others: tuple[tuple[str, Path], ...] = ()
    """More shipped files, by name. One that has a built-in model's name is that model's own."""

    def for_model(self, source: str, model: str) -> str:
        """Return the source that `builtin` stands for on `model`. Any other stays as it is."""
        return model if source == BUILTIN and model in dict(self.others) else source

    def shipped(self, source: str) -> Path | None:
        return self.builtin if source == BUILTIN else dict(self.others).get(source)

    def is_name(self, source: str) -> bool:
        """Say whether `source` may mean something other than a local path."""
        return bool(self.shipped(source) or _HUB.fullmatch(source))

    def locate(self, source: str) -> Path:
        if shipped := self.shipped(source):
            return shipped
        if (path := Path(source).expanduser()).exists():
            allow_reading(path, _files)
            return path
        if not self.is_name(source):
            raise InputError(f"There is no file or folder {source}.")
        return _download(source)[0]

    def pinned(self, source: str) -> str:
        """Return a source on the hub with the commit that it now stands for, and others as is."""
        if self.shipped(source) or Path(source).expanduser().exists() or not self.is_name(source):
            return source
        return f"{source.partition('@')[0]}@{_download(source)[1]}"


@cache
def trained_parameters(options: type[Options]) -> dict[str, Trained]:
    fields = options.model_fields.items()
    return {name: m for name, field in fields for m in field.metadata if isinstance(m, Trained)}


def identity(path: Path) -> str:
    """Return a name that changes whenever the content does, wherever it is kept."""
    return digest([remembered_digest(file) for file in _files(path)])


def pack_trained(source: str, path: Path) -> Artifact:
    """Make an artifact of a trained file. `path` is where `source` is on this machine."""
    files = _files(path) if path == Path(source) else []
    packed = Artifact.of(source, identity(path), files, path.name if path.is_file() else "")
    return replace(packed, pinned=Trained().pinned(source))


def unpack_trained(artifact: Artifact, stack: ExitStack) -> str:
    artifact = replace(artifact, source=artifact.pinned or artifact.source)
    return artifact.open(stack, lambda source: identity(Trained().locate(source)))


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    files = sorted(file for file in path.iterdir() if file.is_file() and file.suffix in _SUFFIXES)
    is_pickled = (path / PICKLED_WEIGHTS).is_file() and not (path / "model.safetensors").is_file()
    return [*files, path / PICKLED_WEIGHTS] if is_pickled else files


@cache
def _download(source: str) -> tuple[Path, str]:
    """Return where a source on the hub is on this machine, and its commit."""
    parts = _HUB.fullmatch(source)
    assert parts is not None
    file = parts["file"]
    wanted = [file] if file else [*(f"*{suffix}" for suffix in _SUFFIXES), PICKLED_WEIGHTS]
    folder = download(parts["repository"], parts["revision"], wanted)
    if not (path := Path(folder, file or "")).exists():
        raise InputError(f"{parts['repository']} on the hub has no file {file}.")
    return path, folder.name
