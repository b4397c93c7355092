"""The setting that `select` picks for each entry, and the recommended one as a space file."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import yaml

from dashboards.labels import shortened
from dashboards.terms import Role, Verdict
from dashboards.view import RunView
from search.results.ranking import entry_finalists
from search.results.recommend import Recommendation
from search.selection.pick import entry_pick
from search.store.launch import Subject
from search.store.reader import Snapshot


@dataclass(frozen=True)
class EntryChoice:
    subject: Subject
    meets_rule: bool = True
    """Whether its estimates do. If none of its entry's finalists does, it is the nearest."""
    verdict: Verdict | None = None


def entry_choices(snapshot: Snapshot, recommendation: Recommendation) -> dict[str, EntryChoice]:
    """By label, for each entry of `samplers` that has a finalist or has only one setting."""
    launch, judgement = snapshot.launch, recommendation.judgement
    results, choices = recommendation.results, dict[str, EntryChoice]()
    finalists = entry_finalists(results, judgement) if judgement else {}
    verdicts = judgement.verdicts if judgement else {}
    for label, searched in launch.description["searched"].items():
        trials = [t for t in snapshot.trials if t.label == label and not t.error]
        if not searched and trials:
            choices[label] = EntryChoice(trials[0], verdict=verdicts.get(trials[0].config))
        elif judgement and label in finalists:
            if launch.chosen and label in launch.chosen:
                subject = snapshot.trials[launch.chosen[label]]
            else:
                config = entry_pick(
                    judgement.evidence, verdicts, finalists[label], judgement.feasible
                )
                own = (
                    t
                    for t in trials
                    if t.config == config and t.number in set(results["trial"].dropna())
                )
                subject = next(own)
            meets_rule = judgement.seems_to_meet(subject.config)
            choices[label] = EntryChoice(subject, meets_rule, verdicts.get(subject.config))
    return choices


def space_file(snapshot: Snapshot, view: RunView) -> str | None:
    """The recommended setting beside the first baseline, as a space that `search eval` runs.

    It leaves open what follows from the task, the length or the model, so that `--set` can
    change those.
    """
    if view.recommended is None:
        return None
    space, subject = view.space, snapshot.subject(view.recommended)
    task, length = (
        dict(snapshot.launch.description.get("given_task", space["task"])),
        space["task"]["gen_length"],
    )
    if subject.parameters["gen_length"] != length and "gen_length" not in view.conditions.task:
        length = task["gen_length"] = subject.parameters["gen_length"]
    given = space["baselines" if subject.role is Role.BASELINE else "samplers"][subject.label]
    # A count that was left at its default, such as `steps`, may be the length in disguise.
    parameters = {k: v for k, v in subject.parameters.items() if k in given or type(v) is not int}
    is_reference = subject.role is Role.BASELINE and subject.label == next(iter(space["baselines"]))
    baselines = islice(space["baselines"].items(), 0 if is_reference else 1)

    def at_length(entry: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: value for name, value in entry.items() if (name, value) != ("gen_length", length)
        }

    sections = {
        "name": f"{space['name']}_chosen",
        "plugins": space["plugins"],
        "model": view.pinned_model,
        "task": task,
        "samplers": {subject.label: at_length({"sampler": subject.sampler, **parameters})},
        "baselines": {label: at_length(entry) for label, entry in baselines},
        "objectives": space["objectives"],
        "search": _examples_seen(snapshot) | {"seed": space["search"]["seed"]},
        "select": space["select"],
        "workers": space["workers"],
    }
    comments = [f"The setting chosen from {view.name}.", view.caption, view.verdict]
    lines = [line for text in comments for line in textwrap.wrap(shortened(text, 2000), 98)]
    filled = {key: value for key, value in sections.items() if value}
    header = "".join(f"# {line}\n" for line in lines)
    return header + yaml.safe_dump(filled, sort_keys=False, allow_unicode=True)


def _examples_seen(snapshot: Snapshot) -> dict[str, int]:
    """Count what the choice saw, from which an evaluation finds the test examples to leave out."""
    searched, confirmed = snapshot.launch.space["search"]["examples"], snapshot.most_confirmed()
    if snapshot.launch.chosen:  # A matrix confirms on the search examples that come next.
        return {"examples": searched + confirmed, "confirm": 0}
    return {"examples": searched, "confirm": confirmed}
