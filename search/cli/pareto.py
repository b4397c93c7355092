"""`search pareto`."""

from typing import Annotated, Literal

from typer import Option

from dashboards.labels import printable
from runners.common.errors import RunError
from search.cli.arguments import FORMAT_HELP, OutputFile, RunFolder
from search.cli.output import TABLE_FORMATS, as_markup, deliver, implied_format
from search.console import notice


def command(
    run: RunFolder,
    form: Annotated[
        Literal["text", "markdown", "csv", "json", "latex", "yaml", "vllm", "sglang", "llama_cpp"]
        | None,
        Option(
            "--format",
            metavar="FORMAT",
            help="text, markdown, csv, json or latex for the table. For the recommended setting, "
            f"yaml is a space file, and vllm, sglang or llama_cpp a command. {FORMAT_HELP}",
        ),
    ] = None,
    everything: Annotated[
        bool,
        Option("--all", help="Include the baselines, and finalists that fell off the frontier."),
    ] = False,
    max_drop: Annotated[
        float | None, Option(help="Recommend within this much of the baseline's accuracy, as 0.02.")
    ] = None,
    min_accuracy: Annotated[
        float | None, Option(help="Recommend at least this accuracy, as 0.8.")
    ] = None,
    min_speed: Annotated[
        float | None, Option(help="Recommend at least so many tokens per second.")
    ] = None,
    weights: Annotated[
        list[str] | None,
        Option("--weight", metavar="METRIC=WEIGHT", help="Recommend by a blended score."),
    ] = None,
    output: OutputFile = None,
) -> None:
    """Print the frontier, with 95% intervals, and the recommended setting.

    Any of the last four rules replaces the space's whole `select` section.
    """
    from dashboards.render.formats import serialise
    from dashboards.tables.display import results_display
    from dashboards.tables.text import frontier_text
    from runners.common.serving_engines import ENGINES
    from search.results.chosen import space_file
    from search.results.deployment import deployment
    from search.results.recommend import recommend, rule_from_flags
    from search.results.run import open_run, snapshot_of
    from search.results.view import build_results

    chosen = form or implied_format(output, (*TABLE_FORMATS, "yaml"))
    limits = {"max_drop": max_drop, "min_accuracy": min_accuracy, "min_speed": min_speed}
    with snapshot_of(open_run(run)) as snapshot:
        view = build_results(snapshot, recommend(snapshot, rule_from_flags(limits, weights or ())))
        text = space_file(snapshot, view) if chosen == "yaml" else None
        setting = snapshot.setting(view.recommended) if view.recommended is not None else None
        folder = snapshot.folder
    if chosen in ENGINES:
        if setting is None:
            raise RunError(view.verdict)
        served = deployment(view, setting, chosen, folder)
        notice(printable("\n".join(served.notes)))
        text = served.script
    elif chosen == "yaml":
        if text is None:
            raise RunError(view.verdict)
    elif chosen in ("csv", "json"):
        rows = (
            view.results if everything else view.results[view.results["on_frontier"].astype(bool)]
        )
        text = str(serialise(view.labelled(rows), chosen))
    elif chosen == "text" or view.results.empty:
        text = printable(frontier_text(view, everything)) + "\n"
    else:
        rows = view.results if everything else view.frontier_and_baselines
        text = as_markup(results_display(view, rows, in_words=True), chosen)
    deliver(text, output)
