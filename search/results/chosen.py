"""The setting that `select` picks for each entry, and the recommended one as a space file."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import yaml

from dashboards.labels import shortened
from dashboards.terms import Role
from dashboards.view import RunView
from search.results.recommend import recommend
from search.space.sections import SelectSection
from search.store.launch import Subject
from search.store.reader import Snapshot


@dataclass(frozen=True)
class EntryChoice:
    subject: Subject
    meets_rule: bool = True
    """If none of its finalists does, the subject is the best-scoring one."""


def entry_choices(snapshot: Snapshot, view: RunView) -> dict[str, EntryChoice]:
    """By label, for each entry of `samplers` that has a finalist or has only one setting."""
    rule, quality = SelectSection(**view.space["select"]), view.metrics[view.quality]
    finalists = view.results[view.results["role"] == Role.FINALIST]
    choices: dict[str, EntryChoice] = {}
    for label, searched in view.searched.items():
        own = finalists[finalists["label"] == label].reset_index(drop=True)
        if not searched:
            only = [trial for trial in snapshot.trials if trial.label == label and not trial.error]
            choices |= {label: EntryChoice(only[0])} if only else {}
        elif len(own):
            own = own[own["examples"] == own["examples"].max()].reset_index(
                drop=True
            )  # not dropped
            row = recommend(own, rule, snapshot.launch).row
            scores = own[quality.name]
            best = int(scores.argmax() if quality.maximise else scores.argmin())
            subject = snapshot.subject(own.loc[best if row is None else row].to_dict())
            choices[label] = EntryChoice(subject, row is not None)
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
        # From `examples`, an evaluation works out how many test examples the search saw.
        "search": {key: space["search"][key] for key in ("examples", "seed")},
        "workers": space["workers"],
    }
    comments = [f"The setting chosen from {view.name}.", view.caption, view.verdict]
    lines = [line for text in comments for line in textwrap.wrap(shortened(text, 2000), 98)]
    filled = {key: value for key, value in sections.items() if value}
    header = "".join(f"# {line}\n" for line in lines)
    return header + yaml.safe_dump(filled, sort_keys=False, allow_unicode=True)
