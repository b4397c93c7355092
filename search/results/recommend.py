"""Picks the one setting to recommend, and says how sure that choice is."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dashboards.labels import row_name
from dashboards.terms import COMPARISONS, Role
from dashboards.view import eligible
from runners.common.errors import InputError
from search.results.findings import findings
from search.results.tables import results_table, why_no_results
from search.space.sections import SelectSection
from search.space.selection import effective_rule, preference
from search.stats import planning
from search.stats.intervals import Interval
from search.stats.metrics import METRICS, TOKENS_FED, Metric
from search.stats.pareto import as_gains
from search.store.reader import Launch, Snapshot

_STATEMENTS = {
    "accuracy": "Its accuracy lies in {}",
    "accuracy_difference": "Its paired accuracy difference lies in {} points",
    "tokens_per_second": "Its speed lies in {} tokens per second",
}


@dataclass(frozen=True)
class Recommendation:
    row: int | None
    """Its place in the results table; None if nothing meets the rule."""
    verdict: str


def recommended_results(
    snapshot: Snapshot, rule: SelectSection | None = None
) -> tuple[pd.DataFrame, str]:
    """The results with a `recommended` column, and the verdict. `rule` replaces `select`."""
    launch = snapshot.launch
    rule = rule or SelectSection(**launch.space["select"])
    weighed = [launch.metric(name) for name in rule.weights or ()]
    needs_answers = rule.max_drop is not None or rule.min_accuracy is not None
    if not launch.scored and (needs_answers or any(metric.is_share for metric in weighed)):
        raise InputError("This run's prompts have no answers, so no rule can use accuracy.")
    results = results_table(snapshot, weighed)
    if METRICS[TOKENS_FED] in weighed and len(results) and results[TOKENS_FED].isna().any():
        raise InputError(f"{TOKENS_FED} is unknown for decodes from before passes were logged.")
    if results.empty:
        choice = Recommendation(None, why_no_results(snapshot))
    else:
        choice = recommend(results, rule, launch)
    verdict = " ".join([choice.verdict, *findings(snapshot, results)])
    return results.assign(recommended=results.index == choice.row), verdict


def recommend(results: pd.DataFrame, rule: SelectSection, launch: Launch) -> Recommendation:
    """Apply the rule. Baselines compete too: if one is the best answer, that is the result."""
    space = launch.space
    results = results[
        results["role"] != Role.BOUND
    ]  # they come last, so the others keep their places
    if results.empty:
        return Recommendation(None, "No recommendation: an oracle is a bound, not a sampler.")
    has_baseline = "accuracy_difference" in results
    if rule.max_drop is not None and not has_baseline:
        return Recommendation(None, "No recommendation: max_drop needs a measured baseline.")
    rule = effective_rule(rule, launch.objectives, has_baseline)

    allowed, wording = eligible(results, launch.parameters), []
    if rule.max_drop is not None:
        allowed &= results["accuracy_difference"] >= -rule.max_drop - 1e-9
        drop = f"{rule.max_drop * 100:g} point{'' if rule.max_drop == 0.01 else 's'}"
        wording.append(f"within {drop} of the first baseline's accuracy")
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

    superlative, weights = preference(rule, launch.objectives, "accuracy" in results)
    merit = _blend(results, {launch.metric(name): weight for name, weight in weights.items()})
    best = int(merit.where(allowed).argmax())
    row = results.loc[best].to_dict()
    is_compared = "speedup" in results and best != (results["role"] == Role.BASELINE).idxmax()
    sentences = [
        f"Recommended: {row_name(row)}, the {superlative} setting {condition}".rstrip() + ".",
        _scores(row, is_compared),
    ]
    if math.isnan(row["tokens_per_second_low"]):
        sentences.append("Too few batches were timed to give its speed an interval.")
    elif is_compared and math.isfinite(row["speedup"]) and math.isnan(row["speedup_low"]):
        sentences.append("Too few batches were timed to give its speed-up an interval.")
    if row["split"] == "search":  # intervals do not allow for having picked the best of many
        sentences.append("It is unconfirmed: the best of many search scores is too high.")
    else:
        for column, bar in rule.bars.items():
            if is_compared or column not in COMPARISONS:
                sentences.append(_certainty(row, column, bar, launch))
        sentences += _safer_choice(results.loc[merit[allowed].sort_values().index], best, rule)
    if "accuracy" in results and not results["accuracy"].any():
        sentences.append("No setting got any example right, so check the model and the task.")
    if row["role"] == Role.BASELINE and (results["role"] == Role.FINALIST).any():
        sentences.append("No searched setting does better under this rule.")
    return Recommendation(best, " ".join(sentences))


def _safer_choice(allowed: pd.DataFrame, best: int, rule: SelectSection) -> Iterator[str]:
    """Where the best is undecided, name the best searched setting for which the rule does hold.

    `allowed` runs from the worst to the best.
    """
    for column, bar in rule.bars.items():
        allowed = allowed[allowed[f"{column}_low"] >= bar]
    finalists = allowed[allowed["role"] == Role.FINALIST]
    if best not in allowed.index and len(finalists):
        row = finalists.to_dict("records")[-1]
        yield f"The rule does hold for {row_name(row)}. {_scores(row, 'speedup' in row)}"


def _blend(results: pd.DataFrame, weights: Mapping[Metric, float]) -> "pd.Series[float]":
    """The weighted sum of the metrics, each as a share of the best in the table."""
    values = results[[metric.name for metric in weights]].to_numpy(float)
    gains = np.nan_to_num(as_gains(values, list(weights)))  # a baseline may lack an extra
    shares = gains / gains.max(0).clip(min=1e-12)
    return pd.Series(shares @ list(weights.values()), index=results.index)


def _scores(row: dict[Any, Any], is_compared: bool) -> str:
    speed = f"{METRICS['tokens_per_second'].format(row['tokens_per_second'])} tokens per second"
    if is_compared and math.isfinite(row["speedup"]):
        speed += f", {row['speedup']:.2f}x the first baseline's speed"
    if "accuracy" not in row:
        return f"It gives {speed}."
    return f"It has {METRICS['accuracy'].format(row['accuracy'])} accuracy at {speed}."


def _certainty(row: dict[Any, Any], column: str, bar: float, launch: Launch) -> str:
    span = Interval(row[column], row[f"{column}_low"], row[f"{column}_high"])
    if math.isnan(span.low):
        return "Whether the rule on speed holds is undecided."
    quantity = COMPARISONS.get(column) or METRICS[column]
    bounds = f"{quantity.format(span.low)} to {quantity.format(span.high)}"
    stated = _STATEMENTS[column].format(bounds)
    if span.low >= bar:
        return f"{stated}, so the rule holds at 95% confidence."
    low = _lower_bound(column, span, row["examples"], launch)
    settle = "it sits right on the limit"
    if needed := planning.examples_to_settle(low, bar, row["examples"]):
        settle = f"about {needed:,} examples would settle it, if the estimate held"
    return f"{stated}, so whether the rule holds is undecided: {settle}."


def _lower_bound(column: str, span: Interval, examples: int, launch: Launch) -> planning.LowerBound:
    if column == "accuracy":
        return planning.share_bound(span.value)
    if column == "accuracy_difference":
        return planning.difference_bound(span.value, planning.disagreement_behind(span, examples))
    size, samples = launch.setup["batch_size"], launch.space["task"]["samples"]
    return planning.rate_bound(span, examples, together=size // math.gcd(size, samples))


def rule_from_flags(
    limits: Mapping[str, float | None], weights: Sequence[str]
) -> SelectSection | None:
    """The rule that `search pareto`'s flags give. None if they give none."""
    given: dict[str, Any] = {name: value for name, value in limits.items() if value is not None}
    if not all("=" in text for text in weights):
        raise InputError("--weight takes METRIC=WEIGHT, as in accuracy=2.")
    if weights:
        given["weights"] = dict(text.split("=", 1) for text in weights)
    rule = SelectSection.parse(given)
    if rule.weights and not any(rule.weights.values()):
        raise InputError("Give at least one weight above 0.")
    return rule if given else None
