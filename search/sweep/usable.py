"""Refuses a launch that would choose by a metric that its run cannot give."""

from pathlib import Path

from sqlalchemy import exists, select

from runners.common.errors import InputError
from search.space.load import Space
from search.stats.metrics import TOKENS_FED, check_not_hidden
from search.store.schema import decodes
from search.store.sqlite import has_tables, reading


def check_metrics(space: Space, folder: Path) -> None:
    if not any(TOKENS_FED in names for names in space.named_metrics.values()):
        return
    for entry in [*space.samplers, *space.baselines]:
        check_not_hidden(TOKENS_FED, entry.sampler.settings.model_fields)
    if has_tables(folder):
        with reading(folder) as connection:
            if connection.scalar(select(exists().where(decodes.c.tokens_fed.is_(None)))):
                raise InputError(
                    f"{folder} holds decodes from before passes were logged, so their {TOKENS_FED} "
                    "is unknown. Give the new run its own folder with --out."
                )
