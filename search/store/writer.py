"""The writer's record of one launch: what it set out to do, its trials, and how it ended."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, exists, func, insert, select, update

from runners.common.digests import digest
from runners.common.errors import InputError
from search.space.domain import Point
from search.space.workload import EarlierRun, Workload
from search.store import schema
from search.store.optuna_study import StudyMirror, TrialRow
from search.store.sqlite import has_tables, reading

_UPSERT_TRIAL = insert(schema.trials).prefix_with("OR REPLACE")


def stored_setup(connection: Connection) -> Mapping[str, Any]:
    """The model, protocol and device of the decodes that are here. Empty if there are none."""
    used = exists().where(schema.decodes.c.setup == schema.setups.c.id)
    return connection.scalar(select(schema.setups.c.description).where(used)) or {}


def earlier_run(folder: Path) -> EarlierRun:
    """What the results in `folder` were made with. Empty if there are none."""
    if not has_tables(folder):
        return EarlierRun()
    with reading(folder) as connection:
        newest = select(schema.launches.c.description).order_by(schema.launches.c.id.desc())
        setup, launch = stored_setup(connection), connection.scalar(newest)
    return (
        EarlierRun(setup, launch["space"]["model"].get("revision"))
        if setup and launch
        else EarlierRun()
    )


def check_setup(
    stored: Mapping[str, Any], setup: Mapping[str, Any], optional: Collection[str] = ()
) -> None:
    """Refuse to add to results from another model, protocol or device. `setup` may be partial.

    The dotted keys in `optional` are absent from a setup while they are at their default.
    """
    if stored and (changes := list(_changes(stored, setup, optional))):
        raise InputError(
            "This run folder holds results that new ones must not be mixed with:\n"
            + "".join(f"  {change}\n" for change in changes)
            + "They were left as they are. Give the new run its own folder with --out."
        )


def _changes(
    old: Mapping[str, Any], new: Mapping[str, Any], optional: Collection[str], prefix: str = ""
) -> Iterator[str]:
    for key in {**new, **old}:
        before, now = old.get(key, "its default"), new.get(key, "its default")
        if isinstance(before, dict) and isinstance(now, dict):
            yield from _changes(before, now, optional, f"{prefix}{key}.")
        elif before != now and ((key in old and key in new) or prefix + key in optional):
            yield f"{prefix}{key} changed from {before} to {now}"


class Writer:
    def __init__(self, engine: Engine, workload: Workload, conditions: Mapping[str, Any]) -> None:
        setup = {**workload.setup, **conditions}
        self._engine = engine
        self._errors: dict[str, str] = {}
        self._description = workload.describe()
        search_key = workload.search_key
        with engine.begin() as connection:
            check_setup(stored_setup(connection), setup, workload.optional_keys)
            self.setup = _setup_id(connection, setup, workload.optional_keys)
            self.study = _study_name(connection, workload, digest([workload.study_key, self.setup]))
            self.frozen_finalists: list[int] | None = connection.scalar(
                select(schema.launches.c.finalists)
                .where(schema.launches.c.study == self.study)
                .where(schema.launches.c.search_key == search_key)
                .order_by(schema.launches.c.id.desc())
            )
            """The trial numbers that this same search chose in an earlier launch, if any."""
            launch = {
                "started": datetime.now(UTC).isoformat(timespec="seconds"),
                "setup": self.setup,
                "study": self.study,
                "search_key": search_key,
                "description": self._description,
                "phase": "searching",
                "finalists": self.frozen_finalists,
                "errors": {},
            }
            added = connection.execute(
                insert(schema.launches).returning(schema.launches.c.id), launch
            )
            self._launch = added.scalar_one()
            self._add_examples(connection, workload)
            left_by_a_kill = update(schema.trials).where(schema.trials.c.state == "RUNNING")
            connection.execute(left_by_a_kill.values(state="PRUNED"))

    def earlier_points(self) -> list[tuple[Point, bool]]:
        """Every point ever tried here, and whether in this study. Those come first, in order."""
        trials = schema.trials.c
        query = select(trials.label, trials.sampler, trials.parameters, trials.config, trials.study)
        query = query.order_by(trials.study != self.study, trials.study, trials.number)
        with self._engine.connect() as connection:
            rows = connection.execute(query).all()
        return [(Point(*row[:4]), row.study == self.study) for row in rows]

    def failed_trials(self) -> set[int]:
        trials = schema.trials.c
        query = select(trials.number).where(trials.study == self.study, trials.state == "FAIL")
        with self._engine.connect() as connection:
            return set(connection.scalars(query))

    def save_trials(self, trials: Sequence[TrialRow], mirror: StudyMirror | None = None) -> None:
        """In one transaction, so that no kill leaves Optuna's study at odds with ours."""
        rows = [
            {
                "study": self.study,
                "number": trial.number,
                "label": trial.point.label,
                "sampler": trial.point.sampler,
                "parameters": trial.point.parameters,
                "config": trial.point.config,
                "state": state,
                "examples": trial.examples,
                "metrics": metrics,
                "error": trial.error,
            }
            for trial, state, metrics in trials
        ]
        if rows:
            with self._engine.begin() as connection:
                connection.execute(_UPSERT_TRIAL, rows)
                if mirror:
                    mirror.write(connection, trials)

    def freeze_finalists(self, numbers: Sequence[int] | None) -> None:
        self._update(finalists=numbers)

    def note_host_cpus(self, names: Collection[str]) -> None:
        """Record the workers' processors, as provenance that no resume has to match."""
        self._update(description=self._description | {"host_cpus": sorted(names)})

    def set_phase(self, phase: str) -> None:
        self._update(phase=phase)

    def add_error(self, subject: str, reason: str) -> None:
        """For a failure outside the search: a baseline's, a finalist's or the whole run's."""
        self._errors[subject] = reason
        self._update(errors=self._errors)

    def _update(self, **values: Any) -> None:
        with self._engine.begin() as connection:
            connection.execute(
                update(schema.launches).where(schema.launches.c.id == self._launch).values(values)
            )

    def _add_examples(self, connection: Connection, workload: Workload) -> None:
        for split, problems in workload.problems.items():
            if not problems:
                continue
            texts = [{"key": p.example.key, "text": p.example.prompt} for p in problems]
            connection.execute(insert(schema.prompts).prefix_with("OR IGNORE"), texts)
            rows = [
                {
                    "launch": self._launch,
                    "split": split,
                    "position": position,
                    "name": problem.example.name,
                    "prompt": problem.example.key,
                    "scorer": problem.scorer,
                    "reference": problem.example.reference,
                }
                for position, problem in enumerate(problems)
            ]
            connection.execute(insert(schema.examples), rows)


def _setup_id(connection: Connection, setup: Mapping[str, Any], optional: Collection[str]) -> int:
    setups = schema.setups.c
    for found, stored in connection.execute(select(setups.id, setups.description)).all():
        if not any(_changes(stored, setup, optional)):
            return int(found)
    row = {"description": setup}
    return int(connection.execute(insert(schema.setups).returning(setups.id), row).scalar_one())


def _study_name(connection: Connection, workload: Workload, key: str) -> str:
    studies = schema.studies.c
    name: str | None = connection.scalar(select(studies.name).where(studies.key == key))
    if name is None:
        earlier = connection.execute(select(func.count()).select_from(schema.studies)).scalar_one()
        name = workload.space.name + (f" ({earlier + 1})" if earlier else "")
        connection.execute(insert(schema.studies), {"name": name, "key": key})
    return name
