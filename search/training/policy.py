"""The course of `search train policy`: prompts, then rollouts on the workers and updates here."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from runners.common.digests import digest
from runners.common.errors import InputError
from runners.common.files import replacing
from runners.decoding.commits.ni import Ni
from runners.decoding.lengths import blocks_of
from runners.models.indicator.files import INDICATOR, read_indicator
from runners.models.model import ModelInfo
from runners.models.policy.files import PolicyFile, policy_bytes
from runners.models.selector_files import Origin, SelectorFile
from runners.models.trained import identity
from runners.tasks.base import Task, has_accuracy
from runners.tasks.prompts import Problem
from runners.training.loop import Report, training_lock
from runners.training.policy.fitting import PolicyFit, PolicyRecipe
from runners.training.policy.playing import Player
from runners.training.prompts import training_problems
from runners.workers.pool import open_pool
from search.space.model import open_engine, require_tokenizer, worker_demand, worker_setup
from search.space.space import CommonSections
from search.store.migrations.protocols import released_protocol
from search.training.output import finished_earlier, held_out_count, take_over, work_folder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PolicyRequest:
    sections: CommonSections
    examples: int
    indicator: str | None
    options: Mapping[str, Any]
    """A recipe's, with None for a default."""

    def recipe(self, model: ModelInfo) -> PolicyRecipe:
        """Return the recipe.

        By default it has the published width, or a smaller for a small model.
        """
        length = self.sections.task.gen_length
        width = self.options["width"] or (128 if model.shape.parameters > 10**9 else 16)
        defaults: dict[str, Any] = {
            "gen_length": length,
            "block_sizes": (blocks_of(32)({"gen_length": length}),),
            "width": width,
            "learning_rate": 0.32 / width if width < 128 else 3e-5,
        }
        given = {name: value for name, value in self.options.items() if value is not None}
        recipe = PolicyRecipe(**defaults | given)
        for step in range(len(recipe.block_sizes)):
            recipe.blocks(step)  # refuses a size that does not divide the length
        return recipe


def train_policy(request: PolicyRequest, file: Path, address: str | None, report: Report) -> Origin:
    """Train into `file`, with the checkpoint in a folder beside it. The same call resumes."""
    sections, engine = open_engine(request.sections)
    info = engine.model
    info.require_bidirectional("A policy")
    recipe, task = request.recipe(info), sections.task
    source, indicator = _find_indicator(request.indicator, info)
    problems = _scored_problems(task, info, request.examples)
    kept = held_out_count(len(problems))
    weights, start = info.checkpoint.identity(), identity(indicator) if indicator else None
    record = {"task": {"name": sections.task_name, **task.protocol()}, **asdict(recipe)}
    examples = [[problem.example.key, problem.scorer] for problem in problems]
    key, released_key = (
        digest([weights, start, record | {"task": {"name": sections.task_name, **own}}, examples])
        for own in (task.changed_protocol(), released_protocol(task))
    )
    work = work_folder(file)
    with training_lock(work):
        if file.exists():
            return finished_earlier(SelectorFile("policy", file), (key, released_key))
        info.checkpoint.fetch()
        torch.set_num_threads(sections.workers.threads)
        checkpoint = work / f"{key}.checkpoint"
        take_over(work / f"{released_key}.checkpoint", checkpoint)
        if not checkpoint.exists() and any(work.glob("*.checkpoint")):
            log.warning("%s has an unfinished training with other options. It is kept.", work)
        fit = PolicyFit(recipe, indicator is not None, checkpoint)
        trained = (
            {source: indicator} if source and indicator and not INDICATOR.shipped(source) else {}
        )
        setup = worker_setup(sections, engine, weights, trained)
        with open_pool(setup, worker_demand(sections.workers, engine), address=address) as pool:
            device = pool.conditions.device
            log.info("Workers: %d, on %s. From step %d.", pool.size, device, fit.training.done)
            player = Player(pool, task, source)
            fit.run(player, problems[kept:], report)
            if not fit.has_learned:
                log.warning(
                    "No prompt's rollouts ever differed in reward, so the policy learned nothing. "
                    "If all were wrong, try a smaller --block-size, or start from an --indicator."
                )
            log.info("Measuring on the held-out prompts.")
            held_out, fingerprint = _measure(player, fit, recipe, problems[:kept])
        record |= {"key": key, "indicator": start, "examples": len(problems), "held_out": held_out}
        origin = Origin(model=sections.model.path, fingerprint=fingerprint, training=record)
        carried = read_indicator(indicator).network if indicator else None
        with replacing(file) as output:
            output.write(policy_bytes(PolicyFile(fit.network, carried, origin)))
        checkpoint.unlink()
    return origin


def _find_indicator(given: str | None, model: ModelInfo) -> tuple[str | None, Path | None]:
    """Return the indicator's name as the workers know it, and its path on this machine."""
    if given is None:
        return None, None
    source = INDICATOR.for_model(given, model.name)
    path = INDICATOR.locate(source)
    if Path(source).expanduser() == path:
        source = str(path := path.resolve())
    Ni(indicator=source).check_model(model)
    return source, path


def _scored_problems(task: Task, model: ModelInfo, most: int) -> list[Problem]:
    task.check_can_score()
    if not has_accuracy(task):
        raise InputError("A policy raises the task's first score, but here lower is better.")
    if not task.load_for_tokenizer(require_tokenizer(model)).scored:
        raise InputError("A policy learns from the task's score, so its prompts need answers.")
    return training_problems(task, model, most, least=2, need_answers=True)


def _measure(
    player: Player, fit: PolicyFit, recipe: PolicyRecipe, problems: Sequence[Problem]
) -> tuple[dict[str, Any], list[float]]:
    """Return the scores of the policy's likeliest choices, and the model's fingerprint."""
    rows = []
    for turn, size in enumerate(recipe.block_sizes):
        rollouts, scores = player.play(fit.network, recipe.blocks(turn), problems, None)
        passes = fmean(rollout.forward_passes for rollout in rollouts)
        rows.append({"block_size": size, "score": fmean(scores), "passes": passes})
    return {"prompts": len(problems), "blocks": rows}, rollouts[0].fingerprint
