"""`search eval`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from runners.common.errors import InputError
from search.cli.arguments import Address
from search.cli.output import deliver, resumable, show_matrix
from search.console import notice, show


def command(
    space: Annotated[
        str | None,
        Argument(help="A space file with one value for each parameter, or a run's folder."),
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
    with resumable():
        from dashboards.render.formats import serialise
        from dashboards.tables.text import evaluation_text
        from search.results.view import results_of
        from search.space.matrix import Matrix
        from search.sweep.evaluate import evaluate_source, evaluation_overrides, load_evaluation

        loaded = load_evaluation(
            space, *evaluation_overrides(model, task, sampler, overrides or ())
        )
        run = evaluate_source(space, loaded, examples, out, address)
    if isinstance(loaded, Matrix):
        show_matrix(run, form)
        return
    view = results_of(run)
    if form == "text":
        show(evaluation_text(view))
    else:
        deliver(serialise(view.labelled(view.results), form), None)
    is_in_table = form == "text" and view.launch.searchable_in_test
    where = f"The decodes are in {run}."
    notice(where if is_in_table else f"{view.seen_note} {where}")
