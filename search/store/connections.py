"""Connects to a run's SQLite file in the way that is safe where it lies.

Processes that share a WAL file also share memory, which those on different machines cannot. So on
a network file system the writer keeps the file to itself, and other processes read a copy.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import psutil

from runners.common.errors import RunError

_NETWORK = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "webdav", "afs", "9p", "virtiofs"),
    *("lustre", "gpfs", "beegfs", "ceph", "panfs", "wekafs", "ocfs2", "gfs2", "fuse"),
}
_NODE_LOCAL_LOCKS = {"nolock", "local_lock=all", "local_lock=flock", "localflock", "noflock"}


@dataclass(frozen=True)
class Mount:
    kind: str
    options: frozenset[str] = frozenset()

    @property
    def is_network(self) -> bool:
        """Whether it is a network disk. Any under FUSE may be, as sshfs and gcsfuse are."""
        return self.kind.split(".")[0] in _NETWORK

    @property
    def shares_locks(self) -> bool:
        """Whether other machines can be trusted to see a lock taken here."""
        return not (self.kind.startswith("fuse") or self.options & _NODE_LOCAL_LOCKS)


def mount_of(folder: Path) -> Mount:
    folder = folder.resolve()
    above = [m for m in psutil.disk_partitions(all=True) if folder.is_relative_to(m.mountpoint)]
    # Of several mounts at one place, the last hides the others.
    found = max(reversed(above), key=lambda mount: len(mount.mountpoint), default=None)
    return Mount(found.fstype, frozenset(found.opts.split(","))) if found else Mount("unknown")


_BUSY_SECONDS = 30
_COPY_ATTEMPTS = 10
_LOG_HEADER_BYTES = 32
_NETWORK_LOG_PAGES = 16_000  # a copy must be made again if the log starts over meanwhile
_written_here: set[Path] = set()


@contextmanager
def as_the_writer(path: Path) -> Iterator[None]:
    _written_here.add(path)
    try:
        yield
    finally:
        _written_here.discard(path)


def connect(path: Path, read_only: bool = False) -> sqlite3.Connection:
    on_network = mount_of(path.parent).is_network
    if on_network and read_only and path not in _written_here:
        connection = _open_copy(path) if _log(path).exists() else _open(path, "immutable=1")
    elif on_network:
        connection = _open(path, "vfs=unix-excl")
    elif read_only and not os.access(path.parent, os.W_OK):
        # SQLite reads a WAL file by making two more beside it, unless told that nothing can change.
        connection = _open(path, "" if _log(path).exists() else "immutable=1")
    else:
        connection = _open(path)
    if read_only:
        connection.execute("PRAGMA query_only = ON")
    elif on_network:  # what is only in this machine's cache is lost when it is preempted
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute(f"PRAGMA wal_autocheckpoint = {_NETWORK_LOG_PAGES}")
    else:
        # In WAL mode, NORMAL keeps every commit through a crash of ours, and a whole file through
        # a power cut, without waiting for the disk after each decode.
        connection.execute("PRAGMA synchronous = NORMAL")
    return connection


def _open(path: Path, options: str = "") -> sqlite3.Connection:
    uri = f"file:{quote(str(path))}?{options}"
    return sqlite3.connect(uri, uri=True, timeout=_BUSY_SECONDS, check_same_thread=False)


def _open_copy(path: Path) -> sqlite3.Connection:
    """Open a copy of the file and its log.

    Until the log starts over, it holds every page that the writer changes in the file.
    """
    for _ in range(_COPY_ATTEMPTS):
        with TemporaryDirectory() as scratch:
            copy, header = Path(scratch, path.name), _log_header(path)
            shutil.copyfile(path, copy)
            with suppress(FileNotFoundError):
                shutil.copyfile(_log(path), _log(copy))
            if header == _log_header(copy) == _log_header(path):
                connection = _open(copy)
                # As one file, which stays readable after its folder is removed.
                connection.execute("PRAGMA journal_mode = DELETE")
                return connection
    raise RunError(f"{path} changes too fast to be read over the network. Try again.")


def _log(path: Path) -> Path:
    return path.with_name(path.name + "-wal")


def _log_header(path: Path) -> bytes | None:
    try:
        with _log(path).open("rb") as file:
            return file.read(_LOG_HEADER_BYTES)
    except FileNotFoundError:
        return None
