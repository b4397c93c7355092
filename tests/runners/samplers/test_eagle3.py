"""EAGLE-3's settings and files."""

import pytest
import torch
from safetensors.torch import load_file, save_file

import runners
from runners.models.loading import inspect_model
from runners.samplers import SAMPLERS
from tests.runners.samplers.support import CAUSAL_PROMPT, DRAFTER, EAGLE3, edited

PICKLED = EAGLE3.with_name("drafter_bin")


def eagle3(model, drafter=EAGLE3, **options):
    return runners.generate(
        model, CAUSAL_PROMPT, "eagle3", drafter=drafter, gen_length=16, **options
    )


def stored_under(drafter=EAGLE3, **options):
    return SAMPLERS["eagle3"].settings.parse({"drafter": drafter} | options).canonical()


def with_tensors(folder, config=None, **changes):
    path = edited(folder, EAGLE3, **config or {}) / "model.safetensors"
    tensors = load_file(EAGLE3 / path.name) | changes
    save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, path)
    return folder


def test_the_default_tree_is_all_that_is_drafted_up_to_the_authors_size():
    assert stored_under() == stored_under(tree_size=60)
    assert stored_under(branches=1, depth=3) == stored_under(branches=1, depth=3, tree_size=5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"branches": 1, "depth": 3, "tree_size": 6}, "give at most 5"),
        ({"branches": 25}, "can draft only 24 tokens"),
        ({"drafter": DRAFTER}, "a drafter for the sampler dflash"),
        ({"drafter": "builtin"}, "is for a model with width 64"),
    ],
)
def test_bad_settings_name_the_cause(qwen3, options, message):
    with pytest.raises(runners.InputError, match=message):
        eagle3(qwen3, **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fc_norm": True}, "sets fc_norm"),
        ({"norm_output": False}, "sets norm_output"),
        ({"norm_before_fc": True}, "sets norm_before_fc"),
        ({"target_hidden_size": 64}, "sets target_hidden_size"),
        ({"norm_output": "1"}, 'sets norm_output to "1", and only true is implemented'),
        ({"rope_scaling": {"rope_type": "llama3"}}, "sets rope_scaling"),
        ({"speculators_model_type": "eagle3"}, "speculators format"),
        ({"draft_vocab_size": 20}, r"has shape \[24"),
        ({"eagle_config": {"eagle_aux_hidden_state_layer_ids": [1, 2]}}, "at least 3 items"),
        ({"eagle_config": {"eagle_aux_hidden_state_layer_ids": [1, 2, 8]}}, "reads layers"),
    ],
)
def test_a_bad_config_is_refused_by_its_fault(qwen3, tmp_path, changes, message):
    with pytest.raises(runners.InputError, match=message):
        eagle3(qwen3, edited(tmp_path, EAGLE3, **changes))


def test_a_drafter_is_refused_as_a_model_and_by_the_other_sampler(qwen3):
    with pytest.raises(runners.InputError, match="it is a drafter"):
        inspect_model(EAGLE3)
    with pytest.raises(runners.InputError, match="a drafter for the sampler eagle3"):
        runners.generate(qwen3, CAUSAL_PROMPT, "dflash", drafter=EAGLE3)


def test_named_layers_and_an_embedding_in_the_file_win(qwen3, tmp_path):
    def lengths(name, layers=(1, 3, 4), **tensors):
        config = {"eagle_config": {"eagle_aux_hidden_state_layer_ids": layers}}
        folder = with_tensors(tmp_path / name, config, **tensors)
        return eagle3(qwen3, folder, branches=1).acceptance_lengths

    usual, table = eagle3(qwen3, branches=1).acceptance_lengths, qwen3.network.embed.weight.data
    assert lengths("same", **{"embed_tokens.weight": table}) == usual
    assert lengths("table", **{"embed_tokens.weight": table.flip(0)}) != usual
    assert lengths("layers", (7, -1, 0)) != usual


def test_a_whole_vocabulary_needs_no_maps_and_a_part_needs_them_to_agree(qwen3, tmp_path):
    tensors = load_file(EAGLE3 / "model.safetensors")
    head = torch.zeros(32, 32, dtype=torch.float16)
    head[tensors["t2d"]] = tensors["lm_head.weight"]
    changes = {"lm_head.weight": head, "d2t": None, "t2d": None}
    whole = with_tensors(tmp_path / "whole", {"draft_vocab_size": 32}, **changes)
    assert max(eagle3(qwen3, whole).acceptance_lengths) > 2
    with pytest.raises(runners.InputError, match=r"d2t and t2d .* disagree"):
        eagle3(qwen3, with_tensors(tmp_path / "ids", d2t=tensors["t2d"].nonzero()[:, 0]))


def test_pickled_weights_name_the_setting_and_run_no_code(qwen3, tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    path = edited(tmp_path, PICKLED) / "pytorch_model.bin"
    before = stored_under(tmp_path)
    torch.save({"fc.weight": Touch()}, path)
    assert stored_under(tmp_path) != before
    with pytest.raises(runners.InputError, match="weights only"):
        eagle3(qwen3, tmp_path)
    assert not (tmp_path / "ran").exists()
