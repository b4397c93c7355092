"""What the backends share that load the model themselves: a user's own code, and servers."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import ClassVar

from runners.backends.base import Backend, BackendWorker
from runners.backends.messages import Host, Setup
from runners.common.digests import digest, file_digest
from runners.common.errors import InputError
from runners.common.records import COUNTS, Conditions
from runners.models.artifacts import Artifact
from runners.models.checkpoint import Checkpoint, commits_in
from runners.models.device import device_name, host_cpu
from runners.models.hub import download, is_hub_id
from runners.models.thinking import USUAL
from runners.models.tokenizer import Tokenizer

log = logging.getLogger(__name__)
_MODEL_FILES = {
    *(".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".npz", ".onnx"),
    *(".json", ".txt", ".model", ".tiktoken", ".jinja", ".py"),
}


class ExternalWorker(BackendWorker):
    @staticmethod
    def inspect_host(setup: Setup) -> Host:
        device = device_name(setup.chosen_device())
        return Host(
            Conditions(device, "its own dtype", setup.threads, setup.batch_size), host_cpu()
        )


class External(Backend):
    """It is handed the space's `model` as written, and runs only the sampler of its own name."""

    missing_counts = COUNTS - {"tokens", "forward_passes"}
    needs_gpu: ClassVar[bool | None] = None

    def __init__(self, source: str, revision: str | None = None, earlier: str = "") -> None:
        self.source, self.revision, self._earlier = source, revision, earlier

    @staticmethod
    def accepts(source: str) -> bool:
        return False

    def identity(self) -> str:
        """Return a digest of local files, a hub model's commit, or else the name as written."""
        if (path := Path(self.source)).exists():
            return local_identity(path)
        if is_hub_id(self.source):
            with suppress(InputError):  # The name may mean something only to the backend.
                commit = download(self.source, self.revision, ["config.json"]).name
                return f"{self.source}@{commit}"
        return self._earlier if self.source in commits_in(self._earlier) else self.source

    def tokenizer(self) -> Tokenizer | None:
        with suppress(InputError):
            checkpoint = Checkpoint.find(self.source, self.revision)
            return Tokenizer.load(checkpoint, "AutoTokenizer", framed=True)
        return None

    def files(self, identity: str) -> tuple[Artifact, ...]:
        return (Artifact(self.source),)


def up_to_stop(text: str, stops: Sequence[str]) -> str:
    """Cut a reply at its first stop string outside the model's thinking."""
    start = USUAL.answer_start(text)
    return text[: min((at for s in stops if (at := text.find(s, start)) >= 0), default=len(text))]


def local_identity(path: Path) -> str:
    """Digest a file, or the weights, configs and code in a folder. Its path does not count."""
    files = sorted(_model_files(path)) if path.is_dir() else [path]
    return digest([_digest_once(f, f.stat().st_mtime_ns, f.stat().st_size) for f in files])


def _model_files(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name.startswith(".") or (path / "study.db").exists():
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _model_files(path)
        elif path.suffix in _MODEL_FILES and path.is_file():
            yield path


@lru_cache(maxsize=1024)
def _digest_once(path: Path, modified: int, size: int) -> str:
    return file_digest(path)
