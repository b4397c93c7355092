"""Recognises a model whose weights cannot be seen, such as a running server's, by its replies."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from runners.backends.messages import Chunk
from runners.common.digests import digest
from runners.common.errors import InputError, RunError
from runners.workers.pool import Pool, run_chunks
from search.space.record import Replies
from search.space.workload import Workload
from search.store.run_store import RunStore

log = logging.getLogger(__name__)


def ask_for_replies(workload: Workload, pool: Pool[Any]) -> dict[str, Replies]:
    """Send each such model its backend's fixed prompts twice, and return the replies by model."""
    points, replies = [*workload.domain.points, *workload.baselines], {}
    for backend in workload.backends:
        settings = (point.parameters for point in points if point.sampler == backend.name)
        for name, chunks in backend.recognition_chunks(settings).items():
            try:
                first, second = ([_reply(pool, chunk) for chunk in chunks] for _ in range(2))
            except RunError as error:  # A finished run can still be launched, for its report.
                log.warning("%s", error)
                continue
            replies[name] = [a if a == b else None for a, b in zip(first, second, strict=True)]
    return replies


def _reply(pool: Pool[Any], chunk: Chunk) -> str:
    ((_, rows),) = run_chunks(pool, [(None, chunk)], "The check of which model is served")
    return digest([row.text for row in rows])


def check_same_models(replies: Mapping[str, Replies], runs: Sequence[RunStore]) -> None:
    """Refuse to use the results of these runs if a model now replies otherwise than it did."""
    for run in runs:
        for name, now in replies.items():
            if changed := count_changed(run.earlier.replies.get(name, []), now):
                raise InputError(
                    f"{name} no longer serves what {run.folder} measured: its greedy replies to "
                    f"{changed} of {len(now)} fixed prompts have changed. The results were left as "
                    "they are. Serve the earlier model again, or give the new run its own folder "
                    "with --out."
                )


def count_changed(before: Replies, now: Replies) -> int:
    """Count the replies that have changed, or return 0 if chance could explain them.

    A busy server may round differently from one request to the next. The replies that did not
    repeat within a launch show how often that happens.
    """
    pairs = list(zip(before, now, strict=False))
    unsteady = sum(None in pair for pair in pairs)
    changed = sum(None not in pair and pair[0] != pair[1] for pair in pairs)
    return changed if changed > max(unsteady, 1) else 0
