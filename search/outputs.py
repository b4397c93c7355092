"""The files that a finished sweep leaves beside its database."""

from dashboards.pareto import pareto_data
from dashboards.report import write_report
from dashboards.static import save_pareto
from search.run import Run, view_of

REPORT, FIGURE = "report.html", "pareto.pdf"


def write_outputs(run: Run) -> None:
    view = view_of(run)
    write_report(view, run.folder / REPORT)
    save_pareto(pareto_data(view), run.folder / FIGURE)
