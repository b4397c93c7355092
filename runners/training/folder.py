"""The folder that a model or a drafter is trained in. Its recipe says whose it is."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runners.common.errors import InputError
from runners.training.loop import training_lock

_RECIPE = "recipe.json"
_WORK = ".training"  # hidden, so that `search submit` leaves it out


@contextmanager
def training_folder(folder: Path, recipe: Mapping[str, Any]) -> Iterator[Path]:
    """Lock a new folder, or one with the same recipe. Yields the path for its checkpoint."""
    recipe = json.loads(json.dumps(recipe))
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _RECIPE).write_text(json.dumps(recipe, indent=2, sort_keys=True) + "\n")
    try:
        # A switch that is newer than the folder was off in its training.
        earlier = {key: False for key, value in recipe.items() if isinstance(value, bool)}
        earlier |= json.loads((folder / _RECIPE).read_text())
        changed = [key for key, value in recipe.items() if earlier[key] != value]
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{folder} is in use. Choose a new or empty folder.") from None
    if changed:
        key = changed[0]
        raise InputError(
            f"{folder} holds a training with {key} {earlier[key]}, not {recipe[key]}. "
            "Give the same options to resume it, or choose a new folder."
        )
    with training_lock(folder / _WORK):
        yield (checkpoint := folder / _WORK / "state.pt")
        checkpoint.unlink(missing_ok=True)


def is_finished(folder: Path) -> bool:
    """Say whether the folder has its config and no checkpoint, which is removed last."""
    return (folder / "config.json").is_file() and not (folder / _WORK / "state.pt").exists()
