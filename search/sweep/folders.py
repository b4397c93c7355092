"""Settles a launch's folder, so that it hides no results of another kind."""

import logging
from pathlib import Path

from runners.common.errors import InputError
from search.space.cells import EVALUATION_FOLDER, read_index
from search.store.setups import evaluations_in

log = logging.getLogger(__name__)


def sweep_folder(out: str | Path, is_matrix: bool = False) -> Path:
    folder = _lasting(out)
    _check_shape(folder, is_matrix)
    if (earlier := _evaluations(folder)) and all(earlier):
        raise _occupied(folder, "an evaluation", "a sweep")
    return folder


def evaluation_folder(out: str | Path, is_matrix: bool = False) -> Path:
    """The folder itself or, if it shows a sweep, a subfolder."""
    folder = _lasting(out)
    if _evaluations(folder)[-1:] == [False]:
        log.info(
            "%s holds a sweep, so the evaluation goes in %s.", out, Path(out, EVALUATION_FOLDER)
        )
        return evaluation_folder(folder / EVALUATION_FOLDER, is_matrix)
    _check_shape(folder, is_matrix)
    return folder


def _lasting(out: str | Path) -> Path:
    folder = Path(out).expanduser().resolve()
    if "/runtime_resources/working_dir_files/" in folder.as_posix():
        raise InputError(
            f"{folder} is in Ray's temporary copy of the working folder, which Ray deletes or "
            "replaces at will. Add --out with an absolute path on a disk that lasts."
        )
    return folder


def _evaluations(folder: Path) -> list[bool]:
    index = read_index(folder)
    return [index.is_evaluation] if index else evaluations_in(folder)


def _check_shape(folder: Path, is_matrix: bool) -> None:
    if is_matrix and evaluations_in(folder):
        raise _occupied(folder, "a single run", "a matrix")
    if not is_matrix and read_index(folder):
        raise _occupied(folder, "a matrix", "a single run")


def _occupied(folder: Path, old: str, new: str) -> InputError:
    return InputError(
        f"{folder} holds {old}, which {new} there would hide. It was left as it is. "
        "Give the new run its own folder with --out."
    )
