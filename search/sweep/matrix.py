"""Runs a matrix: one ordinary run for each cell, on workers that load each model once."""

import logging
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from runners.common.digests import digest
from runners.common.errors import InputError, RunError
from runners.samplers.base import check_can_run
from search.results.run import Run
from search.space.cells import MatrixCell, MatrixIndex, in_earlier_folders, read_index
from search.space.load import Space
from search.space.matrix import Matrix
from search.space.model import EarlierRun
from search.space.workload import Workload
from search.store.setups import check_setup, earlier_run
from search.store.sqlite import has_tables, run_lock
from search.sweep.budget import plan_sweep
from search.sweep.carrying import carried, choices_in, only_confirming, prompts_chosen_on
from search.sweep.reusing import Donors, with_donors
from search.sweep.session import OpenPool
from search.sweep.shared_pool import SharedPool, workers_key

log = logging.getLogger(__name__)


def run_cells(
    matrix: Matrix,
    folder: Path,
    address: str | None,
    prepare: Callable[[Space, EarlierRun, Collection[str]], Workload],
    run: Callable[[Workload, Path, OpenPool], object],
    is_evaluation: bool = False,
    tuned: Path | None = None,
    reuse: Donors = (),
) -> Run:
    """Check every cell, then `run` each. One that fails does not stop the others.

    `tuned` is the launch whose chosen settings an evaluation measures.
    """
    cells = placed_cells(matrix, tuned or folder)
    spaces = {cell.name: space for cell, space in zip(cells, matrix.spaces, strict=True)}
    workloads = {}
    for cell in cells:
        with _in_cell(cell):
            space, earlier = spaces[cell.name], earlier_run(folder / cell.name)
            chosen_on: Collection[str] = ()
            if tuned:
                home = tuned / (cell.tuned_on or cell.name)
                space, chosen_on = carried(space, choices_in(home)), prompts_chosen_on(home)
            elif not is_evaluation and cell.is_carried:
                space = only_confirming(space)
            workload = workloads[cell.name] = prepare(space, earlier, chosen_on)
            check_setup(earlier.setup, workload.setup, workload.optional_keys)
            if not is_evaluation:
                plan_sweep(workload)

    workloads = dict(zip(workloads, with_donors(list(workloads.values()), reuse), strict=True))
    order = _in_order(cells, workloads)
    failures: dict[str, InputError | RunError] = {}
    with run_lock(folder), SharedPool(list(workloads.values()), address) as workers:
        index = _index(matrix, cells, is_evaluation, read_index(folder))
        index.write(folder)
        for number, cell in enumerate(order, 1):
            log.info("Cell %d of %d: %s", number, len(cells), cell.name)
            workload, own = workloads.pop(cell.name), folder / cell.name
            try:
                if not is_evaluation and cell.is_carried:
                    if cell.tuned_on in failures:
                        raise RunError(f"Its settings were to come from {cell.tuned_on}.")
                    batch_size = workload.space.workers.batch_size
                    check = partial(check_can_run, model=workload.model, batch_size=batch_size)
                    space = carried(
                        spaces[cell.name], choices_in(folder / str(cell.tuned_on)), check
                    )
                    workload = prepare(only_confirming(space), earlier_run(own), ())
                # A new cell may also take from later ones, as when a seed is put before the others.
                others = order[: number - 1] if has_tables(own) else order
                seeds = [folder / c.name for c in others if c.place == cell.place and c != cell]
                run(replace(workload, other_seeds=seeds), own, workers.opener(workload))
                index = index.model_copy(
                    update={"stale": [n for n in index.stale if n != cell.name]}
                )
                index.write(folder)
            except (InputError, RunError) as error:
                log.warning("Cell %s failed: %s", cell.name, error)
                failures[cell.name] = error
                workers.release()
    if failures:
        is_input = all(isinstance(error, InputError) for error in failures.values())
        raise (InputError if is_input else RunError)(
            f"{len(failures)} of {len(cells)} cells failed. The same command tries them again, "
            f"and `search table {shlex.quote(str(folder))}` shows the others."
            + "".join(f"\n  {name}: {error}" for name, error in failures.items())
        )
    return Run(folder)


def _index(
    matrix: Matrix, cells: list[MatrixCell], is_evaluation: bool, earlier: MatrixIndex | None
) -> MatrixIndex:
    spaces = digest([[s.describe() for s in matrix.spaces], [c.tuned_on for c in cells]])
    stale = earlier.stale if earlier and earlier.spaces == spaces else [c.name for c in cells]
    before = [*earlier.cells, *earlier.former] if earlier else []
    former = {c.name: c for c in before if all(c.name != cell.name for cell in cells)}
    return MatrixIndex(
        name=matrix.name,
        cells=cells,
        is_evaluation=is_evaluation,
        spaces=spaces,
        stale=stale,
        former=list(former.values()),
    )


def placed_cells(matrix: Matrix, folder: Path) -> list[MatrixCell]:
    """The cells, by the names of their subfolders in `folder`."""
    index = read_index(folder)
    return in_earlier_folders(matrix.cells, [*index.cells, *index.former] if index else ())


@contextmanager
def _in_cell(cell: MatrixCell) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In cell {cell.name}: {error}") from None


def _in_order(cells: Sequence[MatrixCell], workloads: Mapping[str, Workload]) -> list[MatrixCell]:
    """Cells that share workers come together, and each after the one that it is tuned on."""
    searching_first = sorted(cells, key=lambda cell: cell.is_carried)
    keys = list(dict.fromkeys(workers_key(workloads[cell.name]) for cell in searching_first))
    grouped = sorted(searching_first, key=lambda c: keys.index(workers_key(workloads[c.name])))
    by_name = {cell.name: cell for cell in cells}
    names = dict.fromkeys(name for c in grouped for name in (c.tuned_on or c.name, c.name))
    return [by_name[name] for name in names]
