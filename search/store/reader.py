"""One consistent view of a run, as its newest launch defined it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    and_,
    case,
    exists,
    false,
    func,
    or_,
    select,
)

from dashboards.terms import LIVE_PHASES, OURS, Phase, Role, State, free_name
from runners.common.errors import InputError
from search.selection.proof import ProofPlan
from search.space.domain import ORACLE
from search.stats.metrics import (
    TOKENS_FED,
    Metric,
    Records,
)
from search.store import schema
from search.store.launch import Launch, Subject
from search.store.schema import decodes, examples, launches, prompts, scores, timings, trials
from search.store.scope import EXTRAS, FIELDS, LATENCY, NUMBERS, Scope
from search.store.scoring import suited_scores
from search.store.sqlite import has_tables, is_being_written, reading
from search.store.timing import SearchTiming

POSITION = OURS + "position"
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


class Snapshot:
    """Reads a run inside one transaction, so all its answers are of one moment."""

    def __init__(self, connection: Connection, folder: Path, study: str | None = None) -> None:
        """With `study`, read the run as that study's last launch left it."""
        self._connection, self.folder, self.is_newest = connection, folder, study is None
        query = select(launches, schema.setups.c.description, schema.conditions.c.description)
        query = query.join(schema.setups).join(schema.conditions).order_by(launches.c.id.desc())
        if study is not None:
            query = query.where(launches.c.study == study)
        if (row := connection.execute(query.limit(1)).first()) is None:
            raise InputError(f"{folder} has no results yet.")
        phase = Phase(row.phase)
        if phase in LIVE_PHASES and not is_being_written(folder):
            phase = Phase.KILLED
        one_of_each = select(trials.c.parameters).where(trials.c.study == row.study)
        settings = [
            *connection.scalars(one_of_each.group_by(trials.c.sampler)),
            *(point["parameters"] for point in row.description["baselines"]),
        ]
        self.launch = Launch(
            row.id,
            row.started,
            row.study,
            row.description,
            phase,
            row.finalists,
            row.errors,
            row[-2] | row[-1],
            frozenset(name for parameters in settings for name in parameters),
            SearchTiming.of(row.timing),
            row.confirmed if phase is Phase.FINISHED else None,
            row.proof and ProofPlan(**row.proof),
            row.chosen if phase is Phase.FINISHED else None,
        )
        self.launch = replace(self.launch, scores=self._scores())
        space = self.launch.space
        self._scope = Scope(
            row.setup,
            row.conditions,
            space["search"]["seed"],
            space["task"]["samples"],
            self.launch.extras,
        )
        self._splits: dict[str, SplitRecords] = {}

    @cached_property
    def trials(self) -> list[Subject]:
        query = select(trials).where(trials.c.study == self.launch.study).order_by(trials.c.number)
        return [
            Subject(
                r.label,
                r.sampler,
                r.parameters,
                r.config,
                Role.TRIAL,
                r.number,
                State(r.state),
                r.error,
            )
            for r in self._connection.execute(query)
        ]

    @cached_property
    def baselines(self) -> list[Subject]:
        """The baselines, then the bounds."""
        return [
            Subject(**point, role=Role.BOUND if point["sampler"] == ORACLE else Role.BASELINE)
            for point in self.launch.description["baselines"]
        ]

    @property
    def reference(self) -> Subject | None:
        """The first baseline, which comparisons are against."""
        return next((each for each in self.baselines if each.role is Role.BASELINE), None)

    def subject(self, row: Mapping[Any, Any]) -> Subject:
        """The trial or baseline behind a row of a table."""
        if pd.notna(row["trial"]):
            return self.trials[int(row["trial"])]
        return next(subject for subject in self.baselines if subject.label == row["label"])

    def examples(self) -> pd.DataFrame:
        query = (
            select(examples.c.split, examples.c.name.label("example"), examples.c.reference)
            .add_columns(prompts.c.text.label("prompt"), prompts.c.key.label("prompt_key"))
            .add_columns(examples.c.data, examples.c.position.label(POSITION))
            .join(prompts)
            .where(examples.c.launch == self.launch.id)
            .order_by(examples.c.split.desc(), examples.c.position)
        )
        rows = self._connection.execute(query)
        return pd.DataFrame(rows.all(), columns=list(rows.keys()), dtype=object).astype(
            {POSITION: int}
        )

    def records(self, split: str) -> SplitRecords:
        """The records of one split, from which every metric that is shown or exported comes."""
        if split not in self._splits:
            self._splits[split] = self._read_records(split)
        return self._splits[split]

    def totals(self) -> tuple[int, float]:
        """All decodes in the file, and the worker time that they and calibration took."""
        query = select(func.count(), func.total(timings.c.seconds_spent))
        count, seconds = self._connection.execute(query).one()
        return count, seconds + self.launch.timing.seconds_spent

    def seconds_spent(self, split: str) -> dict[str, float]:
        """The worker time that each configuration's decodes on a split really took."""
        query = self._scored(decodes.c.config, func.total(timings.c.seconds_spent).label("spent"))
        query = query.where(examples.c.split == split).group_by(decodes.c.config)
        return {row.config: row.spent for row in self._connection.execute(query)}

    def study_started(self) -> datetime:
        """When this study was first launched, in UTC."""
        query = select(func.min(launches.c.started)).filter_by(study=self.launch.study)
        started = self._connection.execute(query).scalar_one()
        return datetime.fromisoformat(started).replace(tzinfo=None)

    def other_studies(self) -> list[str]:
        query = select(launches.c.study).where(launches.c.study != self.launch.study)
        return list(dict.fromkeys(self._connection.scalars(query.order_by(launches.c.id))))

    def price_errors(self, configs: Sequence[str]) -> list[float]:
        """For each of these that was confirmed, its price over its measured time, less 1."""
        error = func.total(timings.c.price) / func.total(timings.c.seconds) - 1
        query = self._scored(error).where(examples.c.split == "confirm", timings.c.price > 0)
        query = query.where(timings.c.is_comparable)
        query = query.where(decodes.c.config.in_(configs)).group_by(decodes.c.config)
        return list(self._connection.scalars(query))

    def judged(self) -> set[str]:
        """The configurations that any launch has decoded on this one's confirmation examples."""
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

    def library_versions(self) -> dict[str, list[str]]:
        """List each library's versions over the launches whose decodes this run may hold."""
        query = select(launches.c.description["versions"]).filter_by(setup=self._scope.setup)
        query = query.where(launches.c.id <= self.launch.id).order_by(launches.c.id)
        used = self._connection.scalars(query).all()
        return {
            name: list(dict.fromkeys(own[name] for own in used if name in own))
            for name in self.launch.description["versions"]
        }

    def decoded_prompts(self) -> set[str]:
        """Find the prompts that any search or confirmation in this folder has decoded."""
        reported = select(examples.c.prompt).filter_by(launch=self.launch.id, split="report")
        chosen_on = select(examples.c.prompt).where(examples.c.split.in_(["search", "confirm"]))
        query = select(decodes.c.prompt).distinct().where(decodes.c.prompt.in_(chosen_on))
        return set(self._connection.scalars(query.where(decodes.c.prompt.not_in(reported))))

    def has_short_batches(self) -> bool:
        is_batched = self.launch.setup["batch_size"] > 1
        return is_batched and bool(
            self._connection.scalar(select(exists().where(~timings.c.whole_batch)))
        )

    def decodes(self, configs: list[str] | None = None) -> pd.DataFrame:
        """Scored decodes of the launch's examples, in the order in which a search meets them."""
        texts = [*[decodes.c.acceptance_lengths] * self.launch.causal, decodes.c.output]
        extras = [column.label(f"extras_{n}") for n, column in enumerate(EXTRAS)]
        kinds = (timings.c.modelled, "modelled"), (timings.c.is_comparable, "measured")
        kind = case(*kinds, else_="untimed").label("timing")
        costs = [LATENCY, timings.c.passes_run, kind, timings.c.seconds_spent]
        costs = [column.label(free_name(column.name, self.launch.parameters)) for column in costs]
        query = self._scored(
            *(decodes.c.config, examples.c.split, examples.c.name.label("example")),
            examples.c.position.label(POSITION),
            *(decodes.c.sample, *NUMBERS, *costs, *extras, *texts),
        ).order_by(examples.c.split.desc(), examples.c.position, decodes.c.sample, decodes.c.config)
        if configs is not None:
            query = query.where(decodes.c.config.in_(configs))
        table = pd.read_sql(query, self._connection)
        times = dict.fromkeys(["seconds", costs[0].name], float)
        table = table.astype({TOKENS_FED: "Int64", "peak_memory": "Int64", **times})
        accuracy = self.launch.scores.get("accuracy")
        is_graded = accuracy and accuracy.is_graded
        table["correct"] = table["correct"].astype(float if is_graded else bool)
        if TOKENS_FED not in self.launch.metrics:
            del table[TOKENS_FED]
        stored = zip(*(table.pop(column.name).fillna("") for column in extras), strict=True)
        if self._scope.extras:
            values = np.reshape(
                [self._scope.values((), row) for row in stored], (-1, len(self._scope.extras))
            )
            for extra, column in zip(self._scope.extras, values.T, strict=True):
                table.insert(len(table.columns) - len(texts), extra.column, column)
        return table

    def _scores(self) -> dict[str, Metric]:
        launch = self.launch
        means = [metric for metric in launch.metrics.values() if metric.field]
        scores = {m.name: m for m in suited_scores(self._connection, launch.id, means)}
        if "accuracy" in scores and (label := launch.description.get("accuracy_label")):
            scores["accuracy"] = replace(scores["accuracy"], label=label)
        return scores

    def _read_records(self, split: str) -> SplitRecords:
        scope, samples = self._scope, self._scope.samples
        place = examples.c.position * samples + decodes.c.sample
        columns = [
            decodes.c.config,
            place,
            decodes.c.id,
            *FIELDS,
            *(EXTRAS if scope.extras else ()),
        ]
        result = self._connection.execute(self._scored(*columns).where(examples.c.split == split))
        # Straight from the driver, which is several times quicker for a large run.
        rows: Any = result.cursor
        if scope.extras:
            rows = (scope.values(row[: -len(EXTRAS)], row[-len(EXTRAS) :]) for row in rows)
        numbers = [(name, np.float64) for name in ("id", *scope.fields)]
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
        scope = self._scope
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
