"""Speculative decoding must write what its target would, whatever the drafter and the batch."""

import json
from collections import Counter
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare
from transformers import AutoConfig, AutoModelForCausalLM

import runners
from runners.decoding.speculative import loop
from runners.generation import decode_batch
from runners.models.drafters.dflash import AttentionSpan, DFlash
from runners.models.drafters.dflash_files import read_shape, save_drafter
from runners.models.drafters.eagle3 import Eagle3, Eagle3Shape
from runners.models.drafters.eagle3_files import save_eagle3
from runners.models.loading import inspect_model
from runners.samplers import SAMPLERS
from runners.tasks.chains import Chain
from tests.runners.samplers.support import CAUSAL_PROMPT, DRAFTER, EAGLE3, TARGET, batch, edited
from tests.support import DATA

CHAIN = Chain(47, (" + 8", " * 3", " - 2", " - 9"))
SIZES = {"vocab_size": 32, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def dflash(model, prompt=CAUSAL_PROMPT, **options):
    return runners.generate(model, prompt, "dflash", **{"drafter": DRAFTER} | options)


def random_pair(folder, kind, **sizes):
    """A random target, as transformers and as we run it, and random drafters' folder.

    DFlash's is in the folder itself, and EAGLE-3's in `eagle3` there.
    """
    rest = {"num_key_value_heads": 1, "intermediate_size": 32, "initializer_range": 0.3}
    config = AutoConfig.for_model(kind, **SIZES | sizes, **rest, eos_token_id=2)
    torch.manual_seed(0)
    stock = AutoModelForCausalLM.from_config(config).eval()
    stock.save_pretrained(folder / "target")
    layers = config.num_hidden_layers
    shape = replace(
        read_shape(DRAFTER), spans=(AttentionSpan(),), vocabulary=config.vocab_size, mask_id=0
    )
    shape = replace(shape, target_layers=layers, feature_layers=tuple(range(-1, layers)))
    save_drafter(DFlash(shape), folder, 512)
    (folder / "eagle3").mkdir()
    layer, vocabulary = replace(shape.layer, qk_norm=False), config.vocab_size
    save_eagle3(
        Eagle3(Eagle3Shape(layer, 1e4, vocabulary, vocabulary, (-1, 0, 0))), folder / "eagle3", 512
    )
    return stock, runners.load_model(folder / "target", device="cpu"), folder


TARGETS = {
    "qwen3": {},
    "llama": {},
    "mistral": {"sliding_window": 5},  # shorter than a block, so a refused draft crosses it
    "gemma2": {"sliding_window": 4, "head_dim": 8},  # two types of layer, and eager attention
    "gpt2": {"n_positions": 33},  # learned positions, which a draft past the end would overrun
}


@pytest.fixture(scope="module", params=TARGETS)
def with_random_drafter(request, tmp_path_factory):
    extra = TARGETS[request.param]
    return random_pair(tmp_path_factory.mktemp(request.param), request.param, **extra)


@settings(max_examples=8)
@given(st.lists(st.integers(0, 31), min_size=1, max_size=9), st.integers(1, 20), st.integers(1, 24))
def test_greedy_output_is_that_of_transformers(with_random_drafter, prompt, block_size, length):
    stock, model, drafter = with_random_drafter
    ids = torch.tensor([prompt])
    expected = stock.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=length)
    drafted = dflash(model, prompt, drafter=drafter, block_size=block_size, gen_length=length)
    plain = runners.generate(model, prompt, "autoregressive", gen_length=length)
    assert drafted.token_ids == plain.token_ids == expected[0, len(prompt) :].tolist()
    assert sum(drafted.acceptance_lengths) == len(drafted.token_ids) - 1
    assert plain.forward_passes == len(plain.token_ids)


@settings(max_examples=4)
@given(st.lists(st.lists(st.integers(0, 31), min_size=1, max_size=9), min_size=2, max_size=4))
def test_batches_and_trees_give_the_greedy_output_of_transformers(with_random_drafter, prompts):
    stock, model, drafter = with_random_drafter
    prompts = [*prompts, [5] * 9]
    expected = [
        stock.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=24)[
            0, ids.shape[1] :
        ].tolist()
        for ids in (torch.tensor([prompt]) for prompt in prompts)
    ]
    # So wide a tree holds the target's choice often, though the drafter is random.
    tree = {"drafter": drafter / "eagle3", "branches": 20, "depth": 2, "tree_size": 300}
    for name, options in {
        "autoregressive": {},
        "dflash": {"drafter": drafter},
        "eagle3": tree,
    }.items():
        outs = batch(model, prompts, name, gen_length=24, **options)
        assert [out.token_ids for out in outs] == expected


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.7, "top_k": 6}])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("autoregressive", {}),
        ("dflash", {"drafter": DRAFTER}),
        ("dflash", {"drafter": DATA / "dflash" / "drafter_sliding", "block_size": 16}),
        ("eagle3", {"drafter": EAGLE3, "branches": 1, "depth": 4}),
        ("eagle3", {"drafter": EAGLE3, "branches": 3, "depth": 3, "tree_size": 12}),
    ],
)
def test_each_row_of_a_batch_decodes_as_it_would_alone(qwen3, name, options, sampling):
    draws = torch.Generator().manual_seed(0)
    prompts = [torch.randint(30, (1 + n % 11,), generator=draws).tolist() for n in range(32)]
    options = options | sampling | {"gen_length": 18, "stop_token_ids": [7]}
    together = batch(qwen3, prompts, name, list(range(32)), **options)
    assert len({len(out.token_ids) for out in together}) > 4
    for seed, out in list(enumerate(together))[::3]:
        alone = runners.generate(qwen3, prompts[seed], name, seed=seed, **options)
        assert (out.token_ids, out.acceptance_lengths) == (
            alone.token_ids,
            alone.acceptance_lengths,
        )
        assert out.passes == alone.passes
        assert out.draft_seconds + out.verify_seconds < out.seconds


def test_a_model_that_makes_its_own_mask_takes_only_one_chain(tmp_path):
    stock, model, drafter = random_pair(tmp_path, "bloom")
    expected = stock.generate(torch.tensor([CAUSAL_PROMPT]), max_new_tokens=9)[0, 2:].tolist()
    assert dflash(model, drafter=drafter, gen_length=9).token_ids == expected
    with pytest.raises(runners.InputError, match=r"workers\.batch_size must be 1"):
        batch(model, [CAUSAL_PROMPT, [3]], "autoregressive")
    with pytest.raises(runners.InputError, match="branches must be 1"):
        runners.generate(model, CAUSAL_PROMPT, "eagle3", drafter=drafter / "eagle3")


def fit_to_the_target(folder, name, draws=400, temperature=2.0):
    """The p-value of the counts of all 27 answers of three tokens, from a vocabulary of three."""
    stock, model, drafter = random_pair(folder, "llama", vocab_size=3, num_hidden_layers=1)
    options = {"gen_length": 3, "temperature": temperature, "stop_token_ids": []}
    tree = {"drafter": drafter / "eagle3", "branches": 2, "depth": 1, "tree_size": 5}
    options |= tree if name == "eagle3" else {"drafter": drafter}
    outs = batch(model, [[1]] * draws, name, list(range(draws)), **options)
    assert sum(out.acceptance_lengths == [2] for out in outs) > draws / 10
    answers = torch.cartesian_prod(*[torch.arange(3)] * 3)
    logits = stock(torch.nn.functional.pad(answers[:, :2], (1, 0), value=1)).logits.detach()
    chances = (logits.double() / temperature).softmax(-1).gather(2, answers[..., None])
    counts = Counter(tuple(out.token_ids) for out in outs)
    seen = torch.tensor([counts[tuple(answer)] for answer in answers.tolist()])
    due = draws * chances.prod(1)[:, 0]
    rare = due < 5  # the test needs these pooled
    seen, due = ([*row[~rare].tolist(), row[rare].sum().item()] for row in (seen, due))
    assert len(due) > 10
    return chisquare(seen, due).pvalue


@pytest.mark.parametrize("name", ["dflash", "eagle3"])
def test_sampling_has_the_targets_distribution(tmp_path, name):
    assert fit_to_the_target(tmp_path, name) > 0.01


@pytest.mark.parametrize("name", ["dflash", "eagle3"])
def test_that_test_fails_when_a_draft_is_always_accepted(tmp_path, monkeypatch, name):
    def first_children(tokens, parents, chosen):
        return real([0] * len(tokens), parents, [0] * len(tokens))

    real = loop.accepted
    monkeypatch.setattr(loop, "accepted", first_children)
    assert fit_to_the_target(tmp_path, name) < 1e-4


@pytest.mark.parametrize("narrow", [{}, {"top_k": 3}, {"top_p": 0.8}])
def test_a_seed_gives_the_same_text_with_any_block_size(qwen3, narrow):
    options = {"temperature": 1.0, "gen_length": 24, "stop_token_ids": [], **narrow}
    plain = runners.generate(qwen3, CAUSAL_PROMPT, "autoregressive", seed=1, **options).token_ids
    for size in (3, 8):
        assert dflash(qwen3, seed=1, block_size=size, **options).token_ids == plain
    assert (
        runners.generate(
            qwen3, CAUSAL_PROMPT, "eagle3", seed=1, drafter=EAGLE3, **options
        ).token_ids
        == plain
    )
    assert dflash(qwen3, seed=2, **options).token_ids != plain


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 0.001}])
def test_the_filters_narrow_the_draw_to_the_best_token(qwen3, narrow):
    drawn = dflash(qwen3, temperature=3.0, gen_length=12, **narrow)
    assert drawn.token_ids == dflash(qwen3, gen_length=12).token_ids


def test_nothing_after_a_stop_token_is_counted(qwen3):
    out = dflash(qwen3, stop_token_ids=[10], block_size=4)
    assert (out.token_ids, out.tokens) == ([11, 6, 9, 25, 10], 4)
    assert out.acceptance_lengths == [1, 1, 2]  # the last would have been 4
    assert min(out.draft_seconds, out.verify_seconds) > 0
    assert out.draft_seconds + out.verify_seconds < out.seconds


def test_a_stop_string_ends_the_decode_inside_a_block(builtin_causal):
    prompt, stops = builtin_causal.info.encode(CHAIN.question), ["5\nc = b *"]
    drafted, plain = (
        decode_batch(
            builtin_causal, [prompt], SAMPLERS[name], SAMPLERS[name].settings(**given), [0], stops
        )[0]
        for name, given in {"dflash": {"drafter": "builtin"}, "autoregressive": {}}.items()
    )
    assert drafted.text == plain.text == "b = a + 8 = 5"
    assert drafted.token_ids == plain.token_ids
    assert builtin_causal.info.tokenizer.decode(plain.token_ids) == "b = a + 8 = 55\nc = b * 3"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("drafter", ["dflash/drafter_sliding", "eagle3/drafter"])
def test_every_tensor_is_made_on_the_models_device(dtype, drafter):
    model = runners.load_model(TARGET, device="cpu", dtype=dtype)
    options = {"drafter": DATA / drafter, "gen_length": 16, "name": drafter.split("/")[0]}
    options |= {"temperature": 0.5, "top_k": 5, "top_p": 0.9, "prompts": [CAUSAL_PROMPT, [3]]}
    with torch.device("meta"):
        outs = batch(model, **options)
    assert [out.token_ids for out in outs] == [out.token_ids for out in batch(model, **options)]


def test_settings_that_decode_alike_are_stored_as_one():
    def stored_under(**options):
        return SAMPLERS["dflash"].settings.parse({"drafter": DRAFTER} | options).canonical()

    assert stored_under() == stored_under(block_size=8, top_k=5) != stored_under(block_size=4)
    assert stored_under(temperature=1) != stored_under(temperature=1, top_k=5)


def test_config_keys_that_the_reference_files_leave_out(tmp_path):
    sliding = DATA / "dflash" / "drafter_sliding"
    changes = {"dflash_config": {"mask_token_id": 31}, "is_causal": False, "num_target_layers": 36}
    shape = read_shape(edited(tmp_path, sliding, **changes))
    assert (shape.block_size, shape.feature_layers) == (16, (1, 17, 33))
    assert shape.spans == (AttentionSpan(window=12), AttentionSpan(window=12), AttentionSpan())
    mask = AttentionSpan(window=2).mask(torch.tensor([[2, 3]]), torch.ones(1, 1, 4).bool())
    assert mask[0, 0].int().tolist() == [[0, 1, 1, 1], [0, 0, 1, 1]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architectures": ["DFlash2DraftModel"]}, "DFlash2DraftModel"),
        ({"rope_scaling": {"rope_type": "yarn"}}, "sets rope_scaling"),
        ({"dflash_config": {"mask_token_id": 31, "output_multiplier": 2}}, "output_multiplier"),
        ({"dflash_config": {}}, "mask_token_id: Field required"),
        ({"dflash_config": {"mask_token_id": 1, "target_layer_ids": [8]}}, "do not fit a target"),
        ({"hidden_size": "wide"}, "hidden_size: Input should be a valid integer"),
        ({"num_target_layers": 36}, "is for a model with 36 layers"),
        ({"intermediate_size": 48}, r"down_proj.weight in .* has shape \[32, 64\]"),
        ({"layer_types": ["sliding_attention"] * 3}, "no sliding_window"),
    ],
)
def test_a_bad_drafter_is_refused_by_its_fault(qwen3, tmp_path, changes, message):
    with pytest.raises(runners.InputError, match=message):
        dflash(qwen3, drafter=edited(tmp_path, DRAFTER, **changes))


def test_damaged_weights_are_refused(qwen3, tmp_path):
    weights = edited(tmp_path, DRAFTER) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(runners.InputError, match="damaged or incomplete"):
        dflash(qwen3, drafter=tmp_path)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "mamba"}, "cannot be rolled back"),
        ({"model_type": "lfm2", "layer_types": ["conv", "full_attention"]}, "rolled back"),
        ({"model_type": "qwen3", "architectures": ["DFlashDraftModel"]}, "it is a drafter"),
        ({"model_type": "qwen3", "architectures": ["Qwen3Model"]}, "saved as Qwen3Model"),
    ],
)
def test_a_target_that_cannot_be_run_is_refused(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps(SIZES | config))
    with pytest.raises(runners.InputError, match=message):
        inspect_model(tmp_path)


def test_a_sampler_is_refused_on_the_wrong_kind_of_model(qwen3, llada):
    with pytest.raises(runners.InputError, match="needs a causal model"):
        dflash(llada)
    with pytest.raises(runners.InputError, match="is causal"):
        runners.generate(qwen3, CAUSAL_PROMPT, "llada")


def test_a_causal_model_has_its_own_ends_and_opening(tmp_path, builtin_causal):
    edited(tmp_path, builtin_causal.info.checkpoint.folder)
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [7, 296]}')
    words = json.loads((tmp_path / "tokenizer.json").read_text())
    start = {"id": "<|startoftext|>", "ids": [295], "tokens": ["<|startoftext|>"]}
    text = [{"SpecialToken": {"id": start["id"], "type_id": 0}}]
    text += [{"Sequence": {"id": "A", "type_id": 0}}]
    words["post_processor"] = {"type": "TemplateProcessing", "single": text, "pair": text}
    words["post_processor"]["special_tokens"] = {start["id"]: start}
    (tmp_path / "tokenizer.json").write_text(json.dumps(words))
    info = inspect_model(tmp_path)
    assert info.end_ids == {7, 296}
    assert [info.encode("a", chat).count(295) for chat in (False, True)] == [1, 1]
