"""`search train indicator`."""

import json
import math
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from runners.common.errors import InputError
from search.cli.arguments import Address
from search.cli.output import notice, show

commands = typer.Typer()
_SECTIONS = ("model", "task", "workers", "plugins")


@commands.command()
def indicator(
    model: Annotated[str, Option(help="builtin, a folder or a hub id.")] = "builtin",
    task: Annotated[str, Option(help="Its training prompts are used.")] = "arithmetic",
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
    if learning_rate is not None and not 0 < learning_rate < math.inf:
        raise InputError(f"--learning-rate should be above 0, not {learning_rate}.")
    file = out if out.suffix == ".safetensors" else out / "indicator.safetensors"
    try:
        from runners.samplers.ni import BaseRuleSettings
        from search.space.load import load_space
        from search.training.indicator import IndicatorRequest, train_indicator, work_folder
        from search.training.progress import TrainingProgress

        space = load_space(None, _as_overrides(model, task, overrides or []))
        decoding = BaseRuleSettings.parse(
            {
                "gen_length": space.task.gen_length,
                "block_size": block_size,
                "threshold": None if threshold == 1 else threshold,
                "temperature": temperature,
            }
        )
        request = IndicatorRequest(
            space, decoding, trajectories, steps, width, depth, learning_rate, seed
        )
        with TrainingProgress() as report:
            origin = train_indicator(request, file.expanduser().resolve(), address, report)
    except KeyboardInterrupt:
        notice("Interrupted. Run the same command to resume.")
        raise typer.Exit(130) from None
    show(json.dumps(origin.training) if form == "json" else _scores(origin.training["held_out"]))
    notice(
        f"Give the ni sampler indicator={out}. The trajectories stay in {work_folder(file)} "
        "for another training, and may be deleted."
    )


def _as_overrides(model: str, task: str, given: list[str]) -> list[str]:
    for text in given:
        if text.split("=")[0].split(".")[0].strip() not in _SECTIONS:
            raise InputError(f"--set {text}: Only keys under {', '.join(_SECTIONS)} apply here.")
    flags = {"model": model, "task": task, "samplers.llada": {}, "workers.batch_size": 8}
    return [
        f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in flags.items()
    ] + given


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
