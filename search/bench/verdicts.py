"""How often a sweep ends with a proven pick, and a true one, on simulated answers. No model runs.

Each run is a replay of a new table. Its baseline is right on 78% of examples and takes one second.
Eight faster settings each differ from it on a share of the examples. The rule is `max_drop: 0.02`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from search.replay.replaying import replay
from search.replay.table import DecodeTable
from search.space.axes import Choices
from search.space.domain import Domain, Point
from search.space.sections import SearchSection, SelectSection
from search.stats.metrics import Records, make_records
from search.terms import Verdict

SPEEDS = (2.5, 3.3, 4.0, 5.0, 6.5, 7.5, 8.7, 10.0)
RISING, EVEN = tuple(np.linspace(0.02, 0.16, 8)), (0.12,) * 8
"""The shares of examples on which the settings differ from the baseline."""
SLOPE = (0, -0.005, -0.01, -0.02, -0.035, -0.05, -0.07, -0.1)
CLIFF = (0, 0, 0, 0, 0, -0.06, -0.12, -0.2)
JUST_PAST = (-0.0201,) * 8
"""The settings' true accuracies, minus the baseline's."""
SEARCHED, GSM8K = 128, 1319
_ACCURACY, _MAX_DROP = 0.78, 0.02


@dataclass(frozen=True)
class Verdicts:
    """Shares of the runs, and means over them."""

    proven: float
    """A setting other than the baseline is picked, and is said to meet the rule."""
    falsely_proven: float
    breaks_rule: float
    five_points_down: float
    """These two are of the pick, whether or not it is proven."""
    speedup: float
    """Of the proven pick, counting 1 where there is none."""
    cost: float
    """The seconds of confirmation, which are as many baseline decodes."""


def simulate(
    differences: Sequence[float],
    disagreements: Sequence[float],
    unseen: int,
    runs: int,
    seed: int = 0,
) -> Verdicts:
    outcomes = []
    for run in range(runs):
        rng = np.random.default_rng([seed, run])
        searched, confirm = (
            _answers(differences, disagreements, n, rng) for n in (SEARCHED, unseen)
        )
        table = DecodeTable(_domain(), searched, confirm)
        options = SearchSection(examples=SEARCHED, max_decodes=SEARCHED * len(searched), seed=run)
        found = replay(table, options, SelectSection(max_drop=_MAX_DROP))
        assert found.recommended is not None, "the baseline meets the rule"
        step = found.recommended.parameters["step"]
        difference, speed = [0, *differences][step], [1, *SPEEDS][step]
        is_proven, breaks = bool(step) and found.verdict is Verdict.HOLDS, difference < -_MAX_DROP
        shares = [is_proven, is_proven and breaks, breaks, difference <= -0.05]
        outcomes.append([*shares, speed if is_proven else 1, found.seconds - found.search_seconds])
    return Verdicts(*np.mean(np.array(outcomes, dtype=float), 0).tolist())


def _domain() -> Domain:
    steps = tuple(range(len(SPEEDS) + 1))
    points = [Point("simulated", "simulated", {"step": step}, str(step)) for step in steps]
    return Domain({"simulated": {"step": Choices(steps)}}, points)


def _answers(
    differences: Sequence[float],
    disagreements: Sequence[float],
    count: int,
    rng: np.random.Generator,
) -> dict[str, Records]:
    def records(correct: ArrayLike, speed: float) -> Records:
        seconds = rng.lognormal(-0.005, 0.1, count) / speed
        return make_records(correct=correct, tokens=1, seconds=seconds)[:, None]

    baseline = rng.random(count) < _ACCURACY
    found = {"0": records(baseline, 1)}
    for step, (difference, share, speed) in enumerate(
        zip(differences, disagreements, SPEEDS, strict=True), 1
    ):
        share = max(share, abs(difference))
        lost, won = (share - difference) / 2, (share + difference) / 2
        flipped = rng.random(count) < np.where(baseline, lost / _ACCURACY, won / (1 - _ACCURACY))
        found[str(step)] = records(baseline ^ flipped, speed)
    return found
