"""Carries a run through a job's log, which is the Jobs API's only way out of a cluster."""

import base64
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from sqlalchemy import func, select

from dashboards.terms import LIVE_PHASES, Phase
from runners.common.errors import InputError, RunError
from search.results.report import FIGURE, REPORT
from search.store.schema import decodes, launches
from search.store.sqlite import (
    FILE_NAME,
    driver,
    is_being_written,
    reading,
    reading_as_stored,
    run_lock,
)

MARK = "run-data:"
_LINE_BYTES = 48 * 1024
_FILES = (FILE_NAME, REPORT, FIGURE)
_MARK_AS_COPY = "UPDATE dllm_launches SET phase = ? WHERE phase = ?"


def pack(folder: Path) -> Iterator[str]:
    """The run as lines of text. A live one is copied as it stood at one moment."""
    with TemporaryDirectory() as scratch:
        copy, packed = Path(scratch, FILE_NAME), Path(scratch, "run.zip")
        with reading_as_stored(folder) as connection, closing(sqlite3.connect(copy)) as target:
            driver(connection).backup(target)
            if is_being_written(folder):  # or the copy, which nobody writes to, would seem killed
                target.executemany(_MARK_AS_COPY, [(Phase.COPIED, live) for live in LIVE_PHASES])
                target.commit()
        with ZipFile(packed, "w", ZIP_DEFLATED) as archive:
            for file in filter(Path.is_file, (copy, folder / REPORT, folder / FIGURE)):
                archive.write(file, file.name)
        with packed.open("rb") as content:
            while block := content.read(_LINE_BYTES):
                yield MARK + base64.b64encode(block).decode()


def unpack(lines: Iterable[str], folder: Path) -> None:
    """Write a packed run into `folder`, replacing only an earlier copy of the same run."""
    with run_lock(folder), TemporaryDirectory(dir=folder, prefix=".fetching") as scratch:
        arrived = Path(scratch)
        _extract(lines, arrived)
        if (folder / FILE_NAME).exists() and not _continues(arrived, folder):
            raise InputError(
                f"{folder} holds results that the cluster's run lacks. They were left as they "
                "are. Choose another folder with --out."
            )
        for stale in (f"{FILE_NAME}-wal", f"{FILE_NAME}-shm", REPORT, FIGURE):
            (folder / stale).unlink(missing_ok=True)
        for name in _FILES:
            if (arrived / name).exists():
                (arrived / name).replace(folder / name)


def _extract(lines: Iterable[str], folder: Path) -> None:
    try:
        with (folder / "run.zip").open("w+b") as packed:
            for line in lines:
                if line.startswith(MARK):
                    packed.write(base64.b64decode(line.removeprefix(MARK)))
            with ZipFile(packed) as archive:
                for name in set(_FILES).intersection(archive.namelist()):
                    with archive.open(name) as source, (folder / name).open("wb") as target:
                        shutil.copyfileobj(source, target)
    except (BadZipFile, ValueError) as error:
        raise RunError(f"The run did not arrive whole ({error}). Try again.") from None


def _continues(later: Path, earlier: Path) -> bool:
    def history(folder: Path) -> tuple[set[tuple[int, str, str]], int]:
        with reading(folder) as connection:
            started = select(launches.c.id, launches.c.started, launches.c.search_key)
            count = connection.execute(select(func.count()).select_from(decodes)).scalar_one()
            return {(n, at, key) for n, at, key in connection.execute(started)}, count

    (old_launches, old_count), (new_launches, new_count) = history(earlier), history(later)
    return old_launches <= new_launches and old_count <= new_count
