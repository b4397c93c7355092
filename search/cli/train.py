"""`search train`."""

import json
import math
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from runners.common.builtin import model_and_task
from runners.common.errors import InputError
from search.cli.arguments import Address, ModelName
from search.cli.output import resumable
from search.console import notice, set_flag, show

commands = typer.Typer(help="Train a small model.", no_args_is_help=True)
_KEPT = "The work so far is kept"


@commands.command()
def model(
    out: Annotated[
        Path | None, Option(help="A new folder, or one to resume. Default: models/TASK.")
    ] = None,
    task: Annotated[
        Literal["arithmetic", "worksheet", "hometowns"],
        Option(help="The last two train builtin_worksheet and, with --causal, builtin_hometowns."),
    ] = "arithmetic",
    causal: Annotated[bool, Option("--causal", help="Train a causal model instead.")] = False,
    steps: Annotated[int | None, Option(min=1)] = None,
    batch_size: Annotated[int | None, Option(min=1)] = None,
    width: Annotated[int | None, Option(min=1, help="A multiple of 16.")] = None,
    layers: Annotated[int | None, Option(min=1)] = None,
    seed: Annotated[int | None, Option(min=0)] = None,
    threads: Annotated[int, Option(min=1, help="Other counts round differently.")] = 1,
) -> None:
    """Train a built-in model. The defaults are the shipped model's recipe."""
    if causal and task == "worksheet":
        raise InputError("--causal trains only on --task arithmetic or hometowns.")
    if not causal and task == "hometowns":
        raise InputError("--task hometowns is for a causal model. Add --causal.")
    out = out or Path("models", task)
    import torch

    from runners.training.builtin.causal import (
        CausalRecipe,
        HometownsRecipe,
        train_causal_model,
        train_hometowns_model,
    )
    from runners.training.builtin.diffusion import (
        WorksheetRecipe,
        train_model,
        train_worksheet_model,
    )
    from runners.training.builtin.fitting import Recipe
    from search.training.progress import TrainingProgress

    given = {
        "steps": steps,
        "batch_size": batch_size,
        "width": width,
        "layers": layers,
        "seed": seed,
    }
    kind, train = (CausalRecipe, train_causal_model) if causal else (Recipe, train_model)
    if task == "worksheet":
        kind, train = WorksheetRecipe, train_worksheet_model
    elif task == "hometowns":
        kind, train = HometownsRecipe, train_hometowns_model
    recipe = kind(**{name: value for name, value in given.items() if value is not None})
    torch.set_num_threads(threads)
    with resumable(_KEPT), TrainingProgress() as report:
        train(recipe, out, report)
    notice(f"Wrote {out}. Use it with: {set_flag('model', str(out))}")


@commands.command()
def drafter(
    out: Annotated[Path, Option(help="A new folder, or one whose training is to resume.")],
    kind: Annotated[
        Literal["dflash", "eagle3"], Option(help="The sampler that it is for.")
    ] = "dflash",
    model: Annotated[str, Option(help="The target: a folder or a hub id.")] = "builtin_causal",
    task: Annotated[
        str | None, Option(help="Its training prompts are used. Default: a built-in model's own.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A space's key under model, task or plugins."),
    ] = None,
    examples: Annotated[int, Option(min=1, help="The most prompts to train on.")] = 4096,
    responses: Annotated[
        Path | None, Option(help="A file of the target's responses, for trainings to share.")
    ] = None,
    steps: Annotated[int | None, Option(min=0, help="Default: 6 epochs.")] = None,
    batch_size: Annotated[int, Option(min=1, help="Sequences in a step.")] = 32,
    learning_rate: Annotated[float, Option(help="Its peak.")] = 6e-4,
    layers: Annotated[int | None, Option(min=1, help="dflash: its depth. Default: 5.")] = None,
    block_size: Annotated[
        int | None, Option(min=2, help="dflash: the anchor and its drafts. Default: 16.")
    ] = None,
    gamma: Annotated[
        float | None,
        Option(
            min=0, help="dflash: draft k weighs exp(-(k-1)/gamma); 0 for 1. Default: by block size."
        ),
    ] = None,
    anchors: Annotated[
        int | None, Option(min=1, help="dflash: the most blocks from one sequence. Default: 512.")
    ] = None,
    fixed_anchors: Annotated[
        bool, Option("--fixed-anchors", help="dflash: tile each response with blocks.")
    ] = False,
    passes: Annotated[
        int | None, Option(min=1, help="eagle3: the depth that it learns to draft to. Default: 7.")
    ] = None,
    draft_vocabulary: Annotated[
        int | None, Option(min=1, help="eagle3: the most tokens that it can draft. Default: 32000.")
    ] = None,
    no_features: Annotated[
        bool, Option("--no-features", help="Read only the embeddings, not the target's layers.")
    ] = False,
    input_only: Annotated[
        bool, Option("--input-only", help="dflash: give the features to the first layer only.")
    ] = False,
    seed: Annotated[int, Option(min=0, max=2**63 - 1)] = 0,
) -> None:
    """Train a DFlash or EAGLE-3 drafter for a causal model."""
    for flag, value in {"--learning-rate": learning_rate, "--gamma": gamma or 1}.items():
        if not 0 < value < math.inf:
            raise InputError(f"{flag} must be a finite number above 0, not {value}.")
    if responses and responses.is_dir():
        raise InputError(f"--responses {responses} is a folder. Name a file.")

    options = {
        "steps": steps,
        "batch_size": batch_size,
        "layers": layers,
        "block_size": block_size,
        "gamma": gamma,
        "anchors": anchors,
        "fixed_anchors": fixed_anchors or None,
        "input_only": input_only or None,
        "passes": passes,
        "draft_vocabulary": draft_vocabulary,
        "features": not no_features,
        "learning_rate": learning_rate,
        "seed": seed,
    }
    with resumable(_KEPT):
        from search.space.load import load_sections
        from search.training.drafter import train_from_flags
        from search.training.progress import TrainingProgress

        flags = model_and_task(model, task)
        sections = load_sections(flags, overrides or (), ("model", "task", "plugins"))
        with TrainingProgress() as report:
            train_from_flags(sections, kind, examples, options, out, responses, report)
    notice(
        f"The drafter is in {out}. Use it with: {set_flag(f'samplers.{kind}.drafter', str(out))}"
    )


@commands.command()
def indicator(
    model: ModelName = None,
    task: Annotated[
        str | None, Option(help="Its training prompts are used. Default: a built-in model's own.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A key under model, task, workers or plugins."),
    ] = None,
    out: Annotated[
        Path, Option(help="A .safetensors file, or a folder for indicator.safetensors.")
    ] = Path("models/indicator"),
    trajectories: Annotated[int, Option(min=2, help="Those held out included.")] = 4096,
    threshold: Annotated[
        float, Option(help="The trajectories' confidence threshold; 1 is one token per pass.")
    ] = 0.8,
    block_size: Annotated[int | None, Option(help="The trajectories'. Default: as in ni.")] = None,
    temperature: Annotated[float, Option(help="Above 0, trajectories are sampled.")] = 0.0,
    steps: Annotated[int, Option(min=1, help="Each takes a state of 32 trajectories.")] = 2000,
    width: Annotated[int | None, Option(min=1, help="Default: 768; 32 for a small model.")] = None,
    depth: Annotated[int | None, Option(min=1, help="Default: 5; 3 for a small model.")] = None,
    learning_rate: Annotated[float | None, Option(help="Default: 0.15 / width.")] = None,
    seed: Annotated[int, Option(min=0, max=2**63 - 1)] = 0,
    address: Address = None,
    form: Annotated[Literal["text", "json"], Option("--format")] = "text",
) -> None:
    """Train an indicator for the ni sampler, or resume its training."""
    _check_learning_rate(learning_rate)
    file = _trained_file(out, "indicator")
    with resumable(_KEPT):
        from runners.samplers.ni import BaseRuleSettings
        from search.space.load import load_sections
        from search.training.indicator import IndicatorRequest, train_indicator
        from search.training.output import work_folder
        from search.training.progress import TrainingProgress

        flags = {**model_and_task(model, task), "workers.batch_size": 8}
        sections = load_sections(flags, overrides or (), ("model", "task", "workers", "plugins"))
        decoding = BaseRuleSettings.parse(
            {
                "gen_length": sections.task.gen_length,
                "block_size": block_size,
                "threshold": None if threshold == 1 else threshold,
                "temperature": temperature,
            }
        )
        request = IndicatorRequest(
            sections, decoding, trajectories, steps, width, depth, learning_rate, seed
        )
        with TrainingProgress() as report:
            origin = train_indicator(request, file.expanduser().resolve(), address, report)
    show(json.dumps(origin.training) if form == "json" else _scores(origin.training["held_out"]))
    if origin.threshold is not None:
        notice(f"Its default indicator_threshold is {origin.threshold:g}.")
    notice(
        f"Give the ni sampler indicator={out}. The trajectories stay in {work_folder(file)} "
        "for another training, and may be deleted."
    )


@commands.command()
def policy(
    model: ModelName = None,
    task: Annotated[
        str | None,
        Option(help="Its training prompts and score are used. Default: a built-in model's own."),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A key under model, task, workers or plugins."),
    ] = None,
    out: Annotated[
        Path, Option(help="A .safetensors file, or a folder for policy.safetensors.")
    ] = Path("models/policy"),
    one_token: Annotated[
        bool, Option("--one-token", help="Commit one token per pass, and learn only the order.")
    ] = False,
    indicator: Annotated[
        str | None, Option(help="Start from this trained indicator. Default: from reward alone.")
    ] = None,
    alpha: Annotated[float, Option(help="The speed factor's exponent.")] = 3.0,
    block_size: Annotated[
        list[int] | None, Option(min=1, help="Repeat it to train for several. Default: as in ni.")
    ] = None,
    steps: Annotated[int, Option(min=1, help="Each plays a batch of rollouts.")] = 200,
    prompts: Annotated[int, Option(min=1, help="In a step.")] = 8,
    rollouts: Annotated[int, Option(min=2, help="Of each prompt.")] = 8,
    updates: Annotated[int, Option(min=1, help="On each step's rollouts.")] = 2,
    examples: Annotated[
        int, Option(min=2, help="The most prompts, held-out ones included.")
    ] = 2048,
    width: Annotated[
        int | None, Option(min=4, help="A multiple of 4. Default: 128; 16 for a small model.")
    ] = None,
    learning_rate: Annotated[
        float | None, Option(help="Default: 3e-5; 0.32 / width below width 128.")
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**63 - 1)] = 0,
    address: Address = None,
    form: Annotated[Literal["text", "json"], Option("--format")] = "text",
) -> None:
    """Train a policy for the policy rule by reinforcement, or resume its training."""
    _check_learning_rate(learning_rate)
    if not 0 <= alpha < math.inf:
        raise InputError(f"--alpha must be a finite number of at least 0, not {alpha}.")
    if width and width % 4:
        raise InputError(f"--width must be a multiple of 4, not {width}.")
    options = {
        "form": "one" if one_token else "any",
        "alpha": alpha,
        "block_sizes": tuple(block_size) if block_size else None,
        "steps": steps,
        "prompts": prompts,
        "rollouts": rollouts,
        "updates": updates,
        "width": width,
        "learning_rate": learning_rate,
        "seed": seed,
    }
    with resumable(_KEPT):
        from search.space.load import load_sections
        from search.training.policy import PolicyRequest, train_policy
        from search.training.progress import TrainingProgress

        flags = {**model_and_task(model, task, usual="worksheet"), "workers.batch_size": 8}
        sections = load_sections(flags, overrides or (), ("model", "task", "workers", "plugins"))
        request = PolicyRequest(sections, examples, indicator, options)
        file = _trained_file(out, "policy").expanduser().resolve()
        with TrainingProgress() as report:
            origin = train_policy(request, file, address, report)
    held_out = origin.training["held_out"]
    lines = [
        f"On {held_out['prompts']:,} held-out prompts, in blocks of {row['block_size']}: "
        f"a mean score of {row['score']:.3f}, in {row['passes']:.1f} passes."
        for row in held_out["blocks"]
    ]
    show(json.dumps(origin.training) if form == "json" else "\n".join(lines))
    notice(f"Give the policy sampler policy={out}.")


def _check_learning_rate(rate: float | None) -> None:
    if rate is not None and not 0 < rate < math.inf:
        raise InputError(f"--learning-rate should be above 0, not {rate}.")


def _trained_file(out: Path, kind: str) -> Path:
    return out if out.suffix == ".safetensors" else out / f"{kind}.safetensors"


def _scores(held_out: dict[str, Any]) -> str:
    lines = [
        f"On {held_out['prompts']:,} held-out prompts: {held_out['positions']:,} masked positions, "
        f"of which {held_out['positives']:,} are labelled safe.",
        "",
        "indicator_threshold  Precision  Recall",
    ]
    for row in held_out["thresholds"]:
        precision = "-" if row["precision"] is None else f"{row['precision']:.1%}"
        lines.append(f"{row['threshold']:>19g}  {precision:>9}  {row['recall']:>6.1%}")
    return "\n".join(lines)
