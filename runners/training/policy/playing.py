"""Has the workers decode prompts under a policy, and scores what they write."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import cast

from runners.backends.rollouts import Rollout, RolloutChunk
from runners.common.errors import InputError
from runners.models.policy.network import PolicyNetwork
from runners.samplers.base import BlockSettings
from runners.tasks.base import Task, grade
from runners.tasks.prompts import Problem
from runners.workers.pool import Pool, run_chunks


@dataclass(frozen=True)
class Player:
    pool: Pool[int]
    task: Task
    indicator: str | None

    def play(
        self,
        network: PolicyNetwork,
        settings: BlockSettings,
        problems: Sequence[Problem],
        seeds: Sequence[int] | None,
    ) -> tuple[list[Rollout], list[float]]:
        """Return a rollout of each problem, and its score. With no seeds, nothing is drawn."""
        # A chunk is one batch, so the result does not depend on the number of workers.
        size, prompts = self.pool.conditions.batch_size, [p.token_ids for p in problems]
        chunk = partial(
            RolloutChunk,
            "policy",
            settings.model_dump(),
            network=network,
            indicator=self.indicator,
            explores=seeds is not None,
        )
        seeds = seeds or [0] * len(prompts)
        starts = range(0, len(prompts), size)
        chunks = ((n, chunk(prompts[n : n + size], seeds[n : n + size])) for n in starts)
        ended = dict(run_chunks(self.pool, chunks, "A rollout"))
        rollouts = [cast(Rollout, rollout) for start in starts for rollout in ended[start]]
        with ThreadPoolExecutor(self.pool.size) as threads:
            scoring = threads.map if self.task.scores_slowly else map
            return rollouts, list(scoring(self._score, rollouts, problems))

    def _score(self, rollout: Rollout, problem: Problem) -> float:
        score = grade(self.task, rollout.text or "", problem.example).value
        if score < 0:  # the speed factor would then reward slowness
            name = problem.example.name
            raise InputError(f"A reward needs scores of at least 0, and {name} scored {score:g}.")
        return score
