"""The course of `search train drafter`: the prompts and the paper's defaults, then the training."""

import math
from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from runners.common.errors import InputError
from runners.models.loading import load_model
from runners.tasks.base import decoding_stops
from runners.training.drafter.dflash import DFlashRecipe
from runners.training.drafter.eagle3 import Eagle3Recipe
from runners.training.drafter.fitting import DrafterRecipe, train_drafter
from runners.training.loop import Report
from runners.training.prompts import training_problems
from search.space.model import open_engine
from search.space.space import CommonSections

_EPOCHS = 6
_RECIPES: dict[str, type[DrafterRecipe]] = {"dflash": DFlashRecipe, "eagle3": Eagle3Recipe}


def train_from_flags(
    sections: CommonSections,
    kind: str,
    examples: int,
    options: Mapping[str, Any],
    out: Path,
    responses: Path | None,
    report: Report,
) -> None:
    """Train a drafter into `out`. `options` are a recipe's, with None for a default."""
    given = {key: value for key, value in options.items() if value is not None}
    if foreign := sorted(given.keys() - {field.name for field in fields(_RECIPES[kind])}):
        raise InputError(f"--{foreign[0].replace('_', '-')} does not apply to --kind {kind}.")
    sections, engine = open_engine(sections)
    info = engine.model
    if not info.causal:
        raise InputError(f"A drafter is for a causal model, and '{info.name}' is not one.")
    info.require_cache("A drafter")
    task, source = sections.task, sections.model
    prompts = [problem.token_ids for problem in training_problems(task, info, examples)]
    defaults: dict[str, Any] = {
        "steps": math.ceil(_EPOCHS * len(prompts) / options["batch_size"]),
        "gen_length": task.gen_length,
        "stops": decoding_stops(task),
    }
    if kind == "dflash":
        defaults["gamma"] = float(
            round(1 + 3 * given.get("block_size", DFlashRecipe.block_size) / 8)
        )
    recipe = _RECIPES[kind](**defaults | given)
    load = partial(
        load_model,
        source.path,
        source.device,
        source.dtype,
        info.checkpoint.commit,
        **source.given_options(),
    )
    train_drafter(info, load, prompts, recipe, out, responses, report)
