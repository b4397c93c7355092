"""A script: gives up what it can, then serves requests with the `handle` of the file it is given.

It uses only the standard library, because it is started anew for every program that is scored.
"""

import ctypes
import json
import os
import resource
import signal
import struct
import sys
from contextlib import suppress
from typing import Any

_LIMITS = {
    resource.RLIMIT_AS: 2 * 2**30,
    resource.RLIMIT_FSIZE: 16 * 2**20,
    resource.RLIMIT_CORE: 0,
}

# Each pair below is for x86-64, then ARM64. None marks a call that the machine does not have.
_MACHINES = ("x86_64", "aarch64")
_AUDIT_ARCH = (0xC000003E, 0xC00000B7)
_CLONE, _CLONE3, _CLONE_THREAD = (56, 220), 435, 0x10000
_DENIED_CALLS = {
    "socket": (41, 198),
    "io_uring_setup": (425, 425),
    "fork": (57, None),
    "vfork": (58, None),
    "execve": (59, 221),
    "execveat": (322, 281),
    "kill": (62, 129),
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "pidfd_send_signal": (424, 424),
    "ptrace": (101, 117),
}
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 22, 38, 2
_LANDLOCK_CREATE, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT = 444, 445, 446


def _libc(function: str, *arguments: int | bytes | None) -> int:
    """Call the C library, with each number at its full width, since the calls are variadic."""
    words = (ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)
    return int(getattr(ctypes.CDLL(None), function)(*words))


def _filter_system_calls(machine: int) -> bool:
    """Install a seccomp filter. Unlike a namespace or RLIMIT_NPROC, it works for root in Docker."""
    load, equals, at_least, has_bit, finish = 0x20, 0x15, 0x35, 0x45, 0x06
    allow, deny, unknown = ((finish, 0, 0, verdict) for verdict in (0x7FFF0000, 0x50001, 0x50026))
    # Each step: the operation, how many steps to skip if true, and if false, and the operand.
    steps = [(load, 0, 0, 4), (equals, 1, 0, _AUDIT_ARCH[machine]), deny, (load, 0, 0, 0)]
    steps += [(at_least, 0, 1, 0x40000000), deny]  # the x32 numbering
    for numbers in _DENIED_CALLS.values():
        if (number := numbers[machine]) is not None:
            steps += [(equals, 0, 1, number), deny]
    # Threads are allowed. A filter cannot read clone3's flags, so make libc fall back to clone.
    steps += [(equals, 0, 1, _CLONE3), unknown, (equals, 1, 0, _CLONE[machine]), allow]
    steps += [(load, 0, 0, 16), (has_bit, 0, 1, _CLONE_THREAD), allow, deny]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    return _libc("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program, 0, 0) == 0


def _write_only_here() -> bool:
    """Landlock: nothing outside the working folder may be written, made or removed."""
    version = _libc("syscall", _LANDLOCK_CREATE, None, 0, 1)
    write, make_or_remove, move, truncate = 0x2, 0x1FF0, 0x2000, 0x4000
    changes = write | make_or_remove | move * (version >= 2) | truncate * (version >= 3)
    rules = _libc("syscall", _LANDLOCK_CREATE, struct.pack("Q", changes), 8, 0)
    if rules < 0:
        return False
    for path, allowed in ((".", changes), (os.devnull, write)):
        rule = struct.pack("=Qi", allowed, os.open(path, os.O_RDONLY))
        _libc("syscall", _LANDLOCK_ADD_RULE, rules, 1, rule, 0)
    return _libc("syscall", _LANDLOCK_RESTRICT, rules, 0) == 0


def _confine() -> list[str]:
    """Confine this process, and return what the system gave no way to stop."""
    for kind, limit in _LIMITS.items():
        with suppress(ValueError, OSError):  # it is lower already, or this is macOS
            resource.setrlimit(kind, (limit, limit))
    machine = os.uname().machine
    known = sys.platform == "linux" and machine in _MACHINES
    known = known and _libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
    gaps = []
    if not (known and _write_only_here()):
        gaps.append("change your files")
    if not (known and _filter_system_calls(_MACHINES.index(machine))):
        resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))
        gaps += ["use the network", *(["start processes"] if os.getuid() == 0 else [])]
    return gaps


def _serve(handler: str) -> None:
    # The work gets an empty input, and prints to the size-limited file that is standard error.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    gaps = _confine()
    namespace: dict[str, Any] = {"__name__": "handler"}
    with open(handler, "rb") as source:  # noqa: PTH123 (pathlib is slow to import)
        exec(compile(source.read(), handler, "exec"), namespace)
    replies.write(json.dumps(gaps).encode() + b"\n")
    for line in requests:
        receipt, cpu_seconds, wall_seconds, arguments = json.loads(line)
        # Neither signal has a handler, so the kernel ends the process even in a loop of C code.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        signal.setitimer(signal.ITIMER_REAL, wall_seconds)  # in case the parent has been killed
        verdict = bool(namespace["handle"](*arguments))
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_REAL, 0)
        replies.write(json.dumps([receipt, verdict]).encode() + b"\n")


if __name__ == "__main__":
    _serve(sys.argv[1])
