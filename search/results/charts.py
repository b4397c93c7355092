"""Builds the figures of a run's results, from the options of `search plot`."""

from collections.abc import Sequence
from pathlib import Path

from dashboards.figures.acceptance import acceptance_chart
from dashboards.figures.importance import importance_chart
from dashboards.figures.parallel import parallel_chart
from dashboards.figures.pareto import pareto_chart
from dashboards.figures.progress import progress_chart
from dashboards.figures.sensitivity import sensitivity_chart
from dashboards.render.chart import AxisChoice, Chart
from dashboards.view import RunView
from runners.common.errors import InputError, suggest
from search.results.run import snapshot_of
from search.results.tables import decodes_table
from search.results.view import build_view, search_history, view_of
from search.stats.metrics import check_counts_known


def results_chart(
    runs: Sequence[Path],
    kind: str,
    x: str | None,
    y: str | None,
    color: str | None,
    axes: tuple[AxisChoice, AxisChoice] = (AxisChoice(), AxisChoice()),
    confirmed_only: bool = False,
    method: str | None = None,
) -> Chart:
    """Draw `kind`. Only the Pareto figure takes more than one run."""
    with snapshot_of(runs[0]) as snapshot:
        views = [build_view(snapshot), *map(view_of, runs[1:])]
        if kind == "progress":
            return progress_chart(views[0], search_history(snapshot), axes)
        if kind == "acceptance":
            return acceptance_chart(views[0], decodes_table(snapshot))
    is_chosen, (x, y) = x or y, _metrics(views, x, y)
    if kind == "pareto":
        named = dict(zip(run_names(runs), views, strict=True))
        return pareto_chart(named, (x, y), color and _colour(views, color), axes, confirmed_only)
    draw = {
        "sensitivity": sensitivity_chart,
        "importance": importance_chart,
        "parallel": parallel_chart,
    }[kind]
    if method is not None and method not in (labels := views[0].searched):
        raise InputError(f"{views[0].name} has no method '{method}'. {suggest(method, labels)}")
    return draw(views[0], [y, x] if is_chosen else views[0].drawn_metrics, method)


def _metrics(views: Sequence[RunView], x: str | None, y: str | None) -> tuple[str, str]:
    # Runs with different objectives are drawn against those that all of them measured.
    pairs = [view.trade_off for view in views]
    shared = (pair for pair in pairs if all(set(pair) <= set(view.metrics) for view in views))
    cost, quality = next(shared, pairs[0])
    x = x or (quality if y == cost else cost)
    y = y or (cost if x == quality else quality)
    for view in views:
        for name in (x, y):
            if name not in view.metrics:
                raise InputError(
                    f"{view.name} has no metric '{name}'. {suggest(name, view.metrics)}"
                )
            check_counts_known([view.metrics[name]], view.launch.missing_counts, view.name)
    if x == y:
        raise InputError(f"--x and --y are both {x}.")
    return x, y


def _colour(views: Sequence[RunView], name: str) -> str:
    valid = dict.fromkeys(["sampler", "label", "run", *(p for v in views for p in v.parameters)])
    if name not in valid:
        raise InputError(f"Cannot colour by '{name}'. {suggest(name, valid)}")
    return name


def run_names(runs: Sequence[Path]) -> list[str]:
    """Name each run by as few of its folder's last parts as tell the runs apart."""
    for depth in range(1, 1 + max(len(run.parts) for run in runs)):
        names = ["/".join(run.parts[-depth:]) for run in runs]
        if len(set(names)) == len(runs):
            return names
    raise InputError("A run is given twice.")
