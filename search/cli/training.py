"""`search train`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from search.cli.output import notice
from search.console import console

commands = typer.Typer(help="Train a small model.", no_args_is_help=True)
_LOG_EVERY = 250


@commands.command()
def model(
    out: Annotated[Path, Option(help="A new folder for the checkpoint.")] = Path(
        "models/arithmetic"
    ),
    steps: Annotated[int | None, Option(min=1)] = None,
    batch_size: Annotated[int | None, Option(min=1)] = None,
    width: Annotated[int | None, Option(min=1, help="A multiple of 16.")] = None,
    layers: Annotated[int | None, Option(min=1)] = None,
    seed: Annotated[int | None, Option(min=0)] = None,
    threads: Annotated[int, Option(min=1, help="Other counts round differently.")] = 1,
) -> None:
    """Train the built-in model on `arithmetic`. The defaults are the shipped model's recipe."""
    import torch
    from rich.progress import Progress

    from runners.training.model import Recipe, train_model

    given = {
        "steps": steps,
        "batch_size": batch_size,
        "width": width,
        "layers": layers,
        "seed": seed,
    }
    recipe = Recipe(**{name: value for name, value in given.items() if value is not None})
    torch.set_num_threads(threads)
    losses: list[float] = []
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Training", total=recipe.steps)

        def on_step(step: int, loss: float) -> None:
            losses.append(loss)
            progress.advance(bar)
            if step % _LOG_EVERY == 0 or step == recipe.steps:
                notice(f"Step {step} of {recipe.steps}: loss {sum(losses) / len(losses):.4f}")
                losses.clear()

        train_model(recipe, out, on_step)
    notice(f"Wrote {out}. Use it with --set model={out}.")
