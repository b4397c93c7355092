"""Chooses the default threshold that an indicator's file carries, by decoding held-out prompts."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from runners.generation import decode_batch
from runners.models.indicator.files import PUBLISHED_THRESHOLD
from runners.models.model import Model
from runners.samplers import SAMPLERS
from runners.samplers.ni import NiSettings
from runners.tasks.base import Task, decoding_stops, grade
from runners.tasks.prompts import Problem
from runners.training.indicator.fitting import THRESHOLDS

_LEAST_PROMPTS, _MOST_PROMPTS = 50, 128
_ALLOWED_DROP = 0.01


def choose_threshold(
    model: Model, task: Task, problems: Sequence[Problem], file: Path, block_size: int, batch: int
) -> float:
    """Lower the threshold for as long as the score stays that of `ni` without its indicator.

    `problems` have answers. If they are too few to tell, or none is solved, it is the paper's.
    """
    problems, stops = problems[:_MOST_PROMPTS], decoding_stops(task)
    batch = batch if model.info.takes_batches else 1

    def score(threshold: float | None) -> float:
        settings = NiSettings(
            gen_length=task.gen_length,
            block_size=block_size,
            indicator=str(file),
            indicator_threshold=threshold,
        )
        scores = []
        for start in range(0, len(problems), batch):
            rows = problems[start : start + batch]
            prompts = [problem.token_ids for problem in rows]
            done = decode_batch(model, prompts, SAMPLERS["ni"], settings, [0] * len(rows), stops)
            scores += [
                grade(task, reply.text or "", problem.example).value
                for reply, problem in zip(done, rows, strict=True)
            ]
        return fmean(scores)

    if len(problems) < _LEAST_PROMPTS or (plain := score(None)) <= 0:
        return PUBLISHED_THRESHOLD
    chosen = max(THRESHOLDS)
    for threshold in sorted(THRESHOLDS, reverse=True):
        if score(threshold) < plain * (1 - _ALLOWED_DROP):
            break
        chosen = threshold
    return chosen
