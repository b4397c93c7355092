"""What a space's workers are told, and what they need of a cluster."""

from collections.abc import Mapping
from pathlib import Path

from runners.models.artifacts import pack_model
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


def worker_demand(workers: WorkersSection, model: ModelInfo) -> Demand:
    return Demand(
        count=None if workers.count == "auto" else workers.count,
        use_gpus=None if workers.gpus == "auto" else bool(workers.gpus),
        parameters=model.shape.parameters,
        timeout=workers.timeout,
        ray=workers.ray,
    )
