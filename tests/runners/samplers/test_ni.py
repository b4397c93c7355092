"""What the reference cases leave out: temperature, caches, indicator files and the oracles."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import runners
from runners import InputError
from runners.generation import decode_batch
from runners.models import trained
from runners.models.indicator.files import BUILTIN_INDICATOR, read_indicator
from runners.models.indicator.network import Indicator, Sizes
from runners.models.loading import inspect_model
from runners.samplers import SAMPLERS
from tests.runners.samplers.support import PROMPT, favouring, prompts, recording
from tests.support import DATA

RELEASED = DATA / "ni" / "indicator.pth"


def ni(model, indicator=RELEASED, **options):
    return runners.generate(model, PROMPT, "ni", indicator=indicator, gen_length=16, **options)


@given(
    st.lists(prompts, min_size=1, max_size=2),
    st.sampled_from([(2, 8), (4, 2), (8, 8), (8, 3)]),
    st.sampled_from([None, 0.5, 0.9]),
    st.sampled_from([0, 0.8]),
    st.booleans(),
)
def test_the_trajectory_oracle_reproduces_its_reference_run(
    llada, dream, batch, schedule, threshold, temperature, shifted
):
    def run(name, **own):
        states, sampler = [], SAMPLERS[name]
        options = {"gen_length": 8, "threshold": threshold, "temperature": temperature}
        settings = sampler.settings(block_size=schedule[0], steps=schedule[1], **options, **own)
        model, seeds = dream if shifted else llada, range(len(batch))

        def observe(canvas, *_):
            states.append(canvas.answer[0].tolist())

        outs = decode_batch(model, batch, sampler, settings, seeds, observer=observe)
        return outs, {*map(tuple, states), tuple(outs[0].token_ids)}

    (references, reference_states), (outs, states) = (
        run("ni", indicator_threshold=None),
        run("oracle"),
    )
    assert states <= reference_states
    for out, reference in zip(outs, references, strict=True):
        assert out.token_ids == reference.token_ids
        assert out.forward_passes <= reference.forward_passes


@pytest.mark.parametrize("cache", ["none", "prefix", "dual"])
def test_an_indicator_that_commits_nothing_leaves_fast_dllm(llada, cache):
    options = {"block_size": 4, "threshold": 0.7, "cache": cache}
    plain = runners.generate(llada, PROMPT, "fast_dllm", gen_length=16, **options)
    out = ni(llada, indicator_threshold=1, **options)
    assert out.token_ids == plain.token_ids
    assert (out.forward_passes, out.global_passes) == (plain.forward_passes, plain.global_passes)


def test_the_indicator_also_commits_in_cached_passes(llada):
    model, fed = recording(llada)
    ni(model, block_size=16, threshold=None, indicator_threshold=0.8, cache="dual")
    masks = [int((tokens == llada.info.mask_id).sum()) for tokens in fed if tokens.shape[1] == 16]
    assert len(masks) == len(fed) - 1
    assert masks[0] > len(masks)  # so one of them committed more than its quota


def test_on_a_shifted_model_no_cached_pass_fills_a_blocks_first_position(dream):
    model, fed = recording(dream)
    ni(model, block_size=4, threshold=None, indicator_threshold=1, cache="dual")
    firsts = [int(tokens[0, 0]) for tokens in fed if tokens.shape[1] == 4]
    assert firsts
    assert dream.info.mask_id not in firsts


def test_at_a_temperature_the_indicator_commits_the_likeliest_token(llada):
    greedy = runners.generate(llada, PROMPT, "llada", gen_length=16, steps=1)
    assert ni(llada, temperature=5, indicator_threshold=0).token_ids == greedy.token_ids
    assert ni(llada, temperature=5, indicator_threshold=1, steps=1).token_ids != greedy.token_ids


def test_a_sampled_candidate_replaces_only_the_first_features():
    indicator, embedding = Indicator(Sizes(2, 1, 1, 1, 3, 3)), torch.arange(4.0)[:, None]
    logits = torch.tensor([[0.1, 0.4, 0.2, 0.3]]).log()
    features = indicator.features(embedding, torch.zeros(1, 1), logits, torch.tensor([0]))
    assert (features.candidate.tolist(), features.runners_up.tolist()) == ([[0]], [[3, 2]])
    torch.testing.assert_close(features.probabilities, torch.tensor([[0.1, 0.3, 0.2]]))


def test_early_stop_skips_filled_blocks_and_those_after_the_answer(llada):
    everything = {"block_size": 4, "indicator_threshold": 0}
    assert ni(llada, **everything).forward_passes == 4
    assert ni(llada, **everything, early_stop=True).forward_passes == 1
    model = favouring(llada, llada.info.eos_id, 100)
    assert ni(model, block_size=4, indicator_threshold=1, early_stop=True).forward_passes == 1


def test_the_released_sizes_give_the_released_parameter_count():
    with torch.device("meta"):
        tensors = Indicator(Sizes(768, 5, 4096, 4096, 100, 4)).state_dict().values()
    assert (len(tensors), sum(tensor.numel() for tensor in tensors)) == (44, 84_272_642)


def test_an_indicator_loads_from_a_folder_a_hub_cache_and_safetensors(llada, tmp_path, monkeypatch):
    commit, repository = "0" * 40, tmp_path / "models--someone--indicators"
    (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    shutil.copy(RELEASED, snapshot / "mine.pth")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    save_file(torch.load(RELEASED), tmp_path / "bare.safetensors")
    expected = ni(llada).token_ids
    for source in (snapshot, tmp_path / "bare.safetensors", "someone/indicators/mine.pth"):
        assert ni(llada, source).token_ids == expected
    trained._download.cache_clear()


def test_another_models_indicator_is_refused_before_the_model_is_loaded():
    with pytest.raises(InputError, match=r"made for model 'builtin', not for '.*ni.model'"):
        SAMPLERS["ni"].settings().check_model(inspect_model(DATA / "ni" / "model"))


def test_a_loaded_model_is_checked_though_its_files_are_gone(tmp_path):
    model = runners.load_model(shutil.copytree(DATA / "ni" / "model", tmp_path / "gone"), "cpu")
    shutil.rmtree(tmp_path / "gone")
    with pytest.raises(InputError, match="their weights differ"):
        runners.generate(model, [1, 2], "ni")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_copy_of_its_model_is_accepted_in_any_dtype(builtin, tmp_path, dtype):
    copy = shutil.copytree(builtin.info.checkpoint.folder, tmp_path / "copy")
    assert len(ni(runners.load_model(copy, "cpu", dtype), "builtin").token_ids) == 16


def test_the_shipped_indicator_is_small_and_saves_passes(builtin):
    assert BUILTIN_INDICATOR.stat().st_size <= 3 * 10**6
    assert read_indicator(BUILTIN_INDICATOR).origin.format_version == 1
    task = runners.tasks.TASKS["arithmetic"](problems=8)
    for example in task.load().test:
        options = {"gen_length": 64, "block_size": 64, "threshold": None}
        out = runners.generate(builtin, example.prompt, "ni", **options)
        assert task.score(out.text, example.reference)
        assert out.forward_passes <= 16  # of 64 without it


def altered(**changes):
    tensors = torch.load(RELEASED) | {name.replace("__", "."): t for name, t in changes.items()}
    return {name: tensor for name, tensor in tensors.items() if tensor is not None}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "damaged"),
        (RELEASED.read_bytes()[:5000], "damaged"),
        (BUILTIN_INDICATOR.read_bytes()[:-9], "damaged"),
        ({"weights": Path("an object")}, "more than weights"),
        ({"state_dict": altered()}, "not a bare state dict"),
        (load_file(DATA / "ni" / "model" / "model.safetensors"), "not an indicator"),
        (altered(pos_emb__weight=torch.zeros(4, 4)), "pos_emb.weight, which the released"),
        (altered(logits_proj__bias=None), r"logits_proj.bias of shape \[24\]"),
        (altered(logits_proj__bias=torch.full([24], torch.nan)), "not finite"),
        (altered(hidden_states_proj__weight=torch.zeros(24, 4096)), "size 4096, not 64"),
        (altered(logits_proj__weight=torch.zeros(24, 500)), "likeliest 500 tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(llada, tmp_path, content, message):
    path = tmp_path / "bad.pth"
    path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    with pytest.raises(InputError, match=message) as refusal:
        ni(llada, path)
    assert "bad.pth" in str(refusal.value)


@pytest.mark.parametrize(
    ("description", "message"), [({"format_version": 2}, "Upgrade"), ([], "damaged description")]
)
def test_a_description_that_cannot_be_read_is_refused(tmp_path, description, message):
    path = tmp_path / "later.safetensors"
    save_file(torch.load(RELEASED), path, {"dllm_search_indicator": json.dumps(description)})
    with pytest.raises(InputError, match=message):
        read_indicator(path)
