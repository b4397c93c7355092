"""The parent's side of the sandbox. Any thread may call these functions."""

import atexit
import json
import logging
import os
import secrets
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from runners.common.errors import RunError

log = logging.getLogger(__name__)

# Limits are in CPU time, so that a busy machine does not change a verdict. The clock is a backstop.
_WALL_PER_CPU_SECOND = 5
_START_SECONDS = 120
_MATHS_SECONDS = 5
_MAX_REPLY = 4096


class _Sandbox:
    """One confined process, in a folder of its own."""

    def __init__(self, handler: str) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="sandbox", ignore_cleanup_errors=True)
        here, printed = Path(__file__).parent, Path(self._folder.name, ".output")
        with printed.open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-BSP", here / "confine.py", here / handler],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                cwd=self._folder.name,
                env=_environment(self._folder.name),
                start_new_session=True,  # or Ctrl-C would end it, and be stored as a wrong answer
            )
        greeting = self._read_line(_START_SECONDS)
        if greeting is None:
            reason = printed.read_text(errors="replace").strip().split("\n")[-1]
            self.close()
            raise RunError(f"The scoring process did not start: {reason or 'it gave no reason'}")
        self.gaps = tuple(json.loads(greeting))

    def ask(self, arguments: Sequence[str], cpu_seconds: float) -> bool | None:
        """Return the handler's verdict, or None if it failed, exited or went over a limit."""
        assert self._process.stdin is not None
        receipt, wall_seconds = secrets.token_hex(), cpu_seconds * _WALL_PER_CPU_SECOND
        request = json.dumps([receipt, cpu_seconds, wall_seconds, list(arguments)])
        self._process.stdin.write(request.encode() + b"\n")
        self._process.stdin.flush()
        verdicts = {json.dumps([receipt, verdict]).encode(): verdict for verdict in (True, False)}
        return verdicts.get(self._read_line(wall_seconds) or b"")

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        with suppress(OSError), self._process:
            if self._process.returncode is None:  # once it is reaped, its id may be another's
                os.killpg(self._process.pid, signal.SIGKILL)
        self._folder.cleanup()

    def _read_line(self, seconds: float) -> bytes | None:
        assert self._process.stdout is not None
        deadline, line = time.monotonic() + seconds, b""
        with selectors.DefaultSelector() as selector:
            selector.register(self._process.stdout, selectors.EVENT_READ)
            while not line.endswith(b"\n"):
                if len(line) > _MAX_REPLY or not selector.select(deadline - time.monotonic()):
                    return None
                if not (more := os.read(self._process.stdout.fileno(), _MAX_REPLY)):
                    return None
                line += more
        return line.strip()


def _environment(folder: str) -> dict[str, str]:
    # Python may need these two just to start.
    kept = {key: os.environ[key] for key in ("LD_LIBRARY_PATH", "PYTHONHOME") if key in os.environ}
    return kept | {
        "HOME": folder,
        "TMPDIR": folder,
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path if entry),
        "PYTHONHASHSEED": "0",  # or the order of a set could change a verdict from run to run
        "PYTHONUTF8": "1",
        "OMP_NUM_THREADS": "1",
    }


def runs_to_the_end(sources: Sequence[str], cpu_seconds: float) -> bool:
    """Say whether `sources` run, in order and in one namespace, with no error or early exit."""
    with closing(_Sandbox("run_program.py")) as sandbox:
        _warn_once(sandbox.gaps)
        return bool(sandbox.ask(sources, cpu_seconds))


@cache
def _warn_once(gaps: tuple[str, ...]) -> None:
    if gaps:
        log.warning("Here, generated code can still: %s. Use a container.", ", ".join(gaps))


# SymPy takes a second to import, so these are kept: at most one for each thread that scores.
_idle_judges: deque[_Sandbox] = deque()


def same_maths(output: str, reference: str) -> bool:
    """Say whether the final answer in `output` equals `reference`. Over the limit, it does not."""
    judge, verdict = _take_judge(), None
    try:
        verdict = judge.ask([output, reference], _MATHS_SECONDS)
    finally:
        if verdict is None:
            judge.close()
        else:
            _idle_judges.append(judge)
    return bool(verdict)


def _take_judge() -> _Sandbox:
    with suppress(IndexError):
        while not (judge := _idle_judges.pop()).is_running:
            judge.close()
        return judge
    return _Sandbox("compare_maths.py")


@atexit.register
def _close_idle_judges() -> None:
    while _idle_judges:
        _idle_judges.pop().close()
