"""The writer's record of one launch: what it set out to do, its trials, and how it ended."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, Table, delete, func, insert, select, update

from runners.common.digests import digest
from runners.common.records import Conditions
from runners.models.tokenizer import ANSWER_VERSION
from runners.tasks.base import decoding_stops
from search.selection.proof import ProofPlan
from search.space.domain import Point
from search.space.record import Replies
from search.space.workload import Workload
from search.store import schema
from search.store.choices import earlier_choice
from search.store.decodes import DecodeStore
from search.store.launch import SearchTiming
from search.store.migrations import migrate
from search.store.rereading import reread_outputs, retire_unreadable
from search.store.reuse import CostOfPasses, copy_decodes
from search.store.scope import Scope
from search.store.sqlite import driver
from search.strategies.trial import Trial
from search.terms import Phase, State

log = logging.getLogger(__name__)
_UPSERT_TRIAL = insert(schema.trials).prefix_with("OR REPLACE")
_STOP_RUNNING_TRIALS = (
    update(schema.trials).filter_by(state=State.RUNNING).values(state=State.PRUNED)
)


class Writer:
    def __init__(
        self,
        engine: Engine,
        workload: Workload,
        conditions: Conditions,
        timing: SearchTiming,
    ) -> None:
        """Record a new launch, after bringing a file in an older format up to date."""
        with engine.connect() as connection:
            migrate(driver(connection))
        self._engine, self.timing = engine, timing
        self._errors: dict[str, str] = {}
        self._plan = workload.plan()
        with engine.begin() as connection:
            setup, timed_under = setup_in_use(connection) or _add_setup(
                connection, workload, conditions
            )
            key = [workload.study_key, setup, *(["modelled"] if timing.modelled else [])]
            self.study = _study_name(connection, workload, digest(key))
            self.earlier = earlier_choice(connection, setup, self.study, self._plan.space)
            frozen = self.earlier.numbers if self.earlier and self.earlier.is_frozen else None
            launch = {
                "started": datetime.now(UTC).isoformat(timespec="seconds"),
                "setup": setup,
                "conditions": timed_under,
                "study": self.study,
                "description": self._plan.model_dump(mode="json"),
                "phase": Phase.SEARCHING,
                "finalists": frozen,
                "errors": {},
                "timing": asdict(timing),
            }
            if self.earlier:
                unseen = len(workload.problems.get("confirm", ()))
                launch |= self.earlier.confirmation_for(self._plan.space, unseen)
            added = connection.execute(
                insert(schema.launches).returning(schema.launches.c.id), launch
            )
            self._launch = added.scalar_one()
            self._add_examples(connection, workload)
            connection.execute(_STOP_RUNNING_TRIALS)  # A killed launch leaves some.
        space = workload.space
        scope = Scope(setup, timed_under, space.search.seed, space.task.samples, space.extras)
        searched = [problem.example.key for problem in workload.problems.get("search", ())]
        self.decodes = DecodeStore(
            engine,
            scope,
            conditions.batch_size,
            searched,
            timing.modelled,
            workload.unreported_counts,
        )

    def earlier_points(self) -> list[tuple[Point, bool, str | None]]:
        """List every point tried in this folder, whether it is in this study, and its error.

        Those of this study come first, in order, and then the newest studies'.
        """
        trials, launches = schema.trials.c, schema.launches.c
        newest = select(func.max(launches.id)).where(launches.study == trials.study)
        query = select(trials.label, trials.sampler, trials.parameters, trials.config)
        query = query.add_columns(trials.study, trials.error).order_by(
            trials.study != self.study, newest.scalar_subquery().desc(), trials.number
        )
        with self._engine.connect() as connection:
            rows = connection.execute(query).all()
        return [(Point(*row[:4]), row.study == self.study, row.error) for row in rows]

    def copy_decodes(
        self,
        donor: Path,
        wanted: tuple[Mapping[str, str], Collection[str]],
        modelled_cost: CostOfPasses | None,
        needs_timing: bool,
    ) -> tuple[int, int]:
        return copy_decodes(
            donor, self._engine, self.decodes.scope, wanted, modelled_cost, needs_timing
        )

    def earlier_proof(self, question: str) -> ProofPlan | None:
        """Return the tests of this question, as the newest launch that asked it left them."""
        launches = schema.launches.c
        query = select(launches.proof).where(launches.proof["question"].as_string() == question)
        with self._engine.connect() as connection:
            stored = connection.scalar(query.order_by(launches.id.desc()))
        return None if stored is None else ProofPlan(**stored)

    def withdraw(self) -> None:
        """Forget this launch, which has saved no trial, so that the one before it is shown."""
        launches, studies = schema.launches.c, schema.studies.c
        with self._engine.begin() as connection:
            connection.execute(delete(schema.examples).filter_by(launch=self._launch))
            connection.execute(delete(schema.launches).filter_by(id=self._launch))
            connection.execute(
                delete(schema.studies).where(studies.name.not_in(select(launches.study)))
            )

    def save_trials(self, trials: Sequence[tuple[Trial, State]]) -> None:
        rows = [
            {
                "study": self.study,
                "number": trial.number,
                "label": trial.point.label,
                "sampler": trial.point.sampler,
                "parameters": trial.point.parameters,
                "config": trial.point.config,
                "state": state,
                "error": trial.error,
            }
            for trial, state in trials
        ]
        if rows:
            with self._engine.begin() as connection:
                connection.execute(_UPSERT_TRIAL, rows)

    def freeze_finalists(self, numbers: Sequence[int]) -> None:
        self._update(finalists=numbers)

    def note_confirmed(self, counts: Mapping[str, int]) -> None:
        self._update(confirmed=counts)

    def save_proof(self, plan: ProofPlan) -> None:
        self._update(proof=plan.model_dump(mode="json"))

    def note_chosen(self, numbers: Mapping[str, int]) -> None:
        self._update(chosen=numbers)

    def update_outputs(self, workload: Workload, has_copied: bool) -> None:
        """Read stored token ids again, unless all were read under today's rules."""
        version = func.json_extract(schema.launches.c.description, "$.answer_version")
        model, stops = workload.backend.model, decoding_stops(workload.space.task)
        with self._engine.begin() as connection:
            is_current = connection.scalar(select(func.max(version))) == ANSWER_VERSION
            tokenizer = model.tokenizer if model and (has_copied or not is_current) else None
            if tokenizer and (changed := reread_outputs(connection, tokenizer, stops)):
                log.info("Corrected %d stored outputs from their token ids.", changed)
            is_affected = tokenizer and not tokenizer.reads_plainly(stops)
            if is_affected and (retired := retire_unreadable(connection)):
                log.info("%d stored outputs cannot be checked, and are decoded again.", retired)
        drops_first_space = workload.space.task.drops_first_space
        self._update_plan(answer_version=ANSWER_VERSION, drops_first_space=drops_first_space)

    def note_host_cpus(self, names: Collection[str]) -> None:
        """Record the workers' processors, as provenance that no resume has to match."""
        self._update_plan(host_cpus=sorted(names))

    def save_replies(self, replies: Mapping[str, Replies]) -> None:
        self._update_plan(replies=replies)

    def save_figures(self, figures: Mapping[str, list[float | None]]) -> None:
        self._update_plan(figures=figures)

    def _update_plan(self, **values: Any) -> None:
        self._plan = self._plan.model_copy(update=values)
        self._update(description=self._plan.model_dump(mode="json"))

    def set_phase(self, phase: Phase) -> None:
        self._update(phase=phase)

    def end(self, phase: Phase) -> None:
        """Record how the launch ended, after which none of its trials is running."""
        with self._engine.begin() as connection:
            connection.execute(_STOP_RUNNING_TRIALS)
        self.set_phase(phase)

    def add_error(self, subject: str, reason: str) -> None:
        """Record a failure outside the search: a baseline's, a finalist's or the whole run's."""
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
                    "data": dict(problem.example.data) or None,
                }
                for position, problem in enumerate(problems)
            ]
            connection.execute(insert(schema.examples), rows)


def setup_in_use(connection: Connection) -> tuple[int, int] | None:
    """Return the ids of the setup and the conditions that the stored decodes have, if any."""
    query = select(schema.decodes.c.setup, schema.timings.c.conditions).join(schema.timings)
    used = connection.execute(query.limit(1)).first()
    return (used.setup, used.conditions) if used else None


def _add_setup(
    connection: Connection, workload: Workload, conditions: Conditions
) -> tuple[int, int]:
    setup = _row_id(connection, schema.setups, {**workload.setup, "dtype": conditions.dtype})
    return setup, _row_id(connection, schema.conditions, asdict(conditions))


def _row_id(connection: Connection, table: Table, description: Mapping[str, Any]) -> int:
    for found, stored in connection.execute(select(table)).all():
        if stored == description:
            return int(found)
    row = {"description": description}
    return int(connection.execute(insert(table).returning(table.c.id), row).scalar_one())


def _study_name(connection: Connection, workload: Workload, key: str) -> str:
    studies = schema.studies.c
    name: str | None = connection.scalar(select(studies.name).where(studies.key == key))
    if name is None:
        earlier = connection.execute(select(func.count()).select_from(schema.studies)).scalar_one()
        name = workload.space.name + (f" ({earlier + 1})" if earlier else "")
        connection.execute(insert(schema.studies), {"name": name, "key": key})
    return name
