"""Launches on a simulated worker, whose decodes take no time but claim some, and can fail."""

from collections import Counter
from contextlib import contextmanager

import numpy as np

from runners.backends.messages import Failure
from runners.common.records import Conditions, Generation, Pass, PassKind
from search.api import Run
from search.space.load import load_space
from search.space.preparing import prepare_sweep
from search.store.run_store import RunStore
from search.sweep.launch import sweep
from search.sweep.session import Job, check_against_folder

SPACE = """
model: builtin
task: {name: arithmetic, problems: 400}
samplers: {fast_dllm: {threshold: [0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99], block_size: [8, 16, 32]}}
baselines: {slow: {sampler: llada}}
search: {examples: 16, confirm: 24, finalists: 4, timing: measured}
workers: {ray: false}
"""


class Killed(BaseException):
    pass


class Simulated:
    """A higher threshold is slower and more accurate, as is a smaller block."""

    size, free_workers, host_cpus = 1, (0,), frozenset(["SIMULATED"])
    conditions = Conditions("SIMULATED", "float32", 1, 1)

    def __init__(self, root):
        self.folder, self._space = root / "run", root / "space.yaml"
        self._space.write_text(SPACE)
        self.fails, self.pace, self.extra_passes = (lambda settings: False), 1.0, 0
        self.made, self.seconds, self.chunks_left = Counter(), 0.0, np.inf
        self.unseen_prompts = set()

    def launch(self, *overrides):
        store = RunStore(self.folder)
        workload = prepare_sweep(load_space(self._space, overrides), store.earlier)
        check_against_folder(workload, store)
        problems = [p for split in workload.problems.values() for p in split]
        self._answers = {tuple(p.token_ids): p.example.reference for p in problems}
        self._ended = []
        self.unseen_prompts |= {tuple(p.token_ids) for p in workload.problems["confirm"]}
        sweep(Job(workload, store, contextmanager(lambda *_: (yield self))))
        return Run(self.folder)

    @property
    def busy(self):
        return bool(self._ended)

    @property
    def has_capacity(self):
        return not self._ended

    def submit(self, ticket, chunk, worker=None):
        self.chunks_left -= 1
        if self.chunks_left < 0:
            self.chunks_left = np.inf
            raise Killed
        if self.fails(chunk.settings):
            self._ended.append((ticket, Failure("out of memory")))
            return
        pairs = zip(chunk.prompts, chunk.seeds, strict=True)
        self._ended.append((ticket, [self._decode(chunk, *pair) for pair in pairs]))

    def poll(self):
        pass

    def collect(self, timeout):
        ended, self._ended = self._ended, []
        return ended

    def _decode(self, chunk, prompt, seed):
        care = chunk.settings.get("threshold") or 1.0
        passes = round(4 + 12 * care + 32 / chunk.settings["block_size"]) if care < 1 else 64
        passes += self.extra_passes
        is_right = np.random.default_rng(seed).random() < min(care + 0.2, 0.95)
        self.made[chunk.sampler, repr(chunk.settings), tuple(prompt)] += 1
        self.seconds += (seconds := passes * self.pace)
        text = f"Answer: {self._answers[tuple(prompt)] if is_right else -1}"
        shape = Pass(PassKind.FULL, 100, 100, 32, writes_cache=False)
        return Generation([0], text, 40, [shape] * passes, seconds, peak_memory=1)
