"""Batches, rules, randomness, stopping and refusals on the block-diffusion models."""

import pytest
import torch

import runners
from runners import InputError
from runners.common.errors import RunError
from runners.decoding import block_canvas
from runners.decoding.sharing import SharedPasses
from runners.decoding.step import Step
from runners.generation import decode_batch
from runners.probes.tracing import trace
from runners.samplers import SAMPLERS, Rule, base, rule
from tests.support import DATA

# Lengths on and off the grid, and one of less than a block.
PROMPTS = [[41, 14, 60, 9, 23, 8, 30, 51], [7, 9], list(range(10, 33)), [12, 50, 33, 20, 44]]
STOPS = list(range(20, 26))
RULES = ["quota", "threshold", "factor", "hierarchical", "entropy_bound", "klass", "credit", "wino"]
EAGER = {"threshold": 0.3, "steps": 6, "gamma": 3.0, "early_stop": True}
METHODS = [
    ("sdar", "sdar", {"threshold": 0.5, "stop_token_ids": STOPS}),
    ("sdar", "sdar", {"block_size": 8, "steps": 3, "temperature": 0.9, "top_k": 9, "top_p": 0.9}),
    ("llada2", "llada2", {"block_size": 8, "eos_early_stop": True, "stop_token_ids": STOPS}),
    ("llada2", "llada21", {"block_size": 8, "threshold": 0.5, "editing_threshold": 0.2}),
    ("llada2", "llada21", {"block_size": 4, "temperature": 1.0, "max_post_steps": 2}),
    ("llada2", "unmask", {"block_size": 4, "rule": "wino", "temperature": 0.7, **EAGER}),
    *(("sdar", "unmask", {"block_size": 6, "rule": name, **EAGER}) for name in RULES),
    ("diffusion_gemma", "diffusion_gemma", {"max_denoising_steps": 3, "stop_token_ids": [21]}),
    ("diffusion_gemma", "diffusion_gemma", {"max_denoising_steps": 6, "confidence_threshold": 0.5}),
]


def decode(model, name, prompts, seeds, stops=(), shared=None, **values):
    sampler = SAMPLERS[name]
    settings = sampler.settings.parse({"gen_length": 12} | values)
    return decode_batch(model, prompts, sampler, settings, seeds, stops, shared=shared)


@pytest.mark.parametrize(("family", "name", "values"), METHODS)
def test_each_row_of_a_batch_gets_its_own_result(family, name, values, request):
    model = request.getfixturevalue(family)
    with torch.device("meta"):  # so a tensor that is made without its device fails
        together = decode(model, name, PROMPTS, range(4), **values)
    for seed, (prompt, row) in enumerate(zip(PROMPTS, together, strict=True)):
        (alone,) = decode(model, name, [prompt], [seed], **values)
        assert (row.token_ids, row.passes, row.extras) == (
            alone.token_ids,
            alone.passes,
            alone.extras,
        )
        assert row.tokens <= 12


@pytest.mark.parametrize("keeps_cache", [True, False])  # without, passes have to be run again
def test_sharing_changes_no_result(llada2, keeps_cache):
    shared, spared = SharedPasses(2**24, keeps_cache), []
    for name, values in [
        ("llada2", {"threshold": 0.6}),
        ("llada2", {"threshold": 0.5}),
        ("llada21", {"threshold": 0.6, "editing_threshold": 0.8}),
        ("unmask", {"rule": "wino", "threshold": 0.6}),
        ("unmask", {"rule": "wino", "threshold": 0.5}),
        ("llada2", {"threshold": 0.6, "block_size": 2}),
    ]:
        values = {"block_size": 4} | values
        plain = decode(llada2, name, PROMPTS, range(4), **values)
        sharing = decode(llada2, name, PROMPTS, range(4), shared=shared, **values)
        assert [(g.token_ids, g.passes) for g in sharing] == [
            (g.token_ids, g.passes) for g in plain
        ]
        spared.append(sum(g.passes_shared for g in sharing))
    assert spared[0] == spared[-1] == 0 and min(spared[1], spared[2], spared[4]) > 0


def test_diffusion_gemma_claims_no_shared_passes(diffusion_gemma):
    values = {"shared": SharedPasses(2**24, True), "max_denoising_steps": 1}
    for _ in range(2):
        (out,) = decode(diffusion_gemma, "diffusion_gemma", PROMPTS[:1], [0], **values)
        assert out.passes_shared == 0 and out.used_seed


@pytest.mark.parametrize("family", ["sdar", "llada2"])
def test_the_threshold_rule_is_the_published_dynamic_rule(family, request):
    model, values = request.getfixturevalue(family), {"block_size": 4, "threshold": 0.6}
    ours = decode(model, "unmask", PROMPTS, range(4), **values)
    theirs = decode(model, "sdar", PROMPTS, range(4), stop_token_ids=[], **values)
    assert [(g.token_ids, g.passes) for g in ours] == [(g.token_ids[:12], g.passes) for g in theirs]


@torch.inference_mode()
def test_a_shadow_sees_all_but_its_twin():
    sdar = runners.load_model(DATA / "sdar", device="cpu")
    del sdar.network.layers[1:]  # in deeper ones, a twin shows through its neighbours
    layout = block_canvas.BlockLayout(4, frozenset())

    def states(tokens):
        canvas = block_canvas.BlockCanvas(sdar, PROMPTS[:1], 8, [0], layout=layout)
        canvas.answer[0, :4] = torch.tensor(tokens)
        seen, shadows = canvas.shadow_hidden(slice(0, 4))
        assert torch.allclose(seen, canvas.block_hidden(slice(0, 4)), atol=1e-5)
        return shadows[0]

    moved = (states([5, 6, 7, 8]) - states([5, 90, 7, 8])).abs().amax(1) > 1e-5
    assert moved.tolist() == [True, False, True, True]


def test_diffusion_gemma_draws_from_the_seed_alone(diffusion_gemma):
    def tokens(seed):
        (out,) = decode(diffusion_gemma, "diffusion_gemma", PROMPTS[:1], [seed], **few)
        return out.token_ids

    few, state = {"max_denoising_steps": 3}, torch.get_rng_state()
    assert tokens(1) == tokens(1) != tokens(2)
    assert torch.equal(state, torch.get_rng_state())


def test_a_stop_string_ends_the_decode_with_its_block(sdar):
    values = {"gen_length": 24, "stop_token_ids": []}
    (whole,) = decode(sdar, "sdar", PROMPTS[:1], [0], **values)
    stop = sdar.info.tokenizer.decode(whole.token_ids[3:5])  # it spans two blocks
    (cut,) = decode(sdar, "sdar", PROMPTS[:1], [0], [stop], **values)
    assert cut.token_ids == whole.token_ids[:8]
    assert cut.text == whole.text[: whole.text.index(stop)]


def test_a_stop_token_or_mask_in_the_prompt_is_left_alone(llada2):
    prompt, values = [30, 31, 151, 152, 32], {"block_size": 8, "eos_early_stop": True}
    (out,) = decode(llada2, "llada2", [prompt], [0], **values)
    (endless,) = decode(llada2, "llada2", [prompt], [0], stop_token_ids=[], **values)
    assert out.token_ids == endless.token_ids and len(out.token_ids) == 12


@pytest.mark.parametrize(("family", "name", "values"), [METHODS[0], METHODS[3], METHODS[-1]])
def test_a_trace_has_a_frame_for_each_pass_that_reads(family, name, values, request):
    model, sampler = request.getfixturevalue(family), SAMPLERS[name]
    settings = sampler.settings.parse({"gen_length": 12} | values)
    result, frames = trace(model, PROMPTS[3], sampler, settings, seed=0)
    assert len(frames) == sum(shape.read > 0 for shape in result.passes) + 1
    assert frames[0].states == ["masked"] * len(result.token_ids)
    assert frames[-1].states == ["decoded"] * len(result.token_ids)
    assert all(0 < value <= 1 for value in frames[-1].confidence[: result.tokens])


@pytest.mark.parametrize("family", ["sdar", "llada2", "diffusion_gemma"])
def test_bfloat16_runs(family):
    model = runners.load_model(DATA / family, device="cpu", dtype="bfloat16")
    values = {"max_denoising_steps": 2} if "gemma" in family else {"steps": 2}
    assert all(out.token_ids for out in decode(model, family, PROMPTS, range(4), **values))


@pytest.mark.parametrize(
    ("family", "name", "values", "message"),
    [
        *(
            ("sdar", name, {}, f"'{name}' needs a bidirectional .* samplers are: bd3lm, .*sdar")
            for name in ("scan", "llada", "dream", "fast_dllm", "ni", "oracle", "prophet", "dpad")
        ),
        ("llada2", "unmask", {"rule": "prophet"}, "rule: prophet cannot run"),
        ("llada2", "unmask", {"rule": "ni"}, "rule: ni cannot run"),
        ("llada2", "unmask", {"cache": "dual"}, "cache: dual cannot run .* exact"),
        ("llada2", "unmask", {"order": "adablock"}, "order: adablock cannot run"),
        ("llada2", "autoregressive", {}, "needs a causal model"),
        ("llada", "sdar", {}, "'sdar' needs a block-causal"),
        ("sdar", "sdar", {"stop_token_ids": [160]}, "outside the vocabulary"),
        ("diffusion_gemma", "unmask", {}, "no mask token, so its samplers are: diffusion_gemma"),
        ("diffusion_gemma", "diffusion_gemma", {"temperature": 1}, "t_min and t_max in place"),
        ("diffusion_gemma", "diffusion_gemma", {"t_min": 0.9}, "above t_max"),
    ],
)
def test_what_cannot_run_is_refused_by_name(family, name, values, message, request):
    with pytest.raises(InputError, match=message):
        runners.generate(request.getfixturevalue(family), [5], name, **values)


def test_a_rule_cannot_make_a_bidirectional_pass(sdar):
    @rule("peeking")
    class Peeking(Rule):
        def choose(self, step: Step):
            return step.canvas.full_pass(step.columns)

    with pytest.raises(RunError, match="passes of its own"):
        runners.generate(sdar, [5], "unmask", rule="peeking", gen_length=4)


def test_a_default_block_that_the_model_was_not_trained_with_is_pointed_out(sdar, caplog):
    base._warn_of_block_size.cache_clear()
    for name, values in (("sdar", {}), ("unmask", {"block_size": 8}), ("unmask", {})):
        base.check_can_run(SAMPLERS[name].settings.parse(values), sdar.info, 1)
    assert [record.args[1:] for record in caplog.records] == [(4, 32)]
