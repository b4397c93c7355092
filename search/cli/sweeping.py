"""`search launch` and `search eval`: the commands that put workers to work."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from runners.common.errors import InputError
from search.cli.arguments import Address, Overrides, SpaceSource
from search.cli.output import deliver, notice, show

if TYPE_CHECKING:
    from search.space.load import Space

commands = typer.Typer()


@commands.command()
def launch(
    space: SpaceSource,
    overrides: Overrides = None,
    out: Annotated[Path | None, Option(help="The run's folder. Default: runs/NAME.")] = None,
    address: Address = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print the size and cost.")] = False,
) -> None:
    """Run a sweep, or resume it."""
    with _resumable():
        from search.space.load import load_space

        loaded = load_space(space, overrides or ())
        if dry_run:
            show(_describe_cost(loaded))
            return
        from dashboards.tables.text import frontier_text
        from search.results.report import FIGURE, REPORT
        from search.results.run import view_of
        from search.sweep.launch import run_sweep

        run = run_sweep(loaded, out, address)
    show(frontier_text(view_of(run)))
    notice(f"\nWrote {run.folder / REPORT} and {run.folder / FIGURE}.")


@commands.command()
def check(
    space: SpaceSource,
    overrides: Overrides = None,
    out: Annotated[Path | None, Option(help="The run's folder. Default: runs/NAME.")] = None,
) -> None:
    """Try all that can fail before a sweep's first decode, and fetch what it needs."""
    from search.space.load import load_space
    from search.sweep.check import check_sweep

    loaded = load_space(space, overrides or ())
    show(_describe_cost(loaded))
    for topic, finding in check_sweep(loaded, out):
        show(f"{topic + ':':<15}{finding}")


@commands.command("eval")
def evaluate(
    space: Annotated[
        str | None, Argument(help="A space file with one value for each parameter.")
    ] = None,
    model: Annotated[
        str | None, Option(help="builtin (the default), a folder or a hub id.")
    ] = None,
    task: Annotated[str | None, Option(help="Default: arithmetic.")] = None,
    sampler: Annotated[str | None, Option(help="Needed when there is no space file.")] = None,
    overrides: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="KEY=VALUE", help="A parameter of --sampler, or any key of a space."
        ),
    ] = None,
    examples: Annotated[int | None, Option(min=1, help="Use only the first so many.")] = None,
    out: Annotated[
        Path | None, Option(help="Where decodes are kept. Default: under runs/.")
    ] = None,
    address: Address = None,
    form: Annotated[Literal["text", "csv", "json"], Option("--format")] = "text",
) -> None:
    """Measure one configuration on a task's whole test set."""
    if (space is None) == (sampler is None):
        raise InputError("Give either a space file or --sampler.")
    with _resumable():
        from dashboards.render.formats import serialise
        from dashboards.tables.text import evaluation_text
        from runners.common.digests import digest
        from runners.common.stored_keys import stored_form
        from search.results.run import view_of
        from search.space.load import load_space
        from search.sweep.launch import run_evaluation

        loaded = load_space(space, _as_overrides(model, task, sampler, overrides or []))
        # One folder for each model and protocol, so that any configuration can resume in it.
        timing = loaded.workers.model_dump(include={"batch_size", "threads", "compile"})
        setup = digest([stored_form(loaded.model), loaded.task.protocol(), timing])
        folder = out or Path("runs") / f"eval-{loaded.task_name}-{setup[:8]}"
        run, searchable = run_evaluation(loaded, examples, folder, address)
    view = view_of(run)
    if form == "text":
        show(evaluation_text(view))
    else:
        deliver(serialise(view.labelled(view.results), form), None)
    notice(
        f"A search of {loaded.search.examples} examples on this task sees {searchable} of these. "
        f"The decodes are in {run.folder}."
    )


def _as_overrides(
    model: str | None, task: str | None, sampler: str | None, given: list[str]
) -> list[str]:
    import json

    from search.space.load import KEYS

    if sampler:
        model, task = model or "builtin", task or "arithmetic"
        given = [
            text if text.split("=")[0].split(".")[0] in KEYS else f"samplers.{sampler}.{text}"
            for text in given
        ]
        given.insert(0, f"samplers.{sampler}={{}}")
    flags = {"model": model, "task": task}
    return [
        f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in flags.items() if value
    ] + given


def _describe_cost(space: "Space") -> str:
    from search.sweep.budget import plan_budget

    domain, options = space.domain(), space.search
    budget = plan_budget(space, domain)
    size = f"{space.size:,.0f} points" if math.isfinite(space.size) else "continuous"
    left_out = sum(domain.left_out.values())
    if len(domain.points) + left_out < space.size:
        size += f", of which a sample of {len(domain.points) + left_out:,} is searched"
    lines = [f"Space:         {size}; {len(domain.distinct):,} decode differently"]
    lines += [f"Left out:      {count:,}, as {reason}" for reason, count in domain.left_out.items()]
    per = budget.samples
    lines += [
        f"Search:        {budget.search * per:,} decodes ({options.strategy}: up to "
        f"{budget.trials:,} trials of {options.examples} examples)",
        f"Confirmation:  {budget.confirmation * per:,} decodes (up to {budget.goal.finalists} "
        f"finalists on {options.confirm} unseen examples)",
        f"Baselines:     {budget.baselines * per:,} decodes ({len(space.baselines)} on both sets)",
        f"Total:         at most {budget.decodes:,} decodes",
    ]
    return "\n".join(lines)


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        notice("Interrupted. Every stored decode is kept: run the same command to resume.")
        raise typer.Exit(130) from None
