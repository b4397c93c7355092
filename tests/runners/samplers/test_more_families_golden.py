"""Tiny-A2D, Fast-dLLM v2 and LLaDA-MoE match their authors' code exactly. Never loosen these."""

from functools import cache

import pytest
import torch
from safetensors.torch import load_file

import runners
from tests.runners.samplers.support import cases, no_gpu
from tests.support import DATA

FAMILIES = ("a2d", "fast_dllm_v2", "llada_moe")
CASES = [(family, case) for family in FAMILIES for case in cases(family)]


@cache
def load(family, is_blockwise, device="cpu"):
    options = {"attention": "block" if is_blockwise else "bidirectional"} if family == "a2d" else {}
    return runners.load_model(DATA / family, device, "float32", **options)


def check(family, case, device="cpu"):
    model = load(family, case["sampler"] == "bd3lm", device)
    others = ("name", "prompt_ids", "output_ids")
    settings = {k: v for k, v in case.items() if k not in others and not k.endswith("_passes")}
    out = runners.generate(model, case["prompt_ids"], **settings)
    assert out.token_ids == case["output_ids"]
    if case["sampler"] == "bd3lm":  # each of their cache passes is folded into one of ours
        assert out.forward_passes == case["denoise_passes"]
        assert sum(shape.writes_cache for shape in out.passes) == case["cache_passes"]
    else:
        assert out.forward_passes == case["forward_passes"]


@pytest.mark.parametrize("family", FAMILIES)
@torch.inference_mode()
def test_logits(family):
    network = load(family, False).network
    expected = load_file(DATA / family / "expected_logits.safetensors")
    numbers = [name.split(".")[1] for name in expected if name.startswith("logits.")]
    assert numbers
    for number in numbers:
        ids = expected[f"input_ids.{number}"].view(1, -1)
        is_real = expected.get(f"attention_mask.{number}", torch.ones_like(ids)).view(-1).bool()
        blocks = torch.arange(ids.shape[1]) // (
            int(expected.get(f"block_length.{number}", 0)) or 999
        )
        sees = (blocks <= blocks[:, None]) & (is_real | ~is_real[:, None])
        positions = network.encode_positions((is_real.cumsum(0) - 1).clamp(min=0)[None])
        logits = network.logits(network(ids, positions, mask=sees[None, None]))
        assert (logits - expected[f"logits.{number}"])[0, is_real].abs().max() < 1e-3


@pytest.mark.parametrize(("family", "case"), CASES, ids=[f"{f}-{c['name']}" for f, c in CASES])
def test_samples(family, case):
    check(family, case)


def test_mdlm_is_llada_where_the_steps_divide_the_blocks():
    even = [case for case in cases("a2d") if case["sampler"] == "llada"]
    assert len(even) == 14
    for case in even:
        check("a2d", case | {"sampler": "mdlm"})


@pytest.mark.gpu
@no_gpu
def test_samples_on_cuda():
    for family, case in CASES:
        check(family, case, "cuda")
