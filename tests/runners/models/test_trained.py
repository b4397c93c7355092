import pickle
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import pytest

from runners import InputError
from runners.models import artifacts
from runners.models.trained import Trained, pack_trained, unpack_trained
from runners.samplers import Settings


class WithWeights(Settings):
    weights: Annotated[str, Trained(builtin=Path(__file__))]


def test_results_are_stored_under_the_content_and_not_the_place(tmp_path):
    first, second = tmp_path / "a.pth", tmp_path / "b.pth"
    for path in (first, second):
        path.write_bytes(b"weights")

    def stored_under(source):
        return WithWeights.parse({"weights": source}).canonical()

    assert stored_under(first) == stored_under(second) != stored_under("builtin")
    second.write_bytes(b"retrained")
    assert stored_under(first) != stored_under(second)


@pytest.mark.parametrize("entry", ["", "model.safetensors"])
@pytest.mark.parametrize("on_the_node", [None, b"other weights"])
def test_a_worker_gets_what_the_driver_saw(tmp_path, entry, on_the_node):
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(b"weights")
    message = pickle.dumps(pack_trained(str(tmp_path / entry), tmp_path / entry))
    weights.write_bytes(on_the_node) if on_the_node else weights.unlink()
    with ExitStack() as stack:
        place = Path(unpack_trained(pickle.loads(message), stack))
        assert (place if entry else place / weights.name).read_bytes() == b"weights"


def test_a_file_too_large_to_send_must_be_on_the_node(tmp_path, monkeypatch):
    monkeypatch.setattr(artifacts, "MAX_SENT_BYTES", 3)
    weights = tmp_path / "large.pth"
    weights.write_bytes(b"weights")
    artifact = pack_trained(str(weights), weights)
    assert unpack_trained(artifact, ExitStack()) == str(weights)
    weights.unlink()
    with pytest.raises(InputError, match="put it at that path on every node"):
        unpack_trained(artifact, ExitStack())


def test_a_missing_file_is_named():
    with pytest.raises(InputError, match=r"no file or folder /nowhere/indicator\.pth"):
        WithWeights.parse({"weights": "/nowhere/indicator.pth"}).canonical()
