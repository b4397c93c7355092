"""What a space's workers are told, and what they need of a cluster."""

import os
from collections.abc import Mapping
from pathlib import Path

import torch

from runners.models.artifacts import pack_model
from runners.models.device import choose_dtype, has_gpu, total_memory
from runners.models.loading import check_weights_fit
from runners.models.model import ModelInfo
from runners.models.trained import pack_trained
from runners.tasks.base import decoding_stops
from runners.workers.capacity import Demand
from runners.workers.messages import Setup
from search.space.load import CommonSections
from search.space.sections import WorkersSection


def worker_setup(
    space: CommonSections, model: ModelInfo, weights: str, trained: Mapping[str, Path] | None = None
) -> Setup:
    """What workers load. `weights` is the model's identity, and `trained` locates each file."""
    return Setup(
        model=pack_model(model.checkpoint, weights),
        device=space.model.device,
        dtype=space.model.dtype,
        threads=space.workers.threads,
        batch_size=space.workers.batch_size,
        compile=space.workers.compile,
        stops=decoding_stops(space.task),
        plugins=tuple(space.plugins),
        trained=tuple(pack_trained(*found) for found in (trained or {}).items()),
    )


def starts_workers_here(address: str | None) -> bool:
    return (address or os.environ.get("RAY_ADDRESS") or "local") == "local"


def asks_for_cpu(space: CommonSections) -> bool:
    return space.model.device == "cpu" or space.workers.gpus == 0


def check_room_here(space: CommonSections, model: ModelInfo) -> None:
    """Refuse a model that this machine cannot hold, before its weights are fetched or hashed."""
    asks_for_gpu = space.model.device == "cuda" or space.workers.gpus == 1
    if asks_for_cpu(space) or not (asks_for_gpu or has_gpu()):
        device = torch.device("cpu")
    elif torch.cuda.is_available():
        gpus = (torch.device("cuda", number) for number in range(torch.cuda.device_count()))
        device = max(gpus, key=total_memory)
    else:
        return  # starting the workers says what is wrong with the GPU
    check_weights_fit(model, device, choose_dtype(space.model.dtype, device))


def worker_demand(workers: WorkersSection, model: ModelInfo) -> Demand:
    return Demand(
        count=None if workers.count == "auto" else workers.count,
        use_gpus=None if workers.gpus == "auto" else bool(workers.gpus),
        parameters=model.shape.parameters,
        timeout=workers.timeout,
        ray=workers.ray,
    )
