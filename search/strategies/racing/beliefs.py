"""What the measurements so far imply about every candidate, tried or not."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from search.space.domain import Domain, Point
from search.stats.constraints import Constraint
from search.stats.metrics import Floats, Metric, Records
from search.stats.pareto import Span, gains_within
from search.strategies.geometry import Geometry
from search.strategies.racing.surrogate import (
    Design,
    Observation,
    Posterior,
    Surrogate,
    from_latent,
    smoothed_share,
    to_latent,
)
from search.strategies.trial import Goal, Trial

_REFIT_GROWTH = 1.3
# The cost grows with the cube of these, so beyond them only the best-measured trials count.
_MOST_FITTED, _MOST_OBSERVED, _MOST_EARLIER = 150, 500, 120


class Beliefs:
    """One surrogate for each objective, then one for each other metric that is constrained."""

    def __init__(self, domain: Domain, goal: Goal, points: Sequence[Point]) -> None:
        self._goal, self.geometry = goal, Geometry(domain)
        self.codes = self.geometry.encode(points)
        metrics = {m.name: m for m in [*goal.objectives, *(c.metric for c in goal.limits)]}
        self.surrogates = [
            Surrogate(m, self.geometry.columns, goal.population) for m in metrics.values()
        ]
        self._constrained = [list(metrics).index(c.metric.name) for c in goal.limits]
        self._records: dict[int, Records] = {}
        self._observed: dict[int, list[Observation]] = {}
        self._similarities: dict[int, Floats] = {}
        self._fitted_on = 0
        self._best = np.ones(len(goal.objectives))
        self.span: Span | None = None
        """The range of scores that counts, as of the last posteriors."""
        self.counts = np.zeros(len(points))
        """The examples measured for each candidate."""

    def record(self, row: int, trial: Trial) -> None:
        self._records[row], self.counts[row] = trial.records, trial.examples
        stale = [row]
        for index, surrogate in enumerate(self.surrogates):
            # A score may turn out not to be right or wrong, or to leave [0, 1]: at most twice.
            if (suited := surrogate.metric.seen_in(trial.records)) is not surrogate.metric:
                columns, population = self.geometry.columns, self._goal.population
                self.surrogates[index] = Surrogate(suited, columns, population)
                stale, self._fitted_on = list(self._records), 0
        for each in stale:
            records = self._records[each]
            self._observed[each] = [Observation.of(s.metric, records) for s in self.surrogates]

    def distances(
        self, first: Sequence[int], second: Sequence[int] | slice = slice(None)
    ) -> Floats:
        return self.geometry.distances(self.codes[first], self.codes[second])

    def posteriors(self, expected: Floats) -> list[Posterior]:
        """Return each surrogate's posterior, with its variance after the `expected` counts.

        Work in flight is taken to return its posterior mean (the kriging believer), so that it is
        not ordered twice.
        """
        if self.counts.sum() > _REFIT_GROWTH * self._fitted_on:
            self._refit()
        known = self._observations()
        pending = [
            (row, int(expected[row])) for row in np.flatnonzero(expected > self.counts).tolist()
        ]
        rows, counts = (
            [row for row, _ in known + pending],
            np.array([n for _, n in known + pending]),
        )
        similarities, past = self._similarities_to(rows), slice(len(known))
        posteriors = []
        for index, (surrogate, similar) in enumerate(
            zip(self.surrogates, similarities, strict=True)
        ):
            values = np.array([self._observed[row][index].after(n) for row, n in known])
            now = surrogate.posterior(Design(rows[past], counts[past], similar[past]), values)
            if pending:
                soon = surrogate.posterior(Design(rows, counts, similar), now.mean[rows])
                now = replace(soon, mean=now.mean)
            posteriors.append(now)
        means = np.stack([posterior.mean[rows] for posterior in posteriors])
        variances = np.stack([posterior.variance[rows] for posterior in posteriors])
        chances = self._chance_feasible(means, variances)
        is_likely = chances >= min(0.5, chances.max())
        self.span = self._goal.span_of(self._objective_values(means)[is_likely])
        self._best = self._objective_gains(means).max(0)
        return posteriors

    def gains(self, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """Turn latent beliefs [surrogate, ...] into gains [..., objective] and P(feasible)."""
        gains = self._goal.blended(self._objective_gains(means), self._best)
        return gains, self._chance_feasible(means, variances)

    def expected_values(self, rows: Sequence[int]) -> Floats:
        """Return the objectives [row, objective] at the posterior means."""
        posteriors = self.posteriors(self.counts)
        return self._objective_values(np.stack([posterior.mean[rows] for posterior in posteriors]))

    def _chance_feasible(self, means: Floats, variances: Floats) -> Floats:
        """Multiply, over the constraints, Phi((high - m) / s) - Phi((low - m) / s)."""
        chance = np.ones(means.shape[1:])
        for index, constraint in zip(self._constrained, self._goal.limits, strict=True):
            spread = np.sqrt(variances[index])
            low, high = (
                to_latent(self.surrogates[index].metric, bound) if np.isfinite(bound) else bound
                for bound in self._bounds(index, constraint)
            )
            chance *= ndtr((high - means[index]) / spread) - ndtr((low - means[index]) / spread)
        return chance

    def draw_gains(self, rows: Sequence[int], count: int, rng: np.random.Generator) -> Floats:
        """Draw gains [count, rows, objective] jointly. A draw that breaks a constraint is 0."""
        posteriors, gaps = self.posteriors(self.counts), self.distances(rows, rows)
        draws = [
            surrogate.draws(posterior, surrogate.similarity(gaps), rows, count, rng)
            for surrogate, posterior in zip(self.surrogates, posteriors, strict=True)
        ]
        objectives = self._objectives
        gains = gains_within(np.stack(draws[: len(objectives)], -1), objectives, self.span)
        gains = self._goal.blended(gains, self._best)
        for index, constraint in zip(self._constrained, self._goal.limits, strict=True):
            low, high = self._bounds(index, constraint)
            gains[(draws[index] < low) | (draws[index] > high)] = 0
        return gains

    def _bounds(self, index: int, constraint: Constraint) -> tuple[float, float]:
        """Return a constraint's bounds, widened slightly so that a share can equal one."""
        metric, count = self.surrogates[index].metric, self._goal.examples
        if not metric.is_share or metric.is_graded:
            return constraint.low, constraint.high
        fewest, most = (
            np.ceil(constraint.low * count - 1e-6),
            np.floor(constraint.high * count + 1e-6),
        )
        low = smoothed_share(fewest - 0.5, count) if fewest > 0 else -np.inf
        return low, smoothed_share(most + 0.5, count) if most < count else np.inf

    @property
    def _objectives(self) -> list[Metric]:
        return [surrogate.metric for surrogate in self.surrogates[: len(self._goal.objectives)]]

    def _objective_values(self, means: Floats) -> Floats:
        return np.stack([from_latent(m, means[i]) for i, m in enumerate(self._objectives)], -1)

    def _objective_gains(self, means: Floats) -> Floats:
        return gains_within(self._objective_values(means), self._objectives, self.span)

    def _observations(self) -> list[tuple[int, int]]:
        """List the (row, examples) pairs to condition on.

        A long trial also counts at the lengths where others stopped, since how it did there tells
        how easy those first examples are.
        """
        latest = [(row, int(self.counts[row])) for row in self._best_measured(_MOST_OBSERVED)]
        stops = [n for n, trials in Counter(n for _, n in latest).items() if trials > 2]
        earlier = [(row, stop) for row, n in latest for stop in stops if stop < n]
        return latest + earlier[:_MOST_EARLIER]

    def _best_measured(self, limit: int) -> list[int]:
        return sorted(self._observed, key=lambda row: -self.counts[row])[:limit]

    def _refit(self) -> None:
        rows = self._best_measured(_MOST_FITTED)
        gaps = self.distances(rows, rows)
        for index, surrogate in enumerate(self.surrogates):
            surrogate.fit(gaps, [self._observed[row][index] for row in rows])
        self._fitted_on = int(self.counts.sum())
        self._similarities.clear()

    def _similarities_to(self, rows: Sequence[int]) -> Floats:
        """Return the kernel [surrogate, rows, candidate], cached until the next fit."""
        for row in rows:
            if row not in self._similarities:
                gaps = self.distances([row])
                self._similarities[row] = np.stack([s.similarity(gaps)[0] for s in self.surrogates])
        return np.stack([self._similarities[row] for row in rows], 1)
