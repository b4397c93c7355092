"""The scores of an lm-eval task or group: which it has, and what one output gives for each."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from runners.common.aggregation import Aggregation, catalogue, function_file
from runners.common.digests import file_digest
from runners.common.errors import InputError, RunError, suggest
from runners.common.records import NamedScore
from runners.tasks.base import PooledScores
from runners.tasks.harness_library import Config, Definition

_DEFAULT_AGGREGATIONS = {name: name for name in ("bleu", "chrf", "chrf++", "ter", "f1")}
_DEFAULT_AGGREGATIONS["mcc"] = "matthews_corrcoef"


@dataclass(frozen=True)
class Reading:
    """One of the metrics, after one of the filters."""

    metric: str
    filter: str
    score: NamedScore


def list_readings(definition: Definition, metric: str | None, filter: str | None) -> list[Reading]:
    """List the scores in the order of the task's metrics, or of the group's own."""
    members = definition.members
    filters = list(dict.fromkeys(name for member in members for name in _filters(member)))
    if filter and filter not in filters:
        raise InputError(f"Unknown filter '{filter}'. {suggest(filter, filters)}")
    listed = list(dict.fromkeys(name for member in members for name in _metrics(member)))
    grouped = (definition.group or {}).get("aggregate_metric_list") or []
    grouped = [grouped] if isinstance(grouped, dict) else grouped
    if metric:
        if metric not in listed and not any(member.get("process_results") for member in members):
            raise InputError(f"Unknown metric '{metric}'. {suggest(metric, listed)}")
        grouped, listed = [entry for entry in grouped if entry["metric"] == metric], [metric]
    readings: dict[str, Reading] = {}
    for entry in grouped or [{"metric": name} for name in listed]:
        name, named = entry["metric"], entry.get("filter_list") or filters
        higher, aggregation = _declared(name, members)
        if definition.group is not None:
            by_size = entry.get("weight_by_size", True)
            aggregation = replace(aggregation, subtasks="by_size" if by_size else "equal")
        for chosen in [filter] if filter else [named] if isinstance(named, str) else named:
            label = f"{name}, {chosen}" if len(filters) > 1 else name
            key = re.sub(r"[^a-z0-9]+", "_", label.lower().replace("++", "pp")).strip("_")
            key += "_score" if key.endswith(("_low", "_high")) else ""  # as an interval's ends do
            better = "higher" if higher else "lower"
            if aggregation.subtasks:
                aggregation = replace(aggregation, key=f"{name},{chosen}")
            score = NamedScore(key, label, better=better, aggregation=aggregation)  # type: ignore[arg-type]
            readings[key] = Reading(name, chosen, score)
    return list(readings.values())


def read_scores(
    readings: Sequence[Reading], config: Config, results: Mapping[str, Mapping[str, Any]]
) -> PooledScores:
    """Turn the library's `results` for one output, by filter, into scores. A skipped one is NaN."""
    scores, listed = PooledScores(), _metrics(config)
    for reading in readings:
        found, score = results.get(reading.filter, {}), reading.score
        name, scores[score.name] = reading.metric, math.nan
        if found and not found.keys() & {name, *listed}:
            if len(found) > 1 or len(listed) > 1:
                raise _no_number(name, found)
            name = next(iter(found)) if name in listed else name  # as pass_at_k gives pass@1
        elif name not in {*found, *listed} and found and not score.aggregation.subtasks:
            raise _no_number(name, found)
        if name not in found:
            continue
        if not score.aggregation.is_mean:
            item = scores.pooled[score.item_column] = score.aggregation.item(found[name])
            scores[score.name] = float(score.aggregation.figures([item], np.ones((1, 1), int))[0])
            continue
        if found[name] is None or isinstance(found[name], list | tuple | dict | str):
            raise _no_number(name, found)
        scores[score.name] = float(found[name])
        if math.isnan(scores[score.name]) and listed.get(name, {}).get("aggregation") != "nanmean":
            raise RunError(
                f"'{name}' is NaN, and so lm-eval's mean would be too. To skip such rows, give it "
                "`aggregation: nanmean` in the task's file."
            )
    return scores


def _no_number(metric: str, found: Mapping[str, Any]) -> RunError:
    return RunError(
        f"lm-eval gave no number for '{metric}'. Set task.metric to one of: {', '.join(found)}."
    )


def _filters(config: Config) -> Iterator[str]:
    return (entry["name"] for entry in config.get("filter_list") or [{"name": "none"}])


def _metrics(config: Config) -> dict[str, Config]:
    entries = config.get("metric_list") or [{"metric": "exact_match"}]
    return {_metric_name(str(entry["metric"])): entry for entry in entries}


def _metric_name(given: str) -> str:
    """Return a metric's name. That of a function is the last part of its path."""
    return given.rpartition(".")[2] if "/" in given else given


def _declared(metric: str, members: Sequence[Config]) -> tuple[bool, Aggregation]:
    """Return whether higher is better in a metric, and how each task aggregates it."""
    entries = [own[metric] for own in map(_metrics, members) if metric in own] or [{}]
    usual = _DEFAULT_AGGREGATIONS.get(metric, "mean")
    first, *others = {_aggregation(entry.get("aggregation", usual)) for entry in entries}
    if others:
        raise InputError(
            f"The tasks of this group aggregate '{metric}' in different ways. "
            "Choose another with task.metric, or name one task."
        )
    return bool(entries[0].get("higher_is_better", metric != "ter")), first


def _aggregation(given: str) -> Aggregation:
    if "/" not in given:
        return Aggregation("mean" if given == "nanmean" else given)
    folder, function = Path(given).parent.resolve(), Path(given).name
    if folder.is_relative_to(catalogue()):
        return Aggregation(function, str(folder.relative_to(catalogue())))
    file = function_file(folder, function)
    return Aggregation(
        function, str(folder), file_digest(file) if file.is_file() else None
    ).declared()
