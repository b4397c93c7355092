"""The published methods agree exactly with their authors' code. Never loosen these."""

import pytest
import torch

import runners
from runners.decoding.orders import AdaBlock, DPad
from tests.runners.samplers.support import cases, no_gpu
from tests.support import DATA

CASES = [case for case in cases("methods") if case["sampler"] != "slowfast"]
RESULTS = {"output_ids", "forward_passes", "block_sizes", "kept_suffix"}


def check(model, case, monkeypatch):
    if case.get("seed") is not None:  # their random numbers are not ours
        kept = iter(case["kept_suffix"])

        def kept_after(self, canvas, block):
            return canvas.flags(torch.tensor(next(kept), dtype=torch.long))[:, block.stop :]

        monkeypatch.setattr(DPad, "kept_after", kept_after)
    sizes, adjust_window = [], AdaBlock.adjust_window

    def noting_size(self, step):
        settled = adjust_window(self, step)
        sizes.append(int(settled.window.size))
        return settled

    monkeypatch.setattr(AdaBlock, "adjust_window", noting_size)
    settings = {k: v for k, v in case.items() if k not in {*RESULTS, "name", "seed", "prompt_ids"}}
    out = runners.generate(model, case["prompt_ids"], **settings)
    assert out.token_ids == case["output_ids"]
    assert out.forward_passes == case["forward_passes"]
    assert sizes == case.get("block_sizes", [])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_samples(llada, case, monkeypatch):
    check(llada, case, monkeypatch)


@pytest.mark.gpu
@no_gpu
def test_samples_on_cuda(monkeypatch):
    model = runners.load_model(DATA / "llada", device="cuda", dtype="float32")
    for case in CASES:
        with monkeypatch.context() as patches:
            check(model, case, patches)
