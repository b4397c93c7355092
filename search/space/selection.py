"""What a `select` rule asks for, once its defaults are filled in."""

from collections.abc import Sequence

from search.space.sections import SelectSection
from search.stats.metrics import METRICS, Metric
from search.stats.planning import DEFAULT_MAX_DROP

TIE_BREAK = 1e-9
"""The weight of a metric that only settles ties."""


def effective_rule(
    rule: SelectSection, objectives: Sequence[Metric], has_baseline: bool
) -> SelectSection:
    if rule.model_dump(exclude_none=True):
        return rule
    if has_baseline:
        return SelectSection(max_drop=DEFAULT_MAX_DROP)
    return SelectSection(weights={metric.name: 1.0 for metric in objectives})


def preference(
    rule: SelectSection, objectives: Sequence[Metric], scored: bool
) -> tuple[str, dict[str, float]]:
    """What the best of the settings that meet the rule is called, and the weights that rank it."""
    if rule.weights:
        return "best-scoring", rule.weights
    if not scored:
        return "best-scoring", {metric.name: 1.0 for metric in objectives}
    if rule.max_drop is None and rule.min_accuracy is None:
        return "most accurate", {"accuracy": 1.0, "tokens_per_second": TIE_BREAK}
    cost = next((m for m in objectives if not m.is_share), METRICS["tokens_per_second"])
    return cost.superlative, {cost.name: 1.0, "accuracy": TIE_BREAK}
