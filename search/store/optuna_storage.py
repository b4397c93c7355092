"""Opens a run's file as an Optuna storage, and serves Optuna Dashboard from it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from wsgiref.types import WSGIApplication

import optuna
from optuna.storages import RDBStorage

from search.store.connections import connect
from search.store.sqlite import FILE_NAME

_FIGURE_KEY = "dashboard:plot_data:pareto:0"


@contextmanager
def optuna_storage(folder: Path, read_only: bool = False) -> Iterator[RDBStorage]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Our own connection, because a URL cannot carry every character that a path can.
    storage = RDBStorage(
        f"sqlite:///{FILE_NAME}",
        engine_kwargs={"creator": lambda: connect(folder / FILE_NAME, read_only)},
        skip_table_creation=read_only,
    )
    try:
        yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()


@contextmanager
def dashboard_app(folder: Path, study: str) -> Iterator[tuple[WSGIApplication, str]]:
    """Optuna Dashboard, and the path of `study`'s page. Its delete buttons cannot write."""
    import optuna_dashboard

    with optuna_storage(folder, read_only=True) as storage:
        page = "/dashboard"
        with suppress(KeyError):
            page += f"/studies/{storage.get_study_id_from_name(study)}"
        yield optuna_dashboard.wsgi(storage), page


def publish(folder: Path, study: str, figure: Mapping[str, Any], facts: Mapping[str, str]) -> None:
    """Puts a plotly figure, and some words, on the dashboard's page of `study`."""
    with optuna_storage(folder) as storage:
        study_id = storage.get_study_id_from_name(study)
        # In one piece: save_plotly_graph_object writes many, and a reader could catch it halfway.
        storage.set_study_system_attr(study_id, _FIGURE_KEY, json.dumps(figure))
        for name, value in facts.items():
            storage.set_study_user_attr(study_id, name, value)
