"""Settings that share passes get the tokens and pass logs that they would get alone."""

from contextlib import closing

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from runners.backends.messages import Chunk, Setup
from runners.decoding.sharing import SharedPasses
from runners.generation import decode_batch
from runners.models.artifacts import pack_model
from runners.models.checkpoint import Checkpoint
from runners.samplers import SAMPLERS, Canvas, Settings, sampler
from runners.workers.worker import Worker
from tests.support import DATA

LENGTH = 16
PROMPTS = [[5, 6, 7], [9], [8, 7, 6, 5, 4]]
sizes, thresholds = st.sampled_from([4, 8]), st.sampled_from([0.02, 0.05, 0.1, 0.9])


def method(name, **parameters):
    return st.tuples(st.just(name), st.fixed_dictionaries(parameters))


methods = st.one_of(
    method(
        "scan",
        block_size=sizes,
        threshold=thresholds,
        merge_steps=st.sampled_from([0.25, 0.75]),
        cache_strategy=st.sampled_from(["dfs", "index"]),
    ),
    method(
        "unmask",
        rule=st.sampled_from(["threshold", "quota"]),
        cache=st.sampled_from(["none", "prefix", "dual", "dkv_cache"]),
        order=st.sampled_from(["blocks", "dpad", "adablock"]),
        block_size=sizes,
        temperature=st.sampled_from([0.0, 0.7]),
    ),
    method("fast_dllm", block_size=sizes, threshold=thresholds, cache=st.just("dual")),
    method("llada", steps=sizes, cfg_scale=st.sampled_from([0.0, 1.5])),
    method("wino", block_size=sizes),
)


@pytest.fixture
def worker():
    model = pack_model(Checkpoint.find(DATA / "llada"), "tiny")
    with closing(Worker(Setup(model, "cpu", "float32", 1, 1, (), ()))) as running:
        yield running


def decode(model, name, values, prompts, shared=None):
    found = SAMPLERS.find(name)
    parsed = found.settings.parse({"gen_length": LENGTH, **values})
    return decode_batch(model, prompts, found, parsed, range(len(prompts)), shared=shared)


@pytest.mark.parametrize("family", ["llada", "dream"])
def test_sharing_changes_no_token_and_no_pass(family, request):
    model = request.getfixturevalue(family)

    @settings(max_examples=12)
    @given(st.lists(methods, min_size=2, max_size=4), st.sampled_from([2**16, 2**18, 2**30]))
    def check(listed, room):
        shared = SharedPasses(room, has_cache=True)
        for name, values in listed:
            alone = decode(model, name, values, PROMPTS)
            # The first call leaves one row's passes, so the second mixes shared and new rows.
            for rows in (slice(1, None), slice(None)):
                prompts = PROMPTS if rows.start is None else [[3, 3], *PROMPTS[rows]]
                found = decode(model, name, values, prompts, shared)[rows]
                assert [(g.token_ids, g.passes) for g in found] == [
                    (g.token_ids, g.passes) for g in alone[rows]
                ]
                assert all(0 <= g.passes_run <= g.forward_passes for g in found)

    check()


def test_a_pass_is_shared_whatever_is_read_of_it(llada):
    shared = SharedPasses(2**30, has_cache=True)
    runs = [
        decode(llada, "fast_dllm", {"block_size": size, "cache": cache}, PROMPTS[:1], shared)[0]
        for size, cache in [(4, "dual"), (8, "none"), (4, "dual")]
    ]
    assert [g.passes_shared > 0 for g in runs] == [False, True, True]
    assert runs[2].passes_run == 0


@torch.inference_mode()
def test_a_pass_of_one_token_is_shared(llada):
    shared, computed = SharedPasses(2**30, has_cache=True), []
    for _ in range(2):
        canvas = Canvas(llada, PROMPTS[:1], 4, [0], shared=shared)
        canvas.full_pass(slice(0, 1), store=True)
        canvas.partial_pass(slice(2, 3))
        computed.append(canvas.rows[0].passes_computed)
    assert computed == [2, 0]


def test_evicted_keys_and_values_are_computed_again_and_counted(llada):
    values = {"block_size": 16, "cache": "dual", "threshold": 1.0}
    shared = SharedPasses(2**30, has_cache=False)  # which leaves them no room
    decode(llada, "fast_dllm", values | {"threshold": None, "steps": 1}, PROMPTS[:1], shared)
    (found,) = decode(llada, "fast_dllm", values, PROMPTS[:1], shared)
    assert found.token_ids == decode(llada, "fast_dllm", values, PROMPTS[:1])[0].token_ids
    assert found.passes_run == found.forward_passes


def test_a_plugin_shares_unchanged_and_is_never_given_a_larger_batch(worker):
    @sampler("one_row", Settings)
    def one_row(canvas, settings):
        (logits,) = canvas.full_pass(slice(0, canvas.gen_length))
        logits[:, canvas.mask_id] = -1e9
        canvas.answer[0] = logits.argmax(-1)

    chunk = Chunk("one_row", {"gen_length": 8}, PROMPTS, [0, 1, 2], is_timed=False)
    first, second = worker.decode(chunk), worker.decode(chunk)
    assert [g.token_ids for g in first] == [g.token_ids for g in second]
    assert [g.passes_run for g in first + second] == [1, 1, 1, 0, 0, 0]
    timed = worker.decode(Chunk("one_row", {"gen_length": 8}, PROMPTS, [0, 1, 2]))
    assert [g.passes_run for g in timed] == [1, 1, 1]
