"""`search check`: all that can fail before a sweep's first decode, with no Ray and no store."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from runners.common.digests import decode_seed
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
from runners.tasks.base import grade
from runners.workers.messages import Chunk, Failure
from runners.workers.pool import Pool, open_pool
from search.space.domain import Point
from search.space.load import Space
from search.space.matrix import Matrix
from search.space.plan import Plan
from search.space.workers import asks_for_cpu
from search.space.workload import Workload, prepare_sweep
from search.store.setups import check_setup, earlier_run
from search.sweep.budget import plan_sweep
from search.sweep.carrying import launched_spaces
from search.sweep.costs import least_and_most
from search.sweep.folders import sweep_folder
from search.sweep.matrix import placed_cells
from search.sweep.spec import SweepSpec
from search.sweep.timing import planned_timing
from search.sweep.usable import check_metrics

log = logging.getLogger(__name__)
Finding = tuple[str, str]
"""A topic, and what was found."""
_LARGEST_FOR_A_CPU = 10**9  # parameters; a larger model would take minutes for each decode


def check_plan(plan: Plan, out: Path | None) -> Iterator[Finding]:
    """Check a sweep, or each cell of a matrix with its first seed."""
    if not isinstance(plan, Matrix):
        yield from check_sweep(plan, out)
        return
    folder, places = sweep_folder(out or Path("runs") / plan.name, is_matrix=True), set()
    for cell, space in zip(placed_cells(plan, folder), launched_spaces(plan), strict=True):
        if cell.place not in places:
            places.add(cell.place)
            yield "Cell", cell.name
            yield from check_sweep(space, folder / cell.name)


def check_sweep(space: Space, out: Path | None) -> Iterator[Finding]:
    """Yield each finding as it is made, and raise at the first thing that would stop the sweep."""
    folder = sweep_folder(out or Path("runs") / space.name)
    earlier = earlier_run(folder)
    check_metrics(space, folder)
    planned_timing(space, folder)
    workload = prepare_sweep(space, earlier, here=has_gpu() or asks_for_cpu(space))
    spec = plan_sweep(workload)
    check_setup(earlier.setup, workload.setup, workload.optional_keys)
    lengths = [len(p.token_ids) for split in workload.problems.values() for p in split]
    yield "Prompts", f"{len(lengths):,} of {min(lengths):,} to {max(lengths):,} tokens; all fit"
    least, most = (n.decodes(space) for n in least_and_most(workload.space, spec.budget, spec.size))
    yield (
        "Decodes",
        f"at least {least:,} and at most {most:,}, with {spec.size.horizon:,} unseen examples",
    )
    check_weights(workload.model)
    parameters = workload.model.shape.parameters
    yield "Weights", f"{workload.setup['model']['weights']}, {parameters:,} parameters; all here"

    setup, device = workload.worker_setup(), _device_at_hand(workload)
    yield "Memory", _memory(workload, device, max(lengths))
    if device is None:
        _score(workload, "0")
        yield (
            "Decoding",
            "not tried, since there is no GPU here. On a GPU node this gives the hours",
        )
        return
    setup = replace(setup, device=device.type)
    with open_pool(setup, replace(workload.worker_demand(), ray=False)) as pool:
        if earlier.setup:
            _warn_of_other_conditions(earlier.setup, asdict(pool.conditions))
        yield from _try_samplers(workload, spec, pool)


def _device_at_hand(workload: Workload) -> torch.device | None:
    """Where to try the samplers. None on a login node, if the sweep needs a GPU."""
    space, model = workload.space, workload.model
    if asks_for_cpu(space):
        return torch.device("cpu")
    if has_gpu():
        if not (problem := cuda_problem()):
            return torch.device("cuda")
        if not model.checkpoint.is_builtin:
            raise InputError(problem)
    needs_gpu = space.model.device == "cuda" or space.workers.gpus == 1
    return None if needs_gpu or model.shape.parameters > _LARGEST_FOR_A_CPU else torch.device("cpu")


def _memory(workload: Workload, device: torch.device | None, prompt_length: int) -> str:
    space, points = workload.space, [*workload.domain.points, *workload.baselines]
    dtype = choose_dtype(space.model.dtype, device or torch.device("cuda"))
    gen_length = max(point.parameters["gen_length"] for point in points)
    batch = space.workers.batch_size
    need = estimate_memory(workload.model, dtype, batch, prompt_length, gen_length)
    text = (
        f"about {in_gib(need.weights + need.working)} for each worker at batch {batch}, of which "
        f"{in_gib(need.weights)} is weights in {str(dtype).removeprefix('torch.')}"
    )
    if device is None:
        return f"{text}; there is no GPU here to compare with"
    gpus = [torch.device("cuda", number) for number in range(torch.cuda.device_count())]
    room = min(map(total_memory, gpus if device.type == "cuda" else [device]))
    text += f"; {device_name(device)} has {in_gib(room)}"
    if need.weights + need.working > room:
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
        passes = decoded[0].forward_passes
        yield "Decoded", f"{point.label}: {seconds[-1]:.3g} s for an example, in {passes} passes"

    options = workload.space.search
    searched = fmean(seconds[: len(entries)], [len(points) for points in entries])
    baselines, hours = sum(seconds[len(entries) :]), []
    for examples in least_and_most(workload.space, spec.budget, spec.size):
        counts = examples.search + examples.finalists, examples.each_baseline
        decodes = (counts[0] + counts[1] * len(workload.baselines)) * spec.budget.samples
        total = (counts[0] * searched + counts[1] * baselines) * spec.budget.samples / 3600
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
    seeds = [decode_seed(space.search.seed, problem.example.key, 0) for problem in problems]
    pool.submit(
        None, Chunk(point.sampler, point.parameters, [p.token_ids for p in problems], seeds)
    )
    pool.poll()
    ((_, outcome),) = pool.collect(timeout=0)
    if isinstance(outcome, Failure):
        raise RunError(f"'{point.label}' failed: {outcome.reason}")
    return outcome


def _score(workload: Workload, output: str) -> None:
    grade(workload.space.task, output, workload.problems["search"][0].example)


def _warn_of_other_conditions(stored: Mapping[str, Any], here: Mapping[str, Any]) -> None:
    try:
        check_setup(stored, here)
    except InputError as error:
        log.warning("A launch on this machine would be refused. %s", error)
