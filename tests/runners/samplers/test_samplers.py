"""What must hold for every sampler, including all that the golden cases leave out."""

from collections import Counter, defaultdict
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from torch.overrides import TorchFunctionMode

import runners
from runners.generation import decode_batch
from runners.samplers import SAMPLERS, Canvas
from tests.runners.samplers.support import PROMPT, favouring, prompts, recording
from tests.support import DATA

SCAN_CHOICES = {
    "topology": ["brent_kung", "kogge_stone", "sklansky"],
    "cache_strategy": ["dfs", "bfs", "level", "index"],
    "remask_ratio": [0, 0.1, 0.25, 0.9, 1],
    "merge_steps": [0.1, 0.25, 0.5, 1],
    "drafting": ["staggered", "all"],
}
thresholds = st.sampled_from([0, 0.5, 0.9, 1])


@st.composite
def configurations(draw, extra=("oracle",)):
    size, blocks = draw(st.sampled_from([1, 3, 4])), draw(st.integers(1, 5))
    name = draw(st.sampled_from(["scan", "llada", "fast_dllm", "dream", "ni", *extra]))
    options = {
        "scan": {
            **{key: st.sampled_from(values) for key, values in SCAN_CHOICES.items()},
            "threshold": thresholds,
            "remasking": st.sampled_from(["low_confidence", "random"]),
            "aggregation": st.sampled_from(["remask", "best", "none"]),
        },
        "llada": {
            "steps": st.integers(1, size).map(lambda per_block: per_block * blocks),
            "remasking": st.sampled_from(["low_confidence", "random"]),
            "cfg_scale": st.sampled_from([0, 0.5]),
            "confidence_eos_eot_inf": st.booleans(),
            "early_stop": st.booleans(),
        },
        "fast_dllm": {
            "cache": st.sampled_from(["none", "prefix", "dual"]),
            "threshold": thresholds,
            "factor": st.sampled_from([None, 1.0]),
            "early_stop": st.booleans(),
        },
        "ni": {
            "indicator": st.just(DATA / "ni" / "indicator.pth"),
            "indicator_threshold": st.sampled_from([0.6, 0.89, None]),
            "steps": st.integers(1, size).map(lambda per_block: per_block * blocks),
            "cache": st.sampled_from(["none", "prefix", "dual"]),
            "threshold": thresholds,
            "early_stop": st.booleans(),
        },
        "oracle": {"order": st.sampled_from(["trajectory", "final"]), "threshold": thresholds},
        "dream": {
            "steps": st.integers(1, 8),
            "alg": st.sampled_from(["origin", "maskgit_plus", "topk_margin", "entropy"]),
            "alg_temp": st.sampled_from([0, 0.5]),
            "top_p": st.sampled_from([0.5, 1]),
            "top_k": st.sampled_from([0, 1, 5]),
        },
    }[name]
    values = draw(st.fixed_dictionaries(options | {"temperature": st.sampled_from([0, 0.8])}))
    values |= {"gen_length": size * blocks} | ({} if name == "dream" else {"block_size": size})
    return SAMPLERS[name], SAMPLERS[name].settings.parse(values)


@given(configurations(), prompts, st.booleans())
def test_the_mask_is_never_committed_and_every_loop_ends(llada, dream, config, prompt, shifted):
    model = dream if shifted else llada
    model = favouring(model, model.info.mask_id, 1000)
    (out,) = decode_batch(model, [prompt], *config, seeds=[0])
    assert len(out.token_ids) == config[1].gen_length
    assert model.info.mask_id not in out.token_ids


@given(configurations(extra=()))  # an oracle does not count its reference run
def test_the_prompt_is_never_altered_even_if_it_holds_a_mask(llada, config):
    model, fed = recording(llada)
    prompt = [7, llada.info.mask_id, 9]
    (out,) = decode_batch(model, [prompt], *config, seeds=[0])
    whole = [tokens[0] for tokens in fed if tokens.shape[1] == 3 + config[1].gen_length]
    assert (len(fed), len(whole)) == (out.forward_passes, out.global_passes)
    assert all(tokens[:3].tolist() == prompt for tokens in whole)


@given(configurations(), st.lists(prompts, min_size=2, max_size=3), st.booleans())
def test_a_row_of_a_batch_equals_its_lone_decode(llada, dream, config, batch, shifted):
    model = dream if shifted else llada
    together = decode_batch(model, batch, *config, seeds=range(len(batch)))
    for seed, (prompt, out) in enumerate(zip(batch, together, strict=True)):
        (alone,) = decode_batch(model, [prompt], *config, seeds=[seed])
        assert (out.token_ids, out.forward_passes) == (alone.token_ids, alone.forward_passes)


@given(configurations())
def test_every_tensor_is_made_on_the_models_device(llada, config):
    (expected,) = decode_batch(llada, [PROMPT], *config, seeds=[0])
    with torch.device("meta"):
        out, _ = decode_batch(llada, [PROMPT, PROMPT[:2]], *config, seeds=[0, 1])
    assert out.token_ids == expected.token_ids


class Waits(TorchFunctionMode):
    """Counts the calls that would make the host wait for a GPU."""

    READS = frozenset(["tolist", "item", "numpy", "cpu", "nonzero", "masked_select", "unique"])
    CASTS = frozenset(["__bool__", "__int__", "__float__", "__index__"])
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        if name in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            self.count += any(getattr(index, "dtype", None) == torch.bool for index in indices)
        self.count += name in self.READS | self.CASTS
        return function(*args, **(kwargs or {}))


@given(configurations(), st.booleans())
def test_the_host_waits_once_for_each_pass_and_block(llada, dream, config, shifted):
    model, (sampler, settings) = dream if shifted else llada, config
    decode_batch(model, [PROMPT], *config, seeds=[0])  # plans and schedules are built once
    canvas = Canvas(model, [PROMPT], settings.gen_length, seeds=[0])
    with torch.inference_mode(), Waits() as waits:
        sampler.decode(canvas, settings)
    stages = len(settings.levels) if sampler.name == "scan" else getattr(settings, "blocks", 0)
    stages *= 1 + getattr(settings, "early_stop", False)
    uncounted = settings.steps + 1 if sampler.name == "oracle" else 0  # its reference run
    assert waits.count <= len(canvas.rows[0].log) + stages + uncounted
    with waits:
        before, _ = waits.count, canvas.has_masks(slice(0, 1))
    assert waits.count == before + 1


@pytest.fixture(scope="module")
def bfloat16(llada):
    return runners.load_model(llada.info.name, device="cpu", dtype="bfloat16")


@given(configurations())
def test_samplers_run_in_bfloat16(bfloat16, config):
    outs = decode_batch(bfloat16, [PROMPT, PROMPT[:2]], *config, seeds=[0, 1])
    assert all(bfloat16.info.mask_id not in out.token_ids for out in outs)


def test_a_local_pass_feeds_only_the_active_blocks(llada):
    model, fed = recording(llada)
    options = {"gen_length": 16, "block_size": 4, "threshold": 1, "remask_ratio": 1}
    runners.generate(model, PROMPT, "scan", merge_steps=1, **options)
    # Brent-Kung's levels have 2, 2, 1 and 1 active blocks: a global pass, then three local ones.
    assert [tokens.shape[1] for tokens in fed] == [
        width for active in (2, 2, 1, 1) for width in (21, *[4 * active] * 3)
    ]


def test_scan_on_a_shifted_model_keeps_each_blocks_first_prediction(dream):
    seen = []
    scan = SAMPLERS["scan"]
    settings = scan.settings(gen_length=8, block_size=4, merge_steps=1, threshold=1, drafting="all")
    decode_batch(dream, [PROMPT], scan, settings, [0], observer=lambda *call: seen.append(call[3]))
    first, *local = (prediction.confidence[0] for prediction in seen[:4])
    assert all(torch.equal(later[::4], first[::4]) for later in local)
    assert not torch.equal(local[-1], first)


def test_scan_with_one_block_and_only_global_passes_is_threshold_decoding(dream):
    shared = {"gen_length": 12, "block_size": 12, "threshold": 0.6}
    scan = runners.generate(dream, PROMPT, "scan", merge_steps=0.01, aggregation="none", **shared)
    plain = runners.generate(dream, PROMPT, "fast_dllm", cache="none", **shared)
    assert (scan.token_ids, scan.forward_passes) == (plain.token_ids, plain.forward_passes)


def test_scan_bans_the_mask_before_it_measures_confidence(llada):
    options = {"gen_length": 16, "block_size": 4, "threshold": 0.5}
    usual = runners.generate(llada, PROMPT, "scan", **options)
    masked = runners.generate(favouring(llada, llada.info.mask_id, 50), PROMPT, "scan", **options)
    assert (masked.token_ids, masked.forward_passes) == (usual.token_ids, usual.forward_passes)


@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        ("scan", {"remasking": "random", "block_size": 4}),
        ("scan", {"temperature": 1.0}),
        ("llada", {"remasking": "random"}),
        ("fast_dllm", {"temperature": 1.0}),
        ("ni", {"temperature": 1.0, "indicator": DATA / "ni" / "indicator.pth"}),
        ("dream", {"alg": "origin"}),
        ("dream", {"alg_temp": 1.0}),
    ],
)
def test_randomness_comes_from_the_seed_alone(llada, sampler, options):
    def ids(seed):
        return runners.generate(
            llada, PROMPT, sampler, gen_length=16, seed=seed, **options
        ).token_ids

    assert ids(1) == ids(1) != ids(2)


def test_temperature_draws_from_the_tempered_distribution(llada):
    logits = torch.full((1, 4000, 160), -torch.inf)
    logits[..., [3, 4, 5, llada.info.mask_id]] = torch.tensor([0.0, 1.0, 2.0, 1.0])
    prediction = Canvas(llada, [PROMPT], 4, seeds=[0]).predict(logits, temperature=2.0)
    counts = Counter(prediction.tokens[0].tolist())
    expected = 4000 * torch.tensor([0.0, 0.5, 1.0], dtype=torch.float64).softmax(0)
    assert set(counts) == {3, 4, 5}
    assert chisquare([counts[token] for token in (3, 4, 5)], expected).pvalue > 0.01
    untempered = logits[0, 0].softmax(0)
    torch.testing.assert_close(prediction.confidence[0], untempered[prediction.tokens[0]])


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 0.001}])
def test_dreams_filters_narrow_the_draw_to_the_best_token(dream, narrow):
    options = {"gen_length": 8, "steps": 1}
    drawn = runners.generate(dream, PROMPT, "dream", temperature=2.0, **narrow, **options)
    assert drawn.token_ids == runners.generate(dream, PROMPT, "dream", **options).token_ids


@pytest.mark.parametrize("sampler", ["llada", "fast_dllm"])
def test_early_stop_saves_passes_and_keeps_the_answer(llada, sampler):
    model = favouring(llada, llada.info.eos_id, 15)
    whole, early = (
        runners.generate(model, PROMPT, sampler, gen_length=64, block_size=4, early_stop=stop)
        for stop in (False, True)
    )
    assert (early.text, early.tokens) == (whole.text, whole.tokens)
    assert early.forward_passes < whole.forward_passes


@given(st.sampled_from([2, 4]), st.integers(1, 8), prompts, st.randoms(use_true_random=False))
def test_equal_canonical_forms_decode_alike(llada, size, blocks, prompt, random):
    scan, twins = SAMPLERS["scan"], defaultdict(list)
    fixed = {"gen_length": size * blocks, "block_size": size, "threshold": 0.9}
    fixed |= random.choice([{}, {"remasking": "random"}, {"temperature": 0.7}])
    for values in product(*SCAN_CHOICES.values()):
        settings = scan.settings(**dict(zip(SCAN_CHOICES, values, strict=True)), **fixed)
        twins[str(settings.canonical())].append(settings)
    group = random.choice([group for group in twins.values() if len(group) > 1])
    outs = [
        decode_batch(llada, [prompt], scan, settings, [0])[0]
        for settings in random.sample(group, min(len(group), 5))
    ]
    assert len({(*out.token_ids, out.forward_passes, out.global_passes) for out in outs}) == 1


@pytest.mark.parametrize(
    ("sampler", "options", "message"),
    [
        ("scna", {}, "Did you mean 'scan'"),
        ("scan", {"treshold": 0.5}, "Did you mean 'threshold'"),
        ("scan", {"gen_length": 10, "block_size": 4}, "4 does not divide gen_length 10"),
        ("scan", {"threshold": 1.5}, "less than or equal to 1, not 1.5"),
        ("scan", {"gen_length": 4096}, "exceeds the 4096 positions"),
        ("llada", {"gen_length": 8, "block_size": 4, "steps": 3}, "steps 3"),
        ("fast_dllm", {"alg": "entropy"}, "only on Dream"),
    ],
)
def test_bad_settings_name_the_cause(llada, sampler, options, message):
    with pytest.raises(runners.InputError, match=message):
        runners.generate(llada, PROMPT, sampler, **options)


def test_generate_takes_messages(llada):
    def written(prompt):
        return runners.generate(llada, prompt, "llada", gen_length=8)

    question = {"role": "user", "content": "What is 2 + 2?"}
    alone = written([question])
    assert alone.token_ids == written(question["content"]).token_ids
    assert (
        written([{"role": "system", "content": "Be brief."}, question]).tokens_fed
        > alone.tokens_fed
    )
    with pytest.raises(runners.InputError, match="needs a role and content"):
        written([{"role": "user", "text": "Hi"}])
