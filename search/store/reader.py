"""One consistent view of a run, as its newest launch defined it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    and_,
    case,
    exists,
    false,
    func,
    or_,
    select,
)

from runners.common.aggregation import KNOWN_FIGURES
from runners.common.errors import InputError
from runners.models.thinking import without_first_space
from search.space.domain import ORACLE
from search.stats.metrics import (
    TOKENS_FED,
    Metric,
    Records,
)
from search.store import schema
from search.store.launch import Launch, MeasuredSetting
from search.store.periods import Period, read_periods
from search.store.schema import decodes, examples, launches, prompts, scores, timings, trials
from search.store.scope import EXTRAS, FIELDS, LATENCY, NUMBERS, Scope
from search.store.sqlite import has_tables, is_being_written, reading
from search.terms import INTERNAL, LIVE_PHASES, Phase, Role, State

POSITION = INTERNAL + "position"
"""An example's place in its split. Unlike its name, it cannot be another's too."""


@dataclass(frozen=True)
class SplitRecords:
    """Every configuration's records on one split, each up to its first missing example."""

    records: Records
    """Laid end to end. They also have `id`, which rises in the order of decoding."""
    spans: Mapping[str, slice]
    """Where each configuration's are, in rising order."""

    def of(self, config: str) -> Records:
        return self.records[self.spans.get(config, slice(0))]


def has_launch(folder: Path) -> bool:
    if not has_tables(folder):
        return False
    with reading(folder) as connection:
        return connection.scalar(select(launches.c.id).limit(1)) is not None


def missing_counts(connection: Connection) -> frozenset[str]:
    """Name the counts that were not recorded for some of a file's decodes."""
    columns = [decodes.c.tokens, decodes.c.forward_passes, decodes.c.tokens_fed]
    total, *recorded = connection.execute(select(func.count(), *map(func.count, columns))).one()
    missing = {column.name for column, n in zip(columns, recorded, strict=True) if n < total}
    if connection.scalar(select(exists().where(timings.c.peak_memory.is_(None)))):
        missing.add("peak_memory")
    return frozenset(missing)


def _as_trial(row: Row[Any]) -> MeasuredSetting:
    point = row.label, row.sampler, row.parameters, row.config
    return MeasuredSetting(*point, Role.TRIAL, row.number, State(row.state), row.error)


class Snapshot:
    """Reads a run inside one transaction, so all its answers are of one moment."""

    def __init__(self, connection: Connection, folder: Path, study: str | None = None) -> None:
        """Read the newest launch or, with `study`, the last launch of that study."""
        self._connection, self.folder = connection, folder
        query = select(launches, schema.setups.c.description, schema.conditions.c.description)
        query = query.join(schema.setups).join(schema.conditions).order_by(launches.c.id.desc())
        if study is not None:
            query = query.where(launches.c.study == study)
        if (row := connection.execute(query.limit(1)).first()) is None:
            raise InputError(f"{folder} has no results yet.")
        phase = Phase(row.phase)
        if phase in LIVE_PHASES and not is_being_written(folder):
            phase = Phase.KILLED
        setup, conditions, is_finished = row[-2], row[-1], phase is Phase.FINISHED
        fields = row.description | {
            **{name: getattr(row, name) for name in ("id", "started", "study", "finalists")},
            **{name: getattr(row, name) for name in ("errors", "timing", "proof")},
            "phase": phase,
            "weights": setup["model"]["weights"],
            "protocol": setup["task"],
            "conditions": conditions,
            "has_short_batches": conditions.get("short_batches", False),
            "missing_counts": missing_counts(connection),
            "confirmed": row.confirmed,
            "chosen": row.chosen if is_finished else None,
        }
        KNOWN_FIGURES.update(fields.get("figures", {}))
        self.launch = launch = Launch(**fields, score_metrics=self._score_metrics(Launch(**fields)))
        seed, samples = launch.space.search.seed, launch.space.task.samples
        self.scope = Scope(row.setup, row.conditions, seed, samples, launch.extras)
        self._splits: dict[str, SplitRecords] = {}
        self._own_records: dict[tuple[str, str], Records] = {}

    @cached_property
    def trials(self) -> list[MeasuredSetting]:
        query = self._of_trials(trials).order_by(trials.c.number)
        return [_as_trial(row) for row in self._connection.execute(query)]

    def trial(self, number: int) -> MeasuredSetting:
        """Read one trial, without reading them all."""
        query = self._of_trials(trials).where(trials.c.number == number)
        return _as_trial(self._connection.execute(query).one())

    @cached_property
    def trial_states(self) -> dict[State, int]:
        query = self._of_trials(trials.c.state, func.count()).group_by(trials.c.state)
        return {State(state): count for state, count in self._connection.execute(query)}

    @cached_property
    def trial_errors(self) -> dict[int, str]:
        query = self._of_trials(trials.c.number, trials.c.error).where(trials.c.error != "")
        return {
            r.number: r.error for r in self._connection.execute(query.order_by(trials.c.number))
        }

    def tried_labels(self) -> set[str]:
        return set(self._connection.scalars(self._of_trials(trials.c.label).distinct()))

    def _of_trials(self, *columns: Any) -> Select[*tuple[Any, ...]]:
        return select(*columns).where(trials.c.study == self.launch.study)

    @cached_property
    def baselines(self) -> list[MeasuredSetting]:
        """The baselines, then the bounds."""
        return [
            MeasuredSetting(
                **point, role=Role.BOUND if point["sampler"] == ORACLE else Role.BASELINE
            )
            for point in self.launch.baselines
        ]

    @property
    def reference(self) -> MeasuredSetting | None:
        """The first baseline, which comparisons are against."""
        return next((each for each in self.baselines if each.role is Role.BASELINE), None)

    def setting(self, row: Mapping[Any, Any]) -> MeasuredSetting:
        """Return the trial or baseline behind a row of a table."""
        if pd.notna(row["trial"]):
            return self.trial(int(row["trial"]))
        return next(setting for setting in self.baselines if setting.label == row["label"])

    def examples(self) -> pd.DataFrame:
        query = (
            select(examples.c.split, examples.c.name.label("example"), examples.c.reference)
            .add_columns(prompts.c.text.label("prompt"), prompts.c.key.label("prompt_key"))
            .add_columns(examples.c.scorer, examples.c.data, examples.c.position.label(POSITION))
            .join(prompts)
            .where(examples.c.launch == self.launch.id)
            .order_by(examples.c.split.desc(), examples.c.position)
        )
        rows = self._connection.execute(query)
        return pd.DataFrame(rows.all(), columns=list(rows.keys()), dtype=object).astype(
            {POSITION: int}
        )

    def records(self, split: str) -> SplitRecords:
        """Return the records of one split, from which all of its metrics are computed."""
        if split not in self._splits:
            self._splits[split] = self._read_records(split)
        return self._splits[split]

    def records_of(self, config: str, split: str) -> Records:
        """Return one configuration's records on a split, without reading the others'."""
        if split in self._splits:
            return self._splits[split].of(config)
        if (config, split) not in self._own_records:
            self._own_records[config, split] = self._read_records(split, config).of(config)
        return self._own_records[config, split]

    def totals(self) -> tuple[int, float]:
        """Return all decodes in the file, and the worker time that they and calibration took."""
        query = select(func.count(), func.total(timings.c.seconds_spent))
        count, seconds = self._connection.execute(query).one()
        return count, seconds + self.launch.timing.seconds_spent

    def periods(self, split: str) -> dict[str, Period]:
        """Return when each configuration ran on a split, as far as that was recorded."""
        return read_periods(self._connection, self.scope.seed, split)

    def searches(self) -> list[str]:
        """Name the searches that this folder has held, in the order of their first launches."""
        query = select(launches.c.study).where(~launches.c.description["evaluation"].as_boolean())
        return list(dict.fromkeys(self._connection.scalars(query.order_by(launches.c.id))))

    def modelling_errors(self, configs: Sequence[str]) -> list[float]:
        """Return the relative error of the modelled time, for each of these that was confirmed."""
        error = func.total(timings.c.modelled_seconds) / func.total(timings.c.seconds) - 1
        query = self._scored(error).where(
            examples.c.split == "confirm", timings.c.modelled_seconds > 0
        )
        query = query.where(timings.c.is_comparable)
        query = query.where(decodes.c.config.in_(configs)).group_by(decodes.c.config)
        return list(self._connection.scalars(query))

    def judged(self) -> set[str]:
        """Return the configurations ever decoded on this launch's confirmation examples."""
        first = select(examples.c.prompt).filter_by(
            launch=self.launch.id, split="confirm", position=0
        )
        query = select(decodes.c.config).where(decodes.c.prompt == first.scalar_subquery())
        return set(self._connection.scalars(query))

    def most_confirmed(self) -> int:
        """Count the confirmation examples up to the last that any launch has decoded."""
        query = select(func.max(examples.c.position) + 1).where(
            examples.c.split == "confirm", examples.c.prompt.in_(select(decodes.c.prompt))
        )
        return self._connection.scalar(query) or 0

    def has_mixed_timings(self) -> bool:
        """Say whether the timings of one example outside the search are from different rounds."""
        query = self._scored(examples.c.prompt).where(examples.c.split != "search")
        query = query.where(timings.c.is_comparable).group_by(examples.c.prompt)
        mixed = query.having(func.count(timings.c.round.distinct()) > 1)
        return self._connection.scalar(mixed.limit(1)) is not None

    @cached_property
    def library_versions(self) -> dict[str, list[str]]:
        """List each library's versions over the launches whose decodes this run may hold."""
        query = select(launches.c.description["versions"]).filter_by(setup=self.scope.setup)
        query = query.where(launches.c.id <= self.launch.id).order_by(launches.c.id)
        used = self._connection.scalars(query).all()
        return {
            name: list(dict.fromkeys(own[name] for own in used if name in own))
            for name in self.launch.versions
        }

    def decoded_prompts(self) -> set[str]:
        """Find the prompts that any search or confirmation in this folder has decoded."""
        reported = select(examples.c.prompt).filter_by(launch=self.launch.id, split="report")
        chosen_on = select(examples.c.prompt).where(examples.c.split.in_(["search", "confirm"]))
        query = select(decodes.c.prompt).distinct().where(decodes.c.prompt.in_(chosen_on))
        return set(self._connection.scalars(query.where(decodes.c.prompt.not_in(reported))))

    def decodes(self, configs: list[str] | None = None) -> pd.DataFrame:
        """Return the scored decodes of the launch's examples, in the search's order."""
        texts = [*([decodes.c.acceptance_lengths] if self.launch.causal else []), decodes.c.output]
        extras = [column.label(f"extras_{n}") for n, column in enumerate(EXTRAS)]
        kinds = (timings.c.modelled, "modelled"), (timings.c.is_comparable, "measured")
        kind = case(*kinds, else_="untimed").label("timing")
        costs = [LATENCY, timings.c.passes_run, kind, timings.c.seconds_spent]
        query = self._scored(
            *(decodes.c.config, examples.c.split, examples.c.name.label("example")),
            examples.c.position.label(POSITION),
            *(decodes.c.id, decodes.c.sample, *NUMBERS, *costs, *extras, *texts),
        ).order_by(examples.c.split.desc(), examples.c.position, decodes.c.sample, decodes.c.config)
        if configs is not None:
            query = query.where(decodes.c.config.in_(configs))
        table = pd.read_sql(query, self._connection)
        if self.launch.drops_first_space:
            table["output"] = table["output"].map(without_first_space).astype("str")
        times = dict.fromkeys(["seconds", costs[0].name], float)
        table = table.astype(
            dict.fromkeys({TOKENS_FED, "peak_memory", *self.launch.missing_counts}, "Int64") | times
        )
        accuracy = self.launch.score_metrics.get("accuracy")
        is_graded = accuracy and accuracy.is_graded
        table["correct"] = table["correct"].astype(float)
        if not is_graded and (accuracy or not self.launch.named_scores):
            table = table.astype({"correct": "boolean" if table["correct"].hasnans else "bool"})
        # Rows that repeat a prompt share its decode, whose cost is given once.
        is_repeat = table.pop("id").duplicated()
        table.loc[is_repeat, "seconds_spent"] = 0.0
        table.loc[is_repeat & table["passes_run"].notna(), "passes_run"] = 0
        stored = zip(*(table.pop(column.name).fillna("") for column in extras), strict=True)
        if self.scope.extras:
            count = len(self.scope.extras)
            values = np.reshape([self.scope.values((), r)[:count] for r in stored], (-1, count))
            for extra, column in zip(self.scope.extras, values.T, strict=True):
                table.insert(len(table.columns) - len(texts), extra.column, column)
        return table

    def _score_metrics(self, launch: Launch) -> dict[str, Metric]:
        """Suit each score's metric to all the values that it took on the launch's examples."""
        scorers, suited = select(examples.c.scorer).where(examples.c.launch == launch.id), {}
        for metric in (metric for metric in launch.metrics.values() if metric.field):
            named = func.json_extract(scores.c.extras, f'$."{metric.field}"')
            value = scores.c.value if metric.field == "correct" else named
            query = select(func.min(value), func.max(value))
            query = query.where(value.not_in([0, 1]), scores.c.scorer.in_(scorers))
            ends = self._connection.execute(query).one()
            suited[metric.name] = metric.suited_to([end for end in ends if end is not None])
        if "accuracy" in suited and launch.accuracy_label:
            suited["accuracy"] = replace(suited["accuracy"], label=launch.accuracy_label)
        return suited

    def _read_records(self, split: str, config: str | None = None) -> SplitRecords:
        scope, samples = self.scope, self.scope.samples
        place = examples.c.position * samples + decodes.c.sample
        columns = [
            decodes.c.config,
            place,
            decodes.c.id,
            *FIELDS,
            *(EXTRAS if scope.extras else ()),
        ]
        query = self._scored(*columns).where(examples.c.split == split)
        if config is not None:
            query = query.where(decodes.c.config == config)
        result = self._connection.execute(query)
        # Straight from the driver, which is several times quicker for a large run.
        rows: Any = result.cursor
        if scope.extras:
            rows = (scope.values(row[: -len(EXTRAS)], row[-len(EXTRAS) :]) for row in rows)
        numbers = [("id", np.float64), *scope.fields]
        found = np.fromiter(rows, [("config", object), ("place", np.int64), *numbers])
        codes, configs = pd.factorize(found["config"])
        order = np.lexsort((found["place"], codes))
        found, codes = found[order], codes[order]

        rank = np.arange(len(found)) - np.searchsorted(codes, codes)
        counts = np.bincount(codes[rank == found["place"]], minlength=len(configs)) // samples
        records = found[rank < counts[codes] * samples][[name for name, _ in numbers]].astype(
            numbers
        )
        ends = counts.cumsum().tolist()
        spans = {
            c: slice(end - n, end)
            for c, n, end in zip(configs, counts.tolist(), ends, strict=True)
            if n
        }
        return SplitRecords(records.reshape(-1, samples), spans)

    def _scored(self, *columns: ColumnElement[Any]) -> Select[Any]:
        scope = self.scope
        is_modelled = examples.c.split == "search" if self.launch.timing.modelled else false()
        return (
            select(*columns)
            .join_from(decodes, examples, examples.c.prompt == decodes.c.prompt)
            .join(
                scores, and_(scores.c.decode == decodes.c.id, scores.c.scorer == examples.c.scorer)
            )
            .join(
                timings,
                and_(timings.c.decode == decodes.c.id, timings.c.conditions == scope.conditions),
            )
            .where(examples.c.launch == self.launch.id, decodes.c.setup == scope.setup)
            .where(decodes.c.seed == scope.seed, decodes.c.sample < scope.samples)
            .where(timings.c.modelled == is_modelled, timings.c.in_use)
            .where(or_(examples.c.split != "search", timings.c.is_comparable))
        )
