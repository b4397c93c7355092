"""Queries for those who only read a run. They see it as its newest launch defined it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from sqlalchemy import ColumnElement, Connection, Select, and_, func, select

from runners.common.errors import InputError
from search.stats.metrics import CAUSAL_METRICS, Metric, Records, reported_metrics
from search.store.decodes import StoredDecodes, measured_columns
from search.store.schema import decodes, examples, launches, prompts, scores, setups, trials


@dataclass(frozen=True)
class Launch:
    id: int
    started: str
    setup: int
    study: str
    description: dict[str, Any]
    phase: str
    finalists: list[int] | None
    errors: dict[str, str]
    conditions: dict[str, Any]

    @property
    def space(self) -> dict[str, Any]:
        return dict(self.description["space"])

    @property
    def scored(self) -> bool:
        return bool(self.description.get("scored", True))

    @property
    def causal(self) -> bool:
        return bool(self.description.get("causal"))

    @property
    def metrics(self) -> list[Metric]:
        """Those that were measured. Prompts with no answers have no accuracy, not one of 0."""
        space = self.space
        named = [*space["objectives"], *space["constraints"]]
        metrics = reported_metrics(named, space["task"]["samples"], self.causal)
        return [metric for metric in metrics if self.scored or not metric.is_share]


class Reader:
    def __init__(self, connection: Connection, folder: Path) -> None:
        self._connection = connection
        columns = [column for column in launches.c if column.name != "search_key"]
        query = select(*columns, setups.c.description.label("conditions")).join(setups)
        row = connection.execute(query.order_by(launches.c.id.desc()).limit(1)).mappings().first()
        if row is None:
            raise InputError(f"{folder} has no results yet.")
        self.launch = Launch(**row)
        self._seed = self.launch.space["search"]["seed"]
        self._samples = self.launch.space["task"]["samples"]
        self._trials: list[dict[str, Any]] | None = None

    def trials(self) -> list[dict[str, Any]]:
        if self._trials is None:
            query = select(trials).where(trials.c.study == self.launch.study)
            rows = self._connection.execute(query.order_by(trials.c.number)).mappings()
            self._trials = [dict(row) for row in rows]
        return self._trials

    def subjects(self) -> list[dict[str, Any]]:
        """The trials, then the baselines, which have no `number`."""
        return [*self.trials(), *self.launch.description["baselines"]]

    def subject(self, row: Mapping[Any, Any]) -> dict[str, Any]:
        """The trial or baseline behind a row of a table."""
        if pd.notna(row["trial"]):
            return self.trials()[int(row["trial"])]
        return next(s for s in self.subjects() if "number" not in s and s["label"] == row["label"])

    def examples(self) -> pd.DataFrame:
        query = (
            select(examples.c.split, examples.c.name.label("example"), examples.c.reference)
            .add_columns(prompts.c.text.label("prompt"))
            .join(prompts)
            .where(examples.c.launch == self.launch.id)
            .order_by(examples.c.split.desc(), examples.c.position)
        )
        return pd.read_sql(query, self._connection)

    def records(self, config: str, split: str) -> Records:
        query = select(examples.c.prompt, examples.c.scorer).order_by(examples.c.position)
        query = query.where(examples.c.launch == self.launch.id, examples.c.split == split)
        wanted = [(prompt, scorer) for prompt, scorer in self._connection.execute(query)]
        stored = StoredDecodes(
            self._connection, self.launch.setup, self._seed, config, self.launch.causal
        )
        return stored.records(wanted, self._samples)

    def totals(self) -> tuple[int, float]:
        """All decodes in the file, and their seconds."""
        query = select(func.count(), func.total(decodes.c.seconds))
        count, seconds = self._connection.execute(query).one()
        return count, seconds

    def decodes(self, configs: list[str] | None = None) -> pd.DataFrame:
        """Scored decodes of the launch's examples, in the order in which a search meets them."""
        measured = ["tokens", "seconds", "forward_passes", "global_passes", "peak_memory"]
        if self.launch.causal:
            measured += [*CAUSAL_METRICS, "acceptance_lengths"]
        measured.append("output")
        query = (
            self._scored(decodes.c.config, examples.c.split, examples.c.name.label("example"))
            .add_columns(decodes.c.sample, scores.c.correct, *(decodes.c[c] for c in measured))
            .order_by(examples.c.split.desc(), examples.c.position, decodes.c.sample)
        )
        if configs is not None:
            query = query.where(decodes.c.config.in_(configs))
        return pd.read_sql(query, self._connection)

    def search_decodes(self) -> pd.DataFrame:
        """Without their text, and with `id`, which rises in the order of decoding."""
        query = (
            self._scored(decodes.c.id, decodes.c.config, examples.c.position, scores.c.correct)
            .add_columns(*measured_columns(self.launch.causal))
            .where(examples.c.split == "search")
            .order_by(decodes.c.config, examples.c.position, decodes.c.sample)
        )
        return pd.read_sql(query, self._connection)

    def _scored(self, *columns: ColumnElement[Any]) -> Select[Any]:
        scored = and_(scores.c.decode == decodes.c.id, scores.c.scorer == examples.c.scorer)
        return (
            select(*columns)
            .join_from(decodes, examples, examples.c.prompt == decodes.c.prompt)
            .join(scores, scored)
            .where(examples.c.launch == self.launch.id, decodes.c.setup == self.launch.setup)
            .where(decodes.c.seed == self._seed, decodes.c.sample < self._samples)
        )
