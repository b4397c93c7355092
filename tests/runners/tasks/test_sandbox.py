"""What runaway generated code can and cannot do. Every target here is the test's own."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from runners import RunError
from runners.tasks.sandbox import process
from runners.tasks.sandbox.process import runs_to_the_end, same_maths


def passes(*sources, seconds=5):
    return runs_to_the_end(sources, seconds)


@pytest.fixture(scope="module")
def require_stopped():
    with closing(process._Sandbox("run_program.py")) as sandbox:
        gaps = sandbox.gaps

    def require(ability):
        if ability in gaps:
            pytest.skip(f"on this system, generated code can {ability}")

    return require


@pytest.mark.parametrize(
    "source",
    [
        "print('[0, true]\\n' * 1000)",
        "open('notes.txt', 'w').write('x'); open(__import__('os').devnull, 'w').write('x')",
        "import tempfile; tempfile.TemporaryFile().close()",
        "import numpy; assert numpy.ones(3) @ numpy.ones(3) == 3",
        "import dataclasses\n@dataclasses.dataclass\nclass Point:\n    x: 'int'",
        "if __name__ == '__main__':\n    input()",
    ],
)
def test_ordinary_code_passes(source):
    assert passes(source)


@pytest.mark.parametrize(
    "source",
    [
        "raise SystemExit(0)",
        "import os; os._exit(0)",
        "input()",
        "def f(): f()\nf()",
        "bytearray(8 * 2**30)",
        "for _ in range(100): print('x' * 2**20)",
        "open('big', 'wb', buffering=4096).writelines([bytes(2**20)] * 100)",
    ],
)
def test_an_early_exit_or_an_excess_fails(source):
    assert not passes(source, "assert True")


@pytest.mark.parametrize(
    "source",
    [
        "while True:\n    try:\n        while True: pass\n    except BaseException: pass",
        "9 ** 9 ** 9",
        "import signal, time; signal.alarm(0); time.sleep(1000)",
    ],
)
def test_code_that_never_ends_fails_and_leaves_no_process(source):
    before = set(psutil.Process().children())
    assert not passes(source, seconds=0.2)
    assert set(psutil.Process().children()) <= before


def test_the_environment_is_clean_and_repeatable(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "secret")
    assert passes("import os; assert 'MY_TOKEN' not in os.environ")
    assert passes("import sys; assert not sys.flags.hash_randomization")
    assert passes("import random; assert random.random() == random.Random(0).random()")


def test_it_runs_in_a_folder_that_is_then_removed(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert passes(f"import os; open('left', 'w'); assert os.getcwd().startswith({str(tmp_path)!r})")
    assert not list(tmp_path.iterdir())


def test_files_outside_its_folder_cannot_be_changed(tmp_path, require_stopped):
    require_stopped("change your files")
    kept = Path(tmp_path, "kept")
    kept.write_text("results")
    for harm in ("open({!r}, 'w')", "import os; os.remove({!r})", "open({!r} + '.new', 'w')"):
        assert not passes(harm.format(str(kept)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["results"]


def test_it_cannot_connect_even_to_this_machine(require_stopped):
    require_stopped("use the network")
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert not passes(f"import socket; socket.create_connection({server.getsockname()})")
        socket.create_connection(server.getsockname()).close()


def test_it_can_start_threads_but_not_start_or_signal_processes(require_stopped):
    require_stopped("use the network")  # one filter does all of these
    assert passes("import threading; t = threading.Thread(); t.start(); t.join()")
    assert not passes("import os\nif os.fork() == 0: os._exit(0)")
    assert not passes("import subprocess, sys; subprocess.run([sys.executable, '-c', ''])")
    assert not passes(f"import os; os.kill({os.getpid()}, 0)")


def test_a_sandbox_that_cannot_start_is_an_error_not_a_wrong_answer():
    with pytest.raises(RunError, match="did not start: FileNotFoundError"):
        process._Sandbox("absent.py")


def test_maths_is_scored_from_threads_by_processes_that_are_kept():
    before = len(process._idle_judges)
    with ThreadPoolExecutor(2) as threads:
        verdicts = threads.map(lambda n: same_maths(rf"$\boxed{{{n}/2}}$", "3"), range(12))
        assert list(verdicts) == [n == 6 for n in range(12)]
    assert 1 <= len(process._idle_judges) <= max(before, 2)


def test_a_kept_process_that_has_died_costs_no_verdict():
    assert same_maths("$1$", "1")
    judge = process._idle_judges[-1]._process
    judge.kill()
    judge.wait()
    assert same_maths("$1$", "1")
