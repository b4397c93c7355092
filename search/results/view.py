"""Gathers what tables and figures show, from one snapshot of a run."""

from collections.abc import Sequence
from statistics import median

import pandas as pd

from dashboards.report.outputs import Outputs
from dashboards.tables.pivot import row_parameters
from dashboards.view import MeasuredOn, RunView
from runners.common.errors import InputError, suggest
from search.results.recommend import recommend
from search.results.run import Run, snapshot_of
from search.results.tables import ablation_table, trials_table
from search.space.sections import SelectSection
from search.store.reader import POSITION, Snapshot


def view_of(run: Run) -> RunView:
    with snapshot_of(run) as snapshot:
        return build_view(snapshot)


def build_view(snapshot: Snapshot, rule: SelectSection | None = None) -> RunView:
    """Everything that tables and figures show. `rule` replaces the space's `select`."""
    launch, subjects = snapshot.launch, [*snapshot.trials, *snapshot.baselines]
    space, setup = launch.space, launch.setup
    recommendation = recommend(snapshot, rule)
    decodes, seconds = snapshot.totals()
    failed = {f"trial {trial.number}": trial.error for trial in snapshot.trials if trial.error}
    return RunView(
        name=space["name"],
        phase=launch.phase,
        conditions=MeasuredOn(
            space["model"]["path"],
            **{key: setup[key] for key in ("task", "device", "dtype", "batch_size", "compiled")},
            short_batches=snapshot.has_short_batches(),
            data=space["task"].get("data"),
        ),
        weights=setup["model"]["weights"],
        objectives=space["objectives"],
        metrics=launch.metrics,
        searched=launch.description["searched"],
        unused={
            s.label if s.number is None else s.number: ignored
            for section, own in (("samplers", snapshot.trials), ("baselines", snapshot.baselines))
            for s in own
            if (
                ignored := space[section].get(s.label, {}).keys()
                - s.parameters.keys()
                - {"sampler"}
            )
        },
        parameters=list(dict.fromkeys(name for s in subjects for name in s.parameters)),
        trials=trials_table(snapshot),
        results=recommendation.results,
        verdict=recommendation.verdict,
        command=recommendation.command,
        ranking=recommendation.ranking,
        searchable_in_test=launch.description["searchable_in_test"],
        has_mixed_timings=snapshot.has_mixed_timings(),
        is_modelled=launch.timing.modelled,
        timing=_describe_timing(snapshot),
        decodes=decodes,
        worker_seconds=seconds,
        failures=failed | launch.errors,
        space=space,
        provenance={
            "Launched": launch.started,
            "Model": space["model"]["path"],
            "Model revision": setup["model"]["weights"],
            "Host CPU": ", ".join(launch.description.get("host_cpus", ())) or "not recorded",
            "Threads per worker": setup["threads"],
            **{name: ", then ".join(own) for name, own in snapshot.library_versions().items()},
        },
    )


def _describe_timing(snapshot: Snapshot) -> str:
    """What the search took as seconds and, if they were modelled, how well."""
    launch, timing = snapshot.launch, snapshot.launch.timing
    if launch.is_evaluation:
        return "measured"
    if not (timing.modelled and timing.prices):
        return f"measured ({timing.reason})"
    text = f"modelled in the search; median error {timing.prices.median_error:.1%} in calibration"
    finalists = [snapshot.trials[number].config for number in launch.finalists or ()]
    if errors := [abs(error) for error in snapshot.price_errors(finalists)]:
        text += (
            f", and {median(errors):.1%} on the finalists as measured (at most {max(errors):.1%})"
        )
    return text


def search_history(snapshot: Snapshot) -> pd.DataFrame:
    """A row for each example that a trial's configuration got, in the order of decoding."""
    found = snapshot.records("search")
    configs = [config for config, span in found.spans.items() for _ in range(span.start, span.stop)]
    history = pd.DataFrame({"config": configs, "decodes": found.records.shape[1]})
    for metric in snapshot.launch.objectives:
        history[f"{metric.name}_top"], history[f"{metric.name}_bottom"] = metric.terms(
            found.records
        )
    history = history.take(found.records["id"].max(1).argsort())
    return history[history["config"].isin({t.config for t in snapshot.trials if not t.error})]


def compared_outputs(snapshot: Snapshot, view: RunView) -> Outputs | None:
    """What every finalist and baseline wrote, on the examples behind its row of the results."""
    if view.results.empty:
        return None
    rows, keys = view.results.to_dict("records"), [POSITION, "sample"]
    configs = [snapshot.subject(row).config for row in rows]
    decodes = snapshot.decodes(configs)
    decodes = decodes[decodes["split"].eq(rows[0]["split"])]
    decodes = decodes[decodes[POSITION] < view.results["examples"].max()]
    decodes.index = pd.Index(decodes.groupby(keys).ngroup())
    scores = sorted(snapshot.launch.scores.values(), key=lambda score: score != view.score)
    decodes = decodes.assign(**{score.name: decodes[score.field] for score in scores})
    examples = decodes.loc[~decodes.index.duplicated(), ["split", *keys]].sort_index()
    written = [
        decodes[decodes["config"].eq(config) & decodes[POSITION].lt(row["examples"])]
        for config, row in zip(configs, rows, strict=True)
    ]
    return Outputs(examples.merge(snapshot.examples(), on=["split", POSITION]), written, scores)


def ablations(
    runs: Sequence[Run], compared: str | None
) -> tuple[list[tuple[RunView, pd.DataFrame]], str]:
    """Each run with its cells, and the parameter compared: by default the last one searched.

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
