"""Loading SDAR, LLaDA2 and DiffusionGemma, and refusing what only looks like them."""

import pytest
import torch

import runners
from runners import InputError
from runners.models import loading
from runners.models.hf.pretrained import load_pretrained
from runners.models.loading import inspect_model
from runners.models.transformer import empty_network
from search.bench import shapes
from tests.runners.models.support import FLASH, MINI, configured

# The test checkpoints have the published configs, but for these keys.
SDAR_4B = {
    "hidden_size": 2560,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "intermediate_size": 9728,
    "vocab_size": 151936,
}


@pytest.mark.parametrize(
    ("family", "sizes", "count", "parameters"),
    [
        ("sdar", SDAR_4B, 399, 8_822_848_512 // 2),
        ("llada2", MINI, 14_813, pytest.approx(16e9, rel=0.02)),
        ("llada2", FLASH, 24_161, pytest.approx(103e9, rel=0.01)),
    ],
)
def test_a_real_config_implies_the_published_tensors(tmp_path, family, sizes, count, parameters):
    info = inspect_model(configured(tmp_path, family, sizes))
    network = empty_network(info.shape, torch.device("meta"), torch.bfloat16)
    tensors = dict(info.architecture.tensors(network))
    assert len(tensors) == count
    assert (info.shape in (shapes.SDAR_4B, shapes.LLADA2_MINI)) == (sizes is not FLASH)
    assert sum(tensor.numel() for tensor in tensors.values()) == info.shape.parameters == parameters
    assert all((t.dtype == torch.float32) == ("expert_bias" in n) for n, t in tensors.items())


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        *(
            ("llada2", {key: 0}, f"{key}, so it is LLaDA2.2")
            for key in ("expert_capacity", "delete_token_id", "split_token_id")
        ),
        ("llada2", {"use_qk_norm": False}, "use_qk_norm"),
        ("llada2", {"use_qkv_bias": True}, "use_qkv_bias"),
        ("llada2", {"rope_scaling": {"type": "yarn", "factor": 4}}, "rope_scaling"),
        ("llada2", {"n_group": 3}, "equal groups"),
        ("llada2", {"num_experts_per_tok": 9}, "only 1 to 8"),
        ("llada2", {"topk_group": None}, "no number for topk_group"),
        ("sdar", {"model_type": "sdar_moe"}, "sdar_moe"),
        ("sdar", {"num_experts": 128}, "mixture of experts"),
        ("sdar", {"attention_bias": True}, "attention_bias"),
        ("sdar", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("diffusion_gemma", {"quantization_config": {"bits": 4}}, "quantization_config"),
    ],
)
def test_what_would_be_wrong_is_refused(tmp_path, family, changes, message):
    with pytest.raises(InputError, match=message):
        inspect_model(configured(tmp_path, family, changes))


def test_a_config_that_transformers_5_saved_gives_the_same_shape(tmp_path, llada2):
    rope = {"rope_type": "default", "rope_theta": 600000, "partial_rotary_factor": 0.5}
    changes = {"rope_parameters": rope, "rope_theta": None, "partial_rotary_factor": None}
    assert inspect_model(configured(tmp_path, "llada2", changes)).shape == llada2.info.shape


def test_a_model_too_large_is_refused_before_its_weights_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "total_memory", lambda device: 80 * 2**30)
    with pytest.raises(InputError, match=r"102,\d+.* take 192 GiB in bfloat16, and .* has 80 GiB"):
        runners.load_model(configured(tmp_path, "llada2", FLASH), "cpu", "bfloat16")


def test_diffusion_gemma_loads_alike_as_it_would_for_a_gpu(diffusion_gemma):
    ours, checkpoint = diffusion_gemma.network.model, diffusion_gemma.info.checkpoint
    mapped = load_pretrained(type(ours), "", checkpoint, torch.device("cpu"), torch.float32)
    torch.testing.assert_close(ours.state_dict(), mapped.state_dict(), rtol=0, atol=0)
    assert ours.num_parameters() == diffusion_gemma.info.shape.parameters  # so they are still tied


def test_the_trained_block_comes_from_the_name_or_the_config(tmp_path, llada2):
    assert inspect_model(configured(tmp_path / "SDAR-b16", "sdar", {})).trained_block == 16
    assert inspect_model(configured(tmp_path, "sdar", {"block_size": 8})).trained_block == 8
    assert llada2.info.trained_block == 32


@pytest.mark.parametrize(
    ("family", "chat", "mask", "ends"),
    [
        ("sdar", "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n", 156, {151, 153}),
        (
            "llada2",
            "<role>SYSTEM</role>detailed thinking off<|role_end|>"
            "<role>HUMAN</role>hi<|role_end|><role>ASSISTANT</role>",
            152,
            {151, 153},
        ),
        ("diffusion_gemma", "<bos><|turn>user\nhi<turn|>\n<|turn>model\n", -1, {1, 6}),
    ],
)
def test_prompts_and_special_tokens(family, chat, mask, ends, request):
    info = request.getfixturevalue(family).info
    assert info.tokenizer.backend.decode(info.encode("hi")) == chat
    assert (info.mask_id, info.end_ids) == (mask, ends)


@pytest.mark.parametrize("has_kernel", [True, False])
@torch.inference_mode()
def test_grouped_experts_equal_a_loop_over_tokens(llada2, has_kernel, monkeypatch):
    monkeypatch.setattr("runners.models.experts.has_grouped_kernel", lambda *_: has_kernel)
    layer = llada2.network.layers[1]
    tokens = torch.randn(3, 64, generator=torch.Generator().manual_seed(0))

    def mlp(x, gate_up, down):
        gate, up = (gate_up @ x).chunk(2)
        return down @ (torch.nn.functional.silu(gate) * up)

    rows = zip(tokens, layer.mlp(tokens[None])[0], *layer.route(tokens), strict=True)
    for x, output, chosen, weights in rows:
        routed = torch.stack(
            [mlp(x, layer.experts_gate_up[e], layer.experts_down[e]) for e in chosen]
        )
        shared = mlp(x, layer.gate_up.weight, layer.down.weight)
        assert torch.allclose(output, weights @ routed + shared, atol=1e-4)
