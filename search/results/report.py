"""What a sweep leaves for people to look at: its report and its figure."""

from pathlib import Path

from dashboards.figures.pareto import pareto_chart
from dashboards.render.saving import save_chart
from dashboards.report import Evidence, report_page
from dashboards.view import RunView
from search.results.chosen import space_file
from search.results.run import Run, snapshot_of
from search.results.view import build_view, compared_outputs, search_history

REPORT, FIGURE = "report.html", "pareto.pdf"


def write_outputs(run: Run) -> RunView:
    """Write the report and the figure into the run's folder, and return what they show."""
    view = write_report(run, run.folder / REPORT)
    save_chart(pareto_chart({view.name: view}), run.folder / FIGURE)
    return view


def write_report(run: Run, path: Path) -> RunView:
    with snapshot_of(run) as snapshot:
        view = build_view(snapshot)
        outputs = compared_outputs(snapshot, view)
        evidence = Evidence(search_history(snapshot), outputs, space_file(snapshot, view))
    path.write_text(report_page(view, evidence), encoding="utf-8", errors="replace")
    return view
