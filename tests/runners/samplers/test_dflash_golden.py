"""Exact agreement with the authors' package, and with SpecForge's loss. Never loosen these."""

import json

import pytest
import torch
from safetensors.torch import load_file

import runners
from runners.models.drafters.dflash_files import load_drafter
from runners.training.drafter.dflash import TrainingBlocks, block_loss
from tests.support import DATA

FOLDER = DATA / "dflash"
TENSORS = load_file(FOLDER / "forward.safetensors")


def cases(name):
    return json.loads((FOLDER / name).read_text())["cases"]


def check_run(model, case):
    out = runners.generate(
        model,
        case["prompt_ids"],
        "dflash",
        drafter=FOLDER / case["drafter"],
        block_size=case["block_size"],
        gen_length=case["max_new_tokens"],
        stop_token_ids=case["stop_token_ids"] or [],
    )
    assert out.token_ids == case["generated_ids"]
    assert out.acceptance_lengths == case["acceptance_lengths"]
    assert out.forward_passes == len(case["acceptance_lengths"]) + 1
    return out


@pytest.mark.parametrize("case", sorted({key.rsplit(".", 1)[0] for key in TENSORS}))
def test_tensors(qwen3, case):
    golden = {key.split(".")[-1]: t for key, t in TENSORS.items() if key.startswith(f"{case}.")}
    drafter = load_drafter(FOLDER / case.split(".")[0], qwen3.device, qwen3.dtype)
    target, context, block = qwen3.network, golden.pop("context_ids"), golden.pop("block_ids")
    start, end = context.numel(), context.numel() + block.numel()
    features = target(context.flatten(), None, 1, drafter.shape.feature_layers)[1][None]
    rotary = drafter.encode_positions(torch.arange(end)[None])
    masks = drafter.masks(torch.arange(start, end)[None], torch.ones(1, 1, end, dtype=torch.bool))
    hidden = drafter(features, target.embed(block.view(1, -1)), rotary, masks)
    found = {
        "target_features": features,
        "fused_context": drafter.fuse(features),
        "hidden": hidden,
        "logits": target.logits(hidden),
    }
    found = {name: tensor.view_as(golden[name]) for name, tensor in found.items()}
    torch.testing.assert_close(found, golden, atol=1e-4, rtol=0)


@pytest.mark.parametrize("case", cases("generate.json"), ids=lambda case: case.get("note"))
def test_runs(qwen3, case):
    check_run(qwen3, case)


@pytest.mark.parametrize("case", cases("train_loss.json"))
def test_training_loss(qwen3, case):
    drafter = load_drafter(FOLDER / "drafter", qwen3.device, qwen3.dtype)
    tokens, is_response = torch.tensor(case["input_ids"]), torch.tensor(case["loss_mask"]).bool()
    anchors = torch.tensor(case["anchors"])
    blocks = TrainingBlocks.at(anchors, tokens, is_response, case["block_size"], case["gamma"])
    features = qwen3.network(tokens, None, 1, drafter.shape.feature_layers)[1]
    summed, right = block_loss(drafter, qwen3.network, [features], [blocks])
    assert (summed / blocks.weights.sum()).item() == pytest.approx(case["loss"], abs=1e-4)
    assert right.float().mean().item() == pytest.approx(case["accuracy"], abs=1e-4)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_runs_on_cuda():
    model = runners.load_model(FOLDER / "target", device="cuda", dtype="float32")
    for case in cases("generate.json"):
        out = check_run(model, case)
        assert 0 <= out.draft_seconds + out.verify_seconds <= out.seconds
