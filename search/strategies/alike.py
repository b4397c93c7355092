"""Finds the trials that wrote the same outputs in the same passes, though their settings differ."""

from collections.abc import Sequence

from search.stats.metrics import decoded_alike
from search.strategies.trial import Trial


def distinct_outputs(trials: Sequence[Trial]) -> list[Trial]:
    """Keep the fastest of each group that decoded alike.

    Only the best-measured trials are compared, since near settings differ on few examples.
    """
    most = max((trial.examples for trial in trials), default=0)
    fastest: dict[bytes, Trial] = {}
    repeats = set()
    for trial in sorted(trials, key=lambda trial: trial.records["seconds"].sum()):
        if trial.examples == most and "digest" in (trial.records.dtype.names or ()):
            first = fastest.setdefault(trial.records["digest"].tobytes(), trial)
            if first is not trial and decoded_alike(first.records, trial.records):
                repeats.add(trial)
    return [trial for trial in trials if trial not in repeats]
