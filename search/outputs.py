"""The files that a finished sweep leaves beside its database."""

from pathlib import Path

from dashboards.figures.pareto import pareto_chart
from dashboards.report import Evidence, report_page
from dashboards.saving import save_chart
from dashboards.view import RunView
from search.run import Run, compared_outputs, search_history, space_file, view_of

REPORT, FIGURE = "report.html", "pareto.pdf"


def write_outputs(run: Run) -> None:
    view = view_of(run)
    write_report(run, view, run.folder / REPORT)
    save_chart(pareto_chart({view.name: view}), run.folder / FIGURE)


def write_report(run: Run, view: RunView, path: Path) -> None:
    evidence = Evidence(search_history(run), compared_outputs(run, view), space_file(run, view))
    path.write_text(report_page(view, evidence), encoding="utf-8", errors="replace")
