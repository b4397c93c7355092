"""The tables that a run reports, with intervals: its finalists, or every cell of its grid."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dashboards.view import enough_to_lead
from runners.common.errors import InputError
from search.space.domain import ORACLE
from search.stats.intervals import Interval, interval, paired_difference, paired_ratio
from search.stats.metrics import METRICS, Metric, Records, find_metric
from search.stats.pareto import as_gains, on_frontier
from search.store.reader import Reader

Row = dict[str, Any]
_OF_A_BOUND = ("forward_passes", "tokens_per_pass")  # its time and memory include its reference run


def results_table(reader: Reader, also: Sequence[Metric] = ()) -> pd.DataFrame:
    """All rows come from one split: the search's, until confirmation is complete."""
    launch = reader.launch
    space, trials = launch.space, reader.trials()
    objectives = [find_metric(name) for name in space["objectives"]]
    baselines = launch.description["baselines"]
    if launch.finalists is None:
        contenders = _leading_trials(trials, space)
    else:
        contenders = [trials[number] for number in launch.finalists]
    split, measured = _measure(reader, [*contenders, *baselines])
    has_baseline = baselines and _role(baselines[0]) == "baseline"
    reference = measured.get(baselines[0]["config"]) if has_baseline else None

    subjects = [subject for subject in [*contenders, *baselines] if subject["config"] in measured]
    rows = []
    for subject in subjects:
        records = measured[subject["config"]]
        row = {"split": split, **_measures(records, [*launch.metrics, *also], reference)}
        if split == "confirm" and len(searched := reader.records(subject["config"], "search")):
            row["search_examples"] = len(searched)
            row |= {f"search_{metric.name}": metric.value(searched) for metric in objectives}
        if _role(subject) == "bound":
            row = _without_costs(row, [*launch.metrics, *also])
        rows.append(row)

    table = pd.concat([settings_frame(subjects), pd.DataFrame(rows)], axis=1)
    table.insert(0, "role", [_role(subject) for subject in subjects])
    if not rows:
        return table.reindex(
            columns=[*table, "split", "examples", *space["objectives"], "feasible", "on_frontier"]
        )
    table["feasible"] = [_within(row, space["constraints"]) for row in rows]
    eligible = table[(table["role"] == "finalist") & table["feasible"]]
    gains = as_gains(eligible[space["objectives"]].to_numpy(float), objectives)
    table["on_frontier"] = table.index.isin(eligible.index[on_frontier(gains)])
    finalists = table[table["role"] == "finalist"]
    finalists = finalists.sort_values(
        space["objectives"], ascending=[not m.maximise for m in objectives]
    )
    return pd.concat([finalists, table[table["role"] != "finalist"]], ignore_index=True)


def ablation_table(reader: Reader, compared: str, keys: Sequence[str]) -> pd.DataFrame:
    """Every trial, and for each `row` (those that share `keys`) the first baseline of its length.

    Comparisons are against the first value of `compared`. All cells come from one split.
    """
    launch = reader.launch
    trials = [trial for trial in reader.trials() if not trial["error"]]
    baselines = [b for b in launch.description["baselines"] if _role(b) == "baseline"]
    split, measured = _measure(reader, [*trials, *baselines])
    if split == "confirm" and any(trial["config"] not in measured for trial in trials):
        split, measured = "search", _records(reader, [*trials, *baselines], "search", 1)
    trials = [trial for trial in trials if trial["config"] in measured]
    if not trials:
        raise InputError(f"Nothing has been measured yet in {launch.space['name']}.")

    def value(trial: Row, name: str) -> str:
        return repr(trial["label"] if name == "label" else trial["parameters"].get(name))

    rows: dict[tuple[str, ...], list[Row]] = {}
    for trial in trials:
        rows.setdefault(tuple(value(trial, key) for key in keys), []).append(trial)
    subjects, cells, first = [], [], value(trials[0], compared)
    for number, members in enumerate(rows.values()):
        control = next(
            (measured[t["config"]] for t in members if value(t, compared) == first), None
        )
        lengths = {value(trial, "gen_length") for trial in members}
        alike = [
            b for b in baselines if {value(b, "gen_length")} == lengths and b["config"] in measured
        ]
        for subject in [*members, *alike[:1]]:
            role = "trial" if "number" in subject else "baseline"
            found = _measures(measured[subject["config"]], launch.metrics, control)
            subjects.append(subject)
            cells.append({"row": number, "role": role, "split": split, **found})
    return pd.concat([settings_frame(subjects), pd.DataFrame(cells)], axis=1)


def settings_frame(subjects: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """`trial`, `label`, `sampler` and the parameters. A baseline has no trial number."""
    names = dict.fromkeys(name for subject in subjects for name in subject["parameters"])
    return pd.DataFrame(
        {
            "trial": pd.array([subject.get("number") for subject in subjects], dtype="Int64"),
            "label": [subject["label"] for subject in subjects],
            "sampler": [subject["sampler"] for subject in subjects],
            **{name: _column([s["parameters"].get(name) for s in subjects]) for name in names},
        }
    )


def _role(subject: Row) -> str:
    if "number" in subject:
        return "finalist"
    return "bound" if subject["sampler"] == ORACLE else "baseline"


def _without_costs(row: Row, metrics: Sequence[Metric]) -> Row:
    costs = ["speedup", *(m.name for m in metrics if not (m.is_share or m.name in _OF_A_BOUND))]
    columns = {form.format(n) for n in costs for form in ("{}", "{}_low", "{}_high", "search_{}")}
    return {name: np.nan if name in columns else value for name, value in row.items()}


def _column(values: list[Any]) -> Any:
    """Gaps must not turn a block size of 8 into 8.0."""
    kinds = {type(value) for value in values}
    if kinds == {int, type(None)}:
        return pd.array(values, dtype="Int64")
    return values


def _leading_trials(trials: Sequence[Row], space: Mapping[str, Any]) -> list[Row]:
    objectives = [find_metric(name) for name in space["objectives"]]
    working = [trial for trial in trials if not trial["error"]]
    least = enough_to_lead([trial["examples"] for trial in working], space["search"]["finalists"])
    solid = [
        t for t in working if t["examples"] >= least and _within(t["metrics"], space["constraints"])
    ]
    solid = list({trial["config"]: trial for trial in reversed(solid)}.values())
    values = np.array([[trial["metrics"][m.name] for m in objectives] for trial in solid])
    gains = as_gains(values.reshape(-1, len(objectives)), objectives)
    return [solid[i] for i in np.flatnonzero(on_frontier(gains))]


def _measure(reader: Reader, subjects: Iterable[Row]) -> tuple[str, dict[str, Records]]:
    launch = reader.launch
    confirm = launch.space["search"]["confirm"]
    if launch.description["evaluation"]:
        split, least = "test", 1
    elif confirm and launch.phase == "finished":
        split, least = "confirm", confirm  # fewer means that it failed there
    else:
        split, least = "search", 1
    return split, _records(reader, subjects, split, least)


def _records(reader: Reader, subjects: Iterable[Row], split: str, least: int) -> dict[str, Records]:
    found = {subject["config"]: reader.records(subject["config"], split) for subject in subjects}
    return {config: records for config, records in found.items() if len(records) >= least}


def _measures(records: Records, metrics: Sequence[Metric], reference: Records | None) -> Row:
    row: Row = {"examples": len(records)}
    for metric in metrics:
        row |= _with_bounds(metric.name, interval(metric, records))
    if reference is None:
        return row
    shared = min(len(records), len(reference))
    pair = records[:shared], reference[:shared]
    speedup = paired_ratio(METRICS["tokens_per_second"], *pair)
    difference = paired_difference(METRICS["accuracy"], *pair)
    if records is reference:  # against itself there is no doubt
        speedup, difference = Interval(1.0, 1.0, 1.0), Interval(0.0, 0.0, 0.0)
    row |= _with_bounds("speedup", speedup)
    return row | _with_bounds("accuracy_difference", difference) if "accuracy" in row else row


def _with_bounds(name: str, span: Interval) -> Row:
    return {name: span.value, f"{name}_low": span.low, f"{name}_high": span.high}


def _within(row: Row, constraints: Mapping[str, Mapping[str, float]]) -> bool:
    return all(
        bounds.get("min", -np.inf) <= row[name] <= bounds.get("max", np.inf)
        for name, bounds in constraints.items()
    )
