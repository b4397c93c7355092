"""A Gaussian process over settings, for one metric measured on unequal numbers of examples.

Every trial sees the same examples in the same order, so their errors are not independent: an
easy first dozen flatters all who stopped there, and near settings stumble on the same ones.
Modelling that shared noise is what makes a score on 8 examples comparable with one on 100.

Shapes: D columns of the geometry, O observed points, C candidate points.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize

from search.stats.metrics import Floats, Metric, Records

Indices = Sequence[int] | NDArray[np.intp]
Flags = NDArray[np.bool_]
_JITTER = 1e-7
_PRIOR_WIDTH = 1.2  # of each hyperparameter's logarithm
_MEAN_VARIANCE = 1.0  # of the constant mean: wide, on either latent scale
_LEAST_OWN_NOISE = 0.1


def to_latent(metric: Metric, value: float) -> float:
    """A scale on which noise is about equal everywhere: arcsine for shares, else logarithm."""
    if metric.is_share:
        return float(np.arcsin(np.sqrt(np.clip(value, 0, 1))))
    return float(np.log(max(value, 1e-12)))


def from_latent(metric: Metric, latent: Floats) -> Floats:
    return np.sin(np.clip(latent, 0, np.pi / 2)) ** 2 if metric.is_share else np.exp(latent)


@dataclass(frozen=True)
class Observation:
    value: float
    """On the latent scale."""
    pulls: Floats
    """Each example's deviation from it."""

    def after(self, examples: int) -> float:
        """What the value was after its first so many examples, to first order."""
        return self.value + float(self.pulls[:examples].sum()) / examples

    @classmethod
    def of(cls, metric: Metric, records: Records) -> "Observation":
        top, bottom = metric.terms(records)
        if metric.is_peak:
            return cls(to_latent(metric, top.max()), np.zeros(len(top)))
        if metric.is_share:
            share = (top.sum() + 0.25) / (len(top) + 0.5)  # 0 of 8 is not proof of 0
            return cls(
                to_latent(metric, share), (top - top.mean()) / np.sqrt(4 * share * (1 - share))
            )
        mean = top.mean() or 0.5 / len(top)  # nor are 8 empty answers
        return cls(to_latent(metric, mean / bottom.mean()), top / mean - bottom / bottom.mean())


@dataclass(frozen=True)
class Seen:
    """Where the observations are."""

    rows: Indices
    """The candidate that each is of."""
    counts: Floats
    similarity: Floats
    """[O, C]."""


@dataclass(frozen=True)
class Posterior:
    mean: Floats
    variance: Floats
    explained: Floats
    """[O, C]: the prior covariance of two candidates, less the product of their columns."""
    lower: Floats
    """[O, O]: the Cholesky factor of the observations' covariance."""
    seen: Seen


class Surrogate:
    def __init__(self, metric: Metric, columns: int, population: float) -> None:
        """The target is the metric over `population` examples, which may be infinite."""
        self.metric, self._population = metric, population
        # Logarithms of each axis's rate of decay, the signal's variance and each point's own.
        self._prior = np.log([*[0.25] * (columns - 1), 1.0, 0.01])
        self._hyper = self._prior.copy()
        self._scale = 1.0
        self._example_variance = 0.25
        self._noise_shares = (0.2, 0.3)  # common to all points, and to near ones

    def fit(self, gaps: Floats, seen: Sequence[Observation]) -> None:
        """Learn the hyperparameters from observations that are `gaps` [D, O, O] apart."""
        values = np.array([each.value for each in seen])
        counts = np.array([len(each.pulls) for each in seen], dtype=float)
        self._scale = max(float(values.var()), 0.02)
        self._fit_noise(self.similarity(gaps), seen)
        noise = self._own_noise(self.similarity(gaps), range(len(seen)), counts)
        arguments = (gaps, noise, values - values.mean())
        bounds = [(centre - 6, centre + 4) for centre in self._prior]
        self._hyper = minimize(
            self._loss, self._hyper, arguments, jac=True, bounds=bounds, options={"maxiter": 15}
        ).x

    def similarity(self, gaps: Floats, hyper: Floats | None = None) -> Floats:
        rates = np.exp((self._hyper if hyper is None else hyper)[:-2])
        similar: Floats = np.exp(-np.tensordot(rates, gaps[1:], 1)) * (gaps[0] == 0)
        return similar

    def posterior(self, seen: Seen, values: Floats) -> Posterior:
        similarity, rows, counts = seen.similarity, seen.rows, seen.counts
        signal, own = self._variances(self._hyper)
        cross = signal * similarity + _MEAN_VARIANCE
        cross[np.arange(len(rows)), rows] += own
        covariance = cross[:, rows] + self._own_noise(similarity[:, rows], rows, counts)
        lower = cholesky(covariance, lower=True, check_finite=False)
        explained = solve_triangular(lower, cross, lower=True, check_finite=False)
        centre = values.mean()
        mean = centre + solve_triangular(lower, values - centre, lower=True) @ explained
        variance = signal + _MEAN_VARIANCE + own - np.einsum("oc,oc->c", explained, explained)
        return Posterior(mean, np.maximum(variance, _JITTER), explained, lower, seen)

    def draws(
        self,
        posterior: Posterior,
        similarity: Floats,
        rows: Sequence[int],
        count: int,
        rng: np.random.Generator,
    ) -> Floats:
        """[count, rows] joint draws of the metric. `similarity` is among those candidates."""
        signal, own = self._variances(self._hyper)
        explained = posterior.explained[:, rows]
        covariance = signal * similarity + _MEAN_VARIANCE - explained.T @ explained
        covariance[np.diag_indices(len(rows))] += own + _JITTER
        noise = rng.standard_normal((count, len(rows))) @ cholesky(covariance)
        return from_latent(self.metric, posterior.mean[rows] + noise)

    def variance_removed(self, posterior: Posterior, rows: Indices, counts: Floats) -> Floats:
        """Of each candidate's variance, were it alone measured up to its count of examples."""
        seen = posterior.seen
        shared = self._noise(
            seen.similarity[:, rows], np.equal.outer(seen.rows, rows), seen.counts, counts
        )
        # Part of its noise is known already, from other trials on the same examples.
        known = solve_triangular(posterior.lower, shared, lower=True, check_finite=False)
        entangled = np.einsum("oc,oc->c", posterior.explained[:, rows], known)
        noise = self._example_variance / self._worth(counts) - np.einsum("oc,oc->c", known, known)
        variance = posterior.variance[rows]
        surprise = np.maximum(variance - 2 * entangled + noise, 0) + _JITTER
        return np.asarray(np.minimum((variance - entangled) ** 2 / surprise, variance))

    def _worth(self, counts: Floats) -> Floats:
        """As many independent examples. The last few of a finite set settle the matter."""
        worth: Floats = counts / (1 - counts / (self._population + 0.01))
        return worth

    def _variances(self, hyper: Floats) -> Floats:
        variances: Floats = self._scale * np.exp(hyper[-2:])
        return variances

    def _noise(self, similarity: Floats, same: Flags, first: Floats, second: Floats) -> Floats:
        """The covariance of two sets of errors, from their counts of examples."""
        common, near = self._noise_shares
        correlation = np.where(same, 1.0, common + near * similarity)
        # Two means over nested examples covary as the longer one varies.
        longer = self._worth(np.maximum.outer(first, second))
        return np.asarray(self._example_variance * correlation / longer)

    def _own_noise(self, similarity: Floats, rows: Indices, counts: Floats) -> Floats:
        noise = self._noise(similarity, np.equal.outer(rows, rows), counts, counts)
        return noise + _JITTER * np.eye(len(counts))

    def _fit_noise(self, similarity: Floats, seen: Sequence[Observation]) -> None:
        """How much examples vary, and how much of that two points share, by their similarity."""
        pulls = np.zeros((len(seen), max(len(each.pulls) for each in seen)))
        for row, each in zip(pulls, seen, strict=True):
            row[: len(each.pulls)] = each.pulls
        counts = np.array([len(each.pulls) for each in seen])
        if not self.metric.is_share:  # the arcsine fixes a share's at a quarter
            self._example_variance = float((pulls**2).sum() / max((counts - 1).sum(), 1))
        varied = pulls.any(1)
        if varied.sum() < 4:
            return
        pulls, counts, similarity = (
            pulls[varied],
            counts[varied],
            similarity[np.ix_(varied, varied)],
        )
        pairs = np.triu_indices(len(pulls), 1)
        shared = np.minimum.outer(counts, counts)[pairs]
        correlation = (pulls @ pulls.T)[pairs] / shared / ((pulls**2).sum() / counts.sum())
        design = np.stack([np.ones(len(shared)), similarity[pairs]], 1) * np.sqrt(shared)[:, None]
        common, near = np.linalg.lstsq(design, correlation * np.sqrt(shared))[0]
        common = float(np.clip(common, 0, 1 - _LEAST_OWN_NOISE))
        self._noise_shares = common, float(np.clip(near, 0, 1 - _LEAST_OWN_NOISE - common))

    def _loss(
        self, hyper: Floats, gaps: Floats, noise: Floats, values: Floats
    ) -> tuple[float, Floats]:
        """The negative log posterior of the hyperparameters, and its gradient."""
        signal, own = self._variances(hyper)
        similar, identity = signal * self.similarity(gaps, hyper), np.eye(len(values))
        lower = cholesky(similar + _MEAN_VARIANCE + own * identity + noise, lower=True)
        inverse = cho_solve((lower, True), identity, check_finite=False)
        weights = inverse @ values
        slope = (inverse - np.outer(weights, weights)) / 2
        gradient = [
            *(-np.exp(hyper[:-2]) * np.tensordot(gaps[1:], slope * similar, 2)),
            (slope * similar).sum(),
            own * slope.trace(),
        ]
        surprise = (hyper - self._prior) / _PRIOR_WIDTH
        loss = values @ weights / 2 + np.log(lower.diagonal()).sum() + surprise @ surprise / 2
        return float(loss), np.array(gradient) + surprise / _PRIOR_WIDTH
