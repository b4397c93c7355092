"""Gives a worker the very files that the driver saw, though they may share no disk."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from runners.common.errors import InputError
from runners.common.model_options import NO_OPTIONS, ModelOptions
from runners.models.checkpoint import Checkpoint, commits_in

MAX_SENT_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Artifact:
    """A model or a trained file, by name and identity. A small local one travels whole."""

    source: str
    identity: str | None = None
    """None to take whatever `source` is on the node."""
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    entry: str = ""
    """Its place among `files`: one of them, or empty for their folder."""
    pinned: str = ""
    """For a trained file on the hub, `source` with the driver's commit."""
    options: ModelOptions = NO_OPTIONS
    """For a model, what the user said of it."""

    @classmethod
    def of(
        cls,
        source: str,
        identity: str,
        paths: Sequence[Path],
        entry: str = "",
        root: Path | None = None,
    ) -> "Artifact":
        """Pack `paths` by their names, or by their places under `root` if that is given."""
        is_small = sum(path.stat().st_size for path in paths) <= MAX_SENT_BYTES
        files = {
            p.relative_to(root or p.parent).as_posix(): p.read_bytes() for p in paths if is_small
        }
        return cls(source, identity, files, entry)

    def open(self, stack: ExitStack, identify: Callable[[str], str]) -> str:
        """Return the path or name to load it from on this node, valid while `stack` is open."""
        if self.files:
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="dllm-")))
            for name, content in self.files.items():
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).write_bytes(content)
            return str(scratch / self.entry)
        if Path(self.source).is_absolute() and not Path(self.source).exists():
            raise InputError(
                f"Its node has no {self.source}. Over {MAX_SENT_BYTES // 2**20} MiB is not sent "
                "to workers: put it at that path on every node, or use a hub id."
            )
        if self.identity not in (None, identify(self.source)):
            raise InputError(f"Its copy of {self.source} is not the one that the run began with.")
        return self.source


def pack_model(checkpoint: Checkpoint, identity: str) -> tuple[Artifact, ...]:
    """Return an artifact for the checkpoint, after one for its base if it has any."""
    if base := checkpoint.base:
        alone = replace(checkpoint, base=None)
        return (*pack_model(base, base.identity()), *pack_model(alone, alone.identity()))
    if checkpoint.commit or checkpoint.is_builtin:
        return (Artifact(checkpoint.source, identity, options=checkpoint.options),)
    folder = checkpoint.folder
    artifact = Artifact.of(str(folder.resolve()), identity, checkpoint.files(), root=folder)
    return (replace(artifact, options=checkpoint.options),)


def unpack_model(artifacts: Sequence[Artifact], stack: ExitStack) -> Checkpoint:
    """Return the checkpoint that `pack_model` was given.

    A hub's is taken at the driver's commit.
    """
    *bases, artifact = artifacts
    commit = commits_in(artifact.identity or "").get(artifact.source)

    def find(source: str) -> Checkpoint:
        return replace(Checkpoint.without_base(source, commit), options=artifact.options)

    source = artifact.open(stack, lambda name: find(name).identity())
    base = unpack_model(bases, stack) if bases else None
    return replace(find(source), base=base)
