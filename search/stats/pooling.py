"""Scores that are no plain mean: those that skip rows, those of groups, and corpus metrics.

The search and the tests of a rule need one number for each example. They get pseudo-values, whose
mean is the figure and whose spread gives its standard error.
"""

import json
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runners.common.aggregation import REPORTED, SUBTASK, SUBTASK_SIZE, Aggregation

Floats = NDArray[np.float64]
Records = NDArray[np.void]
Resampling = Literal["whole", "jackknife", "bootstrap"]
_DRAWS, _SLOW_DRAWS = 1000, 200
_JACKKNIFE_BLOCKS = 100


def example_means(scores: Floats) -> Floats:
    """Average [example, sample] over the samples that have a score. With none, it is NaN."""
    if not (skipped := np.isnan(scores)).any():
        return np.asarray(scores.mean(1))
    counts = (~skipped).sum(1)
    return np.asarray(np.nansum(scores, 1) / np.where(counts, counts, np.nan))


class _GroupRows(NamedTuple):
    """What lm-eval's figure for a group needs of its rows, besides their scores."""

    subtasks: tuple[int, ...]
    counted: tuple[bool, ...]
    """Whether a row counts in its task's size, as those with its most reported metric do."""
    required: frozenset[int] = frozenset()
    """The tasks that report the metric and have all their rows here. Their NaN is the group's.

    Any other task that has no figure is left out.
    """


def _group_rows(records: Records, aggregation: Aggregation) -> _GroupRows:
    columns = (tuple(records[name][:, 0].tolist()) for name in (SUBTASK, SUBTASK_SIZE, REPORTED))
    return _read_group_rows(aggregation.key, *columns)


@lru_cache(maxsize=64)
def _read_group_rows(
    key: str | None,
    subtasks: tuple[float, ...],
    sizes: tuple[float, ...],
    reported: tuple[str | float, ...],
) -> _GroupRows:
    tasks = tuple(map(int, subtasks))
    keys: dict[str | float, list[str]] = {
        text: json.loads(text) if isinstance(text, str) else [] for text in set(reported)
    }
    reports: dict[int, Counter[str]] = {task: Counter() for task in set(tasks)}
    for (task, text), count in Counter(zip(tasks, reported, strict=True)).items():
        reports[task].update(dict.fromkeys(keys[text], count))
    most = {task: max(own, key=own.__getitem__) for task, own in reports.items() if own}
    rows, whole = Counter(tasks), dict(zip(tasks, sizes, strict=True))
    return _GroupRows(
        tasks,
        tuple(
            t not in most or most[t] in keys[own] for t, own in zip(tasks, reported, strict=True)
        ),
        frozenset(task for task in rows if rows[task] >= whole[task] and key in reports[task]),
    )


def example_weights(scores: Floats, records: Records, aggregation: Aggregation) -> Floats:
    """Return each example's weight in a mean score. They average 1, unless there is no mean."""
    weights = 1.0 - np.isnan(scores)
    if aggregation.subtasks and weights.any():
        group = _group_rows(records, aggregation)
        subtasks = np.array(group.subtasks)
        scored, sizes = np.bincount(subtasks, weights), np.bincount(subtasks, group.counted)
        if not scored[list(group.required)].all():
            return np.zeros_like(weights)
        shares = sizes[subtasks] if aggregation.subtasks == "by_size" else 1
        weights *= shares / scored.clip(1)[subtasks]
    return np.asarray(weights / weights.mean() if weights.any() else weights)


def mean_pseudo_values(scores: Floats, records: Records, aggregation: Aggregation) -> Floats:
    if not aggregation.subtasks and not np.isnan(scores).any():
        return scores
    weights = example_weights(scores, records, aggregation)
    if not weights.any():
        return np.full_like(scores, np.nan)
    if np.allclose(weights, 1):
        return scores
    value = np.nansum(weights * scores) / len(scores)
    return np.asarray(value + weights * np.nan_to_num(scores - value))


@dataclass(frozen=True)
class CorpusMetric:
    """A metric that is computed from all rows at once. Several samples' figures are averaged."""

    aggregation: Aggregation
    field: str
    """The records' field that holds each decode's item."""

    def value(self, records: Records) -> float:
        return float(self._figures(records, "whole")[0]) if len(records) else np.nan

    def pseudo_values(self, records: Records) -> Floats:
        """Return the jackknife's pseudo-values. A block's first example stands for all of it."""
        values = np.full(len(records), self.value(records))
        if len(records) > 1:
            blocks = _blocks(len(records))
            shifts = np.nan_to_num(values[0] - self._figures(records, "jackknife"))
            influences = shifts * (len(records) - np.bincount(blocks))
            values[np.unique(blocks, return_index=True)[1]] += influences - influences.mean()
        return values

    def draws(self, records: Records) -> Floats:
        """Return the figure on bootstrap resamples, which are the same for equally long records."""
        return self._figures(records, "bootstrap")

    def _figures(self, records: Records, resampling: Resampling) -> Floats:
        if self.aggregation.subtasks:
            group = _group_rows(records, self.aggregation)
        else:
            group = _GroupRows((0,) * len(records), (True,) * len(records))
        # Other aggregations keep their own results, and must see each request for them.
        resampled = _resampled if self.aggregation.is_additive else _resampled.__wrapped__
        by_sample = [
            resampled(self.aggregation, tuple(items), group, resampling)
            for items in records[self.field].T
        ]
        return example_means(np.stack(by_sample, 1))


@lru_cache(maxsize=1024)
def _resampled(
    aggregation: Aggregation,
    items: tuple[str | float, ...],
    group: _GroupRows,
    resampling: Resampling,
) -> Floats:
    """Return the figure on each resample. The item of a row that was skipped is NaN."""
    counts = _counts(len(items), resampling, _DRAWS if aggregation.is_additive else _SLOW_DRAWS)
    totals, weights = np.zeros((2, len(counts)))
    for subtask in set(group.subtasks):
        own = np.flatnonzero(np.equal(group.subtasks, subtask))
        if scored := {place: item for place in own if isinstance(item := items[place], str)}:
            figures = aggregation.figures(list(scored.values()), counts[:, list(scored)])
            if subtask in group.required and np.isnan(figures).all():
                return np.full(len(counts), np.nan)
            counted = own[np.take(group.counted, own)]
            size = counts[:, counted].sum(1) if aggregation.subtasks == "by_size" else 1
            totals += size * np.nan_to_num(figures)
            weights += size * ~np.isnan(figures)
    return np.asarray(totals / np.where(weights, weights, np.nan))


def _counts(examples: int, resampling: Resampling, draws: int) -> NDArray[np.int64]:
    """Return how often each resample takes each example: [resample, example]."""
    if resampling == "bootstrap":
        chances = np.full(examples, 1 / examples)
        return np.random.default_rng(0).multinomial(examples, chances, draws)
    if resampling == "jackknife":
        blocks = _blocks(examples)
        return np.asarray(blocks != np.unique(blocks)[:, None], np.int64)
    return np.ones((1, examples), np.int64)


def _blocks(examples: int) -> NDArray[np.int64]:
    return np.arange(examples) * min(examples, _JACKKNIFE_BLOCKS) // examples
