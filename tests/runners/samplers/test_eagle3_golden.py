"""Exact agreement with the authors' drafter, loop and trainer. Never loosen these."""

import json

import pytest
import torch

from runners.models.drafters.eagle3_files import load_eagle3
from runners.training.drafter.eagle3 import DECAY, Lesson, pass_losses, teach
from tests.support import DATA

FOLDER = DATA / "eagle3"


def cases(name):
    return json.loads((FOLDER / name).read_text())["cases"]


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
