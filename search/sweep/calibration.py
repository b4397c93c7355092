"""Times a spread of settings on the run's own workers, and fits the latency model to them."""

import logging
import math
import random
from collections import Counter, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice, repeat
from statistics import fmean, median
from typing import Any

import numpy as np

from runners.backends.messages import Chunk, Failure
from runners.common.digests import digest
from runners.common.records import Generation
from runners.common.versions import code_version
from runners.models.trained import trained_parameters
from runners.samplers.base import SAMPLERS
from runners.workers.pool import Pool
from search.space.domain import ORACLE, Point
from search.space.workload import Workload
from search.stats.latency_model import (
    LatencyFeatures,
    LatencyModel,
    TimedBatch,
    drift,
    fit_latency_model,
)
from search.stats.metrics import Floats
from search.store.decodes import ModelledCost
from search.strategies.geometry import Geometry

log = logging.getLogger(__name__)
_FEWEST_PROBES, _USUAL_PROBES, _PROBES_PER_PART = 8, 20, 3
_MOST_CANDIDATES = 1000
_ROUNDS, _CHEAP_ROUNDS, _CHEAP_SECONDS = 3, 6, 1.5
_GOOD, _FAIR = (0.04, 0.12), (0.1, 0.3)  # the median error, and the 90th percentile
_MODEST_SHARE = 0.05  # Past this share of the search, calibration accepts a fit that is only fair.


def latency_features(point: Point) -> LatencyFeatures:
    pieces = SAMPLERS[point.sampler].settings.pieces_for(point.parameters)
    method = [point.sampler, *(f"{p.__name__} ({p.registered_as})" for p in pieces)]
    if point.parameters.get("temperature"):
        method.append("sampling")
    values = (f"{point.sampler}.{name}={value}" for name, value in point.parameters.items())
    return LatencyFeatures(tuple(method), tuple(values))


def modelled_costs(
    latency_model: LatencyModel | None, point: Point, decodes: Sequence[Generation]
) -> list[ModelledCost] | None:
    if latency_model is None:
        return None
    features, costs = latency_features(point), []
    for decode in decodes:
        own = latency_model.unmodelled_seconds(features, decode)
        seconds = latency_model.seconds(features, decode.passes) + own
        costs.append(ModelledCost(seconds, latency_model.memory(features), own))
    return costs


def method_versions(workload: Workload) -> dict[str, str]:
    """Return the version of the code behind each method that a calibration must cover."""
    entries = [*workload.space.samplers, *workload.space.baselines]
    by_label = {
        entry.label: digest(
            [entry.version, *(code_version(p, p.declared_version) for p in entry.pieces)]
        )
        for entry in entries
    }
    versions: dict[str, set[str]] = {}
    for point in [*workload.domain.distinct, *workload.baselines]:
        if point.sampler != ORACLE:
            versions.setdefault(_method_key(point), set()).add(by_label[point.label])
    return {method: digest(sorted(own)) for method, own in versions.items()}


def spot_check_points(workload: Workload, edited: Collection[str]) -> list[Point]:
    """Choose a few settings of each edited method, and as many of the others to compare with."""
    points = _spread(workload)
    groups = [[p for p in points if _method_key(p) == method] for method in edited]
    groups.append([p for p in points if _method_key(p) not in edited])
    return [point for group in groups for point in group[:_PROBES_PER_PART]]


def _method_key(point: Point) -> str:
    """Name what a setting's latency depends on, other than its passes and its code."""
    files = point.among(trained_parameters(SAMPLERS[point.sampler].settings))
    return digest([latency_features(point).method, point.parameters["gen_length"], files])


@dataclass(eq=False)
class _Sampled:
    """One batch of one setting, timed once in each round."""

    point: Point
    chunk: Chunk
    rows: Sequence[Generation] = ()
    timings: list[int] = field(default_factory=list)
    """Its places among all the timings."""
    wall_seconds: float = 0.0
    """For a row, over all its timings."""

    def modelled_seconds(self, latency_model: LatencyModel) -> float:
        return fmean(
            latency_model.seconds(latency_features(self.point), row.passes) for row in self.rows
        )


class Calibration:
    def __init__(
        self,
        workload: Workload,
        pool: Pool[Any],
        allowed: float = math.inf,
        points: Sequence[Point] = (),
    ) -> None:
        """Choose the probes, unless they are the given `points`. `allowed` is in worker-seconds."""
        self._pool, self._allowed = pool, allowed
        self.seconds_spent = 0.0
        self.obstacle = ""
        """Why `run` gave no latency model."""
        self._seconds: list[float] = []
        """For a row of each batch, in the order of their return."""
        self._drift = np.zeros(0)
        self._rounds = 0
        space, problems = workload.space, cycle(workload.problems["search"])
        backend = workload.backend
        expert_share = backend.model.expert_share if backend.model else 0.0
        self._expert_chance = 1 - (1 - expert_share) ** space.workers.batch_size
        settings = min(len(workload.domain.distinct), space.search.trial_limit or math.inf)
        decodes = min(settings * space.search.examples, space.search.max_decodes or math.inf)
        self._modest_batches = _MODEST_SHARE * decodes / space.workers.batch_size
        self._probes = []
        for point in points or _spread(workload):
            batch = list(islice(problems, space.workers.batch_size))
            self._probes.append(_Sampled(point, workload.chunk(point, batch, repeat(0))))

    def run(self) -> LatencyModel | None:
        """Time the probes in rounds, until the fit is good or further rounds cost too much."""
        log.info("Calibrating modelled time on %d batches.", len(self._probes))
        latency_model = None
        while self._rounds < _CHEAP_ROUNDS:
            if self._rounds >= _ROUNDS and self.seconds_spent > _CHEAP_SECONDS:
                break
            if not self._time_each():
                self.obstacle = "calibrating would take too much of search.max_worker_hours"
                break
            if len(self._probes) < _FEWEST_PROBES // 2:
                self.obstacle = "too few of the calibration's settings could be decoded"
                break
            if unlogged := [p.point.label for p in self._probes if not p.rows[0].passes]:
                self.obstacle = f"'{unlogged[0]}' makes no pass of the space's model"
                break
            self._rounds += 1
            latency_model = self._fit()
            most = _FAIR if len(self._seconds) > self._modest_batches else _GOOD
            is_enough = (
                latency_model.median_error <= most[0] and latency_model.high_error <= most[1]
            )
            if is_enough and self.seconds_spent > _CHEAP_SECONDS:
                break
        return latency_model

    def confirms(self, latency_model: LatencyModel) -> bool:
        """Time the probes twice, and say whether an earlier fit still holds for every method.

        The machine's speed may have changed since, so methods are compared with one another.
        """
        for self._rounds in range(2):
            if not (self._time_each() and self._probes):
                return False
        ratios: dict[tuple[str, ...], list[float]] = {}
        for probe in self._probes:
            seconds = min(self._seconds[place] for place in probe.timings)
            ratios.setdefault(latency_features(probe.point).method, []).append(
                seconds / probe.modelled_seconds(latency_model)
            )
        by_method = list(map(median, ratios.values()))
        return max(by_method) / min(by_method) <= 1 + _FAIR[1]

    def holds(self, latency_model: LatencyModel) -> bool:
        """Say whether the fit's error, less the noise of the timings, is within tolerance."""
        return (
            latency_model.median_error - self.noise <= _FAIR[0]
            and latency_model.high_error - 2 * self.noise <= _FAIR[1]
        )

    @property
    def noise(self) -> float:
        """The relative standard error of a probe's time. No fit could be closer than this."""
        logs = np.log([self._steady(probe) for probe in self._probes])
        return float(np.sqrt(logs.var(1, ddof=1).mean() / self._rounds)) if self._rounds > 1 else 0

    def on_the_scale_of(self, earlier: LatencyModel, latency_model: LatencyModel) -> LatencyModel:
        """Scale a new fit to agree with an earlier one, since the machine's speed may differ."""
        batches = self._timed()
        known = [b for b in batches if b.features.method[0] in earlier.peak_memory] or batches
        logs = [(batch.features, row.passes) for batch in known for row in batch.rows]
        return latency_model.scaled(
            median(earlier.seconds(*log) / latency_model.seconds(*log) for log in logs)
        )

    def _fit(self) -> LatencyModel:
        """Fit the model, take the machine's drift out of the timings, and fit again."""
        self._drift = np.zeros(len(self._seconds))
        rough = self._latency_model()
        residuals = np.zeros(len(self._seconds))
        for probe in self._probes:
            residuals[probe.timings] = np.log(
                np.take(self._seconds, probe.timings) / probe.modelled_seconds(rough)
            )
        self._drift = drift(residuals)
        latency_model = self._latency_model()
        # Confirmation will wait for its processor as these did. That moves no setting's rank.
        in_all = sum(len(p.timings) * p.modelled_seconds(latency_model) for p in self._probes)
        return latency_model.scaled(sum(probe.wall_seconds for probe in self._probes) / in_all)

    def _latency_model(self) -> LatencyModel:
        return fit_latency_model(self._timed(), _GOOD[1] + 2 * self.noise, self._expert_chance)

    def _steady(self, probe: _Sampled) -> Floats:
        """Return a probe's seconds in each whole round, corrected for the machine's drift."""
        places = probe.timings[: self._rounds]
        return np.asarray(np.take(self._seconds, places) / np.exp(self._drift[places]))

    def _timed(self) -> list[TimedBatch]:
        return [
            TimedBatch(latency_features(p.point), p.rows, median(self._steady(p)))
            for p in self._probes
        ]

    def _time_each(self) -> bool:
        """Run one round, and say whether it could be paid for. A probe that fails is dropped."""
        random.Random(self._rounds).shuffle(self._probes)  # so that drift is no setting's own
        pool, waiting, back = self._pool, deque(self._probes), 0
        count, fits = len(waiting), True
        while (waiting and fits) or pool.busy:
            latency = self.seconds_spent / max(len(self._seconds), 1)
            fits = fits and self.seconds_spent + (count - back) * latency <= self._allowed
            while waiting and fits and pool.has_capacity:
                if pool.busy and not self._seconds and self._allowed < math.inf:
                    break  # Wait until one latency is known.
                probe = waiting.popleft()
                pool.submit(probe, probe.chunk)
            pool.poll()
            for probe, outcome in pool.collect(timeout=0.25):
                back += 1
                if isinstance(outcome, Failure):
                    self._probes.remove(probe)
                else:
                    self._note(probe, outcome)
        return not waiting

    def _note(self, probe: _Sampled, rows: Sequence[Generation]) -> None:
        probe.timings.append(len(self._seconds))
        self.seconds_spent += sum(row.seconds_spent for row in rows)
        probe.rows = rows
        probe.wall_seconds += rows[0].seconds
        # Less the time that other programs held its processor, so that their load ranks no setting.
        self._seconds.append(max(rows[0].seconds - rows[0].preempted_seconds, 1e-9))


def _spread(workload: Workload) -> list[Point]:
    """Choose settings that lie far apart and use every sampler and piece a few times."""
    listed = workload.domain.distinct
    order = np.random.default_rng(0).permutation(len(listed)).tolist()
    rarest = {latency_features(listed[n]).method: n for n in order[: 10 * _MOST_CANDIDATES]}
    searched = [listed[n] for n in dict.fromkeys([*order[:_MOST_CANDIDATES], *rarest.values()])]
    points = [*searched, *(point for point in workload.baselines if point.sampler != ORACLE)]
    methods = [latency_features(point).method for point in points]
    geometry = Geometry(workload.domain)
    codes = geometry.encode(searched)
    nearest, times = np.full(len(points), np.inf), np.zeros(len(points))
    lacking = Counter(dict.fromkeys(set().union(*methods), _PROBES_PER_PART))
    chosen: list[Point] = []
    while lacking or len(chosen) < min(max(len(points), _FEWEST_PROBES), _USUAL_PROBES):
        wanted = [sum(part in lacking for part in method) for method in methods]
        best = int(np.lexsort((-nearest, times, -np.sign(wanted)))[0])
        chosen.append(points[best])
        lacking -= Counter(methods[best])
        times[best] += 1
        if best < len(searched):
            gaps = geometry.distances(codes[best : best + 1], codes).sum(0)[0]
            nearest[: len(searched)] = np.minimum(nearest[: len(searched)], gaps)
    return chosen
