"""Turns an exception in a decode into a failure, and says whether the device is at fault."""

import re
from collections.abc import Callable

import torch

from runners.backends.messages import Failure, Outcome
from runners.common.errors import describe_error
from runners.common.records import Generation

_DEVICE_ERROR = re.compile(r"CUDA|cuBLAS|cuDNN|out of memory|can't allocate memory", re.IGNORECASE)


def is_device_error(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(
        isinstance(error, RuntimeError) and _DEVICE_ERROR.search(str(error))
    )


def guarded(decode: Callable[[], list[Generation]], device: torch.device) -> Outcome:
    """Return the decodes, or their failure once the device has been freed and tested."""
    try:
        return decode()
    except (Exception, SystemExit) as error:
        reason, of_the_device = describe_error(error), is_device_error(error)
    if device.type == "cuda":
        try:
            torch.cuda.synchronize()
            torch.cuda.empty_cache()  # only now is the traceback, with its tensors, let go
        except RuntimeError:
            return Failure(reason, of_the_device=True, broke_the_device=True)
    return Failure(reason, of_the_device)
