"""`search status`."""

from search.cli.arguments import RunFolder
from search.console import show


def command(run: RunFolder) -> None:
    """Show a run's progress and failures."""
    from dashboards.tables.text import status_text
    from search.results.run import load_run
    from search.results.view import view_of

    show(status_text(view_of(load_run(run))))
