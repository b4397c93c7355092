"""How often confirmation ends in a verdict, and a true one, on simulated answers. No model runs.

The baseline is right on 75% of examples. Each finalist differs from it on 10%, and each is faster
than the one before. The rule is `max_drop: 0.02`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from search.stats.intervals import paired_difference
from search.stats.metrics import METRICS, Floats, Records, make_records
from search.stats.sequential import screening_factor
from search.strategies.screening import Screening
from search.strategies.trial import Constraint, Goal

FINALISTS, CONFIRM = 10, 256
_SEARCHED, _AVAILABLE = 128, 1319  # GSM8K's test set
_ACCURACY, _DISAGREEMENT, _BAR = 0.75, 0.1, -0.02
_BASELINE = "baseline"
_GOAL = Goal(
    [METRICS["tokens_per_second"]],
    _SEARCHED,
    constraints=[Constraint(METRICS["accuracy"], _BAR, is_relative=True)],
    weights=[1.0],
)


@dataclass(frozen=True)
class Verdicts:
    """Shares of the runs, and the mean decodes of one."""

    truly_holds: float
    """The rule is said to hold for some finalist, and only for those that meet it."""
    falsely_holds: float
    coverage: float
    """The interval of the finalist that `select` picks has its true difference."""
    decodes: float


def simulate(differences: Floats, runs: int, is_sequential: bool) -> Verdicts:
    """`differences` are the finalists' true accuracies less the baseline's, slowest first."""
    rng = np.random.default_rng(0)
    outcomes = [_one_run(differences, rng, is_sequential) for _ in range(runs)]
    return Verdicts(*np.nanmean(np.array(outcomes, dtype=float), 0).tolist())


def _one_run(differences: Floats, rng: np.random.Generator, is_sequential: bool) -> list[float]:
    truth = {str(number): float(value) for number, value in enumerate(differences)}
    unseen, searched = (_answers(differences, count, rng) for count in (_AVAILABLE, _SEARCHED))
    counts, widening = dict.fromkeys(unseen, CONFIRM), 1.0

    def measure(names: Sequence[str], examples: int) -> dict[str, Records]:
        return {name: unseen[name][:examples] for name in names}

    if is_sequential:
        screening = Screening(_GOAL, [list(truth)], _BASELINE, searched)
        counts = screening.run(measure, CONFIRM, len(unseen) * CONFIRM, _AVAILABLE)
        widening = screening_factor([counts[name] for name in truth])
    spans = {
        name: paired_difference(METRICS["accuracy"], *measure([name, _BASELINE], count).values())
        for name, count in counts.items()
        if name in truth and count == counts[_BASELINE]
    }
    spans = {name: span.widened(widening, -1) for name, span in spans.items()}
    picked = max((name for name in spans if spans[name].value >= _BAR), key=int, default=None)
    # Only widened intervals let the verdict speak of any finalist but the one picked.
    spoken_of = [name for name in spans if is_sequential or name == picked]
    holding = [name for name in spoken_of if spans[name].low >= _BAR]
    is_false = any(truth[name] < _BAR for name in holding)
    covers = np.nan if picked is None else spans[picked].low <= truth[picked] <= spans[picked].high
    return [bool(holding) and not is_false, is_false, covers, sum(counts.values())]


def _answers(differences: Floats, count: int, rng: np.random.Generator) -> dict[str, Records]:
    baseline = rng.random(count) < _ACCURACY
    found = {_BASELINE: make_records(correct=baseline, tokens=1, seconds=4)[:, None]}
    for number, difference in enumerate(differences):
        lost, won = (_DISAGREEMENT - difference) / 2, (_DISAGREEMENT + difference) / 2
        flipped = rng.random(count) < np.where(baseline, lost / _ACCURACY, won / (1 - _ACCURACY))
        seconds = rng.lognormal(-0.07 * number, 0.1, count)
        found[str(number)] = make_records(correct=baseline ^ flipped, tokens=1, seconds=seconds)[
            :, None
        ]
    return found
