"""A run folder as a launch sees it: what earlier launches left, and the lock for adding to it."""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter
from sqlalchemy import Connection, func, select

from runners.common.errors import InputError
from runners.common.records import Conditions
from runners.common.sources import write_copy
from search.space.cells import EVALUATION_FOLDER, read_index
from search.space.record import EarlierRun, LaunchPlan
from search.space.workload import Workload
from search.store import schema
from search.store.launch import SearchTiming
from search.store.reader import missing_counts
from search.store.sqlite import has_tables, reading, writing
from search.store.writer import Writer, setup_in_use

log = logging.getLogger(__name__)


class RunStore:
    """Reads a folder's history once, when it is made. Nothing is written until `locked`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.index = folder, read_index(folder)
        self.earlier = EarlierRun()
        """What the stored decodes were made with. It is empty if there are none."""
        self.timing = SearchTiming()
        """That of the newest launch."""
        self.missing_counts = frozenset[str]()
        self.code_versions: Mapping[str, str] = {}
        """Those of the newest launch."""
        self._were_evaluations: list[bool] = []
        self._newest_launch: int | None = None
        if has_tables(folder):
            with reading(folder) as connection:
                self._read_history(connection)

    @classmethod
    def for_sweep(cls, out: str | Path, is_matrix: bool = False) -> Self:
        """Open the folder of `--out`, unless a sweep there would hide results of another kind."""
        store = cls(_durable_folder(out))
        store._check_shape(is_matrix)
        if (earlier := store._evaluation_flags()) and all(earlier):
            raise store._occupied("an evaluation", "a sweep")
        return store

    @classmethod
    def for_evaluation(cls, out: str | Path, is_matrix: bool = False) -> Self:
        """Open the folder of `--out` or, if it shows a sweep, a subfolder."""
        store = cls(_durable_folder(out))
        if store._evaluation_flags()[-1:] == [False]:
            inside = Path(out, EVALUATION_FOLDER)
            log.info("%s holds a sweep, so the evaluation goes in %s.", out, inside)
            return cls.for_evaluation(store.folder / EVALUATION_FOLDER, is_matrix)
        store._check_shape(is_matrix)
        return store

    @property
    def has_decodes(self) -> bool:
        return bool(self.earlier.setup)

    def differences(self, setup: Mapping[str, Any], defaults: Collection[str] = ()) -> list[str]:
        """Say how a model, protocol or device differs from that of the stored decodes.

        `setup` may be partial. The dotted keys in `defaults` may be missing from the stored one.
        """
        return list(_differences(self.earlier.setup, setup, defaults)) if self.has_decodes else []

    def check_setup(self, setup: Mapping[str, Any], defaults: Collection[str] = ()) -> None:
        """Refuse to add to results from another model, protocol or device."""
        if found := self.differences(setup, defaults):
            raise InputError(
                "This run folder holds results that new ones must not be mixed with:\n"
                + "".join(f"  {change}\n" for change in found)
                + "They were left as they are. Give the new run its own folder with --out."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder and open its file for writing. Both are created if need be."""
        with writing(self.folder) as self._engine:
            with self._engine.connect() as connection:
                newest = connection.scalar(select(func.max(schema.launches.c.id)))
            if newest != self._newest_launch:
                raise InputError(
                    f"Another launch wrote to {self.folder} while this one was starting. "
                    "Run the same command again."
                )
            yield

    def begin_launch(
        self, workload: Workload, conditions: Conditions, timing: SearchTiming
    ) -> Writer:
        """Record a new launch, with copies of its files. The folder must be `locked`."""
        space = workload.space
        for files in space.kept:
            write_copy(files, self.folder.parent if space.is_matrix_cell else self.folder)
        return Writer(self._engine, workload, conditions, timing)

    def _read_history(self, connection: Connection) -> None:
        launches = connection.execute(select(schema.launches).order_by(schema.launches.c.id)).all()
        if not launches:
            return
        self._newest_launch = launches[-1].id
        self.timing = TypeAdapter(SearchTiming).validate_python(launches[-1].timing)
        if not (ids := setup_in_use(connection)):
            return
        setup, conditions = (
            connection.execute(select(table.c.description).filter_by(id=row)).scalar_one()
            for table, row in zip((schema.setups, schema.conditions), ids, strict=True)
        )
        plans = [LaunchPlan(**launch.description) for launch in launches]
        revision, known = plans[-1].space.model.revision, plans[-1].known_parameters
        pinned = {name: own for plan in plans[::-1] for name, own in plan.pinned_files.items()}
        replies = {name: own for plan in plans for name, own in plan.replies.items()}
        self.earlier = EarlierRun({**setup, **conditions}, revision, known, pinned, replies)
        self.code_versions = plans[-1].code_versions
        self._were_evaluations = [plan.is_evaluation for plan in plans]
        self.missing_counts = missing_counts(connection)

    def _evaluation_flags(self) -> list[bool]:
        return [self.index.is_evaluation] if self.index else self._were_evaluations

    def _check_shape(self, is_matrix: bool) -> None:
        if is_matrix and self.has_decodes:
            raise self._occupied("a single run", "a matrix")
        if not is_matrix and self.index:
            raise self._occupied("a matrix", "a single run")

    def _occupied(self, old: str, new: str) -> InputError:
        return InputError(
            f"{self.folder} holds {old}, which {new} there would hide. It was left as it is. "
            "Give the new run its own folder with --out."
        )


def _durable_folder(out: str | Path) -> Path:
    folder = Path(out).expanduser().resolve()
    if "/runtime_resources/working_dir_files/" in folder.as_posix():
        raise InputError(
            f"{folder} is in Ray's temporary copy of the working folder, which Ray deletes or "
            "replaces at will. Add --out with an absolute path on a disk that lasts."
        )
    return folder


def _differences(
    old: Mapping[str, Any], new: Mapping[str, Any], defaults: Collection[str], prefix: str = ""
) -> Iterator[str]:
    for name, now in new.items():
        key, before = prefix + name, old.get(name, "its default")
        if isinstance(before, dict) and isinstance(now, dict):
            yield from _differences(before, now, defaults, f"{key}.")
        elif before != now and (name in old or key not in defaults):
            is_switch = isinstance(now, bool) and prefix == "task."
            advice = f" (to resume, add --set {key}={str(not now).lower()})" if is_switch else ""
            yield f"{key} changed from {before} to {now}{advice}"
