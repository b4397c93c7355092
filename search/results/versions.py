"""A run's tables under each version of the user's code that its folder has results of."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
from sqlalchemy import Connection, select

from search.store.comparable import use_shared_rounds
from search.store.reader import Snapshot
from search.store.schema import launches
from search.store.sqlite import reading
from search.terms import Role

VERSION, SOURCE = "plugin_version", "plugin_source"


def across_versions(folder: Path, table: Callable[[Snapshot], pd.DataFrame]) -> pd.DataFrame:
    """Return the table of each version's last launch, in turn.

    `plugin_version` counts from 1, in the order in which the versions were first launched.
    `plugin_source` says where the folder keeps that version's plugins.
    """
    with reading(folder, as_copy=True) as connection:
        query = select(launches.c.study, launches.c.description["code_versions"].label("code"))
        rows = connection.execute(query.order_by(launches.c.id)).all()
        recorded = {row.study: frozenset(row.code.values()) for row in rows if row.code is not None}
        # A study that never recorded its code counts as a version of its own.
        studies = {recorded.get(row.study, row.study): row.study for row in rows}
        tables = []
        for number, study in enumerate(studies.values(), 1):
            if study != rows[-1].study:
                _use_its_timings(connection, Snapshot(connection, folder, study))
            snapshot = Snapshot(connection, folder, study)
            stored, plugins = snapshot.launch.stored, snapshot.launch.space.plugins
            source = " ".join(stored.sources[name] for name in plugins) if stored else ""
            own = table(snapshot)
            connection.rollback()
            labelled = own.assign(**{VERSION: number, SOURCE: source or None})
            tables.append(labelled[list(dict.fromkeys([VERSION, *labelled.columns]))])
    return pd.concat(tables, ignore_index=True)


def _use_its_timings(connection: Connection, snapshot: Snapshot) -> None:
    """Put back in use what an earlier launch timed side by side, which later ones set aside."""
    launch, examples = snapshot.launch, snapshot.examples()
    timed = {s.config for s in [*snapshot.trials, *snapshot.baselines] if s.role is not Role.BOUND}
    for split, own in examples[examples["split"] != "search"].groupby("split"):
        counts = {c: len(snapshot.records(str(split)).of(c)) for c in timed}
        most = max(counts.values(), default=0)  # A setting with fewer has failed, or lost.
        together = {config for config, count in counts.items() if count == most}
        if split == "confirm":
            together = timed.intersection(launch.confirmed or together)
        prompts = set(own["prompt_key"])
        use_shared_rounds(connection, snapshot.scope, together, prompts, hides_others=True)
