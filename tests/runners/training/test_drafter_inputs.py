"""Training and decoding must feed DFlash's drafter the same things at the same anchor."""

from collections import namedtuple
from contextlib import contextmanager
from itertools import accumulate

import pytest
import torch
from torch.nn.modules.module import register_module_forward_hook
from torch.testing import assert_close

import runners
from runners.models.drafters.dflash import DFlash
from runners.tasks.arithmetic import Arithmetic
from tests.runners.samplers.support import batch
from tests.runners.training.support import train

SIZE = 8
ONE_ANSWER = f"--examples 1 --batch-size 1 --layers 2 --block-size {SIZE} --anchors 64"
Call = namedtuple("Call", "drafter features block rotary masks hidden")


@contextmanager
def recorded_calls():
    calls = []

    def record(module, inputs, hidden):
        if isinstance(module, DFlash):
            features, block, rotary, masks = inputs[:4]
            masks = [mask if mask is None else mask.clone() for mask in masks]
            calls.append(Call(module, features.clone(), block.clone(), rotary, masks, hidden))

    with register_module_forward_hook(record):
        yield calls


def positions_in(call):
    """The position that each row was turned by: the features' rows, then the blocks'."""
    table = call.drafter.encode_positions(torch.arange(256)[None])
    known, fed = (torch.cat([r.cos, r.sin], -1)[0, :, 0] for r in (table, call.rotary))
    errors, positions = (fed[:, None] - known).abs().amax(-1).min(-1)
    assert errors.max() < 1e-5
    return positions.tolist()


@pytest.mark.parametrize("variant", ["", "--no-features", "--input-only"])
def test_a_decode_feeds_the_drafter_what_training_did(builtin_causal, tmp_path, variant):
    with recorded_calls() as steps:
        options = f"{ONE_ANSWER} --steps 15 --learning-rate 0.01 {variant}"
        assert train(tmp_path, options).exit_code == 0
    (example,) = Arithmetic().training_examples(1)
    with recorded_calls() as cycles:
        out = runners.generate(
            builtin_causal, example.prompt, "dflash", drafter=tmp_path, gen_length=128
        )
    assert any(1 < n < SIZE for n in out.acceptance_lengths[:-1])  # a block was kept in part
    prompt = len(builtin_causal.info.encode(example.prompt))
    anchors = list(accumulate(out.acceptance_lengths[:-1], initial=prompt))
    assert len(cycles) == len(anchors)

    step, logits = steps[-1], builtin_causal.network.logits
    length, positions = step.features.shape[1], positions_in(step)
    assert positions[:length] == list(range(length))
    with torch.no_grad():  # the step's inputs again, through the weights that the decode loaded
        hidden = cycles[0].drafter(step.features, step.block, step.rotary, step.masks)

    for cycle, seen, anchor in zip(cycles, [0, *anchors], anchors, strict=False):
        first = SIZE * positions[length::SIZE].index(anchor)
        slots = slice(first, first + SIZE)
        assert_close(cycle.features, step.features[:, seen:anchor], atol=1e-3, rtol=1e-4)
        assert_close(cycle.block, step.block[:, slots])
        assert positions_in(cycle) == list(range(seen, anchor + SIZE))
        assert positions[length:][slots] == list(range(anchor, anchor + SIZE))
        keys = [*range(anchor), *range(length + first, length + first + SIZE)]
        for trained, decoded in zip(step.masks, cycle.masks, strict=True):
            assert all(row.nonzero()[:, 0].tolist() == keys for row in trained[0, 0, slots])
            assert decoded is None or (decoded.sum(-1) == len(keys)).all()
        assert_close(logits(cycle.hidden), logits(hidden[:, slots]), atol=1e-4, rtol=1e-4)


def test_an_input_only_drafter_drafts_alike_in_a_batch(builtin_causal, tmp_path):
    assert (
        train(tmp_path, f"{ONE_ANSWER} --steps 15 --learning-rate 0.01 --input-only").exit_code == 0
    )
    prompts = [builtin_causal.info.encode(e.prompt) for e in Arithmetic().training_examples(4)]
    together = batch(builtin_causal, prompts, "dflash", drafter=tmp_path)
    alone = [batch(builtin_causal, [prompt], "dflash", drafter=tmp_path)[0] for prompt in prompts]
    assert [out.acceptance_lengths for out in together] == [out.acceptance_lengths for out in alone]
