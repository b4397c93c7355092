"""`search status`."""

from search.cli.arguments import RunFolder
from search.console import show


def command(run: RunFolder) -> None:
    """Show a run's progress and failures."""
    from dashboards.tables.text import matrix_status_text, status_text
    from search.results.run import cells_of, open_run
    from search.results.view import status_of

    loaded = open_run(run)
    if cells := cells_of(loaded):
        show(
            matrix_status_text({n: status_of(cell) if cell else None for n, cell in cells.items()})
        )
    else:
        show(status_text(status_of(loaded)))
