"""The same sweep on Ray Tune, with OptunaSearch and actor reuse, and with our own worker.

Tune is spared what we pay for: its study stays in memory, and no decode is stored.
"""

import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from ray import tune
from ray.tune.search.optuna import OptunaSearch

from runners.backends.messages import Chunk, Failure, Setup
from runners.common.errors import RunError
from runners.tasks import Task
from runners.tasks.base import grade
from runners.tasks.prompts import Problem
from runners.workers.worker import Worker
from search.bench.sweeping import WORKERS, Timing
from search.space.workload import Workload


class _Trainable(tune.Trainable):
    def setup(  # type: ignore[override]
        self, config: Any, worker: Setup, task: Task, problems: Sequence[Problem]
    ) -> None:
        self._worker, self._task, self._problems = Worker(worker), task, problems
        self._load = uuid4().hex

    def reset_config(self, new_config: Any) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        prompts = [problem.token_ids for problem in self._problems]
        outcome = self._worker.decode(Chunk("scan", self.config, prompts, [0] * len(prompts)))
        if isinstance(outcome, Failure):
            raise RunError(outcome.reason)
        answers = outcome
        correct = sum(
            grade(self._task, answer.text or "", problem.example).value
            for answer, problem in zip(answers, self._problems, strict=True)
        )
        return {
            "accuracy": correct / len(answers),
            "speed": sum(a.tokens for a in answers) / sum(a.seconds for a in answers),
            "load": self._load,
            "at": time.time(),
            "done": True,
        }


def run_tune(work: Workload, settings: Sequence[dict[str, Any]], gpus: int) -> Timing:
    """Time Ray Tune on just these `settings`, so that the work equals ours.

    Ray must be running.
    """
    started, setup = time.time(), replace(work.worker_setup(), device="cuda" if gpus else "cpu")
    trainable = tune.with_parameters(
        _Trainable, worker=setup, task=work.space.task, problems=work.problems["search"]
    )
    space = {name: tune.choice(list({one[name] for one in settings})) for name in settings[0]}
    searcher = OptunaSearch(
        metric=["accuracy", "speed"], mode=["max", "max"], points_to_evaluate=list(settings)
    )
    with TemporaryDirectory() as folder, redirect_stdout(StringIO()):  # it prints regardless
        results = tune.Tuner(
            tune.with_resources(trainable, {"cpu": 1, "gpu": gpus}),
            param_space=space,
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=len(settings),
                max_concurrent_trials=WORKERS,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=folder,
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
        finished = time.time() - started
        if results.errors:
            raise RunError(f"A trial failed on Ray Tune: {results.errors[0]}")
        trials = results.get_dataframe()
    return Timing(trials["at"].min() - started, finished, trials["load"].nunique())
