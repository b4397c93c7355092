"""Gathers what tables and figures show, from one snapshot of a run."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from dashboards.measured_on import MeasuredOn
from dashboards.report.outputs import Outputs
from dashboards.tables.pivot import row_parameters
from dashboards.view import RunResults, RunStatus, RunView
from runners.common.errors import InputError, suggest
from runners.common.records import SERVER_SAMPLERS, UNKNOWN_DTYPE
from search.results.recommend import Recommendation, recommend
from search.results.run import snapshot_of
from search.results.tables import ablation_table, trials_table
from search.stats.constraints import meets_constraints
from search.store.launch import Launch, MeasuredSetting
from search.store.reader import POSITION, Snapshot
from search.terms import Phase

_MOMENTS = 100


def view_of(run: Path) -> RunView:
    with snapshot_of(run) as snapshot:
        return build_view(snapshot)


def status_of(run: Path) -> RunStatus:
    with snapshot_of(run) as snapshot:
        return build_status(snapshot)


def results_of(run: Path) -> RunResults:
    with snapshot_of(run) as snapshot:
        return build_results(snapshot)


def build_status(snapshot: Snapshot) -> RunStatus:
    decodes, seconds = snapshot.totals()
    failed = {f"trial {number}": error for number, error in snapshot.trial_errors.items()}
    return RunStatus(
        launch=snapshot.launch,
        conditions=measured_on(snapshot.launch),
        states=snapshot.trial_states,
        timing=_describe_timing(snapshot),
        decodes=decodes,
        worker_seconds=seconds,
        failures=failed | snapshot.launch.errors,
    )


def build_results(snapshot: Snapshot, recommendation: Recommendation | None = None) -> RunResults:
    """Gather the finalists' results, by default with the pick of the space's own rule."""
    recommendation = recommendation or recommend(snapshot)
    shown = map(snapshot.setting, recommendation.results.to_dict("records"))
    return RunResults(
        **vars(build_status(snapshot)),
        unused=_unused_parameters(snapshot, shown),
        results=recommendation.results,
        answer=recommendation.answer,
        command=recommendation.command,
        ranking=recommendation.ranking,
        has_mixed_timings=snapshot.has_mixed_timings(),
        select=recommendation.select or snapshot.launch.space.select,
    )


def build_view(snapshot: Snapshot, recommendation: Recommendation | None = None) -> RunView:
    """Gather all that tables and figures show."""
    launch, measured_settings = snapshot.launch, [*snapshot.trials, *snapshot.baselines]
    space, conditions, trials = launch.space, launch.conditions, trials_table(snapshot)
    results = build_results(snapshot, recommendation)
    return RunView(
        **vars(replace(results, unused=_unused_parameters(snapshot, measured_settings))),
        parameters=list(dict.fromkeys(name for s in measured_settings for name in s.parameters)),
        trials=trials if "feasible" in trials else trials.assign(feasible=True),
        provenance={
            "Launched": launch.started,
            "Model": space.model.path,
            "Model revision": launch.weights,
            "Host CPU": ", ".join(launch.host_cpus) or "not recorded",
            "Threads per worker": conditions.threads,
            **{name: ", then ".join(own) for name, own in snapshot.library_versions.items()},
        },
    )


def _unused_parameters(
    snapshot: Snapshot, measured_settings: Iterable[MeasuredSetting]
) -> dict[int | str, Collection[str]]:
    space, unused = snapshot.launch.space, dict[int | str, Collection[str]]()
    for setting in measured_settings:
        entries = space.baselines if setting.number is None else space.samplers
        if names := entries.get(setting.label, {}).keys() - setting.parameters.keys() - {"sampler"}:
            unused[setting.label if setting.number is None else setting.number] = names
    return unused


def measured_on(launch: Launch) -> MeasuredOn:
    conditions = launch.conditions
    return MeasuredOn(
        launch.space.model.path,
        launch.protocol,
        _devices(launch),
        _known_dtype(launch),
        conditions.batch_size,
        conditions.compiled,
        launch.has_short_batches,
        launch.space.task.option("data"),
    )


def _samplers(launch: Launch) -> set[str]:
    entries = [*launch.space.samplers.values(), *launch.space.baselines.values()]
    return {entry["sampler"] for entry in entries}


def _devices(launch: Launch) -> str:
    """Return the workers' device, which an `endpoint` beside other entries did not run on."""
    device = launch.conditions.device
    return f"{device} and a running server" if _samplers(launch) > {"endpoint"} else device


def _known_dtype(launch: Launch) -> str:
    """Return our engine's dtype, if it ran. A server or a user's `generate()` chooses its own."""
    if (dtype := launch.conditions.dtype) == UNKNOWN_DTYPE:
        return ""
    backends = {*SERVER_SAMPLERS, *launch.own_backends} & _samplers(launch)
    return f"{dtype} except on {' and '.join(sorted(backends))}" if backends else dtype


def _describe_timing(snapshot: Snapshot) -> str:
    """Say whether the search's time was measured or modelled, and with what error."""
    launch, timing = snapshot.launch, snapshot.launch.timing
    if launch.is_evaluation:
        return "measured"
    if not (timing.modelled and timing.latency_model):
        return f"measured ({timing.reason})"
    error = timing.latency_model.median_error
    text = f"modelled in the search; median error {error:.1%} in calibration"
    finalists = [snapshot.trial(number).config for number in launch.finalists or ()]
    errors = [abs(error) for error in snapshot.modelling_errors(finalists)]
    # The first few timings of a confirmation say little.
    if errors and (launch.confirmed or launch.phase is Phase.FINISHED):
        text += (
            f", and {median(errors):.1%} on the finalists as measured (at most {max(errors):.1%})"
        )
    return text


def search_history(snapshot: Snapshot) -> pd.DataFrame:
    """Return the trials' results as they stood at evenly spaced moments of the search.

    A moment, named by the `decodes` spent until then, has a row for each `config` that has gained
    `examples` since the one before. The row has its objectives, and whether it is `feasible`.
    """
    launch, found = snapshot.launch, snapshot.records("search")
    reference = found.of(snapshot.reference.config) if snapshot.reference else None
    working = {trial.config for trial in snapshot.trials if not trial.error}
    configs = np.array(list(found.spans), dtype=object)
    starts = np.array([span.start for span in found.spans.values()], dtype=int)
    owners = np.repeat(np.arange(len(configs)), np.diff([*starts, len(found.records)]))
    owners = owners[found.records["id"].max(1).argsort()]
    owners = owners[np.array([config in working for config in configs], dtype=bool)[owners]]
    counts, moments = np.zeros(len(configs), dtype=int), []
    for part in filter(len, np.array_split(owners, _MOMENTS)):
        np.add.at(counts, part, 1)
        changed = np.unique(part)
        examples = counts[changed]
        firsts = examples.cumsum() - examples
        records = found.records[
            np.repeat(starts[changed] - firsts, examples) + np.arange(examples.sum())
        ]
        moment = {"decodes": counts.sum() * records.shape[1], "config": configs[changed]}
        moment |= {"examples": examples, "feasible": True}
        for metric in launch.objectives:
            moment[metric.name] = metric.or_worst(metric.values(records, firsts.tolist()))
        if constraints := launch.constraints:
            moment["feasible"] = [
                meets_constraints(constraints, own, reference)
                for own in np.split(records, firsts[1:])
            ]
        moments.append(pd.DataFrame(moment))
    return pd.concat(moments, ignore_index=True) if moments else pd.DataFrame()


def compared_outputs(snapshot: Snapshot, view: RunView) -> Outputs | None:
    """Return what every finalist and baseline wrote on the examples behind its result."""
    if view.results.empty:
        return None
    rows, keys = view.results.to_dict("records"), [POSITION, "sample"]
    configs = [snapshot.setting(row).config for row in rows]
    decodes = snapshot.decodes(configs)
    decodes = decodes[decodes["split"].eq(rows[0]["split"])]
    decodes = decodes[decodes[POSITION] < view.results["examples"].max()]
    decodes.index = pd.Index(decodes.groupby(keys).ngroup())
    scores = sorted(snapshot.launch.score_metrics.values(), key=lambda score: score != view.score)
    decodes = decodes.assign(**{score.name: decodes[score.field] for score in scores})
    examples = decodes.loc[~decodes.index.duplicated(), ["split", *keys]].sort_index()
    written = [
        decodes[decodes["config"].eq(config) & decodes[POSITION].lt(row["examples"])]
        for config, row in zip(configs, rows, strict=True)
    ]
    return Outputs(examples.merge(snapshot.examples(), on=["split", POSITION]), written, scores)


def ablations(
    runs: Sequence[Path], compared: str | None
) -> tuple[list[tuple[RunView, pd.DataFrame]], str]:
    """Return each run with its cells, and the parameter compared: by default the last one searched.

    Every run's differences are against the first run's first value.
    """
    tables, first = [], None
    for run in runs:
        with snapshot_of(run) as snapshot:
            view = build_view(snapshot)
            valid = ["label", *sorted(view.searched_parameters, key="gen_length".__ne__)]
            compared = compared or valid[-1]
            if compared not in valid:
                raise InputError(
                    f"{view.name} did not vary '{compared}'. {suggest(compared, valid)}"
                )
            cells, first = ablation_table(snapshot, compared, row_parameters(view, compared), first)
            tables.append((view, cells))
    assert compared is not None
    return tables, compared
