"""Exact agreement with the authors' drafter, loop and trainer. Never loosen these."""

import json

import pytest
import torch
from safetensors.torch import load_file

import runners
from runners.models.drafters.eagle3_files import load_eagle3
from runners.training.drafter.eagle3 import DECAY, Lesson, pass_losses, teach
from tests.support import DATA

FOLDER = DATA / "eagle3"
TENSORS = load_file(FOLDER / "forward.safetensors")


def cases(name):
    return json.loads((FOLDER / name).read_text())["cases"]


def check_run(model, case, drafter):
    out = runners.generate(
        model,
        case["prompt_ids"],
        "eagle3",
        drafter=FOLDER / drafter,
        tree_size=case["total_token"],
        depth=case["depth"],
        branches=case["top_k"],
        gen_length=case["max_new_tokens"],
        stop_token_ids=case["stop_token_ids"] or [],
    )
    assert out.token_ids == case["generated_ids"]
    assert out.acceptance_lengths == case["acceptance_lengths"]
    assert out.forward_passes == len(case["acceptance_lengths"]) + 1


@pytest.mark.parametrize("case", sorted({key.rsplit(".", 1)[0] for key in TENSORS}))
def test_tensors(qwen3, case):
    golden = {key.split(".")[-1]: t for key, t in TENSORS.items() if key.startswith(f"{case}.")}
    drafter = load_eagle3(FOLDER / case.split(".")[0], qwen3.device, qwen3.dtype)
    target, ids = qwen3.network, golden.pop("input_ids")
    features = target(ids[:-1], None, 1, drafter.shape.layers_read(8))[1]
    states, tokens = drafter.fc(features), ids[1:]
    for _ in range(4):  # the context, then each drafted row after it
        positions = torch.arange(len(tokens))[None]
        causal = positions[..., None] >= positions
        hidden = drafter(target.embed(tokens)[None], states[None], positions, None, None, causal)[0]
        states = torch.cat([states, hidden[-1:]])
        tokens = torch.cat([tokens, drafter.tokens(drafter.logits(hidden[-1:]).argmax(-1))])
    found = {
        "target_features": features,
        "fused": states[:-4],
        "hidden": hidden[:-3],
        "logits": drafter.logits(hidden[:-3]),
        "chain_ids": tokens[-4:-1],
        "chain_hidden": hidden[-3:],
        "chain_logits": drafter.logits(hidden[-3:]),
    }
    torch.testing.assert_close(found, golden, atol=1e-4, rtol=0)


@pytest.mark.parametrize("case", cases("generate.json"), ids=lambda case: case.get("note"))
def test_runs(qwen3, case):
    check_run(qwen3, case, case["drafter"])


def test_a_run_from_pickled_weights(qwen3):
    trees = [c for c in cases("generate.json") if c["drafter"] == "drafter" and c["top_k"] > 1]
    check_run(qwen3, trees[0], "drafter_bin")


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_runs_on_cuda():
    model = runners.load_model(DATA / "dflash" / "target", device="cuda", dtype="float32")
    for case in cases("generate.json"):
        check_run(model, case, case["drafter"])


@pytest.mark.parametrize("case", cases("train_loss.json"))
def test_training_loss(qwen3, case):
    drafter = load_eagle3(FOLDER / case["drafter"], qwen3.device, qwen3.dtype)
    tokens, counted = torch.tensor(case["input_ids"]), torch.tensor(case["loss_mask"]).bool()
    lessons = [
        Lesson(*row, *teach(qwen3.network, drafter, *row))
        for row in zip(tokens, counted, strict=True)
    ]
    summed, right = pass_losses(drafter, qwen3.network, lessons, case["steps"])
    losses = (summed / tokens.numel()).tolist()
    assert losses == pytest.approx(case["step_losses"], abs=1e-4)
    accuracies = [verdicts.float().mean().item() for verdicts in right]
    assert accuracies == pytest.approx(case["step_accuracies"], abs=1e-4)
    total = sum(DECAY**j * loss for j, loss in enumerate(losses))
    assert total == pytest.approx(case["loss"], abs=1e-4)
