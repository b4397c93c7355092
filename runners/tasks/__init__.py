"""What is asked and how it is graded. Importing this package registers our tasks."""

from typing import Any

from runners.tasks import (  # noqa: F401
    arithmetic,
    coding,
    competition_math,
    gsm8k,
    harness,
    hometowns,
    own_data,
    recall,
    worksheet,
)
from runners.tasks.base import TASKS, Example, Splits, Task, Verdict, final_answer, task

__all__ = ["TASKS", "Example", "Splits", "Task", "score", "task"]


def score(task: str, /, output: str, reference: Any, **options: Any) -> Verdict:
    """Score a raw `output`, as right or wrong or as a number. `options` are the task's."""
    grader = TASKS.find(task).parse(options)
    return grader.score(grader.cut(final_answer(grader, output)), reference)
