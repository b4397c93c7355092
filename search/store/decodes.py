"""StoredDecodes decodes and their scores, found by content."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, Select, bindparam, func, insert, null, select

from search.stats.metrics import CAUSAL_METRICS, FIELDS, Records
from search.store.schema import decodes, scores


@dataclass(frozen=True)
class DecodeKey:
    """One decode of one example, as the store knows it."""

    prompt: str
    scorer: str
    sample: int


_LAST_ID = select(func.max(decodes.c.id))
_ADD_DECODE, _ADD_SCORE = insert(decodes), insert(scores).prefix_with("OR IGNORE")


def measured_columns(causal: bool) -> list[ColumnElement[Any]]:
    """The fields after `correct`. Those that the model does not have are null."""
    return [
        decodes.c[field] if causal or field not in CAUSAL_METRICS else null().label(field)
        for field in FIELDS[1:]
    ]


@cache
def _of_config(causal: bool) -> "Select[*tuple[Any, ...]]":
    return (
        select(decodes.c.prompt, decodes.c.sample, decodes.c.id, scores.c.scorer, scores.c.correct)
        .add_columns(*measured_columns(causal))
        .outerjoin_from(decodes, scores)
        .where(*(decodes.c[key] == bindparam(key) for key in ("setup", "seed", "config")))
    )


class StoredDecodes:
    """All that is stored for one configuration, under one setup and seed."""

    def __init__(
        self, connection: Connection, setup: int, seed: int, config: str, causal: bool = False
    ) -> None:
        self._ids: dict[tuple[str, int], int] = {}
        self._scored: dict[tuple[str, int, str], Sequence[float]] = {}
        keys = {"setup": setup, "seed": seed, "config": config}
        rows = connection.execute(_of_config(causal), keys)
        for prompt, sample, decode, scorer, *values in rows.all():
            self._ids[prompt, sample] = decode
            if scorer is not None:
                self._scored[prompt, sample, scorer] = values

    def decode_id(self, item: DecodeKey) -> int | None:
        return self._ids.get((item.prompt, item.sample))

    def is_scored(self, item: DecodeKey) -> bool:
        return (item.prompt, item.sample, item.scorer) in self._scored

    def records(self, examples: Iterable[tuple[str, str]], samples: int) -> Records:
        """For (prompt, scorer) pairs, up to the first that is not wholly decoded and scored."""
        rows = []
        for prompt, scorer in examples:
            row = [self._scored.get((prompt, sample, scorer)) for sample in range(samples)]
            if None in row:
                break
            rows.append(row)
        return np.array(rows, dtype=np.float64).reshape(-1, samples, len(FIELDS))


def add_decodes(connection: Connection, rows: Sequence[dict[str, object]]) -> list[int]:
    """Returns their ids. With one writer they can be told in advance, and go in one statement."""
    first = (connection.scalar(_LAST_ID) or 0) + 1
    connection.execute(_ADD_DECODE, [row | {"id": n} for n, row in enumerate(rows, first)])
    return list(range(first, first + len(rows)))


def add_scores(connection: Connection, verdicts: Iterable[tuple[int, str, bool]]) -> None:
    rows = [{"decode": d, "scorer": scorer, "correct": right} for d, scorer, right in verdicts]
    connection.execute(_ADD_SCORE, rows)


def read_output(connection: Connection, decode: int) -> str:
    return str(connection.execute(select(decodes.c.output).where(decodes.c.id == decode)).scalar())
