"""Finds and builds a task of lm-evaluation-harness, which is an optional extra."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from runners.common.digests import digest, file_digest
from runners.common.errors import InputError, describe_error

YAML_ENDINGS = (".yaml", ".yml")
SHOT_SEED = 1234  # these two are the defaults of its simple_evaluate
_PYTHON_SEED = 0


@cache
def find_file(name: str, include_path: Path | None) -> Path:
    """Find a task's YAML file by its path, under `include_path`, or in the catalogue."""
    spec = find_spec("lm_eval")
    if spec is None or spec.origin is None:
        raise InputError(
            "Task 'lm_eval' needs the lm-eval extra. In your clone of dllm-search, run: "
            "pip install --editable '.[lm-eval]'"
        )
    if name.endswith(YAML_ENDINGS):
        return Path(name)
    from lm_eval.tasks import TaskManager

    if include_path:
        own = TaskManager(include_path=include_path, include_defaults=False).task_index
        if name in own and own[name].yaml_path:
            return Path(own[name].yaml_path)
    # Its index reads some 14,000 files, and most tasks are in a file of their own name.
    for path in Path(spec.origin).parent.glob("tasks/**/*.yaml"):
        if path.stem.replace("-", "_") == name and read_config(path).get("task") == name:
            return path
    manager = TaskManager()
    if name not in manager.all_subtasks:
        kind = "a group, not one task" if name in manager.all_tasks else "no task"
        near = ", ".join(get_close_matches(name, manager.all_subtasks, 5, 0.5))
        raise InputError(
            f"In lm-eval, '{name}' is {kind}." + (f" Near tasks: {near}." if near else "")
        )
    return Path(manager.task_index[name].yaml_path)


def read_config(path: Path) -> dict[str, Any]:
    """Return a task's file with what it includes.

    None of its code is run, and no data is fetched.
    """
    from lm_eval.tasks._yaml_loader import load_yaml

    with blamed(path):
        return dict(load_yaml(path, resolve_func=False))


def definition_digest(path: Path) -> str:
    """Return what changes with the library, the task's file or the code beside that."""
    config = repr(read_config(path)).replace(str(path.resolve().parent), "")
    code = [file_digest(file) for file in sorted(path.parent.glob("*.py")) if file.stem in config]
    return digest([version("lm_eval"), config, code])


def build_task(path: Path) -> Any:
    """Return the library's own task object, with its data."""
    from lm_eval.tasks import TaskManager

    with blamed(path), seeded():
        (built,) = TaskManager(include_defaults=False).load(str(path))["tasks"].values()
    return built


@contextmanager
def seeded() -> Iterator[None]:
    """Seed the global generators as the library does, since some tasks shuffle with them."""
    states = random.getstate(), np.random.get_state()
    random.seed(_PYTHON_SEED)
    np.random.seed(SHOT_SEED)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


@contextmanager
def blamed(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # a task's own code may raise anything
        raise InputError(f"lm-eval cannot load {path}: {describe_error(error)}") from error
