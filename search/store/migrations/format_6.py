"""The step to format 6."""

import sqlite3

from search.store.migrations.optuna_studies import add_study_tables


def to_format_6(database: sqlite3.Connection) -> None:
    add_study_tables(database)
