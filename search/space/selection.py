"""What a `select` rule asks for, once its defaults are filled in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from runners.common.errors import InputError
from search.space.sections import SelectSection
from search.stats.metrics import METRICS, Metric
from search.stats.planning import DEFAULT_MAX_DROP

TIE_BREAK = 1e-9
"""The weight of a metric that only settles ties."""


@dataclass(frozen=True)
class Bar:
    """The worst value of a metric that a rule allows."""

    metric: Metric
    limit: float
    is_relative: bool = False
    """Whether it is on a score less the first baseline's."""

    @property
    def column(self) -> str:
        return self.metric.difference.name if self.is_relative else self.metric.name

    @property
    def worst_end(self) -> str:
        """The column of the interval's end that has to clear the bar."""
        return f"{self.column}_{'low' if self.metric.maximise else 'high'}"

    def allows(self, values: Any) -> Any:
        return (values - self.limit) * (1 if self.metric.maximise else -1) >= -1e-9


def bars(rule: SelectSection, score: Metric | None, metric: Callable[[str], Metric]) -> list[Bar]:
    """What the rule demands. `score` is the one that `max_drop` is about."""
    limits = {"accuracy": rule.min_accuracy, "tokens_per_second": rule.min_speed}
    found = [Bar(metric(name), low) for name, low in limits.items() if low is not None]
    if rule.max_drop is None or score is None:
        return found
    return [Bar(score, -rule.max_drop if score.maximise else rule.max_drop, True), *found]


def check_shares(rule: SelectSection, advice: str = "") -> None:
    """Refuse limits that no share could mean, such as 80 for 80%."""
    for name, limit in rule.model_dump(include={"max_drop", "min_accuracy"}).items():
        if limit is not None and not 0 <= limit <= 1:
            bound = "less than or equal to 1" if limit > 1 else "greater than or equal to 0"
            raise InputError(f"{name} should be {bound}, not {limit:g}.{advice}")


def effective_rule(
    rule: SelectSection, objectives: Sequence[Metric], has_baseline: bool
) -> SelectSection:
    if rule.model_dump(exclude_none=True):
        return rule
    if has_baseline:
        return SelectSection(max_drop=DEFAULT_MAX_DROP)
    return SelectSection(weights={metric.name: 1.0 for metric in objectives})


def preference(
    rule: SelectSection, objectives: Sequence[Metric], score: Metric | None
) -> tuple[str, dict[str, float]]:
    """What the best of the settings that meet the rule is called, and the weights that rank it."""
    if rule.weights:
        is_speed = list(rule.weights) == ["tokens_per_second"]
        return "fastest" if is_speed else "best-scoring", rule.weights
    if score is None:
        return "best-scoring", {metric.name: 1.0 for metric in objectives}
    if rule.max_drop is None and rule.min_accuracy is None:
        superlative = "most accurate" if score.noun == "accuracy" else score.superlative
        return superlative, {score.name: 1.0, "tokens_per_second": TIE_BREAK}
    cost = next((m for m in objectives if not m.is_score), METRICS["tokens_per_second"])
    return cost.superlative, {cost.name: 1.0, score.name: TIE_BREAK}
