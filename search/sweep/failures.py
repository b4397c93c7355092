"""Tells a sweep in which nothing can run from one that has met a bad corner of its space."""

from collections.abc import Sequence
from itertools import takewhile

from runners.common.errors import RunError
from search.space.domain import Domain
from search.strategies.trial import Trial

_AT_THE_START = 8
_IN_A_ROW = 200


class FailureWatch:
    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._in_a_row = 0

    def check(self, trial: Trial, trials: Sequence[Trial]) -> None:
        """Raise RunError if so many trials have failed that going on would waste the workers."""
        if not trial.error:
            self._in_a_row = 0
            return
        self._in_a_row += 1
        if self._in_a_row >= _IN_A_ROW:
            raise RunError(f"{_IN_A_ROW} trials in a row failed. The last: {trial.error}")
        # By number, not by arrival: failures come back sooner than results do.
        first = list(takewhile(lambda t: t.error, trials))
        if len(first) >= _AT_THE_START and self._varied(first) and not _any_result(trials):
            raise RunError(f"The first {len(first)} trials all failed. The last: {trial.error}")

    def _varied(self, trials: Sequence[Trial]) -> bool:
        """Say whether the failed trials differ in every parameter, so no value is the cause."""
        for label, axes in self._domain.axes.items():
            tried = [t.point.parameters for t in trials if t.point.label == label]
            if not tried or any(self._one_of_several(label, name, tried) for name in axes):
                return False
        return True

    def _one_of_several(self, label: str, name: str, tried: Sequence[dict[str, object]]) -> bool:
        def differs(parameters: dict[str, object]) -> bool:
            return parameters.get(name) != tried[0].get(name)

        others = (point.parameters for point in self._domain.distinct if point.label == label)
        return not any(map(differs, tried)) and any(map(differs, others))


def _any_result(trials: Sequence[Trial]) -> bool:
    return any(trial.examples for trial in trials)
