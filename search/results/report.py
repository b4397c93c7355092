"""What a sweep leaves for people to look at: its report, its figure and its dashboard page."""

import logging
import time
from pathlib import Path

from dashboards.figures.pareto import pareto_chart
from dashboards.render.chart import CannotShow
from dashboards.render.interactive import plotly_figure
from dashboards.render.saving import save_chart
from dashboards.report import Evidence, report_page
from dashboards.view import RunView
from search.results.chosen import space_file
from search.results.run import Run, snapshot_of
from search.results.view import build_view, compared_outputs, search_history
from search.store.optuna_storage import publish

log = logging.getLogger(__name__)
REPORT, FIGURE = "report.html", "pareto.pdf"
_REFRESH_SECONDS = 10
_SHARE_OF_TIME = 0.02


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


class DashboardPage:
    """Keeps our Pareto figure and verdict in the Optuna study, where its dashboard finds them."""

    def __init__(self, run: Run) -> None:
        self._run, self._due = run, 0.0

    def refresh_if_due(self) -> None:
        """Refresh, as often as takes a small share of the time: no worker is refilled meanwhile."""
        if (started := time.monotonic()) >= self._due:
            self.refresh()
            took = time.monotonic() - started
            self._due = started + max(_REFRESH_SECONDS, took / _SHARE_OF_TIME)

    def refresh(self) -> None:
        try:
            with snapshot_of(self._run) as snapshot:
                view, study = build_view(snapshot), snapshot.launch.study
            figure = plotly_figure(pareto_chart({view.name: view}), in_card=True)
            facts = {"Measured on": view.caption, "Verdict": view.verdict}
            publish(self._run.folder, study, figure, facts)
        except CannotShow:
            pass  # no trial is back yet
        except Exception as error:  # a picture is never worth a sweep
            log.warning("The dashboard's figure was not updated: %s", error)
