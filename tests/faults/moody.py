"""A plugin: a real sampler that keeps a diary of its decodes, and fails in the way it is told."""

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import torch

from runners.samplers.base import SAMPLERS, Settings, sampler


class Moody(Settings):
    diary: str
    variant: int = 0
    pause: float = 0.0
    fault: Literal["none", "raise", "memory", "hang", "crash", "import", "one_device"] = "none"


@sampler("moody", Moody)
def moody(canvas, settings):
    import ray

    _misbehave(settings.fault)
    if settings.fault == "one_device":
        _fail_on_the_first_worker(Path(settings.diary).with_name("bad_worker"))
    llada = SAMPLERS["llada"]
    steps = 2 + settings.variant % 3
    llada.decode(canvas, llada.settings(gen_length=settings.gen_length, steps=steps))
    time.sleep(settings.pause)
    entry = {
        "pid": os.getpid(),
        "node": ray.get_runtime_context().get_node_id(),
        "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "variant": settings.variant,
    }
    with Path(settings.diary).open("a") as diary:
        diary.write(json.dumps(entry) + "\n")


def _misbehave(fault):
    if fault == "raise":
        raise ValueError("a bug \x1b[2J in the sampler")
    if fault == "memory":
        torch.empty(2**60, dtype=torch.uint8)
    if fault == "hang":
        time.sleep(3600)
    if fault == "import":
        import runners.mine  # noqa: F401
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGKILL)


def _fail_on_the_first_worker(mark):
    with suppress(FileExistsError):
        mark.symlink_to(str(os.getpid()))
    if mark.readlink().name == str(os.getpid()):
        raise torch.OutOfMemoryError("CUDA out of memory")
