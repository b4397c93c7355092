"""Forecasts which settings can be proven to meet a rule, and plans the chain that tests them.

A forecast only decides what is decoded next. No verdict rests on it, so it may use the search's
examples, and a prior: a setting loses nothing at even odds, and otherwise any amount up to what its
disagreement with the reference allows.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import ndtr

from search.stats.constraints import Constraint
from search.stats.metrics import Records
from search.stats.sequential import Sample

HOPELESS = 0.05
"""A setting is not tested further once its chance of being proven is below this."""
_LOSSLESS = 0.5
_GRID = (np.arange(64) + 0.5) / 64
_SUREST = 0.9
"""A setting tends to pass only if slower ones do. So a pass raises the next chance, up to this."""
_RISK_OF_MERIT = 0.3
"""Of two settings that look alike, the faster is likelier to hide a small loss."""
_WORTH_OF_A_PROOF = 2.0
"""What having any proven setting is worth, as a multiple of the greatest merit."""
_COST_OF_A_TEST = 0.03
"""The share of a setting's merit that it must be expected to add, for its test to be worth it."""


def chance_of_proof(
    requirements: Sequence[Constraint],
    searched: tuple[Records, Records | None],
    critical_value: float,
    last_look: int,
    confirmed: tuple[Records, Records | None] | None = None,
    known: int | None = None,
    trust: float = 1.0,
) -> float:
    """Estimate the chance that a setting passes at the last look.

    `searched` and `confirmed` each pair its records with the reference's. Of the confirmed scores,
    only the first `known` are used. With a `trust` above 1, each example counts as that many.
    """
    chance = 1.0
    for requirement in requirements:
        if requirement.metric.timed:
            chance *= requirement.metric.value((confirmed or searched)[0]) > requirement.limit
            continue
        earlier = requirement.sample(*searched)
        tested = requirement.sample(*confirmed).first(known) if confirmed else earlier.first(0)
        chance *= _chance_of_passing(requirement, earlier, tested, critical_value, last_look, trust)
    return chance


def _chance_of_passing(
    requirement: Constraint,
    earlier: Sample,
    tested: Sample,
    critical: float,
    last: int,
    trust: float,
) -> float:
    values, limit = (
        np.concatenate([earlier.values, tested.values]),
        requirement.sign * requirement.limit,
    )
    if not len(values):
        return 0.5
    count, mean = len(values) * trust, float(values.mean())
    # Half an example at the far end of the range keeps a run of agreement from looking certain.
    furthest = max(mean - earlier.lowest, earlier.highest - mean)
    variance = (count * float(values.var()) + furthest**2 / 2) / (count + 1)
    standard_error = math.sqrt(variance / count)
    if requirement.is_relative:
        worst = max(variance / furthest, -3 * limit, -mean + 2 * standard_error)
        truths = np.append(0.0, -worst * _GRID)
        prior = np.append(_LOSSLESS, np.full(len(_GRID), (1 - _LOSSLESS) / len(_GRID)))
        if mean > 2 * standard_error:  # It seems to be better than the reference.
            truths += mean - 2 * standard_error
    else:
        truths, prior = mean + standard_error * (8 * _GRID - 4), np.ones(len(_GRID))
    posterior = prior * np.exp(-(((truths - mean) / standard_error) ** 2) / 2)
    # Under the limit, the test allows for losses that these examples have not shown.
    needed = last * limit + critical * math.sqrt(last * max(variance, abs(limit - mean) / 2))
    remaining = max(last - len(tested.values), 1e-9)
    sums = tested.values[:last].sum() + remaining * truths
    return float(posterior @ ndtr((sums - needed) / math.sqrt(remaining * variance))) / max(
        float(posterior.sum()), 1e-300
    )


def with_neighbours(safety: Mapping[str, float], merits: Mapping[str, float]) -> dict[str, float]:
    """Move each setting's measure of safety halfway to a fit that falls as merit rises.

    Among finalists a faster setting is seldom safer, so its neighbours are evidence about it.
    """
    rising = sorted(safety, key=merits.__getitem__)
    own = np.array([safety[config] for config in rising])
    fitted = isotonic_regression(own, increasing=False).x if rising else own
    return dict(zip(rising, ((own + fitted) / 2).tolist(), strict=True))


def best_chain(
    merits: Mapping[str, float], chances: Mapping[str, float], secured: float
) -> list[str]:
    """Choose the chain, in rising merit, whose best proven setting has the most expected merit.

    `secured` is the merit that needs no test. Every setting in a chain stands in the way of those
    after it, so one is left out if the next is almost as sure, or if it adds little.
    """
    greatest = max(merits.values(), default=0) or 1.0
    chances = {c: chances[c] * (1 - _RISK_OF_MERIT * merits[c] / greatest) for c in merits}
    rising = sorted(
        (c for c in merits if merits[c] > secured and chances[c] >= HOPELESS),
        key=merits.__getitem__,
    )
    best_from: dict[str, tuple[float, list[str]]] = {}

    def continuation(merit: float, chance: float) -> tuple[float, list[str]]:
        """Return the expected rise above a proven setting's merit, and the chain that gives it."""
        options = []
        for config, (rise, chain) in best_from.items():
            passes = min(chances[config] / chance, max(chances[config], _SUREST))
            gain = merits[config] * (1 - _COST_OF_A_TEST) - merit
            options.append((passes * (gain + rise), [config, *chain]))
        return max([(0.0, []), *options])

    for config in reversed(rising):
        best_from[config] = continuation(merits[config], chances[config])
    # Any proof is worth more than none, even of a setting that is hardly better.
    return continuation(secured - greatest * _WORTH_OF_A_PROOF, 1)[1]
