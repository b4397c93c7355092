"""Measures fixed settings on one split: interleaved and timed at first, then untimed.

Speed needs few examples, and a score needs many. Examples that are not timed can be decoded in
large batches, with their passes shared.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

from search.space.domain import ORACLE, Point
from search.stats.intervals import interval, paired_ratio
from search.stats.metrics import Metric, Records
from search.sweep.spec import Decoder, Fixed

SPEED_PRECISION = 0.05
"""Timing ends once every speed-up's interval reaches no further than this from its estimate."""
Drain = Callable[[], Collection[str]]
"""Waits until all orders are back, and returns the configurations that failed."""


class Measurement:
    """The settings that are compared with one another. One that fails leaves it."""

    def __init__(
        self, decoder: Decoder, drain: Drain, split: str, settings: Sequence[Fixed]
    ) -> None:
        """`settings` begin with the one that speed-ups are against."""
        self._decoder, self._drain, self.split = decoder, drain, split
        self.settings = {each.point.config: each for each in settings}
        decoder.use_timings_of(self.timed_points, split)

    @property
    def timed_points(self) -> list[Point]:
        return with_speed([each.point for each in self.settings.values()])

    def counts(self) -> dict[str, int]:
        return {config: len(own) for config, own in self.records().items()}

    def records(self) -> dict[str, Records]:
        found = {c: self._decoder.records(e.point, self.split) for c, e in self.settings.items()}
        return {config: records for config, records in found.items() if len(records)}

    def keep(self, configs: Collection[str]) -> None:
        self.settings = {c: each for c, each in self.settings.items() if c in configs}

    def lacking_timings(self, examples: int) -> list[int]:
        """List the places, among the first so many, where the settings were not timed together."""
        together = self._decoder.timed_together(self.timed_points, self.split)
        return [place for place in range(examples) if place not in together]

    def measure(self, examples: Mapping[str, int], timed: Collection[int] = ()) -> None:
        """Give each of these configurations its count of examples, and time those at `timed`."""
        for config, count in examples.items():
            each = self.settings[config]
            own = () if each.point.sampler == ORACLE else timed
            self._decoder.order(each, each.point, self.split, count, each.name, own)
        self.keep(self.settings.keys() - set(self._drain()))
        if timed:
            self._decoder.use_timings_of(self.timed_points, self.split)

    def measure_all(self, examples: int, timed: Collection[int] = ()) -> None:
        self.measure(dict.fromkeys(self.settings, examples), timed)

    def time_until_known(self, speed: Metric, step: int, examples: int) -> None:
        """Time `step` more examples at a time, until the speeds are known or the examples end."""
        for count in stages(step, examples):
            self.measure_all(count, self.lacking_timings(count))
            if self.knows_speeds(speed):
                return

    def knows_speeds(self, speed: Metric) -> bool:
        """Say whether every speed-up is known precisely enough or, of one setting, its speed."""
        records = self.records()
        timed = [records[point.config] for point in self.timed_points if point.config in records]
        spans = [paired_ratio(speed, own, timed[0]) for own in timed[1:]]
        return all(
            span.high <= span.value * (1 + SPEED_PRECISION)
            for span in spans or [interval(speed, own) for own in timed]
        )


def with_speed(points: Sequence[Point]) -> list[Point]:
    """Leave out the oracles, whose time includes their reference run."""
    return list({point.config: point for point in points if point.sampler != ORACLE}.values())


def stages(step: int, examples: int) -> list[int]:
    """List the multiples of `step` below `examples`, and then `examples`."""
    return [min(n * step, examples) for n in range(1, math.ceil(examples / step) + 1)]
