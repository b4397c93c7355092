"""What a `select` rule asks for, once its defaults are filled in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dashboards.terms import SECONDS, THROUGHPUT
from runners.common.errors import InputError
from search.space.sections import SelectSection
from search.stats.metrics import Metric, Records, speed_metric
from search.stats.sequential import Sample

DEFAULT_MAX_DROP = 0.02
"""The rule of a space that has no `select`."""
TIE_BREAK = 1e-9
"""The weight of a metric that only settles ties."""


@dataclass(frozen=True)
class Bar:
    """The worst value of a metric that a rule allows."""

    metric: Metric
    limit: float
    is_relative: bool = False
    """Whether the limit is on a score minus the reference's."""

    @property
    def sign(self) -> int:
        return 1 if self.metric.maximise else -1

    def sample(self, records: Records, reference: Records | None) -> Sample:
        """Return each example's score or paired difference, signed so that more is better.

        A score that is no share has no known range, so the range that was seen stands in for it.
        """
        compared = [records, reference] if self.is_relative and reference is not None else [records]
        scores = [self.sign * self.metric.terms(own)[0] for own in compared]
        seen = np.concatenate(scores)
        if self.metric.seen_in(*compared).is_share or not len(seen):
            lowest, highest = sorted([0.0, float(self.sign)])
        elif (lowest := float(seen.min())) == (highest := float(seen.max())):
            lowest, highest = lowest - max(abs(lowest), 1), highest + max(abs(highest), 1)
        if not self.is_relative:
            return Sample(scores[0], lowest, highest)
        shared = min(map(len, scores))
        return Sample(scores[0][:shared] - scores[-1][:shared], lowest - highest, highest - lowest)


@dataclass(frozen=True)
class SelectRule:
    bars: Sequence[Bar]
    """What a setting must be shown to meet."""
    weights: Mapping[Metric, float]
    """What ranks the settings that meet them."""
    superlative: str
    """What the best of those settings is called."""

    @property
    def is_relative(self) -> bool:
        return any(bar.is_relative for bar in self.bars)

    @property
    def ranked_by(self) -> dict[Metric, float]:
        """The weights, without those that only settle ties."""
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
    bars = [Bar(metric(name), low) for name, low in limits.items() if low is not None]
    if select.max_drop is not None and score:
        bars.insert(0, Bar(score, -select.max_drop if score.maximise else select.max_drop, True))

    speed = speed_metric([objective.name for objective in objectives])
    if select.weights:
        weights = {metric(name): weight for name, weight in select.weights.items()}
    elif score is None:
        weights = dict.fromkeys(objectives, 1.0)
    elif select.max_drop is None and select.min_accuracy is None:
        superlative = "most accurate" if score.noun == "accuracy" else score.superlative
        return SelectRule(bars, {score: 1.0, speed: TIE_BREAK}, superlative)
    else:
        cost = next((m for m in objectives if not m.is_score), metric(SECONDS))
        return SelectRule(bars, {cost: 1.0, score: TIE_BREAK}, cost.superlative)
    only, *others = weights
    return SelectRule(bars, weights, "best-scoring" if others else only.superlative)


def check_shares(rule: SelectSection, advice: str = "") -> None:
    """Refuse limits that no share could mean, such as 80 for 80%."""
    for name, limit in rule.model_dump(include={"max_drop", "min_accuracy"}).items():
        if limit is not None and not 0 <= limit <= 1:
            bound = "less than or equal to 1" if limit > 1 else "greater than or equal to 0"
            raise InputError(f"{name} should be {bound}, not {limit:g}.{advice}")
