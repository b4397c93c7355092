"""Carries a run through a job's log, which is the Jobs API's only way out of a cluster."""

import base64
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from sqlalchemy import func, select

from runners.common.digests import SOURCES
from runners.common.errors import InputError, RunError
from runners.common.sources import by_place, read_copies, write_copy
from search.results.own_files import claim, own_name, remember
from search.results.report import FIGURE, REPORT
from search.space.cells import INDEX, read_index
from search.store.notes import carry_notes
from search.store.schema import decodes, launches
from search.store.sqlite import (
    FILE_NAME,
    driver,
    has_tables,
    is_being_written,
    reading,
    reading_as_stored,
    run_lock,
)
from search.terms import LIVE_PHASES, Phase

MARK = "run-data:"
_LINE_BYTES = 48 * 1024
_OUTPUTS = (REPORT, FIGURE)
_FILES = (FILE_NAME, *_OUTPUTS)
_MARK_AS_COPY = "UPDATE dllm_launches SET phase = ? WHERE phase = ?"


def pack(folder: Path) -> Iterator[str]:
    """Pack a run or matrix as lines of text. A live run is copied as it stood at one moment."""
    index = read_index(folder)
    runs = [c.name for c in index.cells if has_tables(folder / c.name)] if index else [""]
    with TemporaryDirectory() as scratch:
        packed = Path(scratch, "run.zip")
        with ZipFile(packed, "w", ZIP_DEFLATED) as archive:
            if index:
                archive.writestr(INDEX, index.model_dump_json(indent=1))
            for name in runs:
                copy = _copied(folder / name, Path(scratch, FILE_NAME))
                archive.write(copy, Path(name, FILE_NAME))
                copy.unlink()
            for files in read_copies(folder):
                for name, content in by_place(files).items():
                    archive.writestr(name, content)
            for file in _outputs(runs):
                if (ours := own_name(folder / file)).exists():
                    archive.write(ours, file)
        with packed.open("rb") as stream:
            while block := stream.read(_LINE_BYTES):
                yield MARK + base64.b64encode(block).decode()


def unpack(lines: Iterable[str], folder: Path) -> None:
    """Write a packed run or matrix into `folder`, replacing only an earlier copy of the same."""
    with ExitStack() as stack:
        stack.enter_context(run_lock(folder))
        arrived = Path(stack.enter_context(TemporaryDirectory(dir=folder, prefix=".fetching")))
        runs, is_matrix = _extract(lines, arrived), (arrived / INDEX).exists()
        for name in filter(None, runs):
            stack.enter_context(run_lock(folder / name))
        copies = [name for name in runs if (folder / name / FILE_NAME).exists()]
        is_other_kind = (folder / (FILE_NAME if is_matrix else INDEX)).exists()
        if is_other_kind or not all(_continues(arrived / name, folder / name) for name in copies):
            raise InputError(
                f"{folder} holds results that the cluster's run lacks. They were left as they "
                "are. Choose another folder with --out."
            )
        for name in copies:
            carry_notes(folder / name, arrived / name)
        for files in read_copies(arrived):
            write_copy(files, folder)
        for name in runs:
            for stale in (f"{FILE_NAME}-wal", f"{FILE_NAME}-shm"):
                (folder / name / stale).unlink(missing_ok=True)
        for file in [*(Path(name, FILE_NAME) for name in runs), Path(INDEX)]:
            if (arrived / file).exists():
                (arrived / file).replace(folder / file)
        for file in _outputs(runs):
            own_name(folder / file).unlink(missing_ok=True)
            if (arrived / file).exists():
                remember((arrived / file).replace(claim(folder / file)))


def _outputs(runs: Iterable[str]) -> list[Path]:
    """Return the reports and figures of these subfolders, and of the folder itself."""
    return [Path(name, file) for name in dict.fromkeys(["", *runs]) for file in _OUTPUTS]


def _copied(folder: Path, copy: Path) -> Path:
    with reading_as_stored(folder) as connection, closing(sqlite3.connect(copy)) as target:
        driver(connection).backup(target)
        if is_being_written(folder):  # or the copy, which nobody writes to, would seem killed
            target.executemany(_MARK_AS_COPY, [(Phase.COPIED, live) for live in LIVE_PHASES])
            target.commit()
    return copy


def _extract(lines: Iterable[str], folder: Path) -> list[str]:
    """Unpack only the files that a run has, and return its subfolders: "" for a single run."""
    try:
        with (folder / "run.zip").open("w+b") as packed:
            for line in lines:
                if line.startswith(MARK):
                    packed.write(base64.b64decode(line.removeprefix(MARK)))
            with ZipFile(packed) as archive:
                present = set(archive.namelist())
                archive.extractall(folder, present & {INDEX})
                index = read_index(folder)
                cells = [cell.name for cell in index.cells] if index else [""]
                names = {Path(cell, file).as_posix() for cell in ["", *cells] for file in _FILES}
                copies = {name for name in present if name.startswith(f"{SOURCES}/")}
                archive.extractall(folder, present & names | copies)
    except (BadZipFile, ValueError) as error:
        raise RunError(f"The run did not arrive whole ({error}). Try again.") from None
    return [cell for cell in cells if (folder / cell / FILE_NAME).exists()]


def _continues(later: Path, earlier: Path) -> bool:
    def history(folder: Path) -> tuple[set[tuple[int, str]], int]:
        with reading(folder) as connection:
            started = select(launches.c.id, launches.c.started)
            count = connection.execute(select(func.count()).select_from(decodes)).scalar_one()
            return {(number, time) for number, time in connection.execute(started)}, count

    (old_launches, old_count), (new_launches, new_count) = history(earlier), history(later)
    return old_launches <= new_launches and old_count <= new_count
