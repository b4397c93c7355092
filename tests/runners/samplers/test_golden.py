"""Exact agreement with the reference outputs. Never loosen these."""

import pytest
import torch
from safetensors.torch import load_file

import runners
from tests.runners.samplers.support import cases, no_gpu
from tests.support import DATA

NOT_SETTINGS = {"name", "sampler", "prompt_ids", "output_ids"}
COUNTS = {"forward_passes", "global_passes", "idle_passes"}


def settings_of(case):
    given = {key: value for key, value in case.items() if key not in NOT_SETTINGS | COUNTS}
    if "block_length" in given:
        given["block_size"] = given.pop("block_length")
    return {key: value for key, value in given.items() if value is not None}


def check_published_case(model, case):
    name = "fast_dllm" if case["sampler"].startswith("fast_dllm") else case["sampler"]
    out = runners.generate(model, case["prompt_ids"], name, **settings_of(case))
    assert out.token_ids == case["output_ids"]
    assert out.forward_passes == case["forward_passes"] - case["idle_passes"]


def check_scan_case(model, case):
    out = runners.generate(model, case["prompt_ids"], "scan", **settings_of(case))
    assert out.token_ids == case["output_ids"]
    assert out.forward_passes == case["forward_passes"]
    assert out.global_passes == case["global_passes"]


@pytest.mark.parametrize("number", range(5))
@pytest.mark.parametrize("family", ["llada", "dream"])
def test_logits(family, number, request):
    network = request.getfixturevalue(family).network
    golden = load_file(DATA / family / "expected_logits.safetensors")
    real = golden[f"attention_mask.{number}"].bool()
    positions = network.encode_positions((real.cumsum(1) - 1).clamp(min=0))
    hidden = network(golden[f"input_ids.{number}"], positions, mask=real[:, None, None])
    expected = golden[f"logits.{number}"]
    torch.testing.assert_close(network.logits(hidden)[real], expected[real], atol=1e-3, rtol=0)


@pytest.mark.parametrize("case", cases("llada"), ids=lambda case: case["name"])
def test_llada_samples(llada, case):
    check_published_case(llada, case)


@pytest.mark.parametrize("case", cases("dream"), ids=lambda case: case["name"])
def test_dream_samples(dream, case):
    check_published_case(dream, case)


@pytest.mark.parametrize("case", cases("scan"))
def test_scan_samples(llada, case):
    check_scan_case(llada, case)


@pytest.mark.gpu
@no_gpu
@pytest.mark.parametrize("folder", ["llada", "dream", "scan"])
def test_samples_on_cuda(folder):
    checkpoint = DATA / ("dream" if folder == "dream" else "llada")
    model = runners.load_model(checkpoint, device="cuda", dtype="float32")
    for case in cases(folder):
        (check_scan_case if folder == "scan" else check_published_case)(model, case)
