"""Chooses how many examples are decoded together when they are not being timed."""

import math
from statistics import fmean

from runners.common.records import Conditions
from runners.models.model import ModelInfo, ModelKind
from search.space.workload import Workload

_MOST_ROWS = 32
_TOKENS_ON_A_GPU = 1024
"""Up to about so many tokens, a pass takes little longer than it takes to read the weights."""
_FEWEST_TOKENS_ON_A_CPU = 64
_OVERHEAD_OF_A_PASS = 10**9
"""On a CPU, the parameters times tokens that take about as long as the Python around a pass."""
_TOKENS_OF_A_DRAFT = 16


def untimed_rows(workload: Workload, conditions: Conditions, scale: int = 1) -> int:
    """Count the rows that fill the device, by the tokens that a pass feeds for each.

    It does not depend on the workers, since in half precision a row's neighbours affect its
    rounding. `scale` is for work that no decision waits on.
    """
    if (model := workload.backend.model) is None:
        return conditions.batch_size
    tokens = _TOKENS_ON_A_GPU
    if conditions.device.startswith("CPU"):
        size = model.shape.parameters or math.inf  # A registered network's is not known here.
        tokens = min(max(int(_OVERHEAD_OF_A_PASS / size), _FEWEST_TOKENS_ON_A_CPU), tokens)
    rows = min(int(scale * tokens / _tokens_fed(workload, model)), _MOST_ROWS)
    return _in_whole_batches(rows, conditions.batch_size)


def search_rows(workload: Workload, conditions: Conditions, workers: int) -> int:
    """Count the rows that a search under modelled time decodes together.

    Workers share no passes with one another, so two that take the same examples repeat work. Where
    the rounding allows, a search that gives every trial all its examples divides them instead.
    """
    rows, options = untimed_rows(workload, conditions), workload.space.search
    model = workload.backend.model
    shares_most = model and model.kind is ModelKind.BIDIRECTIONAL and options.strategy != "auto"
    if shares_most and conditions.dtype == "float32":
        return _in_whole_batches(min(rows, options.examples // workers), conditions.batch_size)
    return rows


def _tokens_fed(workload: Workload, model: ModelInfo) -> float:
    if model.causal:
        return _TOKENS_OF_A_DRAFT
    if model.trained_block:
        return model.trained_block
    first = next(iter(workload.problems.values()))[:_MOST_ROWS]
    return fmean(len(problem.token_ids) for problem in first) + workload.space.task.gen_length


def _in_whole_batches(rows: int, batch_size: int) -> int:
    power_of_two = 1 << (max(rows, 1).bit_length() - 1)
    return max(power_of_two // batch_size, 1) * batch_size
