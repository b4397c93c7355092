"""Loading Tiny-A2D, Fast-dLLM v2 and LLaDA-MoE, and refusing what only looks like them."""

import json
import shutil
from contextlib import ExitStack
from dataclasses import replace

import pytest
import torch
import transformers

import runners
from runners import InputError
from runners.common.model_options import ModelOptions
from runners.models.artifacts import pack_model, unpack_model
from runners.models.checkpoint import Checkpoint
from runners.models.loading import inspect_model
from runners.models.model import ModelKind
from search.bench import shapes
from tests.runners.models.support import configured
from tests.support import DATA

SIZES = "hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}


def inspect(folder, **options):
    return inspect_model(Checkpoint.find(folder, options=ModelOptions(**options)))


@pytest.mark.parametrize(
    ("family", "sizes", "others", "parameters", "shape"),
    [
        (
            "a2d",
            (1024, 28, 16, 8),
            {"head_dim": 128, "intermediate_size": 3072, "vocab_size": 151936},
            0.6e9,
            shapes.A2D_0_6B,
        ),
        (
            "fast_dllm_v2",
            (3584, 28, 28, 4),
            {"head_dim": 128, "intermediate_size": 18944, "vocab_size": 152064},
            7.6e9,
            shapes.FAST_DLLM_V2_7B,
        ),
        (
            "llada_moe",
            (2048, 16, 16, 16),
            {"expert_intermediate_size": 1024, "num_experts": 64, "vocab_size": 157184},
            7.36e9,
            None,
        ),
    ],
)
def test_a_real_config_implies_the_published_size(
    tmp_path, family, sizes, others, parameters, shape
):
    changes = dict(zip(SIZES, sizes, strict=True)) | others
    info = inspect_model(configured(tmp_path / "mdlm", family, changes))
    assert info.shape.parameters == pytest.approx(parameters, rel=0.01)
    assert shape in (None, info.shape)


@pytest.mark.parametrize(
    ("name", "attention", "kind"),
    [
        ("Qwen3-0.6B-diffusion-mdlm-v0.1", None, ModelKind.BIDIRECTIONAL),
        ("my_BD3LM", None, ModelKind.BLOCK_CAUSAL),
        ("continued-from-mdlm", "block", ModelKind.BLOCK_CAUSAL),
        ("final", "bidirectional", ModelKind.BIDIRECTIONAL),
    ],
)
def test_a2ds_attention_comes_from_the_option_or_the_name(tmp_path, name, attention, kind):
    info = inspect(configured(tmp_path / name, "a2d", {}), attention=attention)
    assert info.kind is kind
    assert info.trained_block == (32 if kind is ModelKind.BLOCK_CAUSAL else None)


@pytest.mark.parametrize("name", ["final", "mdlm-to-bd3lm", "mdlm/final"])
def test_a2ds_attention_is_asked_for_if_the_name_does_not_say(tmp_path, name):
    (tmp_path / "mdlm").mkdir()
    with pytest.raises(
        InputError, match=r"model\.attention to bidirectional for MDLM, or to block"
    ):
        inspect_model(configured(tmp_path / name, "a2d", {}))


def test_attention_from_a_name_is_part_of_the_identity_and_reaches_a_worker(tmp_path):
    mdlm, bd3lm = (
        inspect_model(shutil.copytree(DATA / "a2d", tmp_path / name)).checkpoint
        for name in ("mdlm", "bd3lm")
    )
    said = inspect(DATA / "a2d", attention="block").checkpoint
    assert mdlm.identity() != bd3lm.identity() == said.identity()
    (sent,) = pack_model(bd3lm, bd3lm.identity())
    with ExitStack() as stack:
        copy = unpack_model([replace(sent, source=str(tmp_path / "not_on_this_node"))], stack)
        assert inspect_model(copy).kind is ModelKind.BLOCK_CAUSAL


@pytest.mark.parametrize(
    ("kind", "extra", "as_version_4"),
    [("qwen2", {}, False), ("llama", {}, False), ("llama", LLAMA3, False), ("llama", LLAMA3, True)],
)
@torch.inference_mode()
def test_a2ds_other_networks_equal_transformers(tmp_path, kind, extra, as_version_4):
    config = transformers.AutoConfig.for_model(
        kind,
        **dict(zip(SIZES, (64, 2, 4, 2), strict=True)),
        intermediate_size=48,
        vocab_size=40,
        eos_token_id=1,
        mask_token_id=2,
        rope_parameters={"rope_type": "default", "rope_theta": 100.0} | extra,
    )
    torch.manual_seed(0)
    theirs = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weight in theirs.parameters():
        weight.normal_(std=0.4)
    theirs.save_pretrained(tmp_path)
    saved = json.loads((tmp_path / "config.json").read_text()) | {"model_type": f"a2d-{kind}"}
    if as_version_4:
        saved |= {"rope_parameters": None, "rope_theta": 100.0, "rope_scaling": extra}
    (tmp_path / "config.json").write_text(json.dumps(saved))
    ours = runners.load_model(tmp_path, "cpu", attention="bidirectional").network
    ids = torch.arange(40)[None]
    logits = ours.logits(ours(ids, ours.encode_positions(ids)))
    assert (logits - theirs(ids, torch.zeros(1, 1, 40, 40)).logits).abs().max() < 1e-3


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("llada_moe", "moe_layer_freq", [0, 1, 1]),
        ("llada_moe", "shared_expert_intermediate_size", 24),
        ("llada_moe", "clip_qkv", 8.0),
        ("llada_moe", "moe_router_enable_expert_bias", True),
        ("llada_moe", "qk_layernorm", False),
        ("llada_moe", "partial_rotary_factor", 0.5),
        ("a2d", "rope_scaling", LLAMA3),
        ("fast_dllm_v2", "use_sliding_window", True),
    ],
)
def test_what_would_be_wrong_is_refused(tmp_path, family, key, value):
    with pytest.raises(InputError, match=f"sets {key}"):
        inspect_model(configured(tmp_path / "mdlm", family, {key: value}))


def test_llada_moe_is_known_under_both_of_its_types(tmp_path):
    renamed = inspect_model(configured(tmp_path, "llada_moe", {"model_type": "lladamoe"}))
    assert renamed.shape == inspect_model(DATA / "llada_moe").shape
    assert renamed.expert_share == 3 / 8


@pytest.mark.parametrize(
    ("family", "chat_end", "mask", "ends"),
    [
        ("a2d", "hi<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n", 156, {153}),
        ("fast_dllm_v2", "hi<|im_end|>\n<|im_start|>assistant\n", 154, {151, 153}),
        ("llada_moe", "hi<|role_end|><role>ASSISTANT</role>", 152, {151, 153}),
    ],
)
def test_prompts_and_special_tokens(family, chat_end, mask, ends):
    info = inspect(DATA / family, attention="block" if family == "a2d" else None)
    assert info.tokenizer.backend.decode(info.encode("hi")).endswith(chat_end)
    assert (info.mask_id, info.end_ids) == (mask, ends)
