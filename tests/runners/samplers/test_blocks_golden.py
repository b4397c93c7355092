"""The block-diffusion models agree exactly with their authors' code. Never loosen these."""

import pytest
import torch
from safetensors.torch import load_file

import runners
from runners.decoding.block_canvas import BlockLayout, NoiseCanvas
from tests.runners.samplers.support import cases, no_gpu
from tests.support import DATA

RESULTS = {"output_ids", "forward_passes", "denoise_passes", "cache_passes", "edits"}
RENAMED = {"block_length": "block_size", "max_new_tokens": "gen_length"}
CASES = [(family, case) for family in ("sdar", "llada2") for case in cases(family)]
GEMMA_CASES = [case for case in cases("diffusion_gemma") if case["draw"] == "argmax"]


def decode(model, case):
    others = {*RESULTS, "name", "prompt_ids", "noise"}
    settings = {RENAMED.get(key, key): value for key, value in case.items() if key not in others}
    settings["stop_token_ids"] = case["stop_token_ids"] or []
    return runners.generate(model, case["prompt_ids"], **settings)


def check(model, case):
    out = decode(model, case)
    assert out.token_ids == case["output_ids"]
    # SDAR's authors cache each block in a pass of its own, and LLaDA2's have no cache.
    assert out.forward_passes == case.get("denoise_passes", case["forward_passes"])
    assert out.extras.get("extra.edits") == case.get("edits")
    return out


def canvas_for(model, prompt, size):
    return NoiseCanvas(model, [prompt], size, [0], layout=BlockLayout(size, frozenset()))


@pytest.mark.parametrize("family", ["sdar", "llada2"])
@torch.inference_mode()
def test_logits(family, request):
    network = request.getfixturevalue(family).network
    expected = load_file(DATA / family / "expected_logits.safetensors")
    for number in range(len(expected) // 3):
        ids = expected[f"input_ids.{number}"].view(1, -1)
        positions = torch.arange(ids.shape[1])
        blocks = positions // int(expected[f"block_length.{number}"])
        sees = (blocks <= blocks[:, None])[None, None]
        logits = network.logits(network(ids, network.encode_positions(positions[None]), mask=sees))
        assert (logits - expected[f"logits.{number}"]).abs().max() < 1e-3


@pytest.mark.parametrize(("family", "case"), CASES, ids=[case["name"] for _, case in CASES])
def test_samples(family, case, request):
    out = check(request.getfixturevalue(family), case)
    size, prompt = case["block_length"], len(case["prompt_ids"])
    assert out.global_passes == 1
    assert out.passes[0].fed == prompt - prompt % size + size
    assert {shape.fed for shape in out.passes[1:]} <= {size, 2 * size}
    if "cache_passes" in case:  # each of theirs is folded into one of ours, but for the last
        folded = sum(shape.writes_cache for shape in out.passes) - (prompt < size)
        assert folded == case["cache_passes"] - 1


@torch.inference_mode()
def test_diffusion_gemmas_logits(diffusion_gemma):
    expected = load_file(DATA / "diffusion_gemma" / "expected_logits.safetensors")
    for number in range(len(expected) // 5):
        prompt = expected[f"input_ids.{number}"].flatten().tolist()
        canvas, previous = canvas_for(diffusion_gemma, prompt, 8), None
        for which in ("", "second_"):
            noisy = expected[f"{which}canvas.{number}"].view(1, -1)
            logits = canvas.denoise(slice(0, 8), noisy, previous)
            assert (logits - expected[f"{which}logits.{number}"]).abs().max() < 1e-3
            previous = logits / 0.8


@pytest.mark.parametrize("case", GEMMA_CASES, ids=lambda case: case["name"])
def test_diffusion_gemmas_samples_given_their_noise(diffusion_gemma, case, monkeypatch):
    rows = iter(case["noise"])
    monkeypatch.setattr(NoiseCanvas, "noise", lambda self: torch.tensor([next(rows)]))
    out = decode(diffusion_gemma, case)
    assert out.token_ids == case["output_ids"]
    writes = [shape.writes_cache for shape in out.passes]
    assert (sum(writes), writes.count(False)) == (case["cache_passes"], case["denoise_passes"])
    assert next(rows, None) is None


@pytest.mark.gpu
@no_gpu
@pytest.mark.parametrize("family", ["sdar", "llada2"])
def test_samples_on_cuda(family):
    model = runners.load_model(DATA / family, device="cuda", dtype="float32")
    for case in cases(family):
        check(model, case)
