"""Runs each cell of a plan, on workers that load each model once. A plain space is one cell."""

import logging
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from runners.common.digests import digest
from runners.common.errors import InputError, RunError
from search.space.cells import MatrixCell, MatrixIndex, in_earlier_folders
from search.space.matrix import Matrix
from search.space.plan import Plan
from search.space.record import EarlierRun
from search.space.space import Space
from search.space.workload import Workload
from search.store.run_store import RunStore
from search.store.sqlite import run_lock
from search.sweep.reusing import Donors, find_donors
from search.sweep.session import Job, check_against_folder
from search.sweep.shared_pool import SharedPool, workers_key

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class RunCell:
    space: Space
    top: RunStore
    """The folder of the whole launch."""
    position: MatrixCell | None = None
    """Where it lies in its matrix. None for a plain space, whose run is in `top` itself."""

    @cached_property
    def store(self) -> RunStore:
        return RunStore(self.top.folder / self.position.name) if self.position else self.top

    @property
    def name(self) -> str:
        return self.position.name if self.position else ""

    @property
    def tuned_on(self) -> str | None:
        """Under `tune_on`, the other cell whose chosen settings it measures."""
        return (
            self.position.tuned_on if self.position and self.position.is_tuned_elsewhere else None
        )

    def differs_only_in_seed(self, other: "RunCell") -> bool:
        places = [cell.position and cell.position.place for cell in (self, other)]
        return other is not self and places[0] == places[1]

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"In cell {self.name}: {error}" if self.name else str(error)) from None


def cells_of_plan(plan: Plan, top: RunStore, index: MatrixIndex | None = None) -> list[RunCell]:
    """List the cells, each in the subfolder that `index`, or else that of `top`, gave it before."""
    if not isinstance(plan, Matrix):
        return [RunCell(plan, top)]
    index = index or top.index
    placed = in_earlier_folders(plan.cells, index.current_and_former if index else ())
    cells = [RunCell(space, top, cell) for cell, space in zip(placed, plan.spaces, strict=True)]
    runs = runs_to_follow(plan.spaces, [cell.store.earlier for cell in cells])
    return [
        cell
        if cell.store.has_decodes or not run
        else replace(cell, space=replace(cell.space, repeats=run))
        for cell, run in zip(cells, runs, strict=True)
    ]


def runs_to_follow(spaces: Sequence[Space], runs: Sequence[EarlierRun]) -> list[EarlierRun | None]:
    """Say whose commits on the hub each cell keeps.

    One that is new, or has not begun, takes those of a cell with the same model.
    """
    models = [(space.model.path, space.model.revision) for space in spaces]
    begun = {model: run for model, run in zip(models, runs, strict=True) if run.setup}
    return [run if run.setup else begun.get(model) for model, run in zip(models, runs, strict=True)]


def run_cells(
    plan: Plan,
    cells: Sequence[RunCell],
    address: str | None,
    prepare: Callable[[RunCell], Workload],
    run: Callable[[RunCell, Job], None],
    reuse: Donors = (),
) -> None:
    """Prepare and check every cell, and then `run` each. One that fails does not stop the rest."""
    workloads = {}
    for cell in cells:
        with cell.named_in_errors():
            workloads[cell] = prepare(cell)
            check_against_folder(workloads[cell], cell.store)
    _announce_edits(cells)
    donors = dict(zip(cells, find_donors(list(workloads.values()), reuse), strict=True))
    is_evaluation, order = "test" in workloads[cells[0]].problems, _in_order(workloads)
    with SharedPool(list(workloads.values()), address) as pool:

        def run_cell(cell: RunCell) -> None:
            # A new cell may also copy from later ones, as when a seed is put before the others.
            place = order.index(cell)
            seeds = [
                [other.store.folder for other in reversed(part) if cell.differs_only_in_seed(other)]
                for part in (order[:place], [] if cell.store.has_decodes else order[place:])
            ]
            workload = workloads.pop(cell)
            try:
                run(cell, Job(workload, cell.store, pool.opener(workload), donors[cell], seeds))
            except (InputError, RunError):
                pool.release()
                raise

        if not isinstance(plan, Matrix):
            run_cell(cells[0])
            return
        top, positions = cells[0].top, [cell.position for cell in cells if cell.position]
        with run_lock(top.folder):
            _run_matrix(order, _index(plan, positions, is_evaluation, top.index), run_cell)


def _announce_edits(cells: Sequence[RunCell]) -> None:
    """Name the code that has changed since the last launch, and say where its results are."""
    edited = {
        name: None
        for cell in cells
        for name, version in cell.space.code_versions.items()
        if version not in (earlier := cell.store.code_versions).values()
        and any(Path(name).name == Path(other).name for other in earlier)
    }
    if edited:
        log.warning(
            "Changed since the last launch, itself or in a file that it imports or reads: %s. What "
            "that could alter is measured again.\nTo list the earlier results beside the new: %s",
            ", ".join(edited),
            shlex.join(["search", "export", str(cells[0].top.folder), "--all-versions"]),
        )


def _run_matrix(
    cells: Sequence[RunCell], index: MatrixIndex, run_cell: Callable[[RunCell], None]
) -> None:
    """Run the cells, keep the matrix's index up to date, and raise the failures at the end."""
    folder, failures = cells[0].top.folder, dict[str, InputError | RunError]()
    index.write(folder)
    for number, cell in enumerate(cells, 1):
        log.info("Cell %d of %d: %s", number, len(cells), cell.name)
        try:
            if cell.tuned_on in failures and not index.is_evaluation:
                raise RunError(f"Its settings were to come from {cell.tuned_on}.")
            run_cell(cell)
            index = index.model_copy(update={"stale": [n for n in index.stale if n != cell.name]})
            index.write(folder)
        except (InputError, RunError) as error:
            log.warning("Cell %s failed: %s", cell.name, error)
            failures[cell.name] = error
    if failures:
        is_input = all(isinstance(error, InputError) for error in failures.values())
        raise (InputError if is_input else RunError)(
            f"{len(failures)} of {len(cells)} cells failed. The same command tries them again, "
            f"and `search table {shlex.quote(str(folder))}` shows the others."
            + "".join(f"\n  {name}: {error}" for name, error in failures.items())
        )


def _index(
    matrix: Matrix, cells: list[MatrixCell], is_evaluation: bool, earlier: MatrixIndex | None
) -> MatrixIndex:
    spaces = digest([[s.describe() for s in matrix.spaces], [c.tuned_on for c in cells]])
    stale = earlier.stale if earlier and earlier.spaces == spaces else [c.name for c in cells]
    before = earlier.current_and_former if earlier else []
    former = {c.name: c for c in before if all(c.name != cell.name for cell in cells)}
    return MatrixIndex(
        name=matrix.name,
        cells=cells,
        is_evaluation=is_evaluation,
        spaces=spaces,
        stale=stale,
        former=list(former.values()),
    )


def _in_order(workloads: dict[RunCell, Workload]) -> list[RunCell]:
    """Put cells that share workers together, and each after the one that it is tuned on."""
    searching_first = sorted(workloads, key=lambda cell: cell.tuned_on is not None)
    keys = list(dict.fromkeys(workers_key(workloads[cell]) for cell in searching_first))
    grouped = sorted(searching_first, key=lambda cell: keys.index(workers_key(workloads[cell])))
    by_name = {cell.name: cell for cell in workloads}
    names = dict.fromkeys(name for c in grouped for name in (c.tuned_on or c.name, c.name))
    return [by_name[name] for name in names]
