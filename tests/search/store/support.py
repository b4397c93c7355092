"""The run folders that released versions wrote."""

import shutil
import sqlite3
from contextlib import closing

import torch

from runners.models.device import device_name
from search.store.migrations import format_of
from tests.support import DATA

RELEASED = DATA / "released"

RUNS = sorted(str(path.parent.relative_to(RELEASED)) for path in RELEASED.glob("*/*/space.yaml"))


def copy_run(name, folder):
    """A copy that passes for having been timed on this machine, so that it may resume here."""
    folder = shutil.copytree(RELEASED / name, folder / name)
    for file in folder.rglob("study.db"):
        with closing(sqlite3.connect(file)) as database, database:
            table = "dllm_setups" if format_of(database) == 1 else "dllm_conditions"
            database.execute(
                f"UPDATE {table} SET description = json_set(description, '$.device', ?)",
                [device_name(torch.device("cpu"))],
            )
    # These are the changelog's upgrade steps, for a space that is to search as it did.
    space = (folder / "space.yaml").read_text()
    space = space.replace("extends: prefix_scan\n", "extends: prefix_scan_arithmetic\n")
    objectives = (
        ""
        if "objectives" in space or "extends: dflash" in space
        else "objectives: [accuracy, tokens_per_second]\n"
    )
    (folder / "space.yaml").write_text(space + objectives)
    return folder
