"""`search probe`: how far a model's tokens depend on one another."""

import json
import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from runners.common.errors import InputError, RunError
from search.cli.figures import FigureFile, Width, check_figure_file, write_figure
from search.cli.output import prepare, show
from search.console import console

commands = typer.Typer()
_BLOCKS = 8


@commands.command()
def probe(
    model: Annotated[str, Option(help="builtin, a folder or a hub id.")] = "builtin",
    task: str = "arithmetic",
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
    path = prepare(output or Path("influence.pdf"))
    import pandas as pd
    import torch
    from rich.progress import Progress

    from dashboards.figures.influence import independence, influence_chart
    from dashboards.labels import counted
    from runners.models.model import load_model
    from runners.probes.influence import Probe
    from runners.samplers.llada import LladaSettings
    from runners.tasks.base import decoding_stops
    from search.probes.tracing import conditions_here
    from search.space.load import load_space
    from search.space.workload import prepare_evaluation

    given = {"model": model, "task": task, "samplers.llada": {}, "objectives": "tokens_per_second"}
    defaults = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in given.items()]
    space = load_space(None, [*defaults, "workers.batch_size=8", *(overrides or ())])
    length = space.task.gen_length
    size = block_size or length // math.gcd(length, _BLOCKS)
    settings = LladaSettings.parse({"gen_length": length, "block_size": size})
    if any(entry.axes or len(entry.fixed) > 1 for entry in space.samplers):
        raise InputError("A probe decodes greedily, one token per pass, so it takes no sampler.")
    workload = prepare_evaluation(space, examples, scoring=False)
    source, batch_size = space.model, space.workers.batch_size
    torch.set_num_threads(space.workers.threads)
    loaded = load_model(source.path, source.device, source.dtype, source.revision)

    rows = []
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Probing", total=examples)
        stops = decoding_stops(workload.space.task)
        prober = Probe(loaded, settings, stops, batch_size, lambda n: progress.advance(bar, n))
        for problem in workload.problems["test"]:
            name = problem.example.name
            rows += [{"example": name, **asdict(pair)} for pair in prober.pairs(problem.token_ids)]
    if not rows:
        raise RunError("No answer had two tokens, so there are no pairs to try.")

    pairs = pd.DataFrame(rows)
    conditions = conditions_here(loaded, source.path, workload.setup["task"], batch_size)
    caption = conditions.caption(
        f"{counted([pairs['example'].nunique()], 'test example')}, blocks of {size}"
    )
    chart = influence_chart(pairs, caption)
    write_figure(replace(chart, data=conditions.labelled(chart.data)), path, width)
    lines = [
        f"{row['unit'].capitalize()} pairs: {row['independent']:.1%} of {row['pairs']:,} are "
        f"independent ({row['least']:.1%} to {row['most']:.1%} by example)"
        for row in independence(pairs).to_dict("records")
    ]
    show("\n".join([caption, "", *lines]))
