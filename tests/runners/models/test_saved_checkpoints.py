"""Checkpoints and drafters as other programs leave them."""

import json
import shutil

import pytest
from safetensors.torch import load_file, save_file

import runners
from runners import InputError
from runners.models.drafters.eagle3_files import read_eagle3_shape
from tests.support import DATA

HEAD, EMBEDDING = "lm_head.weight", "model.embed_tokens.weight"


def saved(source, folder, change=dict, keeps=(), **config):
    """Copy a checkpoint with its tensors in one file. Other weights files stay if `keeps` match."""
    shutil.copytree(DATA / source, folder)
    files = sorted(folder.glob("model*.safetensors"))
    tensors = {name: tensor.clone() for file in files for name, tensor in load_file(file).items()}
    for file in folder.glob("model*"):
        if not any(map(file.match, keeps)):
            file.unlink()
    save_file(change(tensors), folder / "model.safetensors", {"format": "pt"})
    given = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(given | config))
    return folder


def tokens(folder, sampler):
    model = runners.load_model(folder, device="cpu", dtype="float32")
    return runners.generate(model, [5, 6, 7, 8], sampler, gen_length=8).token_ids


def test_an_index_whose_shards_are_gone_is_passed_over(tmp_path):
    folder = saved("llada", tmp_path / "model", keeps=["*.json"])
    assert tokens(folder, "llada") == tokens(DATA / "llada", "llada")


def test_two_sets_of_weights_are_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"two sets.*model\.safetensors, and the shards"):
        tokens(saved("llada", tmp_path / "model", keeps=["*"]), "llada")


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module.", "module._orig_mod."])
@pytest.mark.parametrize(
    ("source", "sampler"), [("llada", "llada"), ("dflash/target", "autoregressive")]
)
def test_a_wrappers_prefix_is_ignored(tmp_path, source, sampler, prefix):
    folder = saved(source, tmp_path / "model", lambda own: {prefix + n: own[n] for n in own})
    assert tokens(folder, sampler) == tokens(DATA / source, sampler)


def test_a_tied_head_may_be_stored_under_either_name_or_both(tmp_path):
    def tied(*names):
        def change(tensors):
            embedding = tensors.pop(EMBEDDING)
            del tensors[HEAD]
            return tensors | {name: embedding.clone() for name in names}

        folder = tmp_path / "+".join(names)
        return tokens(saved("sdar", folder, change, tie_word_embeddings=True), "sdar")

    assert tied(EMBEDDING) == tied(HEAD) == tied(EMBEDDING, HEAD)
    with pytest.raises(InputError, match="different values"):
        tokens(saved("sdar", tmp_path / "differ", tie_word_embeddings=True), "sdar")


EAGLE3 = "eagle3/drafter_specforge"


def test_an_eagle3_drafters_layers_are_counted_in_its_file(tmp_path):
    def renamed(tensors):
        return {name.replace("midlayer.", "layers.0."): own for name, own in tensors.items()}

    folder = saved(EAGLE3, tmp_path / "drafter", renamed, num_hidden_layers=40)
    assert read_eagle3_shape(folder) == read_eagle3_shape(DATA / EAGLE3)


def test_angelslims_feature_layers_win_over_those_for_vllm(tmp_path):
    keys = {"aux_hidden_states_layer_ids": [0, 2, 6], "eagle_aux_hidden_state_layer_ids": [1, 3, 7]}
    assert read_eagle3_shape(saved(EAGLE3, tmp_path / "d", **keys)).feature_layers == (0, 2, 6)


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({"target_layer_ids": [0, 1, 2]}, "target_layer_ids"),
        ({"layer_types": ["sliding_attention"]}, "layer_types"),
        ({"eagle_config": {"use_last_layernorm": False}}, "use_last_layernorm"),
    ],
)
def test_a_key_that_would_change_an_eagle3_drafter_is_refused(tmp_path, config, key):
    with pytest.raises(InputError, match=key):
        read_eagle3_shape(saved(EAGLE3, tmp_path / "drafter", **config))


def test_an_eagle3_drafter_of_several_layers_is_refused(tmp_path):
    def deeper(tensors):
        return tensors | {"layers.1.hidden_norm.weight": tensors["norm.weight"].clone()}

    with pytest.raises(InputError, match="several layers"):
        read_eagle3_shape(saved(EAGLE3, tmp_path / "drafter", deeper))
