"""The matrix product of our networks, on the fastest kernel that PyTorch has for it."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from runners.models.device import host_cpu

_FEWEST_WEIGHTS = 2**15  # For a smaller matrix, oneDNN's set-up costs more than it saves.


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if (
        weight.numel() >= _FEWEST_WEIGHTS
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and is_plain_inference()
        and _prefers_onednn()
        and not torch.is_autocast_enabled("cpu")
    ):
        return onednn_linear(x, weight, bias)
    return F.linear(x, weight, bias)


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return product


def is_plain_inference() -> bool:
    return not (torch.is_grad_enabled() or torch.compiler.is_compiling())


@cache
def _prefers_onednn() -> bool:
    """Say whether this is an AMD processor with AVX-512.

    There, the MKL kernel behind `F.linear` reaches about half the speed of oneDNN's in float32.
    """
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX512"
        and "AMD" in host_cpu()
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )
