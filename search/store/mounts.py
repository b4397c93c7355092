"""Says whether a folder is on a network file system, where SQLite's usual locking is unsafe."""

from dataclasses import dataclass
from pathlib import Path

import psutil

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
