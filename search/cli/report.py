"""`search report`."""

from search.cli.arguments import OutputFile, RunFolder
from search.cli.output import destination, implied_format
from search.console import notice


def command(folder: RunFolder, output: OutputFile = None) -> None:
    """Write the HTML report of a run or a matrix, by default in its folder. It may be running."""
    from search.results.report import REPORT, write_matrix_report, write_report
    from search.results.run import open_run
    from search.space.cells import read_index

    advice = "End it in .html. For a PDF, print that from a browser, or use `search plot`."
    implied_format(output, ["html"], advice)
    run = open_run(folder)
    path = destination(output, run / REPORT)
    (write_matrix_report if read_index(run) else write_report)(run, path)
    notice(f"Wrote {path}.")
