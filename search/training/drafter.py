"""The course of `search train drafter`: the prompts and the paper's defaults, then the training."""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from runners.common.errors import InputError
from runners.models.model import load_model
from runners.tasks.base import decoding_stops
from runners.training.drafter.fitting import DrafterRecipe, train_drafter
from runners.training.loop import Report
from runners.training.prompts import training_problems
from search.space.load import CommonSections
from search.space.model import open_model

_EPOCHS = 6


def train_from_flags(
    sections: CommonSections,
    examples: int,
    options: Mapping[str, Any],
    out: Path,
    responses: Path | None,
    report: Report,
) -> None:
    """Train a drafter into `out`. `options` are a recipe's, with None for a default."""
    sections, info = open_model(sections)
    if not info.causal:
        raise InputError(f"A drafter is for a causal model, and '{info.name}' is not one.")
    task, source = sections.task, sections.model
    prompts = [problem.token_ids for problem in training_problems(task, info, examples)]
    defaults: dict[str, Any] = {
        "steps": math.ceil(_EPOCHS * len(prompts) / options["batch_size"]),
        "gamma": float(round(1 + 3 * options["block_size"] / 8)),
        "gen_length": task.gen_length,
        "stops": decoding_stops(task),
    }
    recipe = DrafterRecipe(**defaults | {k: v for k, v in options.items() if v is not None})
    load = partial(load_model, source.path, source.device, source.dtype, info.checkpoint.commit)
    train_drafter(info, load, prompts, recipe, out, responses, report)
