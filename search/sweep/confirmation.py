"""Measures the finalists and the baselines on examples that the search never saw."""

import logging
from collections.abc import Sequence

from runners.common.errors import RunError
from search.selection.pick import entry_pick
from search.space.domain import ORACLE
from search.stats.constraints import meets_constraints
from search.stats.metrics import Floats
from search.strategies.searcher import Searcher
from search.strategies.trial import Trial
from search.sweep.budget import Budget, total_cost
from search.sweep.measuring import Drain, Measurement, stages, with_speed
from search.sweep.proving import Proof
from search.sweep.spec import Decoder, Fixed, Journal, SweepSpec

log = logging.getLogger(__name__)
_SLACK = 0.05  # of the hours, before a finalist that is under way is given up


class Confirmation:
    def __init__(
        self,
        spec: SweepSpec,
        journal: Journal,
        decoder: Decoder,
        searcher: Searcher,
        budget: Budget,
        drain: Drain,
    ) -> None:
        self._spec, self._size, self._journal, self._decoder = spec, spec.size, journal, decoder
        self._searcher, self._budget, self._drain = searcher, budget, drain
        self._baselines = Fixed.baselines_of(spec)

    def cost(self, finalists: Sequence[Trial], has_begun: bool = False) -> Floats:
        """Return what these and the baselines still lack, before the rule is tested any further.

        A confirmation that `has_begun` may already have ended its common examples early.
        """
        settings, size = self._fixed(finalists), self._size
        examples = size.least if has_begun else size.common
        costs = [self._budget.cost(each.point, "confirm", examples) for each in settings]
        points = with_speed([each.point for each in settings])
        counts = [len(self._decoder.records(point, "confirm")) for point in points]
        was_timed = max(counts, default=0) >= size.first_timed > 0
        if was_timed and not self._decoder.timed_together(points, "confirm"):
            costs.append(self._cost_of_timing_again(settings, range(size.first_timed)))
        if size.reported:
            one_of_each = {trial.point.label: trial for trial in finalists}
            shown = self._fixed([] if has_begun else list(one_of_each.values()))
            costs += [self._budget.cost(each.point, "report", size.reported) for each in shown]
        return total_cost(costs)

    def affordable(self, wanted: Sequence[Trial], slack: float = 0.0) -> list[Trial]:
        """Keep as many as the budget allows, in order: fewer finalists, never fewer examples."""
        if not self._budget.is_limited:
            return list(wanted)
        kept: list[Trial] = []
        for trial in wanted:
            if self._budget.fits(self.cost([*kept, trial]), slack if kept else _SLACK):
                kept.append(trial)
        return kept

    def run(self, finalists: Sequence[Trial]) -> None:
        self._decoder.begin_confirmation()
        if not self._size.common:
            self._time_on_search_examples(finalists)
            return
        measurement = Measurement(self._decoder, self._drain, "confirm", self._fixed(finalists))
        finalists = self._measure_common_examples(measurement, finalists)
        if finalists and not measurement.settings:
            raise RunError(
                "Every finalist and baseline failed in confirmation. The same command tries again."
            )
        groups = self._groups(measurement, finalists)
        proof = Proof(self._spec, self._decoder, self._journal, self._budget, measurement, groups)
        chosen = {trial.point.label: trial for trial in finalists}
        if self._spec.rule.requirements:
            with self._budget.keeping_back(self._cost_of_report(list(chosen.values()))):
                proof.run()
        self._journal.note_confirmed(measurement.counts())
        if self._size.reported:
            self._measure_for_the_table(proof, finalists, {c for own in groups for c in own})

    def _measure_common_examples(
        self, measurement: Measurement, finalists: Sequence[Trial]
    ) -> Sequence[Trial]:
        """Give every setting its examples, and return the finalists that the hours allowed."""
        spec, size, is_timing = self._spec, self._size, True
        counts = {*stages(size.first_timed, size.common)}
        # Decodes may be slower than the search predicted, but a server's turns are kept few.
        if spec.options.max_worker_hours and not self._decoder.restarts.count:
            counts |= {
                *stages(max(size.common // 8 // spec.batch_size, 1) * spec.batch_size, size.common)
            }
        for count in sorted(counts):
            if not is_timing and size.ends_with_timing:
                break
            if not (is_timing or spec.options.max_worker_hours or count == size.common):
                continue
            if count > size.least and not self._can_pay_for(measurement, count):
                break
            timed = self._places_to_time(measurement, count) if is_timing else []
            measurement.measure_all(count, timed)
            if is_timing and count >= size.first_timed and not spec.times_all_common:
                is_timing = not measurement.knows_speeds(spec.speed)
            if spec.options.max_worker_hours and count < size.least:
                finalists = self._within_hours(measurement, finalists)
        return finalists

    def _can_pay_for(self, measurement: Measurement, examples: int) -> bool:
        points = [each.point for each in measurement.settings.values()]
        return self._budget.fits(
            total_cost(self._budget.cost(point, "confirm", examples) for point in points)
        )

    def _places_to_time(self, measurement: Measurement, examples: int) -> list[int]:
        """List the examples that lack a timing, less any that the budget cannot repeat."""
        places = measurement.lacking_timings(examples)
        if not (places and self._budget.is_limited):
            return places
        settings = list(measurement.settings.values())
        rest = max(examples, self._size.least)
        costs = [self._budget.cost(each.point, "confirm", rest) for each in settings]
        if self._budget.fits(
            total_cost([*costs, self._cost_of_timing_again(settings, places)]), _SLACK
        ):
            return places
        stored = max(map(len, measurement.records().values()), default=0)
        return [place for place in places if place >= stored]

    def _cost_of_timing_again(self, settings: Sequence[Fixed], places: Sequence[int]) -> Floats:
        costs = []
        for point in with_speed([each.point for each in settings]):
            stored = len(self._decoder.records(point, "confirm"))
            costs.append(sum(place < stored for place in places) * self._budget.unit_cost(point))
        return total_cost(costs)

    def _cost_of_report(self, chosen: Sequence[Trial]) -> Floats:
        count = self._size.reported
        shown = self._fixed(chosen) if count else []
        return total_cost(self._budget.cost(each.point, "report", count) for each in shown)

    def _within_hours(
        self, measurement: Measurement, finalists: Sequence[Trial]
    ) -> Sequence[Trial]:
        if len(kept := self.affordable(finalists, _SLACK)) in (0, len(finalists)):
            return finalists
        log.warning("search.max_worker_hours allows only %d finalists.", len(kept))
        self._journal.freeze_finalists([trial.number for trial in kept])
        measurement.keep({each.point.config for each in self._fixed(kept)})
        return kept

    def _groups(self, measurement: Measurement, finalists: Sequence[Trial]) -> list[list[str]]:
        """Group the settings within the constraints by the frontier that they compete for."""
        spec, records = self._spec, measurement.records()
        reference = records.get(spec.reference.config) if spec.reference else None
        baselines = [point.config for point in spec.baselines if point.sampler != ORACLE]
        groups = [
            [
                trial.point.config
                for trial in finalists
                if self._searcher.frontier_of(trial) is frontier
            ]
            for frontier in self._searcher.frontiers
        ]
        groups = [*groups, baselines] if groups[1:] else [[*groups[0], *baselines]]
        return [
            [
                config
                for config in dict.fromkeys(own)
                if config in records
                and meets_constraints(spec.constraints, records[config], reference)
            ]
            for own in groups
        ]

    def _measure_for_the_table(
        self, proof: Proof, finalists: Sequence[Trial], feasible: set[str]
    ) -> None:
        """Choose each entry's setting, and measure those on examples that the choice never saw."""
        evidence, chosen = proof.evidence(), {}
        verdicts = evidence.verdicts()
        for label in self._spec.domain.axes:
            own = {t.point.config: t for t in finalists if t.point.label == label}
            if configs := [config for config in own if config in evidence.records]:
                chosen[label] = own[entry_pick(evidence, verdicts, configs, feasible)]
        self._journal.note_chosen({label: trial.number for label, trial in chosen.items()})
        shown = Measurement(self._decoder, self._drain, "report", self._fixed([*chosen.values()]))
        count = self._size.reported
        step = count if self._spec.times_all_common else self._size.first_timed
        shown.time_until_known(self._spec.speed, step, count)
        shown.measure_all(count)

    def _time_on_search_examples(self, finalists: Sequence[Trial]) -> None:
        """Time the finalists together on the search examples, for a run with no confirmation."""
        if self._decoder.is_modelled or not finalists:
            return
        measurement = Measurement(self._decoder, self._drain, "search", self._fixed(finalists))
        counts = measurement.counts()
        if not measurement.lacking_timings(min(counts.values(), default=0)):
            return
        units = (
            counts.get(p.config, 0) * self._budget.unit_cost(p) for p in measurement.timed_points
        )
        if self._budget.fits(total_cost(units)):
            log.info("Timing the finalists and baselines again, since earlier launches timed some.")
            measurement.measure(counts, timed=range(max(counts.values())))
        else:
            log.warning("The budget cannot pay for timing the finalists and baselines together.")

    def _fixed(self, finalists: Sequence[Trial]) -> list[Fixed]:
        named = [*self._baselines, *(Fixed(f"trial {t.number}", t.point) for t in finalists)]
        return list({each.point.config: each for each in named}.values())
