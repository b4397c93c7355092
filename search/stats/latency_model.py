"""Models the seconds of a decode from its pass log, by rates that are fitted to timed decodes.

  seconds = sum over sums s of rate[s] * s
          + sum over features f of the setting, and over s in OWN_SUMS, of rate[f, s] * s

The sums are totals over the log, such as the tokens fed in cached passes, and their rates are the
network's. A feature is a sampler or a piece, and its rates are its work around the passes.

A pass of a model with routed experts reads only those that its tokens choose. So one sum is the
share of them that a pass is expected to reach, 1 - (1 - expert_chance) ^ fed.

The fit is non-negative least squares on relative errors, with a ridge, since sums move together.
Its error is taken by leaving out one timed decode at a time.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np
from scipy.optimize import nnls

from runners.common.records import Generation, Pass
from search.stats.metrics import Floats

OWN_SUMS = ("decodes", "passes", "cached passes", "read")
_TICK = 2**-30  # seconds; whole ticks add up exactly, in any order
_TOLERATED = 0.25  # of the modelled time
_NEIGHBOURS = 2  # on each side
_RIDGE, _FEATURES_RIDGE = 0.3, 0.2


@dataclass(frozen=True)
class LatencyFeatures:
    """What a setting's own work may depend on."""

    method: tuple[str, ...]
    """Its sampler, then its pieces."""
    values: tuple[str, ...]
    """Its parameters' values. They get rates only where the method alone fits poorly."""


@dataclass(frozen=True)
class TimedBatch:
    features: LatencyFeatures
    rows: Sequence[Generation]
    seconds: float
    """For each row."""


@dataclass(frozen=True)
class LatencyModel:
    rates: Mapping[str, float]
    peak_memory: Mapping[str, int]
    """The most that each sampler was seen to take."""
    median_error: float
    high_error: float
    """The 90th percentile. Both are shares of the measured time."""
    expert_chance: float = 0.0
    """That one position, in some row of a batch, goes through a given routed expert."""
    plugin_shares: Mapping[str, float] = field(default_factory=dict)
    """For each method with a plugin's code, the usual share of its time outside passes."""

    def seconds(self, features: LatencyFeatures, passes: Sequence[Pass]) -> float:
        terms = _terms((*features.method, *features.values), pass_sums(passes, self.expert_chance))
        modelled_seconds = sum(self.rates.get(name, 0.0) * size for name, size in terms.items())
        return max(round(modelled_seconds / _TICK), 1) * _TICK

    def unmodelled_seconds(self, features: LatencyFeatures, decode: Generation) -> float:
        """Return the time to add for a plugin that took far longer outside passes than usual.

        Calibration times only a sample of the settings, and no pass log shows such work.
        """
        if decode.plugin_seconds is None:
            return 0.0
        share = self.plugin_shares.get(str(features.method), 1.0)
        usual = self.seconds(replace(features, values=()), decode.passes)
        outside = decode.plugin_seconds - decode.preempted_seconds
        modelled = self.seconds(features, decode.passes)
        excess = outside + (1 - share) * usual - modelled
        return excess if excess > max(_TOLERATED * modelled, share * usual) else 0.0

    def scaled(self, factor: float) -> "LatencyModel":
        return replace(self, rates={name: rate * factor for name, rate in self.rates.items()})

    def memory(self, features: LatencyFeatures) -> int:
        return self.peak_memory.get(features.method[0]) or max(self.peak_memory.values())


def pass_sums(passes: Sequence[Pass], expert_chance: float) -> dict[str, float]:
    sums: dict[str, float] = Counter(decodes=1, passes=len(passes))  # type: ignore[assignment]
    for shape, count in Counter(passes).items():
        sums[f"{shape.kind} passes"] += count
        sums[f"{shape.kind} fed"] += count * shape.fed
        sums[f"{shape.kind} fed x attended"] += count * shape.fed * shape.attended
        sums["attended"] += count * shape.attended
        sums["read"] += count * shape.read
        sums["written"] += count * shape.fed * shape.writes_cache
        sums["experts"] += count * (1 - (1 - expert_chance) ** shape.fed)
    return dict(sums)


def fit_latency_model(
    batches: Sequence[TimedBatch], good_enough: float, expert_chance: float = 0.0
) -> LatencyModel:
    """Fit the rates. Values get their own only if the high error is above `good_enough`."""
    latency_model = _fit(batches, expert_chance, with_values=False)
    if latency_model.high_error <= good_enough:
        return latency_model
    finer = _fit(batches, expert_chance, with_values=True)
    return min(latency_model, finer, key=lambda found: found.high_error)


def drift(residuals: Floats) -> Floats:
    """Estimate the machine's drift, as the log residual that neighbours in time share.

    A machine's speed wanders, and that would otherwise be blamed on the settings timed just then.
    """
    padded = np.pad(residuals - residuals.mean(), _NEIGHBOURS, constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * _NEIGHBOURS + 1)
    near = np.nanmedian(np.delete(windows, _NEIGHBOURS, 1), 1)
    near -= near.mean()
    return np.asarray(near * np.clip(near @ residuals / max(near @ near, 1e-12), 0, 1))


def _fit(batches: Sequence[TimedBatch], expert_chance: float, with_values: bool) -> LatencyModel:
    seen = Counter(value for batch in batches for value in batch.features.values)
    of_sampler = Counter(batch.features.method[0] for batch in batches)
    rows = []
    for batch in batches:
        method, values = batch.features.method, batch.features.values if with_values else ()
        telling = [value for value in values if 1 < seen[value] < of_sampler[method[0]]]
        each = [pass_sums(row.passes, expert_chance) for row in batch.rows]
        sums = {name: fmean(one.get(name, 0) for one in each) for name in set().union(*each)}
        rows.append(_terms([*method, *telling], sums))
    names = sorted({name for row in rows for name, size in row.items() if size})
    design = np.array([[row.get(name, 0.0) for name in names] for row in rows])
    design /= np.array([[batch.seconds] for batch in batches])
    scales = design.max(0)
    design /= scales
    ridge = np.diag([_FEATURES_RIDGE if ": " in name else _RIDGE for name in names])

    def solve(kept: Floats) -> Floats:
        wanted = np.concatenate([np.ones(len(kept)), np.zeros(len(names))])
        return np.asarray(nnls(np.vstack([kept, ridge]), wanted, maxiter=50 * len(names))[0])

    errors = [abs(row @ solve(np.delete(design, n, 0)) - 1) for n, row in enumerate(design)]
    rates = {n: r for n, r in zip(names, (solve(design) / scales).tolist(), strict=True) if r}
    peaks = sorted((batch.rows[0].peak_memory, batch.features.method[0]) for batch in batches)
    median, high = np.quantile(errors, [0.5, 0.9]).tolist()
    memory = {sampler: peak for peak, sampler in peaks}
    return LatencyModel(rates, memory, median, high, expert_chance, _plugin_shares(batches))


def _plugin_shares(batches: Sequence[TimedBatch]) -> dict[str, float]:
    shares = defaultdict(list)
    for batch in batches:
        if (row := batch.rows[0]).plugin_seconds is not None:
            shares[str(batch.features.method)].append(row.plugin_seconds / row.seconds)
    return {method: float(np.median(own)) for method, own in shares.items()}


def _terms(features: Sequence[str], sums: Mapping[str, float]) -> dict[str, float]:
    own = {f"{feature}: {name}": sums.get(name, 0) for feature in features for name in OWN_SUMS}
    return {**sums, **own}
