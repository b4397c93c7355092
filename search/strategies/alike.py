"""Finds the trials that wrote the same outputs in the same passes, though their settings differ."""

from collections.abc import Sequence

from search.stats.metrics import decoded_alike
from search.strategies.trial import Trial


def distinct_outputs(trials: Sequence[Trial]) -> list[Trial]:
    """Keep one of each group that decoded alike: the best-measured, and of those the fastest."""
    kept: list[Trial] = []
    by_first_outputs: dict[bytes, list[Trial]] = {}
    fewest = min((trial.examples for trial in trials), default=0)
    for trial in sorted(trials, key=lambda t: (-t.examples, t.records["seconds"].sum())):
        if "digest" in (trial.records.dtype.names or ()):
            similar = by_first_outputs.setdefault(trial.records["digest"][:fewest].tobytes(), [])
            if any(decoded_alike(trial.records, other.records) for other in similar):
                continue
            similar.append(trial)
        kept.append(trial)
    return sorted(kept, key={trial: place for place, trial in enumerate(trials)}.__getitem__)
