"""Packs a space, and the local files that it names, into a job's working folder."""

import logging
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from runners.common.sources import by_place, is_here
from search.space.keeping import MAX_JOB_BYTES
from search.space.plan import JOB_FILE, Plan, spaces_of

log = logging.getLogger(__name__)


def write_bundle(plan: Plan, target: Path) -> str:
    """Write the archive that a job runs from, and return the name of the file that it launches.

    It holds the space and its files as a run folder keeps them.
    """
    space = spaces_of(plan)[0]
    assert space.stored is not None, "the plan was read by `load_plan`"
    for path in space.stored.not_kept:
        too_large = f"would take the job over {MAX_JOB_BYTES // 2**20} MiB"
        why = too_large if is_here(path) else "is not here"
        log.info("%s %s, so the cluster must have it at that path.", path, why)
    with ZipFile(target, "w", ZIP_DEFLATED) as archive:
        archive.writestr(JOB_FILE, space.stored.model_dump_json())
        copies = {name: own for files in space.kept for name, own in by_place(files).items()}
        for name, content in copies.items():
            archive.writestr(name, content)
    return JOB_FILE
