"""A domain in Optuna's terms."""

from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.study import Study
from optuna.trial import TrialState, create_trial

from search.space.axes import Choices, Dimension
from search.space.domain import Domain, Point

LABEL = "sampler"


class Distributions:
    """A domain as Optuna's distributions.

    With several labels, `sampler` picks one, and each axis is named `label.parameter`.
    """

    def __init__(self, domain: Domain) -> None:
        self.labels = CategoricalDistribution(list(domain.axes))
        self.is_conditional = len(domain.axes) > 1
        self._axes = {
            label: {name: _distribution(axis) for name, axis in axes.items()}
            for label, axes in domain.axes.items()
        }

    def name(self, label: str, parameter: str) -> str:
        return f"{label}.{parameter}" if self.is_conditional else parameter

    def of(self, label: str) -> dict[str, BaseDistribution]:
        return self._axes[label]

    def at(self, point: Point) -> tuple[dict[str, Any], dict[str, BaseDistribution]]:
        """Return a point's parameters under Optuna's names, and their distributions."""
        label = point.label
        values = point.among(self.of(label))
        distributions = {self.name(label, name): self.of(label)[name] for name in values}
        params = {self.name(label, name): value for name, value in values.items()}
        if self.is_conditional:
            distributions[LABEL], params[LABEL] = self.labels, label
        return params, distributions

    def add_running_trial(self, study: Study, point: Point, attributes: dict[str, Any]) -> None:
        params, distributions = self.at(point)
        study.add_trial(
            create_trial(
                state=TrialState.RUNNING,
                params=params,
                distributions=distributions,
                user_attrs=attributes,
            )
        )


def _distribution(axis: Dimension) -> BaseDistribution:
    if isinstance(axis, Choices):
        return CategoricalDistribution(axis.values)
    high = axis.snap(axis.high) if axis.step else axis.high
    if axis.integer:
        return IntDistribution(int(axis.low), int(high), axis.log, int(axis.step or 1))
    return FloatDistribution(axis.low, high, axis.log, axis.step)
