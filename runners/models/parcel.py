"""Gives a worker the very model that the driver saw, though they may share no disk."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from runners.errors import InputError
from runners.models.checkpoint import BUILTIN, Checkpoint

MAX_SENT_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Parcel:
    source: str
    revision: str | None = None
    identity: str | None = None
    files: Mapping[str, bytes] | None = None
    """A small local folder travels whole."""

    @classmethod
    def of(cls, checkpoint: Checkpoint, identity: str) -> "Parcel":
        # By its commit, because a branch could move while workers start.
        if checkpoint.commit or checkpoint.source in BUILTIN:
            return cls(checkpoint.source, checkpoint.commit, identity)
        folder = checkpoint.folder
        paths = {path for path in folder.iterdir() if path.is_file()}
        files = None
        if sum(path.stat().st_size for path in paths) <= MAX_SENT_BYTES:
            files = {path.name: path.read_bytes() for path in paths}
        return cls(checkpoint.source, None, identity, files)

    @contextmanager
    def opened(self) -> Iterator[str]:
        """What to load the model from, on this node."""
        with TemporaryDirectory(prefix="dllm-model-") as scratch:
            for name, content in (self.files or {}).items():
                Path(scratch, name).write_bytes(content)
            source = scratch if self.files else self.source
            self._check(source)
            yield source

    def _check(self, source: str) -> None:
        if Path(source).is_absolute() and not Path(source).is_dir():
            raise InputError(
                f"Its node has no folder {source}. A model of over {MAX_SENT_BYTES // 2**20} MiB "
                "is not sent to workers: put it at that path on every node, or use a hub id."
            )
        if self.identity not in (None, Checkpoint.find(source, self.revision).identity()):
            raise InputError(f"Its copy of {self.source} is not the one that the run began with.")
