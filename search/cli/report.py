"""`search report`."""

from search.cli.arguments import OutputFile, RunFolder
from search.cli.output import prepare
from search.console import notice


def command(folder: RunFolder, output: OutputFile = None) -> None:
    """Write the HTML report, by default in the run's folder. The run may be unfinished."""
    from search.results.report import REPORT, write_report
    from search.results.run import load_run

    run = load_run(folder)
    path = prepare(output or run.folder / REPORT)
    write_report(run, path)
    notice(f"Wrote {path}.")
