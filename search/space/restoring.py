"""Turns a stored space back into items, and says which code it will run before any of it does."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from runners.common.digests import digest
from runners.common.document import Item, read_dict
from runners.common.errors import InputError
from runners.common.sources import MAX_KEPT_BYTES, Whereabouts, find_sources, is_here
from runners.setting.reading import located
from search.space.layers import Override, in_use, read_layers, read_override, unchanged
from search.space.record import StoredSpace, WhyNotKept

log = logging.getLogger(__name__)
STORED = "The stored space"
_WHY_NOT_KEPT: dict[WhyNotKept, str] = {
    "model": "a run's folder does not keep a local model",
    "size": f"a run's folder keeps only {MAX_KEPT_BYTES // 2**20} MiB of files",
    "job": "the job could not bring it along",
    "format": "the release that made this run kept no files",
}


def restore(
    stored: StoredSpace, folder: Path, changes: Sequence[Override]
) -> tuple[Item, list[Override]]:
    """Return the stored space and its own overrides. `changes` will be applied after those."""
    found = find_sources(stored.sources, folder)
    absent = {
        path: f"{path} is not here, and {_WHY_NOT_KEPT[why]}."
        for path, why in stored.not_kept.items()
        if not is_here(path)
    }
    found = Whereabouts(found.copies, {**found.missing, **absent}, stored.spellings)
    root, earlier = read_dict(stored.content), list(map(read_override, stored.overrides))
    items = [root, *(item for _, item in earlier)]
    found = in_use(found, items, changes)

    def placed(item: Item) -> Item:
        moved = item.mapped(lambda part: replace(part, place=STORED, folder=folder))
        return located(moved, found)

    # In a matrix, an override of the model or task may only choose among the listed ones.
    certain = [change for change in changes if change[0] == ["plugins"] or not stored.is_matrix]
    _announce_code(stored, found, [each for item in items for each in unchanged(item, certain)])
    _announce_edited_space(stored, folder)
    # An option that `--set` gave outlives a change of task, so an override keeps its place.
    return placed(root), [(keys, located(item, found)) for keys, item in earlier]


def _announce_code(stored: StoredSpace, found: Whereabouts, used: Sequence[Item]) -> None:
    lines = []
    for item in used:
        option, path = item.key.rpartition(".")[2], str(item.value)
        is_named = path in stored.sources or path in stored.not_kept
        # An lm-eval task's files may name functions of their own.
        is_task = is_named and option in ("task", "include_path")
        if (item.key == "plugins" or is_task) and path not in found.missing:
            is_checked = path in stored.sources
            note = "" if is_checked else " (as it is now: the run has no copy to check it against)"
            lines.append(found.copies.get(path, path) + note)
        elif option.lstrip("-").replace("-", "_") == "trust_remote_code" and item.value:
            lines.append(f"the model's own code ({item.key})")
    if lines:
        log.warning(
            "This runs the code that the run names, and all that it imports, with your "
            "permissions:%s",
            "".join(f"\n  {file}" for file in dict.fromkeys(lines)),
        )


def _announce_edited_space(stored: StoredSpace, folder: Path) -> None:
    with suppress(InputError):
        if (
            stored.file
            and is_here(stored.file)
            and file_version(stored.file) != stored.file_version
        ):
            command = shlex.join(["search", "launch", stored.file, "--out", str(folder)])
            log.warning(
                "%s has been edited since, and the run's own space is used. For the edit: %s",
                stored.file,
                command,
            )


def file_version(file: str | Path) -> str:
    """Digest what a space file says, with those that it extends."""
    return digest(read_layers(file, ()).plain())
