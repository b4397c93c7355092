"""Which of a file's decodes belong to one launch, and which numbers each of them has."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sqlalchemy import Column, Label, case

from runners.common.aggregation import REPORTED, SUBTASK, SUBTASK_SIZE
from runners.common.records import Extra, NamedScore
from search.stats.metrics import DECODE_NUMBERS
from search.store.schema import decodes, scores, timings


def _if_comparable(column: Column[Any]) -> Label[Any]:
    return case((timings.c.is_comparable, column)).label(column.name)


SCORE = scores.c.value.label("correct")
NUMBERS = [
    SCORE,
    *(decodes.c[n] if n in decodes.c else _if_comparable(timings.c[n]) for n in DECODE_NUMBERS),
]
"""Those that are exported. A timing that may not be compared is null."""
LATENCY = _if_comparable(timings.c.latency)
FIELDS = [*NUMBERS, LATENCY, timings.c.batch, decodes.c.digest]
"""Those that records have."""
EXTRAS = [decodes.c.extras, _if_comparable(timings.c.extras), scores.c.extras]


@dataclass(frozen=True)
class Scope:
    setup: int
    conditions: int
    seed: int
    samples: int
    extras: Sequence[Extra]

    @cached_property
    def pooling_fields(self) -> dict[str, type]:
        """The fields that the aggregations of named scores need, with their types."""
        scores = [extra for extra in self.extras if isinstance(extra, NamedScore)]
        items: dict[str, type] = {
            s.item_column: object for s in scores if not s.aggregation.is_mean
        }
        is_group = any(score.aggregation.subtasks for score in scores)
        of_groups = {SUBTASK: np.float64, SUBTASK_SIZE: np.float64, REPORTED: object}
        return {**items, **of_groups} if is_group else items

    @cached_property
    def extra_fields(self) -> list[str]:
        return [*(extra.column for extra in self.extras), *self.pooling_fields]

    @property
    def fields(self) -> list[tuple[str, type]]:
        """The dtype of its records."""
        names = [*(column.name for column in FIELDS), *self.extra_fields]
        return [(name, self.pooling_fields.get(name, np.float64)) for name in names]

    def values(self, numbers: Sequence[float], extras: Iterable[str | None]) -> tuple[float, ...]:
        """Return one decode's `fields`, from its `FIELDS` and `EXTRAS`.

        An unreported extra is NaN.
        """
        found = {k: v for text in extras if text for k, v in json.loads(text).items()}
        return (*numbers, *(found.get(name, np.nan) for name in self.extra_fields))
