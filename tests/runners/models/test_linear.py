"""Whichever kernel runs a matrix product, it gives what `F.linear` does."""

import pytest
import torch
from torch.nn import functional as F

from runners.models import linear as products


@pytest.fixture(autouse=True)
def on_onednn(monkeypatch):
    if not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("this PyTorch has no oneDNN")
    monkeypatch.setattr(products, "_prefers_onednn", lambda: True)


@pytest.mark.parametrize("is_transposed", [True, False])
@pytest.mark.parametrize("has_bias", [True, False])
@torch.inference_mode()
def test_any_layout_of_the_inputs_gives_the_same_product(is_transposed, has_bias):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(3, 9, 160), torch.randn(300, 160), torch.randn(300)
    weight, bias = weight.T.contiguous().T if is_transposed else weight, bias if has_bias else None
    for part in (x, x[:, 2:5], x[:, :1], x[:, :0], x[0], x[0, 0], x[:1].expand(2, -1, -1)):
        ours, theirs = products.linear(part, weight, bias), F.linear(part, weight, bias)
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_training_and_autocast_are_left_to_pytorch():
    x, weight = torch.ones(2, 160), torch.ones(300, 160, requires_grad=True)
    products.linear(x, weight).sum().backward()
    assert (weight.grad == 2).all()
    with torch.no_grad(), torch.autocast("cpu"):
        assert products.linear(x, weight).dtype == torch.bfloat16
