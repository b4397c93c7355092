"""Opens a run's SQLite file safely: one writer, any number of readers, a known format."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import Connection, Engine, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from runners.common.errors import InputError, RunError
from runners.common.files import locked
from search.store import connections
from search.store.connections import as_the_writer, connect
from search.store.migrations import format_of, migrate
from search.store.schema import FORMAT_VERSION, metadata

log = logging.getLogger(__name__)
FILE_NAME = "study.db"
_LOCK_NAME = ".lock"
_APPLICATION_ID = int.from_bytes(b"dllm")
_READER_WAIT_MS = 5000


@contextmanager
def reading(folder: Path, as_copy: bool = False) -> Iterator[Connection]:
    """Open one consistent view of the run in the current format, even while a sweep writes to it.

    A file in an older format is left as it is, and a migrated copy is read. With `as_copy`, a
    copy is read in any case, which the caller may change.
    """
    with reading_as_stored(folder) as connection:
        if format_of(driver(connection)) == FORMAT_VERSION and not as_copy:
            yield connection
            return
        with closing(sqlite3.connect("")) as copy:  # a temporary file, which closing removes
            driver(connection).backup(copy)
            migrate(copy)
            with create_engine(
                "sqlite://", creator=lambda: copy, poolclass=NullPool
            ).connect() as migrated:
                yield migrated


@contextmanager
def reading_as_stored(folder: Path) -> Iterator[Connection]:
    path = folder / FILE_NAME
    if not path.is_file():
        raise InputError(f"{folder} is not a run folder: it has no {FILE_NAME}.")
    with _read_only(path) as connection:
        if _is_new(connection, path):
            raise InputError(f"{folder} has no results yet.")
        yield connection


def driver(connection: Connection) -> sqlite3.Connection:
    """Return the SQLite connection under SQLAlchemy's."""
    found = connection.connection.driver_connection
    assert isinstance(found, sqlite3.Connection)
    return found


def has_tables(folder: Path) -> bool:
    """Say whether a launch has begun in the folder. A file that is not ours is refused."""
    if not (path := folder / FILE_NAME).is_file():
        return False
    with _read_only(path) as connection:
        return not _is_new(connection, path)


@contextmanager
def _read_only(path: Path) -> Iterator[Connection]:
    engine = create_engine("sqlite://", creator=lambda: connect(path, True), poolclass=NullPool)
    with _explained(path), engine.connect() as connection:
        connection.exec_driver_sql("BEGIN")
        yield connection


def run_lock(folder: Path) -> AbstractContextManager[None]:
    """Lock the run's folder against other launches, and create it if need be."""
    return locked(
        folder / _LOCK_NAME, f"Another launch is running in {folder}. Wait, or use --out."
    )


@contextmanager
def writing(folder: Path) -> Iterator[Engine]:
    """Lock the folder and open its file, which gets our tables if it is new."""
    path = folder / FILE_NAME
    with run_lock(folder), as_the_writer(path), _explained(path):
        _mention_network(folder)
        engine = create_engine(f"sqlite:///{FILE_NAME}", creator=lambda: connect(path))
        try:
            _prepare(engine, path)
            try:
                yield engine
            finally:
                _fold_in_log(engine, path)
        finally:
            engine.dispose()


@contextmanager
def writing_beside_launch(folder: Path) -> Iterator[sqlite3.Connection]:
    """Open the run's file for one short transaction, whether or not a launch is running.

    A file in an older format is migrated first, which does need the folder's lock.
    """
    path = folder / FILE_NAME
    if connections.mount_of(folder).is_network and (folder / f"{FILE_NAME}-wal").exists():
        raise RunError(f"{folder} is on a network disk, where only its open launch may write.")
    with reading_as_stored(folder) as connection:
        is_current = format_of(driver(connection)) == FORMAT_VERSION
    if not is_current:
        with writing(folder) as engine, engine.connect() as connection:
            migrate(driver(connection))
    with _explained(path), closing(connect(path)) as database:
        yield database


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


def _mention_network(folder: Path) -> None:
    mount = connections.mount_of(folder)
    if mount.is_network:
        log.info("%s is on %s: until this launch ends, others read a copy.", folder, mount.kind)
        if not mount.shares_locks:
            log.warning("Other machines may not see its lock. Launch it from only one at a time.")


def _fold_in_log(engine: Engine, path: Path) -> None:
    """Move the log's pages into the file, which closing does only if no reader has it open."""
    with suppress(DBAPIError), engine.connect() as connection:  # the disk may be full
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {_READER_WAIT_MS}")
        _, logged, folded = connection.exec_driver_sql("PRAGMA wal_checkpoint(FULL)").one()
        if folded < logged:
            log.warning("Until a reader closes %s, copy %s-wal along with it.", path, path.name)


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
    """Say whether the file is empty. One that is not ours, or is from the future, is refused."""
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
