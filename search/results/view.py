"""Gathers what tables and figures show, from one snapshot of a run."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from dashboards.report.outputs import Outputs
from dashboards.tables.pivot import row_parameters
from dashboards.view import MeasuredOn, RunView
from runners.common.errors import InputError, suggest
from search.results.recommend import Recommendation, recommend
from search.results.run import snapshot_of
from search.results.tables import ablation_table, trials_table
from search.store.launch import Launch
from search.store.reader import POSITION, Snapshot


def view_of(run: Path) -> RunView:
    with snapshot_of(run) as snapshot:
        return build_view(snapshot)


def build_view(snapshot: Snapshot, recommendation: Recommendation | None = None) -> RunView:
    """Gather what tables and figures show, by default with the pick of the space's own rule."""
    launch, measured_settings = snapshot.launch, [*snapshot.trials, *snapshot.baselines]
    space, conditions = launch.space, launch.conditions
    recommendation = recommendation or recommend(snapshot)
    decodes, seconds = snapshot.totals()
    failed = {f"trial {trial.number}": trial.error for trial in snapshot.trials if trial.error}
    return RunView(
        launch=launch,
        conditions=measured_on(launch),
        unused={
            s.label if s.number is None else s.number: ignored
            for entries, own in (
                (space.samplers, snapshot.trials),
                (space.baselines, snapshot.baselines),
            )
            for s in own
            if (ignored := entries.get(s.label, {}).keys() - s.parameters.keys() - {"sampler"})
        },
        parameters=list(dict.fromkeys(name for s in measured_settings for name in s.parameters)),
        trials=trials_table(snapshot),
        results=recommendation.results,
        verdict=recommendation.verdict,
        command=recommendation.command,
        ranking=recommendation.ranking,
        has_mixed_timings=snapshot.has_mixed_timings(),
        timing=_describe_timing(snapshot),
        decodes=decodes,
        worker_seconds=seconds,
        failures=failed | launch.errors,
        provenance={
            "Launched": launch.started,
            "Model": space.model.path,
            "Model revision": launch.weights,
            "Host CPU": ", ".join(launch.host_cpus) or "not recorded",
            "Threads per worker": conditions.threads,
            **{name: ", then ".join(own) for name, own in snapshot.library_versions.items()},
        },
    )


def measured_on(launch: Launch) -> MeasuredOn:
    conditions = launch.conditions
    return MeasuredOn(
        launch.space.model.path,
        launch.protocol,
        conditions.device,
        conditions.dtype,
        conditions.batch_size,
        conditions.compiled,
        launch.has_short_batches,
        launch.space.task.option("data"),
    )


def _describe_timing(snapshot: Snapshot) -> str:
    """Say whether the search's time was measured or modelled, and with what error."""
    launch, timing = snapshot.launch, snapshot.launch.timing
    if launch.is_evaluation:
        return "measured"
    if not (timing.modelled and timing.latency_model):
        return f"measured ({timing.reason})"
    error = timing.latency_model.median_error
    text = f"modelled in the search; median error {error:.1%} in calibration"
    finalists = [snapshot.trials[number].config for number in launch.finalists or ()]
    if errors := [abs(error) for error in snapshot.modelling_errors(finalists)]:
        text += (
            f", and {median(errors):.1%} on the finalists as measured (at most {max(errors):.1%})"
        )
    return text


def search_history(snapshot: Snapshot) -> pd.DataFrame:
    """Return a row for each example that a trial's configuration got, in the order of decoding."""
    found = snapshot.records("search")
    configs = [config for config, span in found.spans.items() for _ in range(span.start, span.stop)]
    history = pd.DataFrame({"config": configs, "decodes": found.records.shape[1]})
    for metric in snapshot.launch.objectives:
        parts = [found.records]
        if metric.is_pooled(found.records):
            parts = [found.of(config) for config in found.spans] or parts
        top, bottom = np.concatenate([metric.terms(part) for part in parts], 1)
        history[f"{metric.name}_top"], history[f"{metric.name}_bottom"] = (
            metric.or_worst(top),
            bottom,
        )
    history = history.take(found.records["id"].max(1).argsort())
    return history[history["config"].isin({t.config for t in snapshot.trials if not t.error})]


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
