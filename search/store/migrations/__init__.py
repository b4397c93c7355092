"""Brings a run from an older format to the current one. No other code knows the older formats."""

import sqlite3

from search.store.migrations.format_5 import to_format_5
from search.store.migrations.format_6 import to_format_6
from search.store.migrations.tables import to_format_2, to_format_3, to_format_4
from search.store.schema import FORMAT_VERSION

_STEPS = {1: to_format_2, 2: to_format_3, 3: to_format_4, 4: to_format_5, 5: to_format_6}
"""By the format that each starts from."""


def format_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def migrate(database: sqlite3.Connection) -> None:
    """Take every step that is due in one transaction, so that a kill leaves the old format."""
    if (found := format_of(database)) == FORMAT_VERSION:
        return
    with database:
        database.execute("BEGIN IMMEDIATE")
        for version in range(found, FORMAT_VERSION):
            _STEPS[version](database)
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
