"""Opens the backend that a space names, decides how it is prompted, and describes its workers."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import torch

from runners.backends import BACKENDS, Backend, backend_for
from runners.backends.engine import Engine
from runners.backends.external import External
from runners.backends.messages import Setup
from runners.backends.prompt_format import with_prompt_format
from runners.common.errors import InputError
from runners.common.sections import WorkersSection
from runners.models.custom.registry import find_network
from runners.models.device import choose_dtype, has_gpu, total_memory
from runners.models.loading import check_weights_fit
from runners.models.model import ModelInfo
from runners.models.tokenizer import Tokenizer
from runners.models.trained import pack_trained
from runners.samplers.base import Sampler
from runners.tasks.base import Task, decoding_stops
from runners.workers.capacity import Demand
from search.space.record import EarlierRun
from search.space.space import CommonSections

log = logging.getLogger(__name__)

Sections = TypeVar("Sections", bound=CommonSections)


def open_backends(
    space: Sections, samplers: Sequence[Sampler] = (), earlier: EarlierRun | None = None
) -> tuple[Sections, list[Backend]]:
    """Open the backends that run these samplers, and fill in the task's options by the model.

    The first gives the model's identity, and is our engine if any sampler needs that.
    """
    earlier, source = earlier or EarlierRun(), space.model
    keeps_commit = earlier.setup and source.revision in (None, earlier.revision)
    identity = earlier.setup["model"]["weights"] if keeps_commit else ""
    first, *rest = _kinds_of_backend(source.path, samplers)
    backend = first.open(source.path, source.revision, identity, source.options)
    others = [kind(source.path, source.revision, identity) for kind in rest]
    if isinstance(backend, External) and source.dtype != "auto":
        raise InputError(
            f"'{backend.name}' loads the model on its own, so model.dtype has no effect."
        )
    is_ours = backend.model and backend.model.can_compile
    for key in ("compile", "cuda_graphs"):
        if getattr(space.workers, key) and not is_ours:
            raise InputError(
                f"workers.{key} is for our own network, which does not run '{source.path}'."
            )
    if backend.model is None and space.task.max_prompt_tokens:
        raise InputError(f"task.max_prompt_tokens needs a tokenizer, and '{source.path}' has none.")
    task = _with_prompt_format(space.task, backend.model)
    for each in (backend, *others):
        if space.workers.gpus not in ("auto", 0, 1) and not each.spans_gpus:
            raise InputError(
                "workers.gpus may be above 1 only if every entry is llama_cpp, vllm or sglang. "
                "For one worker on each GPU, leave it out."
            )
        task = each.take_task(task)
    return replace(space, task=task), [backend, *others]


def _kinds_of_backend(source: str, samplers: Sequence[Sampler]) -> list[type[Backend]]:
    if (usual := backend_for(source)) is not Engine:  # A table answers for every sampler.
        return [usual]
    names = sorted({sampler.backend for sampler in samplers}) or [""]
    kinds = [BACKENDS[name] if name else Engine for name in names]
    return sorted(kinds, key=lambda kind: kind.is_remote)  # It cannot identify the weights.


def open_engine(space: Sections) -> tuple[Sections, Engine]:
    """Open our own backend, for a command that needs the model's network."""
    space, (backend,) = open_backends(space)
    if not isinstance(backend, Engine):
        raise InputError(
            f"This command needs a model's weights, and '{space.model.path}' has none."
        )
    return space, backend


def require_tokenizer(model: ModelInfo) -> Tokenizer:
    if model.tokenizer is None:
        raise InputError(f"Model '{model.name}' has no tokenizer, so it needs token ids.")
    return model.tokenizer


def _with_prompt_format(task: Task, model: ModelInfo | None) -> Task:
    return with_prompt_format(task, require_tokenizer(model)) if model else task


def given_task(space: CommonSections, model: ModelInfo | None) -> dict[str, Any]:
    """Describe the task, less the options that its defaults or the model would decide alike."""
    options = space.task.model_dump(mode="json", exclude_defaults=True)
    # A default file may be another one, or none, beside the run's copy of a plugin.
    files = space.task.model_fields_set.intersection(space.task.path_options())
    options |= space.task.model_dump(mode="json", include=files, exclude_none=True)
    left_open = {"chat": None, "add_bos_token": None}
    decided = _with_prompt_format(space.task.model_copy(update=left_open), model)
    by_model = [name for name in left_open if getattr(decided, name) is not None]
    if all(getattr(decided, name) == options.get(name) for name in by_model):
        options = {name: value for name, value in options.items() if name not in by_model}
    return space.as_named({"name": space.task_name, **options})


def stored_protocol(space: CommonSections, model: ModelInfo | None) -> dict[str, Any]:
    """Return the task's part of a setup. `add_bos_token` is null where it changes no prompt."""
    task, protocol = space.task, {"name": space.task_name, **space.task.protocol()}
    if model and task.add_bos_token == (not task.chat and bool(require_tokenizer(model).opening)):
        protocol["add_bos_token"] = None
    return space.as_named(protocol)


def worker_setup(
    space: CommonSections,
    backend: Backend,
    identity: str,
    trained: Mapping[str, Path] | None = None,
    others: Sequence[Backend] = (),
) -> Setup:
    """Describe what workers load. `identity` is the backend's, and `trained` locates each file."""
    if (name := space.model.network) and space.workers.ray and find_network(name).is_local:
        raise InputError(
            "The model's network exists only in this program, where Ray's workers cannot see it. "
            "Set workers.ray: false, or register it with @runners.network in a plugin's file."
        )
    return Setup(
        backends=tuple(each.name for each in (backend, *others)),
        source=space.model.path,
        model=backend.files(identity),
        device=space.model.device,
        dtype=space.model.dtype,
        threads=space.workers.threads,
        batch_size=space.workers.batch_size,
        compile=space.workers.compile,
        cuda_graphs=space.workers.cuda_graphs,
        stops=decoding_stops(space.task),
        plugins=tuple(space.plugins),
        trained=tuple(pack_trained(*found) for found in (trained or {}).items()),
    )


def starts_workers_here(address: str | None) -> bool:
    return (address or os.environ.get("RAY_ADDRESS") or "local") == "local"


def asks_for_cpu(space: CommonSections) -> bool:
    return space.model.device == "cpu" or space.workers.gpus == 0


def check_fits_this_machine(space: CommonSections, model: ModelInfo) -> None:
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


def worker_demand(workers: WorkersSection, backend: Backend) -> Demand:
    return Demand(
        count=None if workers.count == "auto" else workers.count,
        use_gpus=backend.needs_gpu if workers.gpus == "auto" else bool(workers.gpus),
        parameters=backend.model.shape.parameters if backend.model else 0,
        timeout=workers.timeout,
        ray=workers.ray,
        gpus=1 if workers.gpus == "auto" else max(workers.gpus, 1),
    )
