"""Compares two trade-off curves that were measured on the same examples.

A curve is a staircase through the settings that no other of its own beats. Read at a level of one
quantity, it gives the best value of the other among the settings that reach that level, so it never
shows a speed that no setting has. The gap between two curves is taken at a level, or averaged over
the levels that both span, as Bjontegaard's delta is for video codecs.

Intervals are from a paired Bayesian bootstrap, in which each draw finds both frontiers again:

- Every setting gets the same exponential weight w_i on example i.
- Scores gain one example that only the first curve wins and one that only the second does, as in
  `adjusted_wald`, so that few disagreements do not pass for certainty. A graded score is won
  by the range that it was seen to have.
- The log of a cost moves by sum_g S_g * sum_(i in g) (w_i - 1) / sqrt(n_g) / n, where S_g sums the
  influences of the n_g examples that were timed together. It is widened to Student's t.
- A frontier of noisy points is too good, and a redrawn one more so. The percentile interval is
  therefore extended, on one side, by twice the draws' median shift.
- Where two settings' scores tie, a draw may put either on the step. The 2.5% tails would then
  cover too seldom, so the interval leaves out only 1% of the draws on each side.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from search.stats.batches import effective_count
from search.stats.intervals import Interval, Z, groups_of, log_influence
from search.stats.metrics import Floats, Metric, Records
from search.stats.pareto import Span, on_frontier

DRAWS = 2000
_TAIL = 0.01
_AUP_DECAY, _AUP_DROP = 3, 0.05
_STEPS = (np.arange(24) + 0.5) / 24


@dataclass(frozen=True)
class Gap:
    """The first curve against the second, in the metrics' own units."""

    levels: tuple[float, float]
    """The ends of the range that was matched. They are equal for one level."""
    first: float
    second: float
    interval: Interval
    """Of first minus second for a score, and of first over second for a cost."""


class CurvePair:
    """Two curves of a `score` against a `cost`. Each is given as its settings' records."""

    def __init__(
        self,
        curves: tuple[Sequence[Records], Sequence[Records]],
        score: Metric,
        cost: Metric,
        draws: int = DRAWS,
        span: Span | None = None,
    ) -> None:
        """Compare two curves. With a `span`, a mean gap covers only the scores within it."""
        examples = len(curves[0][0])
        weights = np.random.default_rng(0).standard_exponential((draws + 1, examples + 2))
        weights[0] = [1] * examples + [0, 0]  # the first draw is the estimate itself
        self._cost, self._score, self._span = cost, score, span
        self._gains = {
            score: _score_gains(curves, score, weights),
            cost: [_cost_gains(curve, cost, weights[:, :-2]) for curve in curves],
        }

    def spans(self, matched: Metric) -> list[tuple[float, float]]:
        """Return the lowest and the highest value of `matched` on each curve."""
        ends = (_ends(along[:1], read[:1]) for along, read in self._oriented(matched))
        return [self._range(matched, low[0], high[0]) for low, high in ends]

    def nearest(self, matched: Metric) -> tuple[int, int]:
        """Return the places of the two curves' frontier settings that are closest in `matched`.

        They are within the span, or the best of a curve that lies wholly beyond it.
        """
        worst = _sign(self._score) * self._span.worst if self._span else -np.inf
        within = (scores[0] >= min(worst, scores[0].max()) for scores in self._gains[self._score])
        first, second = (
            np.where(_unbeaten(along[:1], read[:1])[0] & kept, along[0], np.nan)
            for (along, read), kept in zip(self._oriented(matched), within, strict=True)
        )
        place = int(np.nanargmin(abs(first[:, None] - second)))
        return divmod(place, len(second))

    def gap(self, matched: Metric, level: float | None = None) -> Gap | None:
        """Return the other metric's gap at a level of `matched`, or else its mean over all levels.

        None if the curves do not overlap there.
        """
        curves = self._oriented(matched)
        lows, highs = zip(*(_ends(*curve) for curve in curves), strict=True)
        low, high = np.maximum(*lows), np.minimum(*highs)
        if level is None and self._span:
            low, high = self._within_span(matched, low, high, _sign(self._score) * self._span.worst)
        if level is not None:
            at = self._as_gain(matched, level)
            if not low[0] - 1e-9 <= at <= high[0] + 1e-9:
                return None
            low = high = np.full_like(low, min(at, high[0]))
        elif low[0] > high[0] + 1e-9:
            return None
        steps = _STEPS if level is None else _STEPS[:1]
        levels = high[:, None] - (high - low).clip(min=0)[:, None] * steps
        first, second = (_reading(*curve, levels).mean(1) for curve in curves)
        (read,) = self._gains.keys() - {matched}
        with np.errstate(invalid="ignore"):  # neither curve may reach the level in a draw
            gaps = first - second
        # In a draw, a curve whose settings all lie beyond a level could be any amount better there.
        beyond = [(along.min(1) > high) & (level is not None) for along, _ in curves]
        least, most = np.where(beyond[1], np.nan, gaps), np.where(beyond[0], np.nan, gaps)
        bounds = self._range(read, *_bounds(gaps, least, most))
        if read.is_share:
            bounds = max(bounds[0], -1.0), min(bounds[1], 1.0)
        if any(np.isnan(gains).any() for both in self._gains.values() for gains in both):
            bounds = np.nan, np.nan
        return Gap(
            self._range(matched, low[0], high[0]),
            self._as_value(read, first[0]),
            self._as_value(read, second[0]),
            Interval(self._as_value(read, gaps[0]), *bounds),
        )

    def _within_span(
        self, matched: Metric, low: Floats, high: Floats, worst: float
    ) -> tuple[Floats, Floats]:
        if matched is self._score:
            # A step that reaches into the span is compared, even if its lower end is outside.
            return np.maximum(low, np.minimum(worst, high)), high
        ends = [
            np.where(scores >= np.minimum(worst, scores.max(1))[:, None], costs, -np.inf).max(1)
            for scores, costs in zip(self._gains[self._score], self._gains[self._cost], strict=True)
        ]
        return low, np.minimum(high, np.maximum(low, np.minimum(*ends)))

    def _oriented(self, matched: Metric) -> list[tuple[Floats, Floats]]:
        (read,) = self._gains.keys() - {matched}
        return list(zip(self._gains[matched], self._gains[read], strict=True))

    def _as_gain(self, metric: Metric, value: float) -> float:
        return _sign(metric) * float(np.log(value) if metric is self._cost else value)

    def _as_value(self, metric: Metric, gain: float) -> float:
        value = _sign(metric) * float(gain) + 0.0
        return float(np.exp(value)) if metric is self._cost else value

    def _range(self, metric: Metric, low: float, high: float) -> tuple[float, float]:
        ends = self._as_value(metric, low), self._as_value(metric, high)
        return min(ends), max(ends)


def accuracy_under_parallelism(tokens_per_pass: Floats, scores: Floats, best: float) -> float:
    """Sum up a curve of accuracy against tokens per pass, as d3LLM's AUP does.

    It is the least parallel point's tokens per pass times its accuracy in percent, plus the area
    under the rest, weighted down as accuracy falls below `best`, the highest of all methods. Points
    more than 5 below the first are left out.
    """
    points = np.unique(np.stack([tokens_per_pass, scores], 1), axis=0)
    across, up = points[on_frontier(points)].T
    across, up = (values[up >= up[0] - _AUP_DROP - 1e-9] for values in (across, up))
    weights = np.minimum(np.exp(-_AUP_DECAY * (1 - up / max(best, 1e-12))), 1)
    return 100 * float(across[0] * up[0] + np.trapezoid(up * weights, across))


def _sign(metric: Metric) -> int:
    return 1 if metric.maximise else -1


def _score_gains(
    curves: Sequence[Sequence[Records]], score: Metric, weights: Floats
) -> list[Floats]:
    """Return each curve's scores [draw, setting], signed so that more is better."""
    scores = [np.stack([np.divide(*score.terms(r)) for r in curve], 1) for curve in curves]
    seen = np.concatenate(scores, 1)
    extremes = (0.0, 1.0) if score.is_share and not score.is_graded else (seen.min(), seen.max())
    padded = [
        np.vstack([own, np.outer(added, np.ones(own.shape[1]))])
        for own, added in zip(scores, (extremes, extremes[::-1]), strict=True)
    ]
    # Rounded, so that settings with equal totals tie whatever the order of summing.
    return [_sign(score) * (weights @ own / weights.sum(1)[:, None]).round(12) for own in padded]


def _cost_gains(curve: Sequence[Records], cost: Metric, weights: Floats) -> Floats:
    """Return the logarithm of the cost [draw, setting], signed so that more is better."""
    columns = []
    for records in curve:
        groups = groups_of(cost, records)
        count = effective_count(groups)
        sums = np.bincount(groups, log_influence(cost, records)) / np.sqrt(np.bincount(groups))
        moves = (weights - 1) @ sums[groups] / len(records)
        moves[1:] *= stdtrit(count - 1, 0.975) / Z * count / (count - 1) if count >= 2 else np.nan
        columns.append(np.log(cost.value(records)) + moves)
    return np.asarray(_sign(cost) * np.stack(columns, 1))


def _unbeaten(along: Floats, read: Floats) -> Floats:
    """Mark the settings that are on their draw's frontier: [draw, setting]."""
    ahead = [gains[:, None, :] - gains[:, :, None] for gains in (along, read)]
    beaten = (ahead[0] >= 0) & (ahead[1] >= 0) & ((ahead[0] > 0) | (ahead[1] > 0))
    return np.asarray(~beaten.any(2))


def _ends(along: Floats, read: Floats) -> tuple[Floats, Floats]:
    return np.where(_unbeaten(along, read), along, np.inf).min(1), along.max(1)


def _reading(along: Floats, read: Floats, levels: Floats) -> Floats:
    """Return the best `read` among the settings that reach each level, or -inf: [draw, level]."""
    reaches = along[:, None, :] >= levels[:, :, None] - 1e-12
    return np.asarray(np.where(reaches, read[:, None, :], -np.inf).max(2))


def _bounds(gaps: Floats, least: Floats, most: Floats) -> tuple[float, float]:
    """Return the interval around `gaps[0]`, from each draw's `least` and `most` gap.

    NaN is no bound.
    """
    estimate, finite = gaps[0], gaps[np.isfinite(gaps)]
    low = np.quantile(np.where(np.isnan(least), -np.inf, least)[1:], _TAIL, method="lower")
    high = np.quantile(np.where(np.isnan(most), np.inf, most)[1:], 1 - _TAIL, method="higher")
    shift = 2 * (np.median(finite) - estimate) if len(finite) else 0.0
    return min(low, low - shift, estimate), max(high, high - shift, estimate)
