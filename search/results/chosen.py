"""The setting that `select` picks for each entry, and the recommended one as a space file."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import yaml

from dashboards.labels import shortened
from dashboards.view import RunView
from search.results.ranking import entry_finalists
from search.results.recommend import Recommendation
from search.selection.pick import entry_pick
from search.store.launch import MeasuredSetting
from search.store.reader import Snapshot
from search.terms import Role, Verdict


@dataclass(frozen=True)
class EntryChoice:
    setting: MeasuredSetting
    meets_rule: bool = True
    """Whether its estimates do. If none of its entry's finalists does, it is the nearest."""
    verdict: Verdict | None = None


def entry_choices(snapshot: Snapshot, recommendation: Recommendation) -> dict[str, EntryChoice]:
    """Choose a setting, by label, for each entry that has a finalist or has only one setting."""
    launch, judgement = snapshot.launch, recommendation.judgement
    results, choices = recommendation.results, dict[str, EntryChoice]()
    finalists = entry_finalists(results, judgement) if judgement else {}
    verdicts = judgement.verdicts if judgement else {}
    for label, searched in launch.searched.items():
        trials = [t for t in snapshot.trials if t.label == label and not t.error]
        if not searched and trials:
            choices[label] = EntryChoice(trials[0], verdict=verdicts.get(trials[0].config))
        elif judgement and label in finalists:
            if launch.chosen and label in launch.chosen:
                setting = snapshot.trials[launch.chosen[label]]
            else:
                config = entry_pick(
                    judgement.evidence, verdicts, finalists[label], judgement.feasible
                )
                own = (
                    t
                    for t in trials
                    if t.config == config and t.number in set(results["trial"].dropna())
                )
                setting = next(own)
            meets_rule = judgement.seems_to_meet(setting.config)
            choices[label] = EntryChoice(setting, meets_rule, verdicts.get(setting.config))
    return choices


def space_file(snapshot: Snapshot, view: RunView) -> str | None:
    """Return the recommended setting beside the first baseline, as a space that `search eval` runs.

    It leaves open what follows from the task, the length or the model, so that `--set` can
    change those.
    """
    if view.recommended is None:
        return None
    space, setting = view.space, snapshot.setting(view.recommended)
    task, length = (
        dict(snapshot.launch.given_task),
        space.task.gen_length,
    )
    if setting.parameters["gen_length"] != length and "gen_length" not in view.conditions.task:
        length = task["gen_length"] = setting.parameters["gen_length"]
    given = (space.baselines if setting.role is Role.BASELINE else space.samplers)[setting.label]
    # A count that was left at its default, such as `steps`, may be the length in disguise.
    parameters = {k: v for k, v in setting.parameters.items() if k in given or type(v) is not int}
    is_reference = setting.role is Role.BASELINE and setting.label == space.first_baseline
    baselines = islice(space.baselines.items(), 0 if is_reference else 1)

    def at_length(entry: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in snapshot.launch.pinned(entry).items()
            if (name, value) != ("gen_length", length)
        }

    sections = {
        "name": f"{space.name}_chosen",
        "plugins": space.plugins,
        "model": view.pinned_model,
        "task": task,
        "samplers": {setting.label: at_length({"sampler": setting.sampler, **parameters})},
        "baselines": {label: at_length(entry) for label, entry in baselines},
        "objectives": space.objectives,
        "search": _examples_seen(snapshot) | {"seed": space.search.seed},
        "select": space.select.model_dump(exclude_none=True),
        "workers": space.workers.model_dump(),
    }
    comments = [f"The setting chosen from {view.name}.", view.caption, view.verdict]
    lines = [line for text in comments for line in textwrap.wrap(shortened(text, 2000), 98)]
    filled = {key: value for key, value in sections.items() if value}
    header = "".join(f"# {line}\n" for line in lines)
    return header + yaml.safe_dump(filled, sort_keys=False, allow_unicode=True)


def _examples_seen(snapshot: Snapshot) -> dict[str, int]:
    """Count what the choice saw, from which an evaluation finds the test examples to leave out."""
    searched, confirmed = snapshot.launch.space.search.examples, snapshot.most_confirmed()
    if snapshot.launch.chosen:  # A matrix confirms on the search examples that come next.
        return {"examples": searched + confirmed, "confirm": 0}
    return {"examples": searched, "confirm": confirmed}
