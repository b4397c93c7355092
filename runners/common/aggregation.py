"""How the scores of a task's rows become one figure, where that is not their plain mean."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from runners.common.digests import digest
from runners.common.errors import InputError, RunError, describe_error

SUBTASK = "subtask"
"""The stored field that says which task of a group a row is from, by number."""
SUBTASK_SIZE = "subtask_size"
"""The stored field that gives the number of that task's test rows."""
REPORTED = "reported"
"""The stored field that lists, as JSON, each `Aggregation.key` that a group's row reports."""
_SACREBLEU = ("bleu", "chrf", "chrf++", "ter")
KNOWN_FIGURES: dict[str, list[float | None]] = {}
"""What aggregation functions have returned in this process, or in the runs that it has read."""
_DECLARED: set["Aggregation"] = set()
"""Those of the tasks that were loaded here. Merely reading a run never runs a user's code."""
_recordings: list[dict[str, list[float | None]]] = []


@dataclass(frozen=True)
class Aggregation:
    """A metric's aggregation, as a task or a group of lm-evaluation-harness declares it."""

    function: str = "mean"
    """A name in the library's registry, or a task's own, as in `utils.macro_f1`."""
    folder: str | None = None
    """Where a task's own function is. A relative path is within the library's catalogue."""
    digest: str | None = None
    """That of the function's file, if it is outside the catalogue."""
    subtasks: Literal["by_size", "equal"] | None = None
    """In a group, how its tasks' figures are weighted."""
    key: str | None = field(default=None, compare=False)
    """In a group, the library's name for the figure: `METRIC,FILTER`."""

    @property
    def is_mean(self) -> bool:
        """Whether a task's figure is a mean of rows. Any other is called a corpus metric."""
        return self.function == "mean"

    @property
    def is_additive(self) -> bool:
        """Whether a row's item is a list of counts, whose sums give the figure quickly."""
        return self.function in _SACREBLEU

    def declared(self) -> Self:
        """Allow its function to be run, since a task that the user loaded names it."""
        _DECLARED.add(replace(self, subtasks=None))
        return self

    def item(self, result: Any) -> str:
        """Return what is stored for a corpus metric, from the library's result for one row."""
        if self.is_additive:
            from lm_eval.api.metrics import _sacreformat

            references, outputs = _sacreformat([result[0]], [result[1]])
            (result,) = _sacrebleu(self.function)._extract_corpus_statistics(outputs, references)
        return json.dumps(result, default=lambda array: array.tolist())

    def figures(self, items: Sequence[str], counts: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return a corpus metric for each row of `counts`, which takes each item so many times."""
        parsed = [json.loads(item) for item in items]
        found = np.full(len(counts), np.nan)
        if self.is_additive:
            compute = _sacrebleu(self.function)._compute_score_from_stats
            totals = counts @ np.array(parsed, float)
            for draw in np.flatnonzero(counts.any(1)):
                found[draw] = compute(totals[draw].tolist()).score
            return found
        key = digest([self.function, self.digest, items, counts.tolist()])
        if key not in KNOWN_FIGURES:
            is_users = self.folder is not None and not _is_in_catalogue(self.folder, self.function)
            if is_users and replace(self, subtasks=None) not in _DECLARED:
                return found
            KNOWN_FIGURES[key] = self._called(parsed, counts)
        for recording in _recordings:
            recording[key] = KNOWN_FIGURES[key]
        return np.array(KNOWN_FIGURES[key], float)

    def _called(self, parsed: list[Any], counts: NDArray[np.int64]) -> list[float | None]:
        function, places = _function(self), np.arange(len(parsed))
        found = np.full(len(counts), np.nan)
        for draw in np.flatnonzero(counts.any(1)):
            try:
                found[draw] = function([parsed[place] for place in places.repeat(counts[draw])])
            except (ArithmeticError, LookupError, ValueError):
                continue  # A few rows may lack a class that the figure needs.
            except Exception as error:
                raise RunError(f"{self.function} failed: {describe_error(error)}") from error
        return [figure if math.isfinite(figure) else None for figure in found.tolist()]


@contextmanager
def recorded_figures() -> Iterator[dict[str, list[float | None]]]:
    """Collect the `KNOWN_FIGURES` that are asked for inside the block."""
    _recordings.append({})
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def _is_in_catalogue(folder: str, function: str) -> bool:
    file = function_file(catalogue() / folder, function).resolve()
    return file.is_file() and file.is_relative_to(catalogue())


def catalogue() -> Path:
    """Return the folder of the library's own tasks."""
    spec = find_spec("lm_eval")
    if spec is None or spec.origin is None:
        raise InputError(
            "Task 'lm_eval' needs the lm-eval extra. In your clone of dllm-search, run: "
            "pip install --editable '.[lm-eval]'"
        )
    return Path(spec.origin).resolve().parent / "tasks"


def function_file(folder: Path, function: str) -> Path:
    return folder / (function.rpartition(".")[0].replace(".", "/") + ".py")


@cache
def _sacrebleu(name: str) -> Any:
    from sacrebleu import BLEU, CHRF, TER

    if name.startswith("chrf"):
        return CHRF(word_order=name.count("+"))
    return BLEU() if name == "bleu" else TER()


@cache
def _function(aggregation: Aggregation) -> Callable[[list[Any]], float]:
    folder, name = catalogue() / (aggregation.folder or ""), aggregation.function
    from lm_eval.api.registry import get_aggregation
    from lm_eval.tasks._yaml_loader import _import_func_in_yml

    function: Callable[[list[Any]], float] = (
        get_aggregation(name) if aggregation.folder is None else _import_func_in_yml(name, folder)
    )
    return function
