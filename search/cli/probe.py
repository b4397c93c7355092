"""`search probe`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from runners.common.builtin import model_and_task
from search.cli.arguments import FigureFile, ModelName, Width
from search.cli.output import check_figure_file, destination, write_figure
from search.console import show


def command(
    model: ModelName = None,
    task: Annotated[str | None, Option(help="Default: a built-in model's own.")] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="As in task.gen_length=128 or model.device=cpu."),
    ] = None,
    examples: Annotated[int, Option(min=1, help="The first so many of the test set.")] = 4,
    block_size: Annotated[
        int | None, Option(min=1, help="Default: an eighth of the answer's positions.")
    ] = None,
    output: FigureFile = None,
    width: Width = 2,
) -> None:
    """Map which later tokens and blocks change when an earlier one is altered."""
    check_figure_file(output)
    path = destination(output, Path("influence.pdf"))
    from runners.common.sections import KEYS
    from search.probes.influence import probe_influence
    from search.space.load import load_sections

    flags = {**model_and_task(model, task), "workers.batch_size": 8}
    # A probe decodes greedily, one token per pass, so it takes no sampler.
    sections = load_sections(flags, overrides or (), [key for key in KEYS if key != "samplers"])
    chart, summary = probe_influence(sections, examples, block_size)
    write_figure(chart, path, width)
    show(summary)
