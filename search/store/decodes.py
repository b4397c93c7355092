"""Stores decodes, their timings and their scores, and finds them again by content."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, groupby
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Engine, and_, bindparam, func, insert, select

from runners.common.records import SPECULATIVE_EXTRAS, Extra, Generation, Score
from search.stats.metrics import DECODE_NUMBERS, Records
from search.store.schema import decodes, scores, timings

SCORE = func.coalesce(scores.c.value, scores.c.correct).label("correct")
NUMBERS = [
    SCORE,
    *(decodes.c[name] if name in decodes.c else timings.c[name] for name in DECODE_NUMBERS),
]
"""Those that are exported."""
FIELDS = [*NUMBERS, timings.c.batch]
"""Those that records have."""
EXTRAS = [decodes.c.extras, timings.c.extras, scores.c.extras]
_LAST_ID = select(func.max(decodes.c.id))
_ADD_DECODE, _ADD_TIMING = insert(decodes), insert(timings)
_ADD_SCORE = insert(scores).prefix_with("OR IGNORE")


class DecodeKey(NamedTuple):
    """One decode of one example under some configuration, and what it is scored by."""

    prompt: str
    scorer: str
    sample: int


class Price(NamedTuple):
    """What a decode would take at the serving batch size, were no pass shared."""

    seconds: float
    peak_memory: int


@dataclass(frozen=True)
class Scope:
    """Which of a file's decodes belong to one launch, and which numbers they have."""

    setup: int
    conditions: int
    seed: int
    samples: int
    extras: Sequence[Extra]

    @property
    def fields(self) -> list[str]:
        return [*(column.name for column in FIELDS), *(extra.column for extra in self.extras)]

    def values(self, numbers: Sequence[float], extras: Iterable[str | None]) -> tuple[float, ...]:
        """One decode's `fields`, from its `FIELDS` and `EXTRAS`. An unreported extra is NaN."""
        found = {k: v for text in extras if text for k, v in json.loads(text).items()}
        return (*numbers, *(found.get(extra.column, np.nan) for extra in self.extras))


@dataclass(frozen=True)
class StoredDecodes:
    """All that is stored for one configuration."""

    scope: Scope
    ids: Mapping[tuple[str, int], int]
    """By prompt and sample."""
    scored: Mapping[DecodeKey, tuple[float, ...]]

    def records(self, examples: Iterable[tuple[str, str]]) -> Records:
        """The records of (prompt, scorer) pairs, up to the first not wholly decoded and scored."""
        rows, samples = [], range(self.scope.samples)
        for prompt, scorer in examples:
            row = [self.scored.get(DecodeKey(prompt, scorer, sample)) for sample in samples]
            if None in row:
                break
            rows.append(row)
        dtype = [(name, np.float64) for name in self.scope.fields]
        return np.array(rows, dtype).reshape(-1, len(samples))


class DecodeStore:
    """The writer's access to the decodes of one launch."""

    def __init__(
        self, engine: Engine, scope: Scope, batch_size: int, modelled_prompts: Collection[str]
    ) -> None:
        self.modelled_prompts = frozenset(modelled_prompts)
        """Their decodes count only with a modelled timing, and all others' with a measured one."""
        self._engine, self.scope, self._batch_size = engine, scope, batch_size
        self._timed = {extra.column for extra in scope.extras if extra.timed}
        timed_here = and_(
            timings.c.decode == decodes.c.id, timings.c.conditions == scope.conditions
        )
        self._of_config = (
            select(decodes.c.id, decodes.c.prompt, scores.c.scorer, decodes.c.sample)
            .add_columns(timings.c.modelled)
            .add_columns(*FIELDS, *EXTRAS)
            .join_from(decodes, timings, timed_here)
            .outerjoin(scores, scores.c.decode == decodes.c.id)
            .where(decodes.c.setup == scope.setup, decodes.c.seed == scope.seed)
            .where(decodes.c.config == bindparam("config"))
        )
        self._ids = (
            select(decodes.c.prompt, decodes.c.sample, decodes.c.id)
            .where(decodes.c.setup == scope.setup, decodes.c.seed == scope.seed)
            .where(decodes.c.config == bindparam("config"))
        )

    def find(self, config: str) -> StoredDecodes:
        ids, scored = {}, {}
        with self._engine.connect() as connection:
            rows = connection.execute(self._of_config, {"config": config}).all()
        for decode, prompt, scorer, sample, modelled, *rest in rows:
            if modelled != (prompt in self.modelled_prompts):
                continue
            ids[prompt, sample] = decode
            if scorer is not None:
                values = self.scope.values(rest[: len(FIELDS)], rest[len(FIELDS) :])
                scored[DecodeKey(prompt, scorer, sample)] = values
        return StoredDecodes(self.scope, ids, scored)

    def spending(self) -> dict[str, tuple[int, float]]:
        """By configuration, the decodes that this folder has paid for, and their worker time."""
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
        prices: Sequence[Price] | None = None,
    ) -> list[int]:
        """Store one chunk's outputs with their timings, and return their ids.

        `results` are in the worker's order, so each run of `batch_size` was timed together.
        An output that is stored with the other kind of timing is kept, and only gains this one.
        """
        scope, ids, outputs, times = self.scope, [], [], []
        with self._engine.begin() as connection:
            known = {(p, n): i for p, n, i in connection.execute(self._ids, {"config": config})}
            # With one writer the ids are known in advance, so the rows go in one statement.
            unused = count((connection.scalar(_LAST_ID) or 0) + 1)
            for place, (key, result) in enumerate(zip(keys, results, strict=True)):
                output, timing = self._split(result)
                if (decode := known.get((key.prompt, key.sample))) is None:
                    decode = next(unused)
                    output |= {"id": decode, "setup": scope.setup, "seed": scope.seed}
                    outputs.append(output | {"config": config, **key._asdict()})
                ids.append(decode)
                timing |= {"decode": decode, "conditions": scope.conditions, "modelled": False}
                timing["batch"] = ids[place - place % self._batch_size]
                timing["price"] = prices[place].seconds if prices else None
                if prices and key.prompt in self.modelled_prompts:
                    timing |= {"modelled": True, "batch": decode, **prices[place]._asdict()}
                    timing["extras"] = _as_json(self._priced_extras(result, prices[place]) or None)
                times.append(timing)
            if outputs:
                connection.execute(_ADD_DECODE, outputs)
            connection.execute(_ADD_TIMING, times)
        return ids

    def add_scores(self, scored: Iterable[tuple[int, DecodeKey, Score]]) -> None:
        rows = [
            {"decode": decode, "scorer": key.scorer, "value": score.value}
            | {"correct": score.value == 1, "extras": _as_json(score.extras or None)}
            for decode, key, score in scored
        ]
        with self._engine.begin() as connection:
            connection.execute(_ADD_SCORE, rows)

    def _priced_extras(self, result: Generation, price: Price) -> dict[str, float]:
        """Drafting and verifying keep their shares of the time. No other timed extra is known."""
        parts = self._timed & {extra.column for extra in SPECULATIVE_EXTRAS} & result.extras.keys()
        return {name: result.extras[name] * price.seconds / result.seconds for name in parts}

    def _split(self, result: Generation) -> tuple[dict[str, Any], dict[str, Any]]:
        """What a decode wrote and did, and what it cost on this hardware."""
        output, timing = (
            {name: getattr(result, name) for name in DECODE_NUMBERS if name in table.c}
            for table in (decodes, timings)
        )
        timed = {name: value for name, value in result.extras.items() if name in self._timed}
        untimed = {name: value for name, value in result.extras.items() if name not in timed}
        output |= {
            "output": result.text,
            "token_ids": _as_json(result.token_ids),
            "passes": _as_json([[*shape, len(list(run))] for shape, run in groupby(result.passes)]),
            "acceptance_lengths": _as_json(result.acceptance_lengths, spaced=True),
            "extras": _as_json(untimed or None),
            "used_seed": result.used_seed,
        }
        timing |= {"seconds_spent": result.seconds_spent, "passes_run": result.passes_run}
        return output, timing | {"whole_batch": True, "extras": _as_json(timed or None)}


def _as_json(value: Any, spaced: bool = False) -> str | None:
    return None if value is None else json.dumps(value, separators=None if spaced else (",", ":"))
