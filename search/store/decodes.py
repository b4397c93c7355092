"""Stores decodes, their timings and their scores, and finds them again by content."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, groupby
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Engine, and_, bindparam, func, insert, select, update

from runners.common.records import SPECULATIVE_EXTRAS, Generation, Score
from search.stats.metrics import DECODE_NUMBERS, Records
from search.store.comparable import shared_rounds, use_shared_rounds
from search.store.periods import PeriodLog
from search.store.schema import NO_ROUND, decodes, output_digest, scores, timings
from search.store.scope import EXTRAS, FIELDS, Scope

UNMODELLED = "unmodelled_seconds"
"""The key under which a modelled timing's extras keep that part of it."""
_LAST_ID = select(func.max(decodes.c.id))
_ADD_DECODE, _ADD_TIMING = insert(decodes), insert(timings)
_RETIRE_TIMING = (
    update(timings)
    .where(timings.c.decode == bindparam("of_decode"), timings.c.modelled == bindparam("of_kind"))
    .values(in_use=False)
)
_ADD_SCORE = insert(scores).prefix_with("OR IGNORE")


class DecodeKey(NamedTuple):
    """One decode of one example under some configuration, and what it is scored by."""

    prompt: str
    scorer: str
    sample: int


class ModelledCost(NamedTuple):
    """What a decode would take at the serving batch size, were no pass shared."""

    seconds: float
    peak_memory: int
    unmodelled_seconds: float = 0.0
    """The part of `seconds` that was measured in a plugin, and that its pass log cannot give."""


@dataclass(frozen=True)
class StoredDecodes:
    """All that is stored for one configuration."""

    scope: Scope
    ids: Mapping[tuple[str, int], int]
    """By prompt and sample."""
    scored: Mapping[DecodeKey, tuple[float, ...]]
    timed_now: Collection[tuple[str, int]]
    """The prompts and samples that this launch has timed."""

    def records(self, examples: Iterable[tuple[str, str]]) -> Records:
        """Return the records of (prompt, scorer) pairs, up to the first incomplete one."""
        rows, samples = [], range(self.scope.samples)
        for prompt, scorer in examples:
            row = [self.scored.get(DecodeKey(prompt, scorer, sample)) for sample in samples]
            if None in row:
                break
            rows.append(row)
        return np.array(rows, self.scope.fields).reshape(-1, len(samples))


class DecodeStore:
    """The writer's access to the decodes of one launch."""

    def __init__(
        self,
        engine: Engine,
        scope: Scope,
        batch_size: int,
        search_prompts: Collection[str],
        is_modelled: bool,
        missing_counts: Collection[str],
    ) -> None:
        """`is_modelled` says whether the decodes of the `search_prompts` get modelled timings."""
        self._engine, self.scope, self._batch_size = engine, scope, batch_size
        self.periods = PeriodLog(engine, scope.seed)
        self._missing_counts = missing_counts
        self._search_prompts = frozenset(search_prompts)
        self._modelled_prompts = self._search_prompts if is_modelled else frozenset()
        self._timed = {extra.column for extra in scope.extras if extra.timed}
        with engine.connect() as connection:
            self._round = max(connection.scalar(select(func.max(timings.c.round))) or 0, 0) + 1
        in_use = and_(
            timings.c.decode == decodes.c.id,
            timings.c.conditions == scope.conditions,
            timings.c.in_use,
        )
        of_config = and_(
            decodes.c.setup == scope.setup,
            decodes.c.seed == scope.seed,
            decodes.c.config == bindparam("config"),
        )
        self._of_config = (
            select(decodes.c.id, decodes.c.prompt, scores.c.scorer, decodes.c.sample)
            .add_columns(timings.c.modelled, timings.c.round, timings.c.is_comparable)
            .add_columns(*FIELDS, *EXTRAS)
            .join_from(decodes, timings, in_use)
            .outerjoin(scores, scores.c.decode == decodes.c.id)
            .where(of_config)
        )
        self._outputs = select(decodes.c.prompt, decodes.c.sample, decodes.c.digest, decodes.c.id)
        self._outputs = self._outputs.where(
            of_config, decodes.c.prompt.in_(bindparam("prompts", expanding=True))
        )

    def find(self, config: str) -> StoredDecodes:
        ids, scored, timed_now = {}, {}, set()
        with self._engine.connect() as connection:
            rows = connection.execute(self._of_config, {"config": config}).all()
        for decode, prompt, scorer, sample, modelled, number, is_comparable, *rest in rows:
            if modelled != (prompt in self._modelled_prompts):
                continue
            if prompt in self._search_prompts and not is_comparable:  # The search needs its time.
                continue
            ids[prompt, sample] = decode
            if number == self._round:
                timed_now.add((prompt, sample))
            if scorer is not None:
                values = self.scope.values(rest[: len(FIELDS)], rest[len(FIELDS) :])
                scored[DecodeKey(prompt, scorer, sample)] = values
        return StoredDecodes(self.scope, ids, scored, timed_now)

    def timed_together(self, configs: Collection[str]) -> Collection[str]:
        """Find the prompts on which one launch has timed all of these configurations."""
        with self._engine.connect() as connection:
            return shared_rounds(connection, self.scope, configs).keys()

    def use_timings_of(self, configs: Collection[str], prompts: Collection[str]) -> None:
        """On these prompts, use the timings that the configurations got together, and no others.

        On the search's prompts the others stay, since the search ranks settings by them.
        """
        with self._engine.begin() as connection:
            hides_others = self._search_prompts.isdisjoint(prompts)
            use_shared_rounds(connection, self.scope, configs, prompts, hides_others)

    def spending(self) -> dict[str, tuple[int, float]]:
        """Sum the decodes made in this folder, and their worker time, by configuration."""
        query = (
            select(decodes.c.config, func.count(), func.total(timings.c.seconds_spent))
            .join_from(decodes, timings)
            .where(decodes.c.setup == self.scope.setup, decodes.c.seed == self.scope.seed)
            .where(timings.c.seconds_spent > 0)
            .group_by(decodes.c.config)
        )
        with self._engine.connect() as connection:
            return {config: (n, seconds) for config, n, seconds in connection.execute(query)}

    def output(self, decode: int) -> str:
        with self._engine.connect() as connection:
            return str(connection.scalar(select(decodes.c.output).where(decodes.c.id == decode)))

    def add(
        self,
        config: str,
        keys: Sequence[DecodeKey],
        results: Sequence[Generation],
        costs: Sequence[ModelledCost] | None = None,
        is_timed: bool = True,
        copies: int = 0,
        group: int | None = None,
    ) -> list[int]:
        """Store one chunk's outputs with their timings, put them in use, and return their ids.

        `results` are in the worker's order, so each run of `batch_size`, or else of `group`, was
        timed together.
        An output that is already stored only gains the timing. One that differs is stored too.
        The last `copies` results repeat that of an earlier key with the same prompt, at no cost.
        """
        scope, ids, outputs, times = self.scope, [], [], []
        is_modelled = keys[0].prompt in self._modelled_prompts
        common = {"conditions": scope.conditions, "modelled": is_modelled, "in_use": True}
        common["round"] = self._round if is_timed and not is_modelled else NO_ROUND
        common["is_comparable"] = is_timed or is_modelled
        first_places = {key.prompt: place for place, key in reversed(list(enumerate(keys)))}
        with self._engine.begin() as connection:
            wanted = {"config": config, "prompts": list(first_places)}
            known = {tuple(row[:3]): row.id for row in connection.execute(self._outputs, wanted)}
            # With one writer the ids are known in advance, so the rows go in one statement.
            unused = count((connection.scalar(_LAST_ID) or 0) + 1)
            for place, (key, result) in enumerate(zip(keys, results, strict=True)):
                output, timing = self._split(config, result)
                if (decode := known.get((key.prompt, key.sample, output["digest"]))) is None:
                    decode = next(unused)
                    output |= {"id": decode, "setup": scope.setup, "seed": scope.seed}
                    outputs.append(output | {"config": config, **key._asdict()})
                ids.append(decode)
                timing |= {"decode": decode, **common}
                is_copy = place >= len(keys) - copies
                source = first_places[key.prompt] if is_copy else place
                timing["batch"] = ids[source - source % (group or self._batch_size)]
                if is_copy:
                    timing |= {"seconds_spent": 0, "passes_run": timing["passes_run"] and 0}
                timing["modelled_seconds"] = costs[place].seconds if costs else None
                if costs and is_modelled:
                    timing |= {"batch": ids[source], "seconds": costs[place].seconds}
                    timing["peak_memory"] = costs[place].peak_memory
                    timing["extras"] = _as_json(self._modelled_extras(result, costs[place]) or None)
                latency = result.latency or timing["seconds"] * self._batch_size
                times.append(timing | {"latency": latency})
            repeated = {(key.prompt, key.sample) for key in keys}
            if replaced := [decode for key, decode in known.items() if key[:2] in repeated]:
                rows = [{"of_decode": decode, "of_kind": is_modelled} for decode in replaced]
                connection.execute(_RETIRE_TIMING, rows)
            if outputs:
                connection.execute(_ADD_DECODE, outputs)
            connection.execute(_ADD_TIMING, times)
        return ids

    def add_scores(self, scored: Iterable[tuple[int, DecodeKey, Score]]) -> None:
        rows = [
            {"decode": decode, "scorer": key.scorer, "value": score.value}
            | {"extras": _as_json(score.extras or None)}
            for decode, key, score in scored
        ]
        with self._engine.begin() as connection:
            connection.execute(_ADD_SCORE, rows)

    def _modelled_extras(self, result: Generation, cost: ModelledCost) -> dict[str, float]:
        """Split the modelled time between drafting and verifying as the real time was split."""
        parts = self._timed & {extra.column for extra in SPECULATIVE_EXTRAS} & result.extras.keys()
        extras = {name: result.extras[name] * cost.seconds / result.seconds for name in parts}
        return extras | ({UNMODELLED: cost.unmodelled_seconds} if cost.unmodelled_seconds else {})

    def _split(self, config: str, result: Generation) -> tuple[dict[str, Any], dict[str, Any]]:
        """Split a decode into its output and its timing, as rows of the two tables."""
        output, timing = (
            {name: getattr(result, name) for name in DECODE_NUMBERS if name in table.c}
            for table in (decodes, timings)
        )
        timed = {name: value for name, value in result.extras.items() if name in self._timed}
        untimed = {name: value for name, value in result.extras.items() if name not in timed}
        output |= {
            "output": result.text,
            "token_ids": _as_json(result.token_ids or None),
            "passes": _as_json(
                [[*shape, len(list(run))] for shape, run in groupby(result.passes)] or None
            ),
            "acceptance_lengths": _as_json(result.acceptance_lengths, spaced=True),
            "extras": _as_json(untimed or None),
            "used_seed": result.used_seed,
        }
        # Without a pass log, two settings that wrote the same text may still have decoded unlike.
        how = output["passes"] or config
        output["digest"] = output_digest(result.text, output["token_ids"], how, output["extras"])
        timing |= {"seconds_spent": result.seconds_spent, "passes_run": result.passes_run}
        for name in {*self._missing_counts, *result.missing_counts}:
            (output if name in decodes.c else timing)[name] = None
        return output, timing | {"extras": _as_json(timed or None)}


def _as_json(value: Any, spaced: bool = False) -> str | None:
    return None if value is None else json.dumps(value, separators=None if spaced else (",", ":"))
