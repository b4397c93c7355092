"""What a reader of a verdict should know, whichever setting is recommended."""

from collections.abc import Iterator

import pandas as pd

from dashboards.answer import Statement, Topic, constraints_in_words, failures_in_words
from dashboards.labels import capitalised, counted, cut_off_note, row_name
from search.results.tables import trials_table
from search.stats.pareto import as_gains
from search.store.reader import Snapshot
from search.terms import Phase, Role

_MOST_NAMED = 3


def findings(snapshot: Snapshot, results: pd.DataFrame) -> Iterator[Statement]:
    if constraints := constraints_in_words(snapshot.launch):
        stated = capitalised("; ".join(constraints))
        yield Statement(Topic.CONSTRAINTS, f"{stated}. {_broken_by(snapshot, results)}".strip())
    if failures := _failures(snapshot):
        yield Statement(Topic.FAILURES, failures)
    for note in _notes(snapshot, results):
        yield Statement(Topic.NOTE, note)


def _broken_by(snapshot: Snapshot, results: pd.DataFrame) -> str:
    """Name the finalists and baselines outside the constraints, and entries that lie wholly so."""
    if results.empty:
        return ""
    outside = results[~results["feasible"].astype(bool) & results["role"].ne(Role.BOUND)]
    names = [row_name(row) for row in outside.to_dict("records") if row["role"] == Role.BASELINE]
    if finalists := outside["role"].eq(Role.FINALIST).sum():
        total = results["role"].eq(Role.FINALIST).sum()
        names.insert(0, f"{finalists} of {counted([total], 'finalist')}")
    present = set(results.loc[results["role"].eq(Role.FINALIST), "label"])
    if absent := snapshot.launch.searched.keys() - present:
        trials = trials_table(snapshot)
        measured = trials[trials["label"].isin(absent) & trials["examples"].gt(0)]
        has_feasible = measured.groupby("label", sort=False)["feasible"].any()
        names += [f"every trial of '{label}'" for label in has_feasible.index[~has_feasible]]
    broken = "At least one is broken" if constraints_in_words(snapshot.launch)[1:] else "Broken"
    return f"{broken} by {' and '.join(names)}." if names else ""


def _failures(snapshot: Snapshot) -> str:
    """Say what failed, and the commonest reason."""
    errors = snapshot.launch.errors
    of_trials = list(snapshot.trial_errors.values())
    subjects = ["the run" if subject == "run" else subject for subject in errors]
    if len(subjects) > _MOST_NAMED:
        subjects[_MOST_NAMED - 1 :] = [f"{len(subjects) - _MOST_NAMED + 1} other settings"]
    if of_trials:
        trials = counted([sum(snapshot.trial_states.values())], "trial")
        subjects.insert(0, f"{len(of_trials):,} of {trials}")
    if not subjects:
        return ""
    return failures_in_words(" and ".join(subjects), [*errors.values(), *of_trials])


def _notes(snapshot: Snapshot, results: pd.DataFrame) -> Iterator[str]:
    launch = snapshot.launch
    if launch.phase is not Phase.FINISHED:
        yield f"The run is unfinished ({launch.phase}), so this may change."
    if len(results):
        yield from _of_results(snapshot, results)
    if changed := {n: own for n, own in snapshot.library_versions.items() if own[1:]}:
        named = "; ".join(f"{name} {' and '.join(own)}" for name, own in changed.items())
        yield f"This folder's outputs were decoded under different versions of {named}."
    if launch.finalists is None or launch.is_evaluation:
        return
    tried = snapshot.tried_labels()
    if untried := [f"'{label}'" for label in launch.searched if label not in tried]:
        yield (
            f"The search gave no trial to {', '.join(untried)}, so nothing here is known of "
            f"{'them' if untried[1:] else 'it'}: raise the budget, or set search.frontiers: each."
        )
    used, limit = max((launch.confirmed or {}).values(), default=0), launch.space.search.confirm
    if limit != "auto" and used and (stored := snapshot.most_confirmed()) > max(used, limit):
        yield (
            f"search.confirm limits these results to {used:,} unseen examples, but the folder has "
            f"decodes of {stored:,}. Raise it to use them."
        )
    own = {snapshot.trial(number).config for number in launch.finalists}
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
    was_searched = len(finalists) and not snapshot.launch.is_given_its_settings
    if score and f"search_{score.name}" in results and was_searched:
        means = finalists[[f"search_{score.name}", score.name]].mean()
        searched, confirmed = map(score.format, means)
        yield (
            f"The finalists averaged {searched} in the search, and {confirmed} on unseen examples."
        )
