"""Chooses a device and a dtype, and says why PyTorch cannot use a GPU that is there."""

import logging
import os
import warnings
from functools import cache
from pathlib import Path

import torch

from runners.common.errors import InputError, suggest

log = logging.getLogger(__name__)
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def choose_device(name: str) -> torch.device:
    """`auto` is CUDA where PyTorch can use it, and otherwise the CPU."""
    if name == "auto":
        if not has_gpu():
            return torch.device("cpu")
        if problem := cuda_problem():
            log.warning("Using the CPU. %s", problem)
        return torch.device("cpu" if problem else "cuda")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(
            f"Unknown device '{name}'. {suggest(name, ['auto', 'cpu', 'cuda'])}"
        ) from None
    if device.type == "cuda" and (problem := cuda_problem()):
        raise InputError(problem)
    return device


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    if name == "auto":
        return torch.bfloat16 if device.type == "cuda" else torch.float32
    name = str(name).removeprefix("torch.")
    if name not in DTYPES:
        raise InputError(f"Unknown dtype '{name}'. {suggest(name, ['auto', *DTYPES])}")
    return DTYPES[name]


def widest_float(device: torch.device) -> torch.dtype:
    """The dtype that tokens are drawn in. Apple's GPUs have no float64."""
    return torch.float32 if device.type == "mps" else torch.float64


def has_gpu() -> bool:
    """Whether this process is shown an NVIDIA GPU, which PyTorch may be unable to use."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return torch.cuda.device_count() > 0 or any(Path("/dev").glob("nvidia[0-9]*"))


@cache
def cuda_problem() -> str | None:
    """Why PyTorch cannot compute on CUDA here, with what to do about it. None if it can."""
    try:
        with warnings.catch_warnings(action="ignore"):  # they repeat the error
            # A build that lacks kernels for this GPU fails only when it runs one.
            torch.ones(1, device="cuda").add_(1).item()
    except (AssertionError, RuntimeError) as error:
        reason = str(error).strip().split("\n")[0].rstrip(".")
        return (
            f"PyTorch {torch.__version__} has no CUDA device that it can use: {reason}. Install a "
            "build of PyTorch for this machine's driver, whose version `nvidia-smi` shows. To "
            "decode on a CPU instead, set model.device: cpu."
        )
    return None
