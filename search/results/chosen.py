"""The setting that `select` picks for each entry, and the recommended one as a space file."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from dashboards.labels import shortened
from dashboards.view import RunResults
from runners.common.errors import InputError
from runners.common.files import write_output
from runners.common.records import SERVER_SAMPLERS
from runners.common.sources import find_sources, replace_paths
from search.results.recommend import Recommendation
from search.results.stored import as_yaml, places_of, with_sources
from search.selection.pick import entry_pick
from search.store.launch import MeasuredSetting
from search.store.reader import Snapshot
from search.terms import COMPARISONS, Role

_DTYPES = ("float32", "bfloat16", "float16")


def entry_choices(snapshot: Snapshot, recommendation: Recommendation) -> dict[str, MeasuredSetting]:
    """Choose a setting, by label, for each entry that has a finalist or has only one setting.

    If none of an entry's finalists meets the rule, it is the nearest.
    """
    launch, judgement = snapshot.launch, recommendation.judgement
    reported, choices = set(recommendation.results["trial"].dropna()), {}
    for label, searched in launch.searched.items():
        trials = [t for t in snapshot.trials if t.label == label and not t.error]
        if not searched and trials:
            choices[label] = trials[0]
        elif judgement and label in judgement.finalists:
            if launch.chosen and label in launch.chosen:
                choices[label] = snapshot.trials[launch.chosen[label]]
            else:
                own = judgement.finalists[label]
                config = entry_pick(judgement.evidence, judgement.verdicts, own, judgement.feasible)
                choices[label] = next(
                    t for t in trials if t.config == config and t.number in reported
                )
    return choices


@dataclass(frozen=True)
class RecommendedSetting:
    """A run's pick. `runners.load_setting` takes it, or the file that it saves."""

    label: str
    sampler: str
    parameters: dict[str, Any]
    verdict: str | None
    """`holds` or `unproven`. None if the rule has nothing to prove."""
    metrics: dict[str, Any] = field(repr=False)
    """Its row of `Run.results`, less the parameters and the empty cells."""
    text: str = field(repr=False)
    """The verdict in words, as `search pareto` prints it."""
    space: dict[str, Any] = field(repr=False)
    """It beside the first baseline, as a space that `search.evaluate` takes."""
    comments: Sequence[str] = field(repr=False)

    def __str__(self) -> str:
        return self.text

    def save(self, path: str | Path) -> Path:
        """Write the file of `search pareto --format yaml`, and return its path."""
        file = Path(path).expanduser()
        if file.suffix.lower() not in (".yaml", ".yml"):
            raise InputError(f"A setting is saved as YAML, so {file} must end in .yaml.")
        file.parent.mkdir(parents=True, exist_ok=True)
        write_output(file, as_yaml(self.space, self.comments).encode())
        return file


def recommended_setting(snapshot: Snapshot, view: RunResults) -> RecommendedSetting | None:
    if (row := view.recommended) is None:
        return None
    setting, verdict = snapshot.setting(row), view.verdict_of(row)
    statements = [*map(str, view.answer)]
    comments = [f"The setting chosen from {view.name}.", view.caption, *statements]
    # The table has a column for every parameter of any of its rows.
    entries = [*view.space.samplers.values(), *view.space.baselines.values()]
    parameters = {name for entry in entries for name in entry} | setting.parameters.keys()
    return RecommendedSetting(
        setting.label,
        setting.sampler,
        _as_measured(snapshot, setting.parameters),
        str(verdict) if verdict else None,
        {k: v for k, v in row.items() if k not in parameters and not pd.isna(v)},
        "\n".join(statements),
        _as_space(snapshot, view, setting),
        [line for text in comments for line in textwrap.wrap(shortened(text, 2000), 98)],
    )


def _as_measured(snapshot: Snapshot, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Name each file by its commit on the hub, or by the run's copy if the original has changed."""
    launch = snapshot.launch
    places = places_of(parameters, launch.stored, snapshot.folder)
    copies = find_sources(places, snapshot.folder).copies
    return launch.pinned(replace_paths(parameters, copies))


def space_file(snapshot: Snapshot, view: RunResults) -> str | None:
    """Return the recommended setting as the text of a space file."""
    chosen = recommended_setting(snapshot, view)
    return as_yaml(chosen.space, chosen.comments) if chosen else None


def _as_space(snapshot: Snapshot, view: RunResults, setting: MeasuredSetting) -> dict[str, Any]:
    """Return a setting beside the first baseline, as a space that `search eval` runs.

    It leaves open what follows from the task, the length or the model, so that `--set` can
    change those.
    """
    space = view.space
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
    baselines = list(islice(space.baselines.items(), 0 if is_reference else 1))
    model, dtype = view.pinned_model, snapshot.launch.conditions.dtype
    samplers = {setting.sampler, *(entry["sampler"] for _, entry in baselines)}
    # `auto` would choose another dtype on another device. A backend chooses its own.
    if dtype in _DTYPES and samplers - {*snapshot.launch.own_backends, *SERVER_SAMPLERS}:
        model |= {"dtype": dtype}

    def at_length(entry: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in snapshot.launch.pinned(entry).items()
            if (name, value) != ("gen_length", length)
        }

    sections = {
        "name": f"{space.name}_chosen",
        "plugins": space.plugins,
        "model": model,
        "task": task,
        "samplers": {setting.label: at_length({"sampler": setting.sampler, **parameters})},
        "baselines": {label: at_length(entry) for label, entry in baselines},
        "objectives": space.objectives,
        "search": _examples_seen(snapshot) | {"seed": space.search.seed},
        "constraints": {
            name: bounds.model_dump(exclude_none=True)
            for name, bounds in space.constraints.items()
            if baselines or name not in COMPARISONS
        },
        "select": view.select.model_dump(exclude_none=True),
        "workers": space.workers.model_dump(),
    }
    filled = {key: value for key, value in sections.items() if value}
    return with_sources(filled, places_of(filled, snapshot.launch.stored, snapshot.folder))


def _examples_seen(snapshot: Snapshot) -> dict[str, int]:
    """Count what the choice saw, from which an evaluation finds the test examples to leave out."""
    searched, confirmed = snapshot.launch.space.search.examples, snapshot.most_confirmed()
    if snapshot.launch.chosen:  # A matrix confirms on the search examples that come next.
        return {"examples": searched + confirmed, "confirm": 0}
    return {"examples": searched, "confirm": confirmed}
