"""What the backends share that load the model themselves: a user's own code, and servers."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from runners.backends.base import Backend, BackendWorker
from runners.backends.messages import Host, Setup
from runners.common.errors import InputError
from runners.common.local_files import local_identity
from runners.common.records import COUNTS, UNKNOWN_DTYPE, Conditions
from runners.common.stops import first_stop
from runners.models.artifacts import Artifact
from runners.models.checkpoint import Checkpoint, commits_in
from runners.models.device import device_name, host_cpu
from runners.models.hub import download, is_hub_id
from runners.models.thinking import USUAL
from runners.models.tokenizer import Tokenizer


class ExternalWorker(BackendWorker):
    @staticmethod
    def inspect_host(setup: Setup) -> Host:
        device = device_name(setup.chosen_device())
        return Host(Conditions(device, UNKNOWN_DTYPE, setup.threads, setup.batch_size), host_cpu())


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
    return text[: first_stop(text, stops, USUAL.answer_start(text))]
