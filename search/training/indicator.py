"""The course of `search train indicator`: prompts, trajectories from the workers, then the fit."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from runners.common.digests import digest
from runners.common.errors import InputError
from runners.common.files import replacing
from runners.models.device import choose_device, choose_dtype
from runners.models.indicator.files import PUBLISHED_THRESHOLD, indicator_bytes
from runners.models.indicator.matching import fingerprint
from runners.models.loading import load_weights
from runners.models.model import ModelInfo
from runners.models.selector_files import Origin, SelectorFile
from runners.samplers import SAMPLERS
from runners.samplers.ni import BaseRuleSettings
from runners.tasks.base import Task, has_accuracy
from runners.tasks.prompts import Problem
from runners.training.indicator.fitting import Fit, IndicatorRecipe
from runners.training.indicator.labelling import Labeller
from runners.training.indicator.shards import Shard, collect, plan_shards
from runners.training.indicator.threshold import choose_threshold
from runners.training.loop import Report, training_lock
from runners.training.prompts import training_problems
from runners.workers.pool import Pool, open_pool
from search.space.model import open_engine, require_tokenizer, worker_demand, worker_setup
from search.space.space import CommonSections
from search.store.migrations.protocols import released_protocol
from search.training.output import finished_earlier, held_out_count, take_over, work_folder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class IndicatorRequest:
    sections: CommonSections
    decoding: BaseRuleSettings
    trajectories: int
    steps: int
    width: int | None
    depth: int | None
    learning_rate: float | None
    seed: int

    def recipe(self, model: ModelInfo) -> IndicatorRecipe:
        """Return the recipe.

        By default it has the released sizes, or smaller ones for a small model.
        """
        is_large = model.shape.parameters > 10**9
        width = self.width or (768 if is_large else 32)
        depth, rate = self.depth or (5 if is_large else 3), self.learning_rate or 0.15 / width
        return IndicatorRecipe(self.steps, width, depth, rate, self.seed)


def train_indicator(
    request: IndicatorRequest, file: Path, address: str | None, report: Report
) -> Origin:
    """Train into `file`, with the work in a folder beside it. The same call resumes."""
    sections, engine = open_engine(request.sections)
    info = engine.model
    info.require_bidirectional("An indicator")
    problems = training_problems(sections.task, info, request.trajectories, least=2)
    weights, work, recipe = info.checkpoint.identity(), work_folder(file), request.recipe(info)
    count = _count_trajectories(request, len(problems))

    def plan(protocol: Mapping[str, Any]) -> tuple[list[Shard], list[Shard], str]:
        setup = {"model": {"weights": weights}, "task": {"name": sections.task_name, **protocol}}
        training, held_out = _plan_shards(request, setup, problems, count, work)
        names = [shard.path.name for shard in training + held_out]
        return training, held_out, digest([names, asdict(recipe)])

    training, held_out, key = plan(sections.task.changed_protocol())
    *released_shards, released_key = plan(released_protocol(request.sections.task))
    source, workers = sections.model, sections.workers
    with training_lock(work):
        if file.exists():
            advice = ", and any trajectories that still apply are used again"
            return finished_earlier(SelectorFile("indicator", file), (key, released_key), advice)
        checkpoint = work / f"{key}.checkpoint"
        take_over(work / f"{released_key}.checkpoint", checkpoint)
        for old, new in zip(chain(*released_shards), training + held_out, strict=True):
            take_over(old.path, new.path)
        info.checkpoint.fetch()
        setup, demand = worker_setup(sections, engine, weights), worker_demand(workers, engine)
        pool = open_pool(setup, demand, address=address)
        _collect_missing(pool, training + held_out, request.decoding, report)

        torch.set_num_threads(workers.threads)
        device = choose_device("cpu" if workers.gpus == 0 else source.device)
        model = load_weights(info, device, choose_dtype(source.dtype, device))
        labeller = Labeller(model, request.decoding.temperature, workers.batch_size)
        fit = Fit(labeller, recipe, checkpoint)
        log.info(
            "Training on this machine's %s, from step %d.", model.device.type, fit.training.done
        )
        fit.run(training, report)
        log.info("Measuring on the held-out prompts.")
        record = {
            "key": key,
            "task": {"name": sections.task_name, **sections.task.protocol()},
            "decoding": request.decoding.model_dump(),
            "trajectories": _trajectories(training),
            **asdict(recipe),
            "held_out": {"prompts": _trajectories(held_out), **fit.measure(held_out)},
        }
        origin = Origin(model=source.path, fingerprint=fingerprint(model), training=record)
        origin.threshold = PUBLISHED_THRESHOLD
        if _can_score(sections.task, info):
            log.info("Choosing its default threshold on the held-out prompts.")
            draft, unseen = (
                checkpoint.with_suffix(".indicator"),
                problems[: held_out_count(len(problems))],
            )
            draft.write_bytes(indicator_bytes(fit.indicator, origin))
            sizes = request.decoding.block_size, workers.batch_size
            origin.threshold = choose_threshold(model, sections.task, unseen, draft, *sizes)
            draft.unlink()
        with replacing(file) as output:
            output.write(indicator_bytes(fit.indicator, origin))
        checkpoint.unlink()
    return origin


def _can_score(task: Task, model: ModelInfo) -> bool:
    try:
        task.check_can_score()
    except InputError:  # Training needs no score, so it does not need leave to run code.
        return False
    return has_accuracy(task) and task.load_for_tokenizer(require_tokenizer(model)).scored


def _count_trajectories(request: IndicatorRequest, prompts: int) -> int:
    """Count the trajectories to collect, held-out ones included. A greedy prompt gives only one."""
    if request.trajectories <= prompts or request.decoding.temperature:
        return request.trajectories
    log.warning(
        "The task has only %d training prompts, so there will be as many trajectories. "
        "With --temperature, each can give several.",
        prompts,
    )
    return prompts


def _plan_shards(
    request: IndicatorRequest,
    setup: Mapping[str, Any],
    problems: Sequence[Problem],
    count: int,
    work: Path,
) -> tuple[list[Shard], list[Shard]]:
    """List the shards to train on, and those of the prompts that are held out."""
    kept = held_out_count(len(problems))
    source = digest([setup, SAMPLERS["ni"].version, request.decoding.canonical()])
    return (
        plan_shards(work, problems[kept:], count - kept, source, request.seed),
        plan_shards(work, problems[:kept], kept, source, request.seed),
    )


def _collect_missing(
    workers: AbstractContextManager[Pool[Shard]],
    shards: Sequence[Shard],
    decoding: BaseRuleSettings,
    report: Report,
) -> None:
    if not (missing := [shard for shard in shards if not shard.is_collected]):
        return
    total = _trajectories(shards)
    done = total - _trajectories(missing)
    log.info("Starting workers, for %d of %d trajectories.", total - done, total)
    with workers as pool:
        device = pool.conditions.device
        log.info("Workers: %d, on %s.", pool.size, device)
        for shard in collect(pool, missing, decoding):
            done += len(shard.seeds)
            report("Collecting", done, total, {})


def _trajectories(shards: Sequence[Shard]) -> int:
    return sum(len(shard.seeds) for shard in shards)
