"""Checkpoints as people have them: fine-tunes, adapters, and configs of other generations."""

import json
import shutil
from contextlib import ExitStack

import pytest
import torch
from safetensors.torch import load_file, save_file

import runners
from runners import InputError
from runners.models.artifacts import pack_model, unpack_model
from runners.models.checkpoint import Checkpoint
from runners.models.drafters.dflash_files import read_shape
from runners.models.loading import inspect_model, load_weights
from search.space.load import load_space
from search.space.preparing import prepare_sweep
from tests.support import DATA, ROOT

CASES = DATA / "checkpoints"
BASE_CONFIG = ROOT.parent / "shared" / "reference" / "llada_base_config"


def over(base, folder, *cases):
    for source in (DATA / base, *(CASES / case for case in cases)):
        shutil.copytree(source, folder, dirs_exist_ok=True)
    return folder


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    "changes", [{}, {"eos_token_id": [155, 151]}, {"eos_token_id": None, "mask_token_id": None}]
)
def test_end_ids_are_the_union_of_all_that_name_one(tmp_path, changes):
    edit(over("llada", tmp_path, "end_ids") / "config.json", **changes)
    model = runners.load_model(tmp_path, "cpu")
    assert (model.info.end_ids, model.info.mask_id) == ({151, 155}, 152)
    assert runners.generate(model, [43, 6, 7], "llada", gen_length=8).tokens == 1


@pytest.mark.parametrize("family", ["llada", "dream"])
@pytest.mark.parametrize("key", ["rope_scaling", "rope_parameters"])
def test_rope_is_read_in_both_spellings_and_scaling_is_refused(tmp_path, family, key):
    config = over(family, tmp_path) / "config.json"
    edit(config, rope_theta=None, **{key: {"rope_type": "default", "rope_theta": 77.0}})
    assert inspect_model(tmp_path).shape.rope_theta == 77
    edit(config, **{key: json.loads((CASES / "rope/config.json").read_text())["rope_parameters"]})
    with pytest.raises(InputError, match=f"{key} to .*yarn"):
        inspect_model(tmp_path)


def test_a_causal_drafter_is_obeyed(tmp_path):
    layers = read_shape(over("dflash/drafter", tmp_path, "drafter")).spans
    assert [layer.causal for layer in layers] == [True] * 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dflash_config": {"use_swa": True}}, "use_swa"),
        ({"dflash_config": {"shift_label": True}}, "shift_label"),
        ({"dflash_config": {"something_new": 2}}, "something_new"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "llama3"),
        ({"speculators_config": {}, "hidden_size": None}, "speculators format"),
    ],
)
def test_no_key_that_changes_a_drafter_is_passed_over(tmp_path, changes, message):
    edit(over("dflash/drafter", tmp_path) / "config.json", **changes)
    with pytest.raises(InputError, match=message):
        read_shape(tmp_path)


def weights_of(model):
    return dict(model.info.architecture.tensors(model.network))


@pytest.mark.parametrize("alone", [True, False])
def test_an_adapter_is_merged_and_is_part_of_the_identity(tmp_path, monkeypatch, llada, alone):
    monkeypatch.chdir(tmp_path)
    over("llada", tmp_path / "lab" / "tiny-llada")
    folder = over("checkpoints/adapter" if alone else "llada", tmp_path / "tuned", "adapter")
    checkpoint = Checkpoint.find(folder)
    identity, expected = checkpoint.identity(), weights_of(llada)
    assert identity != llada.info.checkpoint.identity()
    adapter = load_file(folder / "adapter_model.safetensors")
    for layer in (0, 1):
        name = f"model.transformer.blocks.{layer}.q_proj"
        a, b = (adapter[f"base_model.model.{name}.lora_{f}.weight"] for f in "AB")
        expected[f"{name}.weight"] = expected[f"{name}.weight"] + 4 / 2 * b @ a
    torch.testing.assert_close(weights_of(runners.load_model(folder, "cpu")), expected)

    artifacts = pack_model(checkpoint, identity)
    save_file({name: w * 2 for name, w in adapter.items()}, folder / "adapter_model.safetensors")
    assert Checkpoint.find(folder).identity() != identity
    shutil.rmtree(tmp_path / "lab")  # as on a node that has neither
    with ExitStack() as stack:
        info = inspect_model(unpack_model(artifacts, stack))
        sent = load_weights(info, torch.device("cpu"), torch.float32)
    torch.testing.assert_close(weights_of(sent), expected)


def test_an_adapter_is_merged_into_a_causal_model(tmp_path, qwen3):
    name, a, b = "model.layers.1.mlp.up_proj", torch.randn(4, 32), torch.randn(64, 4)
    before = qwen3.network.body.layers[1].gate_up.weight.chunk(2)[1]
    b = b[: len(before)]
    factors = {
        f"base_model.model.{name}.lora_{f}.weight": w for f, w in zip("AB", (a, b), strict=True)
    }
    save_file(factors, tmp_path / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "lora_alpha": 1, "use_rslora": True}
    config |= {
        "alpha_pattern": {"up_proj": 6},
        "base_model_name_or_path": str(DATA / "dflash/target"),
    }
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    after = runners.load_model(tmp_path, "cpu").network.body.layers[1].gate_up.weight.chunk(2)[1]
    torch.testing.assert_close(after, before + 6 / 4**0.5 * b @ a)


@pytest.mark.parametrize(
    ("base", "changes", "message"),
    [
        ("llada", {"use_dora": True}, "use_dora"),
        ("llada", {"peft_type": "IA3"}, "peft_type"),
        ("llada", {"init_lora_weights": "pissa"}, "init_lora_weights"),
        ("dream", {}, "which the model lacks"),
        ("checkpoints/adapter", {"base_model_name_or_path": "/absent"}, "is an adapter"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_refused(tmp_path, base, changes, message):
    edit(over(base, tmp_path, "adapter") / "adapter_config.json", **changes)
    with pytest.raises(InputError, match=message):
        runners.load_model(tmp_path, "cpu")


def workload(folder, *overrides):
    space = load_space("fast_dllm", [f"model={folder}", "search.confirm=0", *overrides])
    return prepare_sweep(space, None)


@pytest.mark.skipif(not BASE_CONFIG.is_dir(), reason="LLaDA-8B-Base's files are not in ../shared")
def test_llada_base_gets_no_chat_prompt(tmp_path):
    over("llada", tmp_path)
    config = json.loads((BASE_CONFIG / "tokenizer_config.json").read_text())
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps(config | {"added_tokens_decoder": {}})
    )
    vocabulary = (tmp_path / "tokenizer.json").read_text()
    for marker in ("start_header_id", "end_header_id", "eot_id"):
        assert marker not in str(config["added_tokens_decoder"])
        vocabulary = vocabulary.replace(marker, f"reserved_{marker}")
    (tmp_path / "tokenizer.json").write_text(vocabulary)
    setup = workload(tmp_path).setup
    assert setup["task"]["chat"] is False


@pytest.mark.parametrize(("family", "bos"), [("llada", 150), ("dream", 154)])
@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize("option", ["null", "false", "true"])
def test_the_tokenizers_bos_flag_is_obeyed_unless_overridden(tmp_path, family, bos, flag, option):
    edit(over(family, tmp_path) / "tokenizer_config.json", add_bos_token=flag)
    found = workload(tmp_path, "task.chat=false", f"task.add_bos_token={option}")
    expected = flag if option == "null" else option == "true"
    ids = found.problems["search"][0].token_ids
    assert (ids[0] == bos, ids.count(bos)) == (expected, expected)
    assert bool(found.setup["task"]["add_bos_token"]) == expected


def test_a_chat_prompt_never_gets_a_second_bos(llada):
    assert llada.info.encode("a", add_bos_token=True) == llada.info.encode("a")


@pytest.mark.parametrize("folder", ["sdar", "dflash/target"])
def test_a_model_loaded_in_inference_mode_has_ordinary_weights(folder):
    with torch.inference_mode():
        model = runners.load_model(DATA / folder, device="cpu")
    assert {weight.is_inference() for weight in model.network.parameters()} == {False}
