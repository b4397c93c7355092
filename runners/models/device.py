"""Devices: choosing one and its dtype, naming it, and reading its clock and memory."""

import ctypes
import logging
import os
import platform
import sys
import time
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import torch

from runners.common.errors import InputError, suggest

log = logging.getLogger(__name__)
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def choose_device(name: str) -> torch.device:
    """Resolve a device's name. `auto` is CUDA where PyTorch can use it, or else the CPU."""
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
    """Return the dtype that tokens are drawn in. Apple's GPUs have no float64."""
    return torch.float32 if device.type == "mps" else torch.float64


def has_gpu() -> bool:
    """Say whether this process is shown an NVIDIA GPU, which PyTorch may be unable to use."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return torch.cuda.device_count() > 0 or any(Path("/dev").glob("nvidia[0-9]*"))


@cache
def cuda_problem() -> str | None:
    """Say why PyTorch cannot compute on CUDA here, and what to do about it.

    Return None if it can.
    """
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


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type.upper()} ({host_cpu()})"


def host_cpu() -> str:
    """Return the processor's name.

    At batch 1 it may set a GPU's speed, since it launches each kernel.
    """
    name = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        name = Path("/proc/cpuinfo").read_text().split("model name")[1].split("\n")[0]
    return name.split(":")[-1].strip()


def total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return int(psutil.virtual_memory().total)


def in_gib(size: int) -> str:
    return f"{size / 2**30:.3g} GiB"


def reset_peak_memory(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        return
    with suppress(OSError):  # only Linux can; elsewhere the peak is the process's so far
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    with suppress(OSError, IndexError):
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def free_memory(device: torch.device) -> int:
    """Return the bytes that one worker could still take. Each core of a host may have a worker."""
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused
    return int(psutil.virtual_memory().available) // (psutil.cpu_count() or 1)


def release_memory(device: torch.device) -> None:
    """Hand freed memory back, so that it counts in no later peak."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
    elif platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def preempted_seconds() -> float:
    """Return how long this thread has waited for a processor that others held. Only Linux says."""
    with suppress(OSError, IndexError):
        return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    return 0.0


def clock(device: torch.device) -> float:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()


def compiled_graphs() -> int:
    """Count the graphs that this process has compiled so far, a plugin's included."""
    dynamo = sys.modules.get("torch._dynamo.utils")  # Importing it would take seconds.
    return int(dynamo.counters["stats"]["unique_graphs"]) if dynamo else 0
