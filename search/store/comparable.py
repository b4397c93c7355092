"""Decides which stored timings may be compared: those that one launch took side by side.

Each launch's measured timings share a round. An example counts towards a group of settings' speeds
only if one round has timed all of them on it. Timings from other rounds stay in the file.
"""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, and_, bindparam, func, select, update

from search.store.schema import NO_ROUND, decodes, timings
from search.store.scope import Scope


def shared_rounds(connection: Connection, scope: Scope, configs: Collection[str]) -> dict[str, int]:
    """Find, for each prompt, the newest round that timed all of these configurations."""
    query = (
        select(decodes.c.prompt, timings.c.round)
        .join_from(decodes, timings)
        .where(_is_measured(scope), timings.c.round != NO_ROUND)
        .where(decodes.c.config.in_(configs), decodes.c.sample < scope.samples)
        .group_by(decodes.c.prompt, timings.c.round)
        .having(func.count() == len(configs) * scope.samples)
        .order_by(timings.c.round)
    )
    return {row.prompt: row.round for row in connection.execute(query)}


def use_shared_rounds(
    connection: Connection,
    scope: Scope,
    configs: Collection[str],
    prompts: Collection[str],
    hides_others: bool,
) -> None:
    """Put the shared rounds' decodes in use on these prompts.

    With `hides_others`, no other timing of these prompts stays comparable.
    """
    rounds = shared_rounds(connection, scope, configs)
    query = select(decodes.c.config, decodes.c.prompt, decodes.c.sample, timings.c.decode)
    query = query.add_columns(timings.c.round, timings.c.in_use, timings.c.is_comparable)
    changes = []
    for row in connection.execute(query.join_from(decodes, timings).where(_is_measured(scope))):
        if row.prompt not in prompts or row.sample >= scope.samples:
            continue
        is_shared = row.round == rounds.get(row.prompt)
        in_use = is_shared if row.prompt in rounds and row.config in configs else row.in_use
        is_comparable = is_shared or (row.is_comparable and not hides_others)
        if (in_use, is_comparable) != (row.in_use, row.is_comparable):
            flags = {"in_use": in_use, "is_comparable": is_comparable}
            changes.append({"of_decode": row.decode, "of_round": row.round, **flags})
    if changes:
        one_row = update(timings).where(
            timings.c.decode == bindparam("of_decode"),
            timings.c.round == bindparam("of_round"),
            ~timings.c.modelled,
        )
        connection.execute(one_row, changes)


def _is_measured(scope: Scope) -> ColumnElement[bool]:
    return and_(
        decodes.c.setup == scope.setup,
        decodes.c.seed == scope.seed,
        timings.c.conditions == scope.conditions,
        ~timings.c.modelled,
    )
