"""Picks the one setting to recommend, and says how sure that choice is."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pandas as pd
import yaml

from dashboards.labels import format_value, row_name, shortened
from dashboards.view import RunView
from search.frontier import as_gains
from search.metrics import find_metric
from search.space.sections import SelectSection
from search.statistics import Interval, examples_to_settle

_DEFAULT_MAX_DROP = 0.02


@dataclass(frozen=True)
class Recommendation:
    row: int | None
    """Its place in the results table; None if nothing meets the rule."""
    verdict: str


def recommend(results: pd.DataFrame, rule: SelectSection, space: dict[str, Any]) -> Recommendation:
    """Baselines compete too: if one is the best answer, saying so is the result."""
    if results.empty:
        return Recommendation(None, "Nothing has been measured yet.")
    has_baseline = "accuracy_difference" in results
    if rule.max_drop is not None and not has_baseline:
        return Recommendation(None, "No recommendation: max_drop needs a measured baseline.")
    if not rule.model_dump(exclude_none=True):
        even = dict.fromkeys(space["objectives"], 1.0)
        rule = (
            SelectSection(max_drop=_DEFAULT_MAX_DROP)
            if has_baseline
            else SelectSection(weights=even)
        )

    allowed, wording = results["feasible"].copy(), []
    if rule.max_drop is not None:
        allowed &= results["accuracy_difference"] >= -rule.max_drop - 1e-9
        wording.append(f"within {rule.max_drop * 100:g} points of the first baseline's accuracy")
    if rule.min_accuracy is not None:
        allowed &= results["accuracy"] >= rule.min_accuracy
        wording.append(f"with at least {rule.min_accuracy * 100:g}% accuracy")
    if rule.min_speed is not None:
        allowed &= results["tokens_per_second"] >= rule.min_speed
        wording.append(f"with at least {rule.min_speed:g} tokens per second")
    if space["constraints"]:
        wording.append("within the constraints")
    condition = " and ".join(wording)
    if not allowed.any():
        return Recommendation(
            None, f"No recommendation: no setting is {condition}.".replace("is with ", "has ")
        )

    superlative, weights = _preference(rule, space["objectives"])
    best = int(_blend(results, weights).where(allowed).argmax())
    row = results.loc[best].to_dict()
    is_reference = has_baseline and best == (results["role"] == "baseline").idxmax()
    is_compared = has_baseline and not is_reference
    sentences = [
        f"Recommended: {row_name(row)}, the {superlative} setting {condition}".rstrip() + ".",
        f"It has {format_value('accuracy', row['accuracy'])} accuracy at "
        f"{format_value('tokens_per_second', row['tokens_per_second'])} tokens per second"
        + (f", {row['speedup']:.2f}x the first baseline's speed." if is_compared else "."),
    ]
    if rule.max_drop is not None and is_compared:
        sentences.append(_certainty(row, "accuracy_difference", -rule.max_drop))
    if rule.min_accuracy is not None:
        sentences.append(_certainty(row, "accuracy", rule.min_accuracy))
    if row["role"] == "baseline" and (results["role"] == "finalist").any():
        sentences.append("No searched setting does better under this rule.")
    return Recommendation(best, " ".join(sentences))


def as_space_file(view: RunView, subject: Mapping[str, Any]) -> str:
    """One trial or baseline with every parameter spelled out, beside the run's first baseline."""
    space, entry = view.space, {"sampler": subject["sampler"], **subject["parameters"]}
    is_reference = "number" not in subject and subject["label"] == next(iter(space["baselines"]))
    model = dict(space["model"])
    if commit := view.provenance["Model revision"].partition("@")[2]:  # a branch may have moved
        model["revision"] = commit
    sections = {
        "name": f"{space['name']}_chosen",
        "plugins": space["plugins"],
        "model": model,
        "task": space["task"],
        "samplers": {subject["label"]: entry},
        "baselines": {} if is_reference else dict(islice(space["baselines"].items(), 1)),
        "objectives": space["objectives"],
        # From `examples`, an evaluation works out how many test examples the search saw.
        "search": {key: space["search"][key] for key in ("examples", "seed")},
        "workers": space["workers"],
    }
    given = {key: value for key, value in sections.items() if value}
    comments = [f"The setting chosen from {view.name}.", view.caption, view.verdict]
    lines = [line for text in comments for line in textwrap.wrap(shortened(text, 2000), 98)]
    header = "".join(f"# {line}\n" for line in lines)
    return header + yaml.safe_dump(given, sort_keys=False, allow_unicode=True)


def _preference(rule: SelectSection, objectives: list[str]) -> tuple[str, dict[str, float]]:
    if rule.weights:
        return "best-scoring", rule.weights
    if rule.max_drop is None and rule.min_accuracy is None:
        return "most accurate", {"accuracy": 1.0, "tokens_per_second": 1e-9}
    costs = [name for name in objectives if not find_metric(name).is_share]
    cost = costs[0] if costs else "tokens_per_second"
    return "smallest" if cost == "peak_memory" else "fastest", {cost: 1.0, "accuracy": 1e-9}


def _blend(results: pd.DataFrame, weights: dict[str, float]) -> "pd.Series[float]":
    """The weighted sum of the metrics, each as a share of the best in the table."""
    gains = as_gains(
        results[list(weights)].to_numpy(float), [find_metric(name) for name in weights]
    )
    shares = gains / gains.max(0).clip(min=1e-12)
    return pd.Series(shares @ list(weights.values()), index=results.index)


def _certainty(row: dict[Any, Any], column: str, bar: float) -> str:
    span = Interval(row[column], row[f"{column}_low"], row[f"{column}_high"])
    what = "Its accuracy" if column == "accuracy" else "Its paired accuracy difference"
    bounds = f"{format_value(column, span.low)} to {format_value(column, span.high)}"
    stated = f"{what} lies in {bounds}" + ("" if column == "accuracy" else " points")
    if span.low >= bar:
        return f"{stated}, so the rule holds at 95% confidence."
    needed = examples_to_settle(span, bar, row["examples"])
    settle = (
        f"about {needed:,} examples would settle it" if needed else "it sits right on the limit"
    )
    return f"{stated}, so whether the rule holds is undecided: {settle}."
