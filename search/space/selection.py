"""What a `select` rule asks for, once its defaults are filled in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from runners.common.errors import InputError
from search.space.sections import Bounds, SelectSection
from search.stats.constraints import Constraint
from search.stats.metrics import Metric, Records, speed_metric, underlying_metric
from search.terms import SECONDS, THROUGHPUT

DEFAULT_MAX_DROP = 0.02
"""The rule of a space that has no `select`."""
TIE_BREAK = 1e-9
"""The weight of a metric that only breaks ties."""


@dataclass(frozen=True)
class SelectRule:
    requirements: Sequence[Constraint]
    """What a setting must be shown to meet."""
    weights: Mapping[Metric, float]
    """What ranks the settings that meet them."""
    superlative: str
    """What the best of those settings is called."""

    @property
    def is_relative(self) -> bool:
        return any(requirement.is_relative for requirement in self.requirements)

    @property
    def ranked_by(self) -> dict[Metric, float]:
        """The weights, without those that only break ties."""
        return {metric: weight for metric, weight in self.weights.items() if weight > TIE_BREAK}

    def merits(self, records: Mapping[str, Records]) -> dict[str, float]:
        """Return each setting's weighted sum of the metrics, each as a share of the best."""
        total = np.zeros(len(records))
        for metric, weight in self.weights.items() if records else ():
            values = np.array([metric.value(own) for own in records.values()])
            suited = metric.seen_in(*records.values())
            if suited.is_score and not suited.is_share:  # Its zero has no meaning.
                gains = values - values.min() if suited.maximise else values.max() - values
            else:
                gains = np.nan_to_num(suited.gain(values))  # A baseline may lack an extra.
            total += weight * gains / max(gains.max(), 1e-12)
        return dict(zip(records, total.tolist(), strict=True))


def read_rule(
    select: SelectSection,
    objectives: Sequence[Metric],
    score: Metric | None,
    metric: Callable[[str], Metric],
) -> SelectRule:
    """Fill in the defaults of `select`. `score` is the one that `max_drop` is about, if any."""
    if not select.is_written and score:
        select = SelectSection(max_drop=DEFAULT_MAX_DROP)
    limits = {"accuracy": select.min_accuracy, THROUGHPUT: select.min_speed}
    requirements = [
        Constraint.no_worse_than(metric(name), low)
        for name, low in limits.items()
        if low is not None
    ]
    if select.max_drop is not None and score:
        requirements.insert(
            0,
            Constraint.no_worse_than(
                score, -select.max_drop if score.maximise else select.max_drop, True
            ),
        )

    speed = speed_metric([objective.name for objective in objectives])
    if select.weights:
        weights = {metric(name): weight for name, weight in select.weights.items()}
    elif score is None:
        weights = dict.fromkeys(objectives, 1.0)
    elif select.max_drop is None and select.min_accuracy is None:
        superlative = "most accurate" if score.noun == "accuracy" else score.superlative
        return SelectRule(requirements, {score: 1.0, speed: TIE_BREAK}, superlative)
    else:
        cost = next((m for m in objectives if not m.is_score), metric(SECONDS))
        return SelectRule(requirements, {cost: 1.0, score: TIE_BREAK}, cost.superlative)
    only, *others = weights
    return SelectRule(requirements, weights, "best-scoring" if others else only.superlative)


def check_shares(rule: SelectSection, advice: str = "") -> None:
    """Refuse limits that no share could mean, such as 80 for 80%."""
    for name, limit in rule.model_dump(include={"max_drop", "min_accuracy"}).items():
        if limit is not None and not 0 <= limit <= 1:
            bound = "less than or equal to 1" if limit > 1 else "greater than or equal to 0"
            raise InputError(f"{name} should be {bound}, not {limit:g}.{advice}")


def read_constraints(
    bounds: Mapping[str, Bounds], objectives: Sequence[str], metric: Callable[[str], Metric]
) -> list[Constraint]:
    """Build a space's `constraints`. `metric` finds a metric by its name."""
    return [
        Constraint.named(name, metric(underlying_metric(name, objectives)), own.min, own.max)
        for name, own in bounds.items()
        if own.min is not None or own.max is not None
    ]
