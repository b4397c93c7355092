"""Learns where in a space settings fail, so that racing stays out of there."""

import numpy as np

from search.stats.metrics import METRICS, Floats
from search.strategies.geometry import Geometry
from search.strategies.racing.surrogate import Design, Flags, Observation, Surrogate, from_latent

_SHARE = METRICS["accuracy"]  # any share: here, that of settings which fail
_WEIGHT = 32  # an outcome counts as so many examples, since it seldom changes
_MOST_OBSERVED = 200
_REFIT_GROWTH = 1.2
_MOST_RISK, _HOPELESS, _ENOUGH_FAILURES = 0.15, 0.9, 8


class FailureRisk:
    """A Gaussian process on whether each tried candidate failed."""

    def __init__(self, geometry: Geometry, codes: Floats) -> None:
        self._geometry, self._codes = geometry, codes
        self._surrogate = Surrogate(_SHARE, geometry.columns, np.inf)
        self._failed: dict[int, bool] = {}
        self._labels = codes[:, 0].astype(int)
        self._failures = np.zeros(self._labels.max() + 1)
        """By label."""
        self._fitted_on = 0
        self._chances: Floats | None = None

    def record(self, row: int, failed: bool) -> None:
        if self._failed.get(row) != failed:
            self._failures[self._labels[row]] += failed - self._failed.get(row, False)
            self._failed[row], self._chances = failed, None

    def avoided(self, untried: Flags) -> Flags:
        """Mark settings that are nearly sure to fail, or far riskier than their entry's best.

        Each entry is judged by itself, so that one failure does not shut it out of the search.
        """
        if not self._failures.any():
            return np.zeros_like(untried)
        if self._chances is None:
            self._chances = self._posterior()
        safest = np.ones(len(self._failures))
        np.minimum.at(safest, self._labels[untried], self._chances[untried])
        has_success = self._failures.sum() < len(self._failed)
        is_hopeless = has_success & (self._failures >= _ENOUGH_FAILURES) & (safest > _HOPELESS)
        bar = np.where(is_hopeless, -1, safest + _MOST_RISK)
        return np.asarray(untried & (self._chances > bar[self._labels]))

    def _posterior(self) -> Floats:
        rows = []
        for outcome in (True, False):
            rows += [r for r, f in self._failed.items() if f == outcome][-_MOST_OBSERVED // 2 :]
        values = np.array([self._failed[row] for row in rows]) * np.pi / 2
        gaps = self._geometry.distances(self._codes[rows], self._codes)
        if len(self._failed) > _REFIT_GROWTH * self._fitted_on:
            observed = [Observation(value, np.zeros(_WEIGHT)) for value in values]
            self._surrogate.fit(gaps[:, :, rows], observed)
            self._fitted_on = len(self._failed)
        design = Design(rows, np.full(len(rows), _WEIGHT), self._surrogate.similarity(gaps))
        return from_latent(_SHARE, self._surrogate.posterior(design, values).mean)
