"""`search train`."""

import json
import math
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from runners.common.errors import InputError
from search.cli.output import notice

commands = typer.Typer(help="Train a small model.", no_args_is_help=True)
_EPOCHS = 6


@commands.command()
def model(
    out: Annotated[Path, Option(help="A new folder for the checkpoint.")] = Path(
        "models/arithmetic"
    ),
    causal: Annotated[bool, Option("--causal", help="Train builtin_causal instead.")] = False,
    steps: Annotated[int | None, Option(min=1)] = None,
    batch_size: Annotated[int | None, Option(min=1)] = None,
    width: Annotated[int | None, Option(min=1, help="A multiple of 16.")] = None,
    layers: Annotated[int | None, Option(min=1)] = None,
    seed: Annotated[int | None, Option(min=0)] = None,
    threads: Annotated[int, Option(min=1, help="Other counts round differently.")] = 1,
) -> None:
    """Train the built-in model on `arithmetic`. The defaults are the shipped model's recipe."""
    import torch

    from runners.training.builtin.causal import CausalRecipe, train_causal_model
    from runners.training.builtin.diffusion import Recipe, train_model
    from search.training.progress import TrainingProgress

    given = {
        "steps": steps,
        "batch_size": batch_size,
        "width": width,
        "layers": layers,
        "seed": seed,
    }
    kind, train = (CausalRecipe, train_causal_model) if causal else (Recipe, train_model)
    recipe = kind(**{name: value for name, value in given.items() if value is not None})
    torch.set_num_threads(threads)
    with TrainingProgress() as report:
        train(recipe, out, lambda step, loss: report("Steps", step, recipe.steps, {"loss": loss}))
    notice(f"Wrote {out}. Use it with --set model={out}.")


@commands.command()
def drafter(
    out: Annotated[Path, Option(help="A new folder, or one whose training is to resume.")],
    model: Annotated[str, Option(help="The target: a folder or a hub id.")] = "builtin_causal",
    task: Annotated[str, Option(help="Its training prompts are used.")] = "arithmetic",
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A space's key under model, task or plugins."),
    ] = None,
    examples: Annotated[int, Option(min=1, help="The most prompts to train on.")] = 4096,
    responses: Annotated[
        Path | None, Option(help="A file of the target's responses, for trainings to share.")
    ] = None,
    steps: Annotated[int | None, Option(min=0, help=f"Default: {_EPOCHS} epochs.")] = None,
    batch_size: Annotated[int, Option(min=1, help="Sequences in a step.")] = 32,
    learning_rate: Annotated[float, Option(help="Its peak.")] = 6e-4,
    layers: Annotated[int, Option(min=1, help="The drafter's depth.")] = 5,
    block_size: Annotated[int, Option(min=2, help="The anchor and its drafts.")] = 16,
    gamma: Annotated[
        float | None,
        Option(min=0, help="Draft k weighs exp(-(k-1)/gamma); 0 for 1. Default: by block size."),
    ] = None,
    anchors: Annotated[int, Option(min=1, help="The most blocks from one sequence.")] = 512,
    fixed_anchors: Annotated[
        bool, Option("--fixed-anchors", help="Tile each response with blocks, not at random.")
    ] = False,
    no_features: Annotated[
        bool, Option("--no-features", help="Read only the embeddings, not the target's layers.")
    ] = False,
    seed: Annotated[int, Option(min=0, max=2**63 - 1)] = 0,
) -> None:
    """Train a DFlash drafter for a causal model. The defaults follow the paper."""
    for flag, value in {"--learning-rate": learning_rate, "--gamma": gamma or 1}.items():
        if not 0 < value < math.inf:
            raise InputError(f"{flag} must be a finite number above 0, not {value}.")
    for text in overrides or ():
        if text.split("=")[0].split(".")[0].strip() not in ("model", "task", "plugins"):
            raise InputError(f"--set {text}: Training reads only model, task and plugins.")
    if responses and responses.is_dir():
        raise InputError(f"--responses {responses} is a folder. Name a file.")

    from runners.models.model import load_model
    from runners.tasks.base import decoding_stops
    from runners.training.drafter.fitting import DrafterRecipe, train_drafter
    from search.space.load import load_space
    from search.space.workload import training_prompts
    from search.training.progress import TrainingProgress

    given = {"model": model, "task": task, "samplers.autoregressive": {}}
    defaults = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in given.items()]
    space = load_space(None, [*defaults, *(overrides or ())])
    space, info, prompts = training_prompts(space, examples)
    recipe = DrafterRecipe(
        steps=math.ceil(_EPOCHS * len(prompts) / batch_size) if steps is None else steps,
        batch_size=batch_size,
        layers=layers,
        block_size=block_size,
        gamma=float(round(1 + 3 * block_size / 8)) if gamma is None else gamma,
        anchors=anchors,
        fixed_anchors=fixed_anchors,
        features=not no_features,
        learning_rate=learning_rate,
        seed=seed,
        gen_length=space.task.gen_length,
        stops=decoding_stops(space.task),
    )
    source = space.model
    load = partial(load_model, source.path, source.device, source.dtype, info.checkpoint.commit)
    try:
        with TrainingProgress() as report:
            train_drafter(info, load, prompts, recipe, out, responses, report)
    except KeyboardInterrupt:
        notice("Interrupted. Run the same command to resume.")
        raise typer.Exit(130) from None
    notice(f"The drafter is in {out}. Use it with --set samplers.dflash.drafter={out}.")
