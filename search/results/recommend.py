"""Picks the one setting to recommend, and says how sure that choice is."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dashboards.labels import row_name
from dashboards.terms import Role
from dashboards.view import eligible
from runners.common.errors import InputError
from search.results.findings import findings
from search.results.tables import results_table, why_no_results
from search.space.sections import SelectSection
from search.space.selection import Bar, bars, check_shares, effective_rule, preference
from search.stats import planning
from search.stats.intervals import Interval
from search.stats.metrics import METRICS, TOKENS_FED, Metric, needs_accuracy
from search.stats.pareto import as_gains
from search.store.launch import Launch
from search.store.reader import Snapshot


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
    if rule and launch.score and launch.score.is_share:
        check_shares(rule)
    rule = rule or SelectSection(**launch.space["select"])
    weighed = [launch.metric(name) for name in rule.weights or ()]
    uses_accuracy = rule.min_accuracy is not None or any(map(needs_accuracy, weighed))
    if not launch.scored and (uses_accuracy or (rule.max_drop is not None and not launch.score)):
        cause = "first score is better lower" if launch.score else "prompts have no answers"
        raise InputError(f"This run's {cause}, so no rule can use accuracy.")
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
    space, score = launch.space, launch.score
    results = results[
        results["role"] != Role.BOUND
    ]  # they come last, so the others keep their places
    if results.empty:
        return Recommendation(None, "No recommendation: an oracle is a bound, not a sampler.")
    has_baseline = score is not None and score.difference.name in results
    if rule.max_drop is not None and not has_baseline:
        return Recommendation(None, "No recommendation: max_drop needs a measured baseline.")
    rule = effective_rule(rule, launch.objectives, has_baseline)

    allowed, demands = eligible(results, launch.parameters), bars(rule, score, launch.metric)
    for bar in demands:
        allowed &= bar.allows(results[bar.column])
    wording = list(map(_demand, demands))
    if space["constraints"]:
        wording.append("within the constraints")
    condition = " and ".join(wording)
    if not allowed.any():
        return Recommendation(
            None, f"No recommendation: no setting is {condition}.".replace("is with ", "has ")
        )

    superlative, weights = preference(rule, launch.objectives, score)
    merit = _blend(results, {launch.metric(name): weight for name, weight in weights.items()})
    best = int(merit.where(allowed).argmax())
    row = results.loc[best].to_dict()
    is_compared = "speedup" in results and best != (results["role"] == Role.BASELINE).idxmax()
    sentences = [
        f"Recommended: {row_name(row)}, the {superlative} setting {condition}".rstrip() + ".",
        _scores(row, score, is_compared),
    ]
    if math.isnan(row["tokens_per_second_low"]):
        sentences.append("Too few batches were timed to give its speed an interval.")
    elif is_compared and math.isfinite(row["speedup"]) and math.isnan(row["speedup_low"]):
        sentences.append("Too few batches were timed to give its speed-up an interval.")
    if row["split"] == "search":  # intervals do not allow for having picked the best of many
        sentences.append("It is unconfirmed: the best of many search scores is too high.")
    else:
        sentences += (
            _certainty(row, b, launch) for b in demands if is_compared or not b.is_relative
        )
    if launch.confirmed:  # whose intervals allow for looking at every contender
        ranked = results.loc[merit[allowed].sort_values().index]
        sentences += _safer_choice(ranked, best, demands, score)
    if "accuracy" in results and not results["accuracy"].any():
        sentences.append("No setting got any example right, so check the model and the task.")
    if row["role"] == Role.BASELINE and (results["role"] == Role.FINALIST).any():
        sentences.append("No searched setting does better under this rule.")
    return Recommendation(best, " ".join(sentences))


def _safer_choice(
    allowed: pd.DataFrame, best: int, demands: Sequence[Bar], score: Metric | None
) -> Iterator[str]:
    """Where the best is undecided, name the best searched setting for which the rule does hold.

    `allowed` runs from the worst to the best.
    """
    for bar in demands:
        allowed = allowed[bar.allows(allowed[bar.worst_end])]
    finalists = allowed[allowed["role"] == Role.FINALIST]
    if best not in allowed.index and len(finalists):
        row = finalists.to_dict("records")[-1]
        yield f"The rule does hold for {row_name(row)}. {_scores(row, score, 'speedup' in row)}"


def _blend(results: pd.DataFrame, weights: Mapping[Metric, float]) -> "pd.Series[float]":
    """The weighted sum of the metrics, each as a share of the best in the table."""
    values = results[[metric.name for metric in weights]].to_numpy(float)
    gains = np.nan_to_num(as_gains(values, list(weights)))  # a baseline may lack an extra
    shares = gains / gains.max(0).clip(min=1e-12)
    return pd.Series(shares @ list(weights.values()), index=results.index)


def _scores(row: dict[Any, Any], score: Metric | None, is_compared: bool) -> str:
    speed = f"{METRICS['tokens_per_second'].format(row['tokens_per_second'])} tokens per second"
    if is_compared and math.isfinite(row["speedup"]):
        speed += f", {row['speedup']:.2f}x the first baseline's speed"
    if score is None:
        return f"It gives {speed}."
    return f"It has {score.format(row[score.name])} {score.noun} at {speed}."


def _demand(bar: Bar) -> str:
    metric, limit = bar.metric, bar.limit * bar.metric.scale
    if bar.is_relative:
        unit = f" point{'' if abs(bar.limit) == 0.01 else 's'}" * metric.is_share
        return f"within {abs(limit):g}{unit} of the first baseline's {metric.noun}"
    if metric.is_score:
        return f"with at least {limit:g}{metric.unit} {metric.noun}"
    return f"with at least {limit:g} tokens per second"


def _certainty(row: dict[Any, Any], bar: Bar, launch: Launch) -> str:
    metric, column = bar.metric, bar.column
    span = Interval(row[column], row[f"{column}_low"], row[f"{column}_high"])
    name = metric.noun if metric.is_score else "speed"
    if math.isnan(span.low):
        return f"Whether the rule on {name} holds is undecided."
    quantity = metric.difference if bar.is_relative else metric
    unit = " tokens per second" * (not metric.is_score)
    if bar.is_relative:
        name, unit = f"paired {name} difference", " points" * metric.is_share
    stated = f"Its {name} lies in {quantity.format(span.low)} to {quantity.format(span.high)}{unit}"
    if bar.allows(row[bar.worst_end]):
        return f"{stated}, so the rule holds at 95% confidence."
    limit = bar.limit
    if not metric.maximise:
        span, limit = Interval(-span.value, -span.high, -span.low), -limit
    low = _lower_bound(bar, span, row["examples"], launch)
    settle = "it sits right on the limit"
    if needed := planning.examples_to_settle(low, limit, row["examples"]):
        settle = f"about {needed:,} examples would settle it, if the estimate held"
    return f"{stated}, so whether the rule holds is undecided: {settle}."


def _lower_bound(bar: Bar, span: Interval, examples: int, launch: Launch) -> planning.LowerBound:
    if bar.metric.is_graded:
        return planning.mean_bound(span, examples)
    if bar.is_relative:
        return planning.difference_bound(span.value, planning.disagreement_behind(span, examples))
    if bar.metric.is_score:
        return planning.share_bound(span.value)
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
