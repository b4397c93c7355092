"""What a reader of a verdict should know, whichever setting is recommended."""

from collections.abc import Iterator

import pandas as pd

from dashboards.labels import cut_off_note, row_name
from search.stats.pareto import as_gains
from search.store.reader import Snapshot
from search.terms import Role


def findings(snapshot: Snapshot, results: pd.DataFrame) -> Iterator[str]:
    launch = snapshot.launch
    if len(results):
        yield from _of_results(snapshot, results)
    if changed := {n: own for n, own in snapshot.library_versions.items() if own[1:]}:
        named = "; ".join(f"{name} {' and '.join(own)}" for name, own in changed.items())
        yield f"This folder's outputs were decoded under different versions of {named}."
    if launch.finalists is None or launch.is_evaluation:
        return
    tried = {trial.label for trial in snapshot.trials}
    if untried := [f"'{label}'" for label in launch.searched if label not in tried]:
        yield (
            f"The search gave no trial to {', '.join(untried)}, so nothing here is known of "
            f"{'them' if untried[1:] else 'it'}: raise the budget, or set search.frontiers: each."
        )
    own = {snapshot.trials[number].config for number in launch.finalists}
    judged = snapshot.judged() - {baseline.config for baseline in snapshot.baselines}
    if judged - own:
        yield (
            f"Over this folder's launches, the unseen examples have now judged {len(judged)} "
            "settings. The verdicts allow for that, so a new one needs more examples to be proven."
        )


def _of_results(snapshot: Snapshot, results: pd.DataFrame) -> Iterator[str]:
    if note := cut_off_note(results):
        yield note
    objectives = snapshot.launch.objectives
    gains = as_gains(results[[m.name for m in objectives]].to_numpy(float), objectives)
    frontier = gains[results["on_frontier"].to_numpy(bool)]
    for row, own in zip(results.to_dict("records"), gains, strict=True):
        if row["role"] == Role.BASELINE and len(frontier) and (own > frontier).all():
            yield f"As measured, {row_name(row)} beats the whole frontier on every objective."
    finalists = results[results["role"] == Role.FINALIST]
    score = snapshot.launch.score
    if score and f"search_{score.name}" in results and len(finalists):
        means = finalists[[f"search_{score.name}", score.name]].mean()
        searched, confirmed = map(score.format, means)
        yield (
            f"The finalists averaged {searched} in the search, and {confirmed} on unseen examples."
        )
