"""Keeps results from different models, protocols or hardware out of one run folder."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Table, insert, select

from runners.common.errors import InputError
from search.space.model import EarlierRun
from search.store import schema
from search.store.sqlite import has_tables, reading

_IDS_IN_USE = (
    select(schema.decodes.c.setup, schema.timings.c.conditions).join(schema.timings).limit(1)
)


def stored_setup(connection: Connection) -> Mapping[str, Any]:
    """The model, protocol and device of the decodes that are here. Empty if there are none."""
    if not (used := connection.execute(_IDS_IN_USE).first()):
        return {}
    setup, conditions = (
        connection.execute(select(table.c.description).where(table.c.id == row)).scalar_one()
        for table, row in zip((schema.setups, schema.conditions), used, strict=True)
    )
    return {**setup, **conditions}


def earlier_run(folder: Path) -> EarlierRun:
    """What the results in `folder` were made with. Empty if there are none."""
    if not has_tables(folder):
        return EarlierRun()
    with reading(folder) as connection:
        newest = select(schema.launches.c.description).order_by(schema.launches.c.id.desc())
        setup, launch = stored_setup(connection), connection.scalar(newest)
        configs = frozenset(connection.scalars(select(schema.decodes.c.config).distinct()))
    if not setup or not launch:
        return EarlierRun()
    return EarlierRun(setup, launch["space"]["model"].get("revision"), configs)


def evaluations_in(folder: Path) -> list[bool]:
    """Whether each of a folder's launches was an evaluation. Empty if it has no decodes."""
    if not has_tables(folder):
        return []
    with reading(folder) as connection:
        launches = select(schema.launches.c.description).order_by(schema.launches.c.id)
        found = [bool(launch["evaluation"]) for launch in connection.scalars(launches)]
        return found if stored_setup(connection) else []


def check_setup(
    stored: Mapping[str, Any], setup: Mapping[str, Any], optional: Collection[str] = ()
) -> None:
    """Refuse to add to results from another model, protocol or device. `setup` may be partial.

    The dotted keys in `optional` are absent from a setup while they are at their default.
    """
    if stored and (found := list(changes(stored, setup, optional))):
        raise InputError(
            "This run folder holds results that new ones must not be mixed with:\n"
            + "".join(f"  {change}\n" for change in found)
            + "They were left as they are. Give the new run its own folder with --out."
        )


def changes(
    old: Mapping[str, Any], new: Mapping[str, Any], optional: Collection[str], prefix: str = ""
) -> Iterator[str]:
    for key in {**new, **old}:
        before, now = old.get(key, "its default"), new.get(key, "its default")
        if isinstance(before, dict) and isinstance(now, dict):
            yield from changes(before, now, optional, f"{prefix}{key}.")
        elif prefix + key == "task.prompt_column" and before is None:
            continue  # data with two such columns now has to name the one that was taken
        elif before != now and ((key in old and key in new) or prefix + key in optional):
            yield f"{prefix}{key} changed from {before} to {now}"


def setup_ids(
    connection: Connection,
    setup: Mapping[str, Any],
    conditions: Mapping[str, Any],
    optional: Collection[str],
) -> tuple[int, int]:
    """The rows of what outputs and timings depend on: those of the stored results, if any."""
    check_setup(stored_setup(connection), {**setup, **conditions}, optional)
    if used := connection.execute(_IDS_IN_USE).first():
        return used.setup, used.conditions
    content = {**setup, "dtype": conditions["dtype"]}
    return _row_id(connection, schema.setups, content), _row_id(
        connection, schema.conditions, conditions
    )


def _row_id(connection: Connection, table: Table, description: Mapping[str, Any]) -> int:
    for found, stored in connection.execute(select(table)).all():
        if stored == description:
            return int(found)
    row = {"description": description}
    return int(connection.execute(insert(table).returning(table.c.id), row).scalar_one())
