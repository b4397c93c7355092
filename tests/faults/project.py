"""A user's working folder, with a space in it, and the launches that are started from there."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

from tests.support import COMMAND, DATA, environment

PATIENCE = 400


def wait_until(condition, launch=None):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        if launch and launch.process.poll() is not None:
            assert condition(), launch.log
        assert time.monotonic() < deadline, launch and launch.log
        time.sleep(0.05)
    return result


def query(folder, statement):
    with closing(sqlite3.connect(folder / "study.db")) as database, database:
        return database.execute(statement).fetchall()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Launch:
    def __init__(self, command, folder, log):
        self._log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd=folder,
                env=environment(),
                stdout=file,
                stderr=file,
                start_new_session=True,
                # A suite that runs in the background would pass on its deafness to Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    @property
    def log(self):
        return self._log.read_text()

    def says(self, text):
        wait_until(lambda: text in self.log, self)

    def ends_with(self, status):
        assert self.process.wait(PATIENCE) == status, self.log
        assert "Traceback" not in self.log, self.log
        return self.log


class Project:
    """As many users' do, its folder holds packages with the same names as ours."""

    def __init__(self, root):
        self.root, self.folder, self.run = root, root / "work", root / "run"
        self._diary, self._launches = root / "diary.jsonl", []
        self._diary.touch()
        for name in ("runners", "dashboards"):
            self.add_package(name)
        shutil.copy(Path(__file__).with_name("moody.py"), self.folder)
        shutil.copytree(DATA / "llada", self.folder / "weights")
        rows = (json.dumps({"prompt": f"{n} + {n}", "answer": 2 * n}) for n in range(60))
        (self.folder / "sums.jsonl").write_text("\n".join(rows))

    def add_package(self, name):
        (self.folder / name).mkdir(parents=True)
        (self.folder / name / "__init__.py").write_text("raise SystemExit('the wrong package')")

    def write_space(self, moody, file="space.yaml", **sections):
        space = {
            "model": {"path": "weights", "device": "cpu"},
            "task": {"name": "file", "data": "sums.jsonl", "gen_length": 8},
            "plugins": ["moody.py"],
            "samplers": {"moody": {"diary": str(self._diary), **moody}},
            "objectives": ["accuracy", "tokens_per_pass"],
            "search": {"strategy": "grid", "examples": 4, "confirm": 0},
        }
        (self.folder / file).write_text(json.dumps(space | sections))

    def start(self, *arguments, command=COMMAND):
        log = self.root / f"{len(self._launches)}.log"
        self._launches.append(Launch([*command, *arguments], self.folder, log))
        return self._launches[-1]

    def launch(self, *arguments):
        return self.start("launch", "space.yaml", "--out", self.run, *arguments)

    def diary(self):
        """An entry for each decode that a worker made, warm-ups included."""
        return [json.loads(line) for line in self._diary.read_text().split("\n")[:-1]]

    def stored(self):
        return set(query(self.run, "SELECT * FROM dllm_decodes"))

    def states(self):
        """Of the trials, in our table and in Optuna's."""
        both = "SELECT state FROM dllm_trials UNION SELECT state FROM trials"
        return {state for (state,) in query(self.run, both)}

    def close(self):
        for launch in self._launches:
            if launch.process.poll() is None:
                os.killpg(launch.process.pid, signal.SIGKILL)
                launch.process.wait()
