"""Opens a run's SQLite file safely: one writer, any number of readers, a known format."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout
from sqlalchemy import Connection, Engine, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from runners.errors import InputError, RunError
from search.store.tables import FORMAT_VERSION, metadata

FILE_NAME = "study.db"
_LOCK_NAME = ".lock"
_APPLICATION_ID = int.from_bytes(b"dllm")
_BUSY_SECONDS = 30


def connect(path: Path, read_only: bool = False) -> sqlite3.Connection:
    # SQLite reads a WAL file by making two more beside it, unless told that nothing can change.
    sealed = read_only and not os.access(path.parent, os.W_OK) and not _has_log(path)
    uri = f"file:{quote(str(path))}" + ("?immutable=1" if sealed else "")
    connection = sqlite3.connect(uri, uri=True, timeout=_BUSY_SECONDS, check_same_thread=False)
    # In WAL mode, NORMAL keeps every commit through a crash of ours, and a whole file through
    # a power cut, without waiting for the disk after each decode.
    connection.execute("PRAGMA query_only = ON" if read_only else "PRAGMA synchronous = NORMAL")
    return connection


@contextmanager
def reading(folder: Path) -> Iterator[Connection]:
    """One consistent view of the run, even while a sweep writes to it."""
    path = folder / FILE_NAME
    if not path.is_file():
        raise InputError(f"{folder} is not a run folder: it has no {FILE_NAME}.")
    engine = create_engine("sqlite://", creator=lambda: connect(path, True), poolclass=NullPool)
    with _explained(path), engine.connect() as connection:
        connection.exec_driver_sql("BEGIN")
        if _is_new(connection, path):
            raise InputError(f"{folder} has no results yet.")
        yield connection


@contextmanager
def writing(folder: Path) -> Iterator[Engine]:
    """The right to write to the run, which is created if need be."""
    path = folder / FILE_NAME
    lock = FileLock(folder / _LOCK_NAME, timeout=1)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another launch is running in {folder}. Wait, or use --out.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    engine = create_engine(f"sqlite:///{FILE_NAME}", creator=lambda: connect(path))
    try:
        with _explained(path):
            _prepare(engine, path)
            yield engine
    finally:
        engine.dispose()  # closing the last connection folds the log into the file
        lock.release()


def is_being_written(folder: Path) -> bool:
    if not (folder / _LOCK_NAME).exists():
        return False
    try:
        with FileLock(folder / _LOCK_NAME, blocking=False):
            return False
    except Timeout:
        return True
    except OSError:
        return False


def _prepare(engine: Engine, path: Path) -> None:
    with engine.connect() as connection:
        is_new = _is_new(connection, path)
        if (
            not is_new
            and (verdict := connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()) != "ok"
        ):
            raise InputError(f"{path} is damaged ({verdict}). It was left as it is.")
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        if is_new:
            connection.exec_driver_sql("BEGIN")
            metadata.create_all(connection)
            connection.exec_driver_sql(f"PRAGMA application_id = {_APPLICATION_ID}")
            connection.exec_driver_sql(f"PRAGMA user_version = {FORMAT_VERSION}")
            connection.commit()


def _is_new(connection: Connection, path: Path) -> bool:
    """Whether the file is empty. One that is not ours, or is from the future, is refused."""
    if not connection.exec_driver_sql("SELECT count(*) FROM sqlite_master").scalar():
        return True
    if connection.exec_driver_sql("PRAGMA application_id").scalar() != _APPLICATION_ID:
        raise InputError(f"{path} was not written by dllm-search. It was left as it is.")
    version = connection.exec_driver_sql("PRAGMA user_version").scalar_one()
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, newer than this release's {FORMAT_VERSION}. "
            "Upgrade dllm-search. The file was left as it is."
        )
    return False


def _has_log(path: Path) -> bool:
    return path.with_name(path.name + "-wal").exists()


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error  # Optuna wraps SQLAlchemy's, which wraps SQLite's
        while cause is not None and not isinstance(cause, sqlite3.Error):
            cause = cause.orig if isinstance(cause, DBAPIError) else cause.__cause__
        name = getattr(cause, "sqlite_errorname", "")
        if name.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
            raise InputError(f"{path} is damaged ({cause}). It was left as it is.") from None
        if name.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN")):
            raise InputError(f"Cannot open {path}: {cause}.") from None
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_BUSY")):
            raise RunError(
                f"Cannot write to {path}: {cause}. What was stored is safe. "
                "Check the disk's free space, then run the same command to resume."
            ) from None
        raise
