from contextlib import ExitStack

import pytest

import runners
from runners.common.model_options import ModelOptions
from runners.models.artifacts import pack_model, unpack_model
from runners.models.checkpoint import BUILTIN, Checkpoint


@pytest.mark.parametrize("source", ["builtin", BUILTIN["builtin"]])
def test_options_reach_a_worker_and_enter_the_identity_only_when_given(source):
    plain = Checkpoint.find(source)
    assert plain.identity() == plain.files_identity()
    given = Checkpoint.find(source, options=ModelOptions(attention="bidirectional"))
    assert given.identity() != plain.identity()
    with ExitStack() as stack:
        arrived = unpack_model(pack_model(given, given.identity()), stack)
        assert (arrived.options, arrived.identity()) == (given.options, given.identity())


@pytest.mark.parametrize(
    "option", [{"attention": "causal"}, {"shifted": True}, {"mask_token": 7}, {"mask_token": "?!"}]
)
def test_an_option_that_a_known_model_cannot_honour_is_refused(option):
    with pytest.raises(runners.InputError, match=f"model.{min(option)}"):
        runners.load_model("builtin", **option)
