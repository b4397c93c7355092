"""Opens a file as an Optuna storage, and serves Optuna Dashboard from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from wsgiref.types import WSGIApplication

import optuna
from optuna.storages import RDBStorage

from search.store.connections import connect
from search.store.sqlite import FILE_NAME


@contextmanager
def optuna_storage(folder: Path) -> Iterator[RDBStorage]:
    """The folder's study.db, which gets Optuna's tables if it lacks them."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Our own connection, because a URL cannot carry every character that a path can.
    storage = RDBStorage(
        f"sqlite:///{FILE_NAME}", engine_kwargs={"creator": lambda: connect(folder / FILE_NAME)}
    )
    try:
        yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()


def dashboard_app(storage: RDBStorage) -> WSGIApplication:
    import optuna_dashboard

    app: WSGIApplication = optuna_dashboard.wsgi(storage)
    return app
