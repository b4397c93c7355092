"""Passes over the cache give the whole pass's logits, and misuse is an error."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch

from runners import RunError
from runners.samplers import Canvas

ANSWER = slice(0, 12)


@pytest.fixture(params=["llada", "dream"])
def canvas(request):
    model = request.getfixturevalue(request.param)
    canvas = Canvas(
        replace(model, network=deepcopy(model.network)), [[41, 140, 60], [7]], 12, [0, 1]
    )
    canvas.answer[:, ::3] = torch.tensor([[5], [99]])
    with torch.inference_mode():
        yield canvas


@pytest.mark.parametrize("read", [slice(0, 4), slice(4, 8), slice(11, 12), slice(4, None)])
@pytest.mark.parametrize("feed", [None, slice(4, 12), torch.eye(2, 12, dtype=torch.bool)])
def test_a_partial_pass_after_a_refresh_equals_it_at_every_position(canvas, read, feed):
    whole = canvas.full_pass(ANSWER, store=True)
    torch.testing.assert_close(canvas.partial_pass(read, feed), whole[:, read], atol=1e-3, rtol=0)


def test_a_shadow_does_not_change_the_real_positions_and_cannot_see_its_twin(canvas):
    block, network = slice(2, 8), canvas.model.network
    real, _ = canvas.shadow_hidden(block)
    torch.testing.assert_close(real, canvas.full_hidden(block), atol=1e-4, rtol=0)
    # In deeper layers the other positions pass on what they saw of the twin.
    del network.layers[1:]
    before = canvas.shadow_hidden(block)[1]
    canvas.answer[:, 3] = 17
    changed = (canvas.shadow_hidden(block)[1] - before).abs().amax((0, 2)) > 1e-5
    assert changed.tolist() == [True, False, True, True, True, True]


def test_a_pass_over_an_empty_cache_is_refused(canvas):
    canvas.full_pass(ANSWER)
    for call in (canvas.partial_pass, lambda block: canvas.partial_pass(block, exact=True)):
        with pytest.raises(RunError, match="before anything was stored"):
            call(slice(0, 4))


def test_a_guided_pass_refuses_to_store(canvas):
    with pytest.raises(RunError, match="guidance cannot store"):
        canvas.full_pass(ANSWER, store=True, guidance=1.0)


def test_an_exact_pass_reads_answer_positions_among_those_that_it_feeds(canvas):
    whole, first = canvas.full_pass(ANSWER, store=True), int(canvas.model.info.shifted)
    for read, feed in [
        (slice(4, 8), None),
        (slice(4, 8), slice(4, 12)),
        (torch.arange(4, 8), None),
    ]:
        found = canvas.partial_pass(read, feed, exact=True)
        torch.testing.assert_close(found[:, first:], whole[:, 4 + first : 8], atol=1e-3, rtol=0)
    inside = canvas.partial_pass(slice(6, 9), slice(4, 12), exact=True)
    torch.testing.assert_close(inside, whole[:, 6:9], atol=1e-3, rtol=0)
    with pytest.raises(RunError, match="cannot read positions 0:4 when it feeds exactly 8:12"):
        canvas.partial_pass(slice(0, 4), slice(8, 12), exact=True)
    with pytest.raises(RunError, match="only with exact=True"):
        canvas.partial_pass(torch.arange(4))
