"""Finds the evaluations and trainings that earlier releases named after a task's protocol."""

import inspect
from typing import Any

from runners.common.registry import is_builtin_module
from runners.tasks.base import Task

_ALWAYS_NAMED = {
    "Task": ["chat"],
    "Benchmark": ["shots"],
    "OwnData": ["prompt_column"],
    "Worksheet": ["depth", "wordings", "cities"],
    "LmEval": ["shots"],
}
"""By the class that declared them, the options that those names held even at their defaults."""


def released_protocol(task: Task) -> dict[str, Any]:
    """Return the task's protocol as formats 1 to 4 wrote it."""
    named: set[str] = set()
    for base in type(task).__mro__:
        if is_builtin_module(base.__module__):
            named.update(_ALWAYS_NAMED.get(base.__name__, ()))
        else:
            named.update(inspect.get_annotations(base).keys() - task.outside_protocol)
    values = task.model_dump(mode="json") | task.protocol()
    return task.changed_protocol() | {name: values[name] for name in named & values.keys()}
