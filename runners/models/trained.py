"""Trained files that a sampler's parameter names, such as an indicator or a drafter."""

import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from runners.digests import digest, file_digest
from runners.errors import InputError
from runners.models.parcel import MAX_SENT_BYTES
from runners.options import Options

BUILTIN = "builtin"
_HUB = re.compile(r"(?P<repository>\w[\w.\-]*/\w[\w.\-]*)(/(?P<file>[^@]+))?(@(?P<revision>.+))?")
_SUFFIXES = (".json", ".safetensors", ".pth")


@dataclass(frozen=True)
class Trained:
    """Marks a parameter, as in `drafter: Annotated[str, Trained()]`.

    Its value is a file, a folder, or `owner/repository[/file][@revision]` on the hub.
    """

    builtin: Path | None = None
    """What the value `builtin` stands for."""

    def is_name(self, source: str) -> bool:
        """Whether `source` may mean something other than a local path."""
        return (source == BUILTIN and self.builtin is not None) or bool(_HUB.fullmatch(source))

    def locate(self, source: str) -> Path:
        if source == BUILTIN and self.builtin:
            return self.builtin
        if (path := Path(source).expanduser()).exists():
            return path
        if not self.is_name(source):
            raise InputError(f"There is no file or folder {source}.")
        return _download(source)


@cache
def trained_parameters(options: type[Options]) -> dict[str, Trained]:
    fields = options.model_fields.items()
    return {name: m for name, field in fields for m in field.metadata if isinstance(m, Trained)}


def identity(path: Path) -> str:
    """Changes whenever the content does, wherever it is kept."""
    stats = {file: file.stat() for file in _files(path)}
    return digest([_file_digest(file, s.st_mtime_ns, s.st_size) for file, s in stats.items()])


@dataclass(frozen=True)
class TrainedParcel:
    """Gives a worker the very file that the driver saw, though they may share no disk."""

    source: str
    identity: str
    entry: str
    """Its place among `files`: one of them, or empty for their folder."""
    files: Mapping[str, bytes]

    @classmethod
    def of(cls, source: str, path: Path) -> "TrainedParcel":
        files = _files(path) if path == Path(source) else []
        if sum(file.stat().st_size for file in files) > MAX_SENT_BYTES:
            files = []
        content = {file.name: file.read_bytes() for file in files}
        return cls(source, identity(path), path.name if path.is_file() else "", content)

    def open(self, stack: ExitStack) -> str:
        """What to load it from on this node, for as long as `stack` is open."""
        with suppress(InputError):
            if identity(path := Trained().locate(self.source)) == self.identity:
                return str(path)
        if not self.files:
            raise InputError(
                f"Its node lacks {self.source} as the run began with it. A file of over "
                f"{MAX_SENT_BYTES // 2**20} MiB is not sent to workers: put it at that path on "
                "every node, or on a hub that they reach."
            )
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="dllm-trained-")))
        for name, content in self.files.items():
            (scratch / name).write_bytes(content)
        return str(scratch / self.entry)


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    return sorted(file for file in path.iterdir() if file.is_file() and file.suffix in _SUFFIXES)


@cache
def _file_digest(path: Path, modified: int, size: int) -> str:
    return file_digest(path)


@cache
def _download(source: str) -> Path:
    from huggingface_hub import snapshot_download

    parts = _HUB.fullmatch(source)
    assert parts is not None
    file = parts["file"]
    wanted = [file] if file else [f"*{suffix}" for suffix in _SUFFIXES]
    try:
        folder = snapshot_download(
            parts["repository"], revision=parts["revision"], allow_patterns=wanted
        )
    except Exception as error:  # the hub's client and its HTTP library share no base class
        reason = str(error).strip().split("\n")[0]
        raise InputError(
            f"There is no file or folder {source} here, and the hub did not supply it: {reason}"
        ) from error
    if not (path := Path(folder, file or "")).exists():
        raise InputError(f"{parts['repository']} on the hub has no file {file}.")
    return path
