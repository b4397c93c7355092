"""The course of `search train indicator`: prompts, trajectories from the workers, then the fit."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from runners.common.digests import digest
from runners.common.errors import InputError
from runners.models.indicator.files import Origin, indicator_bytes, read_indicator
from runners.models.indicator.matching import fingerprint
from runners.models.model import ModelInfo, inspect_model, load_model
from runners.samplers import SAMPLERS
from runners.samplers.ni import BaseRuleSettings
from runners.tasks import Example
from runners.tasks.base import prompt_format
from runners.training.indicator.collecting import collect
from runners.training.indicator.fitting import Fit, IndicatorRecipe
from runners.training.indicator.labelling import Labeller
from runners.training.indicator.shards import Shard, plan_shards, write_whole
from runners.workers.pool import open_pool
from search.space.domain import Domain
from search.space.load import Space
from search.space.workload import Workload
from search.store.sqlite import locked
from search.sweep.launch import worker_demand, worker_setup

log = logging.getLogger(__name__)
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 512
Report = Callable[[str, int, int, dict[str, float]], None]
"""Takes the stage, how much of it is done, its size, and the latest figures."""


@dataclass(frozen=True)
class IndicatorRequest:
    space: Space
    """Gives the model, the task and the workers."""
    decoding: BaseRuleSettings
    trajectories: int
    steps: int
    width: int | None
    depth: int | None
    learning_rate: float | None
    seed: int

    def recipe(self, model: ModelInfo) -> IndicatorRecipe:
        """The default sizes give LLaDA-8B the released indicator's, and shrink with the model."""
        is_large = model.shape.parameters > 10**9
        width = self.width or (768 if is_large else 32)
        depth, rate = self.depth or (5 if is_large else 3), self.learning_rate or 0.15 / width
        return IndicatorRecipe(self.steps, width, depth, rate, self.seed)


def train_indicator(
    request: IndicatorRequest, file: Path, address: str | None, report: Report
) -> Origin:
    """Writes `file`, with its work in a folder beside it. The same call resumes."""
    workload = _workload(request.space)
    examples = _training_examples(workload, request.trajectories)
    work, recipe = work_folder(file), request.recipe(workload.model)
    training, held_out = _plan(request, workload, examples, work)
    key = digest([[shard.path.name for shard in training + held_out], asdict(recipe)])
    with locked(work):
        if file.exists():
            return _finished_earlier(file, key)
        _collect_missing(workload, training + held_out, request.decoding, address, report)

        source, workers = workload.space.model, workload.space.workers
        torch.set_num_threads(workers.threads)
        device = "cpu" if workers.gpus == 0 else source.device
        revision = workload.model.checkpoint.commit
        model = load_model(source.path, device, source.dtype, revision)
        labeller = Labeller(model, request.decoding.temperature, workers.batch_size)
        checkpoint = work / f"{key}.checkpoint"
        fit = Fit(labeller, recipe, checkpoint)
        log.info("Training on this machine's %s, from step %d.", model.device.type, fit.step)
        for loss in fit.run(training):
            report("Training", fit.step, recipe.steps, {"loss": loss})
        log.info("Measuring on the held-out prompts.")
        record = {
            "key": key,
            "task": workload.setup["task"],
            "decoding": request.decoding.model_dump(),
            "trajectories": _trajectories(training),
            **asdict(recipe),
            "held_out": {"prompts": _trajectories(held_out), **fit.measure(held_out)},
        }
        origin = Origin(model=source.path, fingerprint=fingerprint(model), training=record)
        write_whole(file, indicator_bytes(fit.indicator, origin))
        checkpoint.unlink()
    return origin


def work_folder(file: Path) -> Path:
    """Hidden, so that `search submit` leaves it out of a folder that it sends."""
    return file.with_name(f".{file.stem}.work")


def _workload(space: Space) -> Workload:
    """Enough to start workers: nothing is searched or scored."""
    model = inspect_model(space.model.path, space.model.revision)
    if model.causal:
        raise InputError(f"An indicator is for a diffusion model, and '{model.name}' is causal.")
    setup = {
        "model": {"weights": model.checkpoint.identity()},
        "task": {"name": space.task_name, **space.task.protocol()},
    }
    return Workload(space, model, Domain({}, []), [], {}, setup, scored=False)


def _training_examples(workload: Workload, count: int) -> list[Example]:
    task, model, examples = workload.space.task, workload.model, []
    for example in (offered := task.training_examples(count)):
        length = len(model.encode(example.prompt, *prompt_format(task)))
        if length > (task.max_prompt_tokens or length):
            continue
        try:
            model.check_fits(length, task.gen_length)
        except InputError as error:
            raise InputError(
                f"Example {example.name}: {error} Lower task.gen_length, or leave out long "
                "prompts with task.max_prompt_tokens."
            ) from None
        examples.append(example)
    if too_long := len(offered) - len(examples):
        log.warning("Left out %d prompts over task.max_prompt_tokens.", too_long)
    if len(examples) < 2:
        raise InputError(
            f"Task '{workload.space.task_name}' has {len(examples)} training prompts that no "
            "evaluation uses, and 2 are needed. Choose a task with a training split, or give "
            "prompts without answers: --task file --set task.data=prompts.jsonl."
        )
    return examples


def _plan(
    request: IndicatorRequest, workload: Workload, examples: Sequence[Example], work: Path
) -> tuple[list[Shard], list[Shard]]:
    """The shards to train on, and those of the prompts that are held out."""
    kept = max(1, min(int(len(examples) * _HELD_OUT_SHARE), _MOST_HELD_OUT))
    count = request.trajectories - kept
    if count > len(examples) - kept and not request.decoding.temperature:
        count = len(examples) - kept
        log.warning(
            "The task has only %d training prompts, so there will be as many trajectories. "
            "With --temperature, each can give several.",
            len(examples),
        )
    source = digest([workload.setup, SAMPLERS["ni"].version, request.decoding.canonical()])
    return (
        plan_shards(work, examples[kept:], count, source, request.seed),
        plan_shards(work, examples[:kept], kept, source, request.seed),
    )


def _collect_missing(
    workload: Workload,
    shards: Sequence[Shard],
    decoding: BaseRuleSettings,
    address: str | None,
    report: Report,
) -> None:
    def encode(prompt: str) -> list[int]:
        return workload.model.encode(prompt, *prompt_format(workload.space.task))

    if not (missing := [shard for shard in shards if not shard.is_collected]):
        return
    total = _trajectories(shards)
    done = total - _trajectories(missing)
    workload.model.checkpoint.fetch()
    log.info("Starting workers, for %d of %d trajectories.", total - done, total)
    with open_pool(worker_setup(workload), worker_demand(workload), address=address) as pool:
        device = pool.conditions.device
        log.info("Workers: %d, on %s.", pool.size, device)
        for shard in collect(pool, missing, decoding, encode):
            done += len(shard.seeds)
            report("Collecting", done, total, {})


def _trajectories(shards: Sequence[Shard]) -> int:
    return sum(len(shard.seeds) for shard in shards)


def _finished_earlier(file: Path, key: str) -> Origin:
    try:
        origin = read_indicator(file).origin
    except InputError:
        origin = None
    if origin is None or origin.training.get("key") != key:
        raise InputError(
            f"{file} exists, and this command did not make it. Choose another --out, or move the "
            "file away, and any trajectories that still apply are used again."
        )
    log.info("This indicator is already trained.")
    return origin
