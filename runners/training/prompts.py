"""The prompts that a drafter, an indicator or a policy is trained on."""

import logging

from runners.common.errors import InputError
from runners.models.model import ModelInfo
from runners.tasks.base import Task
from runners.tasks.prompts import Problem, check_lengths, first_problems

log = logging.getLogger(__name__)


def training_problems(
    task: Task, model: ModelInfo, most: int, least: int = 1, need_answers: bool = False
) -> list[Problem]:
    """Return up to `most` of the task's prompts that no evaluation uses."""
    problems = first_problems(task, model, task.training_examples(most), None)
    if len(problems) < least:
        unscored = ", or give prompts without answers: --task file --set task.data=prompts.jsonl"
        raise InputError(
            f"The task has {len(problems)} training prompts that no evaluation uses, and training "
            f"needs {least}. Choose a task with a training split{'' if need_answers else unscored}."
        )
    check_lengths(model, problems, task.gen_length)
    log.info("There are %d training prompts.", len(problems))
    return problems
