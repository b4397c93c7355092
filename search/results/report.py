"""What a sweep leaves for people to look at: its report and its figure."""

from dataclasses import replace
from pathlib import Path

from dashboards.figures.pareto import pareto_chart
from dashboards.report.exhibits import Source, link
from dashboards.report.matrix import CellSummary, matrix_page
from dashboards.report.run import Evidence, report_page
from dashboards.tables.methods import Methods
from dashboards.view import RunView
from runners.common.errors import InputError
from runners.common.files import write_output
from search.results.chosen import space_file
from search.results.methods import methods_table
from search.results.own_files import claim, own_name, remember, save_chart
from search.results.run import cells_of, snapshot_of
from search.results.tables import decodes_table
from search.results.view import build_view, compared_outputs, search_history, view_of
from search.space.cells import read_index

REPORT, FIGURE = "report.html", "pareto.pdf"


def write_outputs(run: Path) -> RunView:
    """Write the report and the figure into the run's folder, and return what they show."""
    view = write_report(run, claim(run / REPORT))
    save_chart(pareto_chart({view.name: view}), claim(run / FIGURE))
    return view


def write_report(run: Path, path: Path) -> RunView:
    with snapshot_of(run) as snapshot:
        view = build_view(snapshot)
        evidence = Evidence(
            search_history(snapshot),
            compared_outputs(snapshot, view),
            space_file(snapshot, view),
            _source(run, path),
            decodes_table(snapshot) if view.is_causal else None,
            matrix_link=_matrix_link(run, path),
        )
    if view.has_own_frontiers and not isinstance(methods := _methods(run), str):
        evidence = replace(evidence, methods=methods)
    _write_page(run, path, report_page(view, evidence))
    return view


def write_matrix_report(matrix: Path, path: Path) -> None:
    cells = []
    for name, run in cells_of(matrix).items():
        report = own_name(matrix / name / REPORT)
        own = link(report.resolve(), path.resolve().parent) if run and report.exists() else None
        cells.append(CellSummary(_source(matrix / name, path), view_of(run) if run else None, own))
    _write_page(matrix, path, matrix_page(_source(matrix, path), _methods(matrix), cells))


def _source(run: Path, report: Path) -> Source:
    folder, matrix = run.resolve(), _matrix_of(run)
    name = f"{matrix.name}-{folder.name}" if matrix else folder.name
    return Source(folder, name, (matrix or folder) if report.resolve().parent == folder else None)


def _matrix_of(run: Path) -> Path | None:
    """Return the folder of the matrix that the run is a cell of, if any."""
    folder = run.resolve()
    index = read_index(folder.parent)
    is_cell = index and any(cell.name == folder.name for cell in [*index.cells, *index.former])
    return folder.parent if is_cell else None


def _matrix_link(run: Path, report: Path) -> str:
    matrix = _matrix_of(run)
    return link(own_name(matrix / REPORT), report.resolve().parent) if matrix else ""


def _methods(run: Path) -> Methods | str:
    """Return the table of methods, or why there is none."""
    try:
        return methods_table([run])
    except InputError as reason:
        return str(reason)


def _write_page(run: Path, path: Path, page: str) -> None:
    write_output(path, page.encode(errors="replace"))
    if path.resolve().parent == run.resolve():  # where we may write again unasked
        remember(path)
