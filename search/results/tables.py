"""A run's tables: its trials, its decodes and, with intervals, its finalists or its grid."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dashboards.labels import counted
from dashboards.tables.pivot import ROW
from dashboards.view import AUP, enough_to_lead
from runners.common.errors import InputError
from search.results.examples import with_examples
from search.results.measures import Row, measured_row, measures, without_timings
from search.stats.constraints import meets_constraints
from search.stats.curves import accuracy_under_parallelism
from search.stats.metrics import Metric, Records, decoded_alike, underlying_metric
from search.stats.pareto import as_gains, on_frontier
from search.store.launch import Launch, MeasuredSetting
from search.store.reader import Snapshot
from search.terms import CUT_OFF, Phase, Role

_UNFINISHED = "extra.unfinished"
"""Is 1 where a sampler ran out of room short of `gen_length`, as Fast-dLLM v2 can."""


def trials_table(snapshot: Snapshot) -> pd.DataFrame:
    """Return every trial, with its metrics on the examples that it has."""
    launch, trials = snapshot.launch, snapshot.trials
    found = snapshot.records("test" if launch.is_evaluation else "search")
    starts = [span.start for span in found.spans.values()]
    scores = pd.DataFrame(
        {"examples": np.diff([*starts, len(found.records)])}
        | {
            name: m.values(found.records, starts) if starts else []
            for name, m in launch.metrics.items()
        },
        index=list(found.spans),
        dtype=float,
    ).reindex([trial.config for trial in trials])
    scores["examples"] = scores["examples"].fillna(0).astype(int)
    table = pd.concat([settings_frame(trials), scores.reset_index(drop=True)], axis=1)
    table.insert(1, "state", [str(trial.state) for trial in trials])
    first: dict[str, int] = {}
    twins = [first.setdefault(trial.config, number) for number, trial in enumerate(trials)]
    table["same_as"] = pd.array([None if t == n else t for n, t in enumerate(twins)], dtype="Int64")
    table["error"] = [trial.error for trial in trials]
    if constraints := launch.constraints:
        reference = found.of(snapshot.reference.config) if snapshot.reference else None
        table["feasible"] = [
            not len(own) or meets_constraints(constraints, own, reference)
            for own in (found.of(trial.config) for trial in trials)
        ]
    return _with_timing(table, launch, "search")


def decodes_table(snapshot: Snapshot, for_file: bool = True) -> pd.DataFrame:
    measured_settings, decodes = [*snapshot.trials, *snapshot.baselines], snapshot.decodes()
    decodes = with_examples(decodes, snapshot, for_file)
    if not snapshot.launch.scored:
        decodes["correct"] = None
    settings = settings_frame(measured_settings).assign(
        config=[setting.config for setting in measured_settings]
    )
    settings = settings.astype({"config": decodes["config"].dtype})
    return settings.merge(decodes, on="config").drop(columns="config")


def results_table(snapshot: Snapshot, also: Sequence[Metric] = ()) -> pd.DataFrame:
    """Return the finalists and baselines, on the search examples until all have unseen ones."""
    launch, baselines = snapshot.launch, snapshot.baselines
    space, objectives, metrics = launch.space, launch.objectives, [*launch.metrics.values(), *also]
    numbers = _leading_trials(snapshot) if launch.finalists is None else launch.finalists
    contenders = [replace(snapshot.trial(number), role=Role.FINALIST) for number in numbers]
    split, measured = reported_records(snapshot, [*contenders, *baselines])
    reference = measured.get(snapshot.reference.config) if snapshot.reference else None

    measured_settings = [
        setting for setting in [*contenders, *baselines] if setting.config in measured
    ]
    rows, seen = [], launch.seen_in_test
    for setting in measured_settings:
        records = measured[setting.config]
        row: Row = {"split": split}
        row |= measured_row(setting.role, records, metrics, reference, launch.speed, seen)
        if not (launch.fills_length or np.isnan(records["tokens"]).any()):
            is_cut_off = records["tokens"] >= setting.parameters["gen_length"]
            if _UNFINISHED in (records.dtype.names or ()):
                is_cut_off |= records[_UNFINISHED] == 1
            row[CUT_OFF] = is_cut_off.mean()
        searched = snapshot.records_of(setting.config, "search")
        if split == "confirm" and len(searched):
            row["search_examples"] = len(searched)
            row |= {f"search_{metric.name}": metric.value(searched) for metric in objectives}
        rows.append(without_timings(row, metrics) if setting.role is Role.BOUND else row)

    numbers_table = pd.DataFrame(rows)
    table = _with_timing(
        pd.concat([settings_frame(measured_settings), numbers_table], axis=1), launch, split
    )
    table.insert(0, "role", [str(setting.role) for setting in measured_settings])
    if not rows:
        return table.reindex(
            columns=[*table, "split", "examples", *space.objectives, "feasible", "on_frontier"]
        )
    table["feasible"] = [
        _is_feasible(launch, setting.role, measured[setting.config], reference)
        for setting in measured_settings
    ]
    is_finalist = table["role"] == Role.FINALIST
    ranked = table[is_finalist].sort_values(
        space.objectives, ascending=[not m.maximise for m in objectives]
    )
    by_trial = {setting.number: measured[setting.config] for setting in measured_settings}
    groups = [_with_twins(own, by_trial) for own in _rivals(ranked, launch)]
    unbeaten = [
        number
        for own in groups
        for number in _unbeaten(own[own["feasible"] & own["same_as"].isna()], objectives)
    ]
    table = pd.concat([*groups, table[~is_finalist]], ignore_index=True)
    table = table.assign(on_frontier=table["trial"].isin(unbeaten).astype(bool))
    return _with_aup(table, launch)


def _with_twins(finalists: pd.DataFrame, records: Mapping[Any, Records]) -> pd.DataFrame:
    """Name, in `same_as`, the finalist that each decoded alike with. The best-measured stands."""
    numbers = finalists.sort_values("examples", ascending=False, kind="stable")["trial"].tolist()
    twins = {
        number: next((o for o in numbers[:n] if decoded_alike(records[number], records[o])), None)
        for n, number in enumerate(numbers)
    }
    return finalists.assign(same_as=pd.array([twins[n] for n in finalists["trial"]], dtype="Int64"))


def _with_aup(table: pd.DataFrame, launch: Launch) -> pd.DataFrame:
    """Where each entry has a curve of a score in percent, give its rows that curve's AUP."""
    score = launch.score
    if not (launch.space.has_own_frontiers and score and score.is_share and score.maximise):
        return table
    is_finalist = table["role"].eq(Role.FINALIST)
    curves = table[is_finalist & table["feasible"] & table["tokens_per_pass"].gt(0)]
    best = curves[score.name].max()
    areas = {
        label: accuracy_under_parallelism(
            own["tokens_per_pass"].to_numpy(float), own[score.name].to_numpy(float), best
        )
        for label, own in curves.groupby("label")
    }
    column = table["label"].map(areas).where(is_finalist).astype(float)
    return table.assign(**{AUP: column})


def why_no_results(snapshot: Snapshot) -> str:
    """Explain why the results table has no row."""
    launch, trials = snapshot.launch, trials_table(snapshot)
    measured = trials[trials["error"].isna() & trials["examples"].gt(0)]
    if len(trials) and trials["error"].notna().all():
        return "Every trial failed. `search status` says why."
    if measured.empty:
        return "Nothing has been measured yet."
    if launch.finalists:
        return "No finalist could be confirmed. `search status` says why."
    if not launch.space.constraints:
        return "The search ended with no finalist."
    spans = [
        f"{metric.noun} ran from {metric.format(values.min())} to {metric.format(values.max())}"
        for name in (
            underlying_metric(n, launch.space.objectives) for n in launch.space.constraints
        )
        for metric, values in [(launch.metrics[name], measured[name])]
    ]
    return (
        f"Of the {counted([len(measured)], 'setting')} measured, none was "
        f"found to be within the constraints. In the search, {' and '.join(spans)}."
    )


def ablation_table(
    snapshot: Snapshot, compared: str, keys: Sequence[str], first: str | None = None
) -> tuple[pd.DataFrame, str]:
    """Tabulate every trial, and for each row of the ablation the first baseline of its length.

    Comparisons are against the value `first` of `compared`, by default the first trial's, which is
    also returned. A row without that value has none. All cells come from one split.
    """
    launch = snapshot.launch
    trials = [trial for trial in snapshot.trials if not trial.error]
    baselines = [setting for setting in snapshot.baselines if setting.role is Role.BASELINE]
    split, measured = reported_records(snapshot, [*trials, *baselines])
    if split == "confirm" and any(trial.config not in measured for trial in trials):
        split, measured = "search", _records(snapshot, [*trials, *baselines], "search", 1)
    if split == "confirm":
        measured = on_shared_examples(measured)
    trials = [trial for trial in trials if trial.config in measured]
    if not trials:
        raise InputError(f"{launch.space.name}: {why_no_results(snapshot)}")

    def value(setting: MeasuredSetting, name: str) -> str:
        return repr(setting.label if name == "label" else setting.parameters.get(name))

    first = first or value(trials[0], compared)
    rows: dict[tuple[str, ...], list[MeasuredSetting]] = {}
    for trial in trials:
        rows.setdefault(tuple(value(trial, key) for key in keys), []).append(trial)
    measured_settings, cells = [], []
    reference = measured.get(snapshot.reference.config) if snapshot.reference else None
    for number, members in enumerate(rows.values()):
        control = next((measured[t.config] for t in members if value(t, compared) == first), None)
        lengths = {value(trial, "gen_length") for trial in members}
        alike = [
            b for b in baselines if {value(b, "gen_length")} == lengths and b.config in measured
        ]
        for setting in [*members, *alike[:1]]:
            found = measures(
                measured[setting.config],
                launch.metrics.values(),
                control,
                launch.speed,
            )
            measured_settings.append(setting)
            found["feasible"] = _is_feasible(
                launch, setting.role, measured[setting.config], reference
            )
            cells.append({ROW: number, "role": str(setting.role), "split": split, **found})
    return pd.concat([settings_frame(measured_settings), pd.DataFrame(cells)], axis=1), first


def settings_frame(measured_settings: Sequence[MeasuredSetting]) -> pd.DataFrame:
    """`trial`, `label`, `sampler` and the parameters. A baseline has no trial number."""
    names = dict.fromkeys(name for setting in measured_settings for name in setting.parameters)
    return pd.DataFrame(
        {
            "trial": pd.array([setting.number for setting in measured_settings], dtype="Int64"),
            "label": [setting.label for setting in measured_settings],
            "sampler": [setting.sampler for setting in measured_settings],
            **{
                name: _column([s.parameters.get(name) for s in measured_settings]) for name in names
            },
        }
    )


def _with_timing(table: pd.DataFrame, launch: Launch, split: str) -> pd.DataFrame:
    """In a run that has modelled speeds, say in a column whether these are."""
    if launch.timing.modelled:
        kind = "modelled" if split == "search" else "measured"
        table["timing"] = kind
    return table


def _column(values: list[Any]) -> Any:
    """Return a parameter's column, in which gaps do not turn a block size of 8 into 8.0."""
    kinds = {type(value) for value in values}
    if kinds == {int, type(None)}:
        return pd.array(values, dtype="Int64")
    return values


def _leading_trials(snapshot: Snapshot) -> list[int]:
    """Return the frontier of an unfinished search, among the trials that have enough examples."""
    space, trials = snapshot.launch.space, trials_table(snapshot)
    leaders = []
    for rows in _rivals(trials[trials["error"].isna()], snapshot.launch):
        least = enough_to_lead(rows["examples"].tolist(), space.search.finalists)
        solid = rows[rows["examples"].ge(least) & ~rows["same_as"].isin(rows["trial"])]
        if "feasible" in solid:
            solid = solid[solid["feasible"].astype(bool)]
        leaders += _unbeaten(solid, snapshot.launch.objectives)
    return leaders


def _rivals(trials: pd.DataFrame, launch: Launch) -> list[pd.DataFrame]:
    """Return the trials that compete for each frontier: all of them, or each entry's."""
    if not launch.space.has_own_frontiers:
        return [trials]
    return [trials[trials["label"] == label] for label in launch.space.samplers] or [trials]


def _unbeaten(trials: pd.DataFrame, objectives: Sequence[Metric]) -> list[int]:
    values = [metric.or_worst(trials[metric.name].to_numpy(float)) for metric in objectives]
    gains = as_gains(np.stack(values, 1), objectives)
    return [int(number) for number in trials["trial"][on_frontier(gains)]]


def reported_records(
    snapshot: Snapshot, measured_settings: Iterable[MeasuredSetting]
) -> tuple[str, dict[str, Records]]:
    """Return the split that results come from, and the records there by configuration."""
    launch = snapshot.launch
    confirm = launch.space.search.confirm
    if (counts := launch.confirmed) is not None:
        configs = [setting.config for setting in measured_settings if setting.config in counts]
        return "confirm", {c: snapshot.records_of(c, "confirm")[: counts[c]] for c in configs}
    if launch.is_evaluation:
        split, least = "test", 1
    elif confirm != "auto" and confirm and launch.phase is Phase.FINISHED:
        split, least = "confirm", confirm  # fewer means that it failed there
    else:
        split, least = "search", 1
    return split, _records(snapshot, measured_settings, split, least)


def on_shared_examples(records: Mapping[str, Records]) -> dict[str, Records]:
    """Cut each setting's records to the examples that all have, for a table that ranks them."""
    shared = min(map(len, records.values()), default=0)
    return {config: own[:shared] for config, own in records.items()}


def _records(
    snapshot: Snapshot, measured_settings: Iterable[MeasuredSetting], split: str, least: int
) -> dict[str, Records]:
    found = {
        setting.config: snapshot.records_of(setting.config, split) for setting in measured_settings
    }
    return {config: records for config, records in found.items() if len(records) >= least}


def _is_feasible(launch: Launch, role: Role, records: Records, reference: Records | None) -> bool:
    constraints = launch.constraints
    if role is Role.BOUND and any(constraint.metric.timed for constraint in constraints):
        return False  # An oracle has no time of its own.
    return meets_constraints(constraints, records, reference)
