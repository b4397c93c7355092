"""Where the training of an indicator or a policy writes."""

import logging
from collections.abc import Container
from pathlib import Path

from runners.common.errors import InputError
from runners.models.selector_files import Origin, SelectorFile

log = logging.getLogger(__name__)
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 512


def work_folder(file: Path) -> Path:
    """Return the folder of the work so far. It is hidden, so that `search submit` leaves it out."""
    return file.with_name(f".{file.stem}.work")


def take_over(old: Path, new: Path) -> None:
    """Give a file of an earlier release's unfinished training the name that it has today."""
    if old.exists() and not new.exists():
        old.rename(new)


def held_out_count(prompts: int) -> int:
    return max(1, min(int(prompts * _HELD_OUT_SHARE), _MOST_HELD_OUT))


def finished_earlier(file: SelectorFile, keys: Container[str], advice: str = "") -> Origin:
    """Describe the file, if a training with one of these `keys` made it. Refuse any other."""
    try:
        origin = file.read()[1]
    except InputError:
        origin = None
    if origin is None or origin.training.get("key") not in keys:
        raise InputError(
            f"{file.path} exists, and this command did not make it. Choose another --out, or move "
            f"the file away{advice}."
        )
    log.info("This %s is already trained.", file.kind)
    return origin
