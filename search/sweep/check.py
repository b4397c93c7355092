"""`search check`: all that can fail before a sweep's first decode, with no Ray and no store."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import repeat
from pathlib import Path
from statistics import fmean

import torch

from runners.backends.messages import Failure
from runners.common.errors import InputError, RunError
from runners.common.records import Generation
from runners.models.device import (
    choose_dtype,
    cuda_problem,
    device_name,
    has_gpu,
    in_gib,
    total_memory,
)
from runners.models.loading import check_weights, estimate_memory
from runners.models.model import ModelInfo
from runners.tasks.base import grade
from runners.workers.pool import Pool, open_pool
from search.space.domain import Point
from search.space.matrix import Matrix
from search.space.model import asks_for_cpu
from search.space.plan import Plan
from search.space.preparing import prepare_sweep
from search.space.space import Space
from search.space.workload import Workload
from search.store.run_store import RunStore
from search.sweep.cells import cells_of_plan
from search.sweep.costs import least_and_most
from search.sweep.planning import plan_sweep
from search.sweep.session import check_against_folder
from search.sweep.spec import SweepSpec
from search.sweep.tune_on import launched_spaces

log = logging.getLogger(__name__)
Finding = tuple[str, str]
"""A topic, and what was found."""
_LARGEST_FOR_A_CPU = 10**9  # parameters; a larger model would take minutes for each decode


def check_plan(plan: Plan, out: Path | None) -> Iterator[Finding]:
    """Check a sweep, or each cell of a matrix with its first seed."""
    top = RunStore.for_sweep(out or Path("runs", plan.name), isinstance(plan, Matrix))
    cells = cells_of_plan(plan, top)
    for number, (cell, space) in enumerate(zip(cells, launched_spaces(plan), strict=True)):
        if not any(map(cell.differs_only_in_seed, cells[:number])):
            if cell.name:
                yield "Cell", cell.name
            yield from _check_sweep(space, cell.store)


def _check_sweep(space: Space, store: RunStore) -> Iterator[Finding]:
    """Yield each finding as it is made, and raise at the first thing that would stop the sweep."""
    workload = prepare_sweep(space, store.earlier, here=has_gpu() or asks_for_cpu(space))
    spec, model = plan_sweep(workload), workload.backend.model
    check_against_folder(workload, store)
    lengths = [len(p.token_ids) for split in workload.problems.values() for p in split]
    sizes = f" of {min(lengths):,} to {max(lengths):,} tokens; all fit" if model else ""
    yield "Prompts", f"{len(lengths):,}{sizes}"
    least, most = (
        n.decodes(space) for n in least_and_most(workload.space, spec.allocation, spec.size)
    )
    yield (
        "Decodes",
        f"at least {least:,} and at most {most:,}, with {spec.size.horizon:,} unseen examples",
    )
    setup = workload.worker_setup()
    uses_gpu = workload.backend.needs_gpu is not False and has_gpu() and not asks_for_cpu(space)
    device: torch.device | None = torch.device("cuda" if uses_gpu else "cpu")
    for backend in workload.backends:
        backend.fetch()
    if model:
        check_weights(model)
        weights, parameters = workload.setup["model"]["weights"], model.shape.parameters
        yield "Weights", f"{weights}, {parameters:,} parameters; all here"
        device = _device_at_hand(space, model)
        yield "Memory", _memory(workload, model, device, max(lengths))
    if device is None:
        _score(workload, "0")
        yield (
            "Decoding",
            "not tried, since there is no GPU here. On a GPU node this gives the hours",
        )
        return
    setup = replace(setup, device=device.type)
    with open_pool(setup, replace(workload.worker_demand(), ray=False)) as pool:
        try:
            store.check_setup(asdict(pool.conditions))
        except InputError as error:
            log.warning("A launch on this machine would be refused. %s", error)
        yield from _try_samplers(workload, spec, pool)


def _device_at_hand(space: Space, model: ModelInfo) -> torch.device | None:
    """Choose the device to try the samplers on.

    Return None if they need a GPU and there is none.
    """
    if asks_for_cpu(space):
        return torch.device("cpu")
    if has_gpu():
        if not (problem := cuda_problem()):
            return torch.device("cuda")
        if not model.checkpoint.is_builtin:
            raise InputError(problem)
    needs_gpu = space.model.device == "cuda" or space.workers.gpus == 1
    return None if needs_gpu or model.shape.parameters > _LARGEST_FOR_A_CPU else torch.device("cpu")


def _memory(
    workload: Workload, model: ModelInfo, device: torch.device | None, prompt_length: int
) -> str:
    space, points = workload.space, [*workload.domain.points, *workload.baselines]
    dtype = choose_dtype(space.model.dtype, device or torch.device("cuda"))
    gen_length = max(point.parameters["gen_length"] for point in points)
    batch = space.workers.batch_size
    need = estimate_memory(model, dtype, batch, prompt_length, gen_length)
    text = (
        f"about {in_gib(need.weights + need.working)} for each worker at batch {batch}, of which "
        f"{in_gib(need.weights)} is weights in {str(dtype).removeprefix('torch.')}"
    )
    if device is None:
        return f"{text}; there is no GPU here to compare with"
    gpus = [torch.device("cuda", number) for number in range(torch.cuda.device_count())]
    capacity = min(map(total_memory, gpus if device.type == "cuda" else [device]))
    text += f"; {device_name(device)} has {in_gib(capacity)}"
    if need.weights + need.working > capacity:
        raise InputError(
            f"The sweep needs {text}. Lower workers.batch_size, gen_length or model.dtype, or use "
            "a larger device."
        )
    return text


def _try_samplers(workload: Workload, spec: SweepSpec, pool: Pool[None]) -> Iterator[Finding]:
    """Decode one batch with a setting from the middle of each entry, and project the whole."""
    entries = [
        [point for point in workload.domain.distinct if point.label == label]
        for label in workload.domain.axes
    ]
    entries = [points for points in entries if points]
    tried = [*(points[len(points) // 2] for points in entries), *workload.baselines]
    seconds = []
    for point in tried:
        decoded = _decode(workload, point, pool)
        _score(workload, decoded[0].text or "")
        seconds.append(fmean(one.seconds for one in decoded))
        passes = f", in {decoded[0].forward_passes} passes" if decoded[0].forward_passes else ""
        yield "Decoded", f"{point.label}: {seconds[-1]:.3g} s for an example{passes}"

    options = workload.space.search
    searched = fmean(seconds[: len(entries)], [len(points) for points in entries])
    baselines, hours = sum(seconds[len(entries) :]), []
    for examples in least_and_most(workload.space, spec.allocation, spec.size):
        counts = examples.search + examples.finalists, examples.each_baseline
        decodes = (counts[0] + counts[1] * len(workload.baselines)) * spec.allocation.samples
        total = (counts[0] * searched + counts[1] * baselines) * spec.allocation.samples / 3600
        total *= examples.decodes(workload.space) / decodes
        hours.append(min(total, options.max_worker_hours or total))
    yield (
        "Projected",
        f"roughly {hours[0]:.2g} to {hours[1]:.2g} worker-hours on {pool.conditions.device}, "
        "less what batching and shared passes save",
    )


def _decode(workload: Workload, point: Point, pool: Pool[None]) -> Sequence[Generation]:
    space = workload.space
    problems = workload.problems["search"][: space.workers.batch_size]
    pool.submit(None, workload.chunk(point, problems, repeat(0)))
    pool.poll()
    ((_, outcome),) = pool.collect(timeout=0)
    if isinstance(outcome, Failure):
        raise RunError(f"'{point.label}' failed: {outcome.reason}")
    return outcome


def _score(workload: Workload, output: str) -> None:
    grade(workload.space.task, output, workload.problems["search"][0].example)
