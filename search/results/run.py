"""A run folder, as those who read it see it. It may be read while a sweep is writing."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from dashboards.labels import row_name
from dashboards.view import MeasuredOn, RunView
from runners.common.errors import InputError
from search.results.recommend import as_space_file, recommend
from search.results.tables import results_table, settings_frame
from search.space.sections import SelectSection
from search.stats.metrics import FIELDS, find_metric
from search.store.reader import Launch, Reader
from search.store.sqlite import FILE_NAME, is_being_written, reading

_ENDINGS = ("finished", "interrupted", "failed", "copied unfinished")


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    def pareto(self) -> pd.DataFrame:
        """The frontier, with 95% intervals. `split` says whether it has been confirmed."""
        results = self.results()
        return results[results["on_frontier"].astype(bool)].reset_index(drop=True)

    def results(self) -> pd.DataFrame:
        """As `pareto`, with the baselines and the finalists that fell off the frontier."""
        with open_reader(self) as reader:
            return _recommended(reader, None)[0]

    def trials(self) -> pd.DataFrame:
        """A row for each trial, with its scores on the search examples."""
        with open_reader(self) as reader:
            return _trials_table(reader)

    def decodes(self) -> pd.DataFrame:
        """A row for each decode of each trial and baseline."""
        with open_reader(self) as reader:
            subjects = reader.subjects()
            settings = settings_frame(subjects).assign(config=[s["config"] for s in subjects])
            decodes = reader.decodes()
            if not reader.launch.scored:
                decodes["correct"] = None
        settings = settings.astype({"config": decodes["config"].dtype})
        return settings.merge(decodes, on="config").drop(columns="config")


def load_run(folder: str | Path) -> Run:
    """Open a run by its folder, or by the study.db in it."""
    path = Path(folder).expanduser().resolve()
    run = Run(path.parent if path.name == FILE_NAME else path)
    with open_reader(run):
        return run


@contextmanager
def open_reader(run: Run) -> Iterator[Reader]:
    with reading(run.folder) as connection:
        yield Reader(connection, run.folder)


def view_of(run: Run, rule: SelectSection | None = None) -> RunView:
    """Everything that tables and figures show. `rule` replaces the space's `select`."""
    with open_reader(run) as reader:
        launch, trials = reader.launch, _trials_table(reader)
        results, verdict = _recommended(reader, rule)
        decodes, seconds = reader.totals()
        subjects = reader.subjects()
    space, conditions = launch.space, {"compiled": False, **launch.conditions}  # older runs lack it
    return RunView(
        name=space["name"],
        phase=_phase(run, launch),
        conditions=MeasuredOn(
            space["model"]["path"],
            *(conditions[key] for key in ("task", "device", "dtype", "batch_size", "compiled")),
        ),
        weights=conditions["model"]["weights"],
        objectives=space["objectives"],
        metrics=[metric.name for metric in launch.metrics],
        maximised=[m.name for m in launch.metrics if m.maximise],
        searched=launch.description["searched"],
        parameters=list(dict.fromkeys(name for s in subjects for name in s["parameters"])),
        trials=trials,
        results=results,
        verdict=verdict,
        searchable_in_test=launch.description["searchable_in_test"],
        decodes=decodes,
        worker_seconds=seconds,
        failures=_failures(launch, trials),
        space=space,
        provenance={
            "Launched": launch.started,
            "Model": space["model"]["path"],
            "Model revision": conditions["model"]["weights"],
            "Host CPU": ", ".join(launch.description.get("host_cpus", ())) or "not recorded",
            "Threads per worker": conditions["threads"],
            **launch.description["versions"],
        },
    )


def search_history(run: Run) -> pd.DataFrame:
    """A row for each example that a trial's configuration got, in the order of decoding."""
    with open_reader(run) as reader:
        space, samples = reader.launch.space, reader.launch.space["task"]["samples"]
        configs = {trial["config"] for trial in reader.trials() if not trial["error"]}
        decodes = reader.search_decodes()
    decodes = decodes[decodes["config"].isin(configs)]
    if samples > 1:
        decodes = decodes[
            decodes.groupby(["config", "position"])["id"].transform("size") == samples
        ]
    records = decodes[list(FIELDS)].to_numpy(float).reshape(-1, samples, len(FIELDS))
    history = pd.DataFrame({"config": decodes["config"].to_numpy()[::samples], "decodes": samples})
    for name in space["objectives"]:
        history[f"{name}_top"], history[f"{name}_bottom"] = find_metric(name).terms(records)
    return history.take(decodes["id"].to_numpy().reshape(-1, samples).max(1).argsort())


def compared_outputs(run: Run, view: RunView) -> dict[str, pd.DataFrame]:
    """What the first baseline, the recommended setting and the best searched one wrote."""
    baselines = view.results[view.results["role"] == "baseline"].to_dict("records")
    finalists = view.ranked_finalists.to_dict("records")
    outputs = {}
    with open_reader(run) as reader:
        examples = reader.examples()
        for row in filter(None, [*baselines[:1], view.recommended, *finalists[:1]]):
            decodes = reader.decodes([reader.subject(row)["config"]])
            decodes = decodes[decodes["split"].eq(row["split"]) & decodes["sample"].eq(0)]
            table = decodes.merge(examples, on=["split", "example"]).drop_duplicates("example")
            name = row_name(row).removeprefix("the ")
            outputs[name[0].upper() + name[1:]] = table.set_index("example")
    return outputs


def space_file(run: Run, view: RunView) -> str | None:
    """The recommended setting, as a space that `search eval` runs."""
    if view.recommended is None:
        return None
    with open_reader(run) as reader:
        return as_space_file(view, reader.subject(view.recommended))


def _recommended(reader: Reader, rule: SelectSection | None) -> tuple[pd.DataFrame, str]:
    space = reader.launch.space
    rule = rule or SelectSection(**space["select"])
    weighed = [find_metric(name, space["task"]["samples"]) for name in rule.weights or ()]
    needs_answers = rule.max_drop is not None or rule.min_accuracy is not None
    if not reader.launch.scored and (needs_answers or any(m.is_share for m in weighed)):
        raise InputError("This run's prompts have no answers, so no rule can use accuracy.")
    results = results_table(reader, weighed)
    choice = recommend(results, rule, space)
    return results.assign(recommended=results.index == choice.row), choice.verdict


def _trials_table(reader: Reader) -> pd.DataFrame:
    trials = reader.trials()
    table = settings_frame(trials)
    table.insert(1, "state", [trial["state"] for trial in trials])
    table["examples"] = [trial["examples"] for trial in trials]
    for metric in reader.launch.metrics:
        table[metric.name] = pd.array([t["metrics"].get(metric.name) for t in trials], dtype=float)
    first: dict[str, int] = {}
    twins = [first.setdefault(trial["config"], trial["number"]) for trial in trials]
    table["same_as"] = pd.array([None if t == n else t for n, t in enumerate(twins)], dtype="Int64")
    table["error"] = [trial["error"] for trial in trials]
    return table


def _phase(run: Run, launch: Launch) -> str:
    return launch.phase if launch.phase in _ENDINGS or is_being_written(run.folder) else "killed"


def _failures(launch: Launch, trials: pd.DataFrame) -> dict[str, str]:
    failed = trials[trials["state"] == "FAIL"]
    reasons = zip(failed["trial"], failed["error"], strict=True)
    return {f"trial {number}": reason for number, reason in reasons} | launch.errors
