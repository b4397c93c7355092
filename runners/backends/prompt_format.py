"""Decides how a model is prompted, wherever a task leaves that open."""

from runners.models.tokenizer import Tokenizer
from runners.tasks.base import Task


def with_prompt_format(task: Task, tokenizer: Tokenizer) -> Task:
    """Fill in `chat`, `add_bos_token` and `thinking`, on which the stop strings depend."""
    decided = {"chat": tokenizer.chats_by_default if task.chat is None else task.chat}
    adds_bos = tokenizer.adds_opening(decided["chat"]) and not tokenizer.opening
    if task.add_bos_token is None and adds_bos:
        decided["add_bos_token"] = True
    if decided["chat"] and tokenizer.always_thinks and "thinking" not in task.model_fields_set:
        decided["thinking"] = True
    return task.model_copy(update=decided)
