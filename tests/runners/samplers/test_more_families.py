"""Batches, our rules, sharing and refusals on Tiny-A2D, Fast-dLLM v2 and LLaDA-MoE."""

import pytest
import torch

import runners
from runners import InputError
from runners.decoding.block_canvas import BlockCanvas, BlockLayout
from runners.decoding.sharing import SharedPasses
from runners.probes.tracing import trace
from runners.samplers import SAMPLERS
from runners.samplers.a2d import linear_schedule
from tests.runners.samplers.support import favouring
from tests.runners.samplers.test_blocks import EAGER, PROMPTS, RULES, STOPS, decode
from tests.runners.samplers.test_more_families_golden import load
from tests.support import DATA

MODELS = {
    "mdlm": ("a2d", False),
    "bd3lm": ("a2d", True),
    "v2": ("fast_dllm_v2", False),
    "moe": ("llada_moe", False),
}
SMALL = {"block_size": 8, "small_block_size": 4, "gen_length": 24, "threshold": 0.6}
METHODS = [
    ("mdlm", "mdlm", {"block_size": 5, "steps": 7, "temperature": 0.8}),
    ("bd3lm", "bd3lm", {"block_size": 5, "steps": 7, "stop_token_ids": STOPS}),
    ("v2", "fast_dllm_v2", {**SMALL, "stop_token_ids": STOPS}),
    ("v2", "fast_dllm_v2", {**SMALL, "use_block_cache": True, "temperature": 0.8}),
    ("v2", "fast_dllm_v2", {"block_size": 1, "gen_length": 4}),
    ("v2", "bd3lm", {"block_size": 5, "steps": 7}),
    ("v2", "llada21", {"block_size": 4, "editing_threshold": 0.2, "max_post_steps": 2}),
    ("moe", "fast_dllm", {"block_size": 4, "threshold": 0.5}),
    *(
        (model, "unmask", {"block_size": 6, "rule": name, **EAGER})
        for model in ("bd3lm", "v2")
        for name in RULES
    ),
]


def model_of(name):
    return load(*MODELS[name])


@pytest.mark.parametrize(("model", "name", "values"), METHODS)
def test_each_row_of_a_batch_gets_its_own_result(model, name, values):
    model = model_of(model)
    with torch.device("meta"):  # so a tensor that is made without its device fails
        together = decode(model, name, PROMPTS, range(4), **values)
    for seed, (prompt, row) in enumerate(zip(PROMPTS, together, strict=True)):
        (alone,) = decode(model, name, [prompt], [seed], **values)
        assert (row.token_ids, row.passes) == (alone.token_ids, alone.passes)
        assert row.extras == alone.extras


def test_our_rules_use_the_blocks_of_the_models_own_sampler():
    model, values = model_of("bd3lm"), {"block_size": 4, "steps": 6}
    ours = decode(model, "unmask", PROMPTS, range(4), rule="quota", **values)
    theirs = decode(model, "bd3lm", PROMPTS, range(4), stop_token_ids=[], **values)
    assert [(g.token_ids, g.passes) for g in ours] == [(g.token_ids, g.passes) for g in theirs]

    model, values = model_of("v2"), {"block_size": 4, "threshold": 0.6}
    ours = decode(model, "unmask", PROMPTS, range(4), **values)
    theirs = decode(
        model, "fast_dllm_v2", PROMPTS, range(4), gen_length=16, stop_token_ids=[], **values
    )
    assert [g.token_ids for g in ours] == [g.token_ids[:12] for g in theirs]


@torch.inference_mode()
@pytest.mark.parametrize("length", [8, 16])
def test_a_prompt_of_whole_blocks_predicts_the_first_token(length):
    """The authors' code drops a prompt of exactly one block."""
    model, prompt = model_of("v2"), list(range(30, 30 + length))
    network, blocks = model.network, torch.arange(length) // 8
    positions = network.encode_positions(torch.arange(length)[None])
    hidden = network(
        torch.tensor([prompt]), positions, mask=(blocks <= blocks[:, None])[None, None]
    )
    (out,) = decode(model, "fast_dllm_v2", [prompt], [0], **SMALL)
    assert out.token_ids[0] == network.logits(hidden)[0, -1].argmax()
    assert out.passes[0].fed == length


def test_a_padding_token_in_a_prompt_is_seen():
    """The authors' code finds padding by its id, and so hides such a token."""
    with_pad, without = decode(model_of("bd3lm"), "bd3lm", [[151, 7, 9], [7, 9]], [0, 0])
    assert with_pad.token_ids != without.token_ids


@torch.inference_mode()
def test_a_shifted_shadow_sees_all_but_the_token_that_it_predicts():
    model = runners.load_model(DATA / "fast_dllm_v2", device="cpu")
    del model.network.layers[1:]  # in deeper ones, a twin shows through its neighbours

    def states(tokens):
        canvas = BlockCanvas(model, PROMPTS[:1], 8, [0], layout=BlockLayout(4, frozenset()))
        read = next(canvas.windows()).columns
        canvas.answer[0, read] = torch.tensor(tokens)
        seen, shadows = canvas.shadow_hidden(read)
        assert torch.allclose(seen, canvas.block_hidden(read), atol=1e-5)
        return shadows[0]

    moved = (states([6, 7, 8]) - states([6, 90, 8])).abs().amax(1) > 1e-5
    assert moved.tolist() == [True, False, True]


@pytest.mark.parametrize("keeps_cache", [True, False])  # without, passes have to be run again
def test_sharing_changes_no_result(keeps_cache):
    model, shared, spared = model_of("v2"), SharedPasses(2**24, keeps_cache), []
    for threshold, cached in [(0.6, False), (0.5, False), (0.6, True), (0.5, True), (0.7, True)]:
        values = SMALL | {"gen_length": 16, "threshold": threshold, "use_block_cache": cached}
        plain = decode(model, "fast_dllm_v2", PROMPTS, range(4), **values)
        sharing = decode(model, "fast_dllm_v2", PROMPTS, range(4), shared=shared, **values)
        assert [(g.token_ids, g.passes) for g in sharing] == [
            (g.token_ids, g.passes) for g in plain
        ]
        spared.append(sum(g.passes_shared for g in sharing))
    assert spared[0] == 0 and min(spared[1], spared[3], spared[4]) > 0


def test_an_answer_that_runs_out_of_blocks_is_marked_although_it_is_short():
    model, prompt = favouring(favouring(model_of("v2"), 151, -99), 153, -99), PROMPTS[3]
    (endless,) = decode(model, "fast_dllm_v2", [prompt], [0], **SMALL)
    assert (endless.tokens, endless.extras) == (24 - 5 + 1, {"extra.unfinished": 1})
    stop = model.info.tokenizer.decode(endless.token_ids[4:6])
    (by_string,) = decode(model, "fast_dllm_v2", [prompt], [0], [stop], **SMALL)
    values = SMALL | {"stop_token_ids": endless.token_ids[-1:]}
    (by_token,) = decode(model, "fast_dllm_v2", [prompt], [0], **values)
    assert by_string.extras == by_token.extras == {"extra.unfinished": 0}
    assert by_string.token_ids == endless.token_ids[:11]


@pytest.mark.parametrize(("model", "name", "values"), METHODS[:4])
def test_a_trace_has_a_frame_for_each_pass(model, name, values):
    sampler = SAMPLERS[name]
    settings = sampler.settings.parse({"gen_length": 12} | values)
    result, frames = trace(model_of(model), PROMPTS[2], sampler, settings, seed=0)
    assert len(frames) == len(result.passes) + 1
    assert frames[0].states == ["masked"] * len(result.token_ids)
    assert frames[-1].states == ["decoded"] * len(result.token_ids)


@pytest.mark.parametrize(("model", "name", "values"), [METHODS[1], METHODS[3], METHODS[7]])
def test_bfloat16_runs(model, name, values):
    info = model_of(model).info
    options = info.checkpoint.options.given_options()
    narrow = runners.load_model(info.name, "cpu", "bfloat16", **options)
    assert all(out.token_ids for out in decode(narrow, name, PROMPTS, range(4), **values))


def test_the_linear_schedule_fills_any_block_within_its_steps():
    assert linear_schedule(8, 3) == (3, 2, 3)
    for masks in range(1, 34):
        for steps in range(1, 40):
            counts = linear_schedule(masks, steps)
            assert sum(counts) == masks and min(counts) > 0 and len(counts) <= steps


@pytest.mark.parametrize(
    ("model", "name", "values", "message"),
    [
        ("bd3lm", "mdlm", {}, "'mdlm' needs a bidirectional"),
        ("mdlm", "bd3lm", {}, "'bd3lm' needs a block-causal"),
        ("bd3lm", "fast_dllm_v2", {}, "predict the next position"),
        ("v2", "fast_dllm_v2", {"gen_length": 16}, "less than block_size 32"),
        ("v2", "fast_dllm_v2", {"small_block_size": 5}, "5 does not divide block_size 32"),
    ],
)
def test_what_cannot_run_is_refused_by_name(model, name, values, message):
    with pytest.raises(InputError, match=message):
        runners.generate(model_of(model), [5], name, **values)
