"""A Gaussian process over settings, for one metric measured on unequal numbers of examples.

Every trial sees the same examples in the same order, so their errors are not independent: an
easy first dozen flatters all who stopped there, and near settings stumble on the same ones.
Modelling that shared noise is what makes a score on 8 examples comparable with one on 100.

On the latent scale of `to_latent`, the mean of setting x over its first n examples is

    y(x, n) = f(x) + e(x, n)

    Cov[f(x), f(x')]       = signal * k(x, x') + nugget * [x = x'] + _MEAN_VARIANCE
    k(x, x')               = exp(-sum_d rate_d * |x_d - x'_d|), or 0 under different labels
    Cov[e(x, n), e(x', m)] = example_variance * rho(x, x') / n_eff(max(n, m))
    rho(x, x')             = 1 if x = x', else common + near * k(x, x')
    n_eff(n)               = n / (1 - n / population), the finite population correction

The rates, signal and nugget are maximum a posteriori estimates under log-normal priors. `common`
and `near` come from a weighted regression of the correlations of per-example residuals on k.

Shapes: D columns of the geometry, O observations, C candidate points.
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
    """Stabilise the variance: arcsin(sqrt(value)) for a share, and otherwise log(value).

    A score outside [0, 1] may be 0 or less, so it takes asinh, which is a logarithm far from 0.
    """
    if metric.is_share:
        return float(np.arcsin(np.sqrt(np.clip(value, 0, 1))))
    return float(np.arcsinh(value) if metric.is_score else np.log(max(value, 1e-12)))


def smoothed_share(right: float, count: int) -> float:
    """Shrink a share a little toward a half, since 0 right of 8 does not prove an accuracy of 0."""
    return (right + 0.25) / (count + 0.5)


def from_latent(metric: Metric, latent: Floats) -> Floats:
    if metric.is_share:
        return np.sin(np.clip(latent, 0, np.pi / 2)) ** 2
    return np.sinh(latent) if metric.is_score else np.exp(latent)


@dataclass(frozen=True)
class Observation:
    """One trial's value of one metric."""

    value: float
    """On the latent scale."""
    residuals: Floats
    """Each example's influence on the value, by the delta method. They sum to 0."""

    def after(self, examples: int) -> float:
        """Estimate the value on the first n examples, as value + mean(residuals[:n])."""
        return self.value + float(self.residuals[:examples].sum()) / examples

    @classmethod
    def of(cls, metric: Metric, records: Records) -> "Observation":
        top, bottom = metric.terms(records)
        top = metric.or_worst(top)
        if metric.is_peak:
            return cls(to_latent(metric, top.max()), np.zeros(len(top)))
        if metric.quantile:  # Its noise is taken to be that of the mean.
            return cls(to_latent(metric, metric.value(records)), top / top.mean() - 1)
        if metric.is_share:
            share = smoothed_share(top.sum(), len(top))
            value = to_latent(metric, top.mean() if metric.is_graded else share)
            return cls(value, (top - top.mean()) / np.sqrt(4 * share * (1 - share)))
        if metric.is_score:
            slope = (1 + top.mean() ** 2 + top.var() / len(top)) ** -0.5
            return cls(to_latent(metric, top.mean()), (top - top.mean()) * slope)
        mean = top.mean() or 0.5 / len(top)  # nor are 8 empty answers
        return cls(to_latent(metric, mean / bottom.mean()), top / mean - bottom / bottom.mean())


@dataclass(frozen=True)
class Design:
    """The design of the experiment: which candidates were observed, on how many examples."""

    rows: Indices
    """The candidate that each is of."""
    counts: Floats
    similarity: Floats
    """[O, C]: the kernel k between each observation and each candidate."""


@dataclass(frozen=True)
class Posterior:
    """The belief about f at every candidate."""

    mean: Floats
    variance: Floats
    whitened: Floats
    """[O, C]: V = inverse(L) Cov[y, f]. The posterior covariance is the prior's less V'V."""
    factor: Floats
    """[O, O]: L, the Cholesky factor of Cov[y, y]."""
    design: Design


class Surrogate:
    """The Gaussian process of one metric."""

    def __init__(self, metric: Metric, columns: int, population: float) -> None:
        """Start from the prior. f is the metric over `population` examples, which may be inf."""
        self.metric, self._population = metric, population
        # Logarithms of each axis's rate of decay, the signal's variance and the nugget.
        self._prior = np.log([*[0.25] * (columns - 1), 1.0, 0.01])
        self._hyper = self._prior.copy()
        self._scale = 1.0
        self._example_variance = 0.25
        self._noise_shares = (0.2, 0.3)  # common to all points, and to near ones

    def fit(self, gaps: Floats, observed: Sequence[Observation]) -> None:
        """Learn the hyperparameters from observations that are `gaps` [D, O, O] apart."""
        values = np.array([each.value for each in observed])
        counts = np.array([len(each.residuals) for each in observed], dtype=float)
        self._scale = max(float(values.var()), 0.02)
        self._fit_noise(self.similarity(gaps), observed)
        noise = self._own_noise(self.similarity(gaps), range(len(observed)), counts)
        arguments = (gaps, noise, values - values.mean())
        bounds = [(centre - 6, centre + 4) for centre in self._prior]
        self._hyper = minimize(
            self._loss, self._hyper, arguments, jac=True, bounds=bounds, options={"maxiter": 15}
        ).x

    def similarity(self, gaps: Floats, hyper: Floats | None = None) -> Floats:
        """Return the kernel k, from distances [D, ...] whose first column is the label's."""
        rates = np.exp((self._hyper if hyper is None else hyper)[:-2])
        similar: Floats = np.exp(-np.tensordot(rates, gaps[1:], 1)) * (gaps[0] == 0)
        return similar

    def posterior(self, design: Design, values: Floats) -> Posterior:
        """Condition on the observed `values`, about their mean."""
        similarity, rows, counts = design.similarity, design.rows, design.counts
        signal, nugget = self._variances(self._hyper)
        cross = signal * similarity + _MEAN_VARIANCE
        cross[np.arange(len(rows)), rows] += nugget
        covariance = cross[:, rows] + self._own_noise(similarity[:, rows], rows, counts)
        factor = cholesky(covariance, lower=True, check_finite=False)
        whitened = solve_triangular(factor, cross, lower=True, check_finite=False)
        centre = values.mean()
        mean = centre + solve_triangular(factor, values - centre, lower=True) @ whitened
        variance = signal + _MEAN_VARIANCE + nugget - np.einsum("oc,oc->c", whitened, whitened)
        return Posterior(mean, np.maximum(variance, _JITTER), whitened, factor, design)

    def draws(
        self,
        posterior: Posterior,
        similarity: Floats,
        rows: Sequence[int],
        count: int,
        rng: np.random.Generator,
    ) -> Floats:
        """Draw the metric jointly, [count, rows]. `similarity` is among those candidates."""
        signal, nugget = self._variances(self._hyper)
        whitened = posterior.whitened[:, rows]
        covariance = signal * similarity + _MEAN_VARIANCE - whitened.T @ whitened
        covariance[np.diag_indices(len(rows))] += nugget + _JITTER
        noise = rng.standard_normal((count, len(rows))) @ cholesky(covariance)
        return from_latent(self.metric, posterior.mean[rows] + noise)

    def variance_removed(self, posterior: Posterior, rows: Indices, counts: Floats) -> Floats:
        """Return the fall in each candidate's variance, were it alone measured up to its count.

        Given the data, let v = Var[f], c = -Cov[f, e] and s = Var[e] for the new observation
        y = f + e. The fall is Cov[f, y]^2 / Var[y] = (v - c)^2 / (v - 2c + s).
        """
        design = posterior.design
        shared = self._noise(
            design.similarity[:, rows], np.equal.outer(design.rows, rows), design.counts, counts
        )
        # Part of its noise is known already, from other trials on the same examples.
        known = solve_triangular(posterior.factor, shared, lower=True, check_finite=False)
        overlap = np.einsum("oc,oc->c", posterior.whitened[:, rows], known)
        noise = self._example_variance / self._effective_size(counts) - np.einsum(
            "oc,oc->c", known, known
        )
        variance = posterior.variance[rows]
        predictive = np.maximum(variance - 2 * overlap + noise, 0) + _JITTER
        return np.asarray(np.minimum((variance - overlap) ** 2 / predictive, variance))

    def _effective_size(self, counts: Floats) -> Floats:
        """Return the number of independent examples that would give the same variance."""
        size: Floats = counts / (1 - counts / (self._population + 0.01))
        return size

    def _variances(self, hyper: Floats) -> Floats:
        variances: Floats = self._scale * np.exp(hyper[-2:])
        return variances

    def _noise(self, similarity: Floats, same: Flags, first: Floats, second: Floats) -> Floats:
        """Return the covariance of two sets of errors, from their counts of examples."""
        common, near = self._noise_shares
        correlation = np.where(same, 1.0, common + near * similarity)
        # Two means over nested examples covary as the longer one varies.
        longer = self._effective_size(np.maximum.outer(first, second))
        return np.asarray(self._example_variance * correlation / longer)

    def _own_noise(self, similarity: Floats, rows: Indices, counts: Floats) -> Floats:
        noise = self._noise(similarity, np.equal.outer(rows, rows), counts, counts)
        return noise + _JITTER * np.eye(len(counts))

    def _fit_noise(self, similarity: Floats, observed: Sequence[Observation]) -> None:
        """Estimate the variance of an example, and `common` and `near`, from the residuals."""
        residuals = np.zeros((len(observed), max(len(each.residuals) for each in observed)))
        for row, each in zip(residuals, observed, strict=True):
            row[: len(each.residuals)] = each.residuals
        counts = np.array([len(each.residuals) for each in observed])
        # For right or wrong, the arcsine fixes it at a quarter.
        if self.metric.is_graded or not self.metric.is_share:
            self._example_variance = float((residuals**2).sum() / max((counts - 1).sum(), 1))
        varied = residuals.any(1)
        if varied.sum() < 4:
            return
        residuals, counts, similarity = (
            residuals[varied],
            counts[varied],
            similarity[np.ix_(varied, varied)],
        )
        pairs = np.triu_indices(len(residuals), 1)
        shared = np.minimum.outer(counts, counts)[pairs]
        correlation = (
            (residuals @ residuals.T)[pairs] / shared / ((residuals**2).sum() / counts.sum())
        )
        design = np.stack([np.ones(len(shared)), similarity[pairs]], 1) * np.sqrt(shared)[:, None]
        common, near = np.linalg.lstsq(design, correlation * np.sqrt(shared))[0]
        common = float(np.clip(common, 0, 1 - _LEAST_OWN_NOISE))
        self._noise_shares = common, float(np.clip(near, 0, 1 - _LEAST_OWN_NOISE - common))

    def _loss(
        self, hyper: Floats, gaps: Floats, noise: Floats, values: Floats
    ) -> tuple[float, Floats]:
        """Return the negative log posterior of the hyperparameters, and its gradient."""
        signal, nugget = self._variances(hyper)
        similar, identity = signal * self.similarity(gaps, hyper), np.eye(len(values))
        factor = cholesky(similar + _MEAN_VARIANCE + nugget * identity + noise, lower=True)
        inverse = cho_solve((factor, True), identity, check_finite=False)
        weights = inverse @ values
        slope = (inverse - np.outer(weights, weights)) / 2
        gradient = [
            *(-np.exp(hyper[:-2]) * np.tensordot(gaps[1:], slope * similar, 2)),
            (slope * similar).sum(),
            nugget * slope.trace(),
        ]
        z = (hyper - self._prior) / _PRIOR_WIDTH
        loss = values @ weights / 2 + np.log(factor.diagonal()).sum() + z @ z / 2
        return float(loss), np.array(gradient) + z / _PRIOR_WIDTH
