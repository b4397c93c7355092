"""What kind of scores a run has stored, and the repair of those that lost their number."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

from sqlalchemy import Connection, and_, func, select, update

from runners.common.stored_keys import is_ours
from search.stats.metrics import Metric
from search.store.schema import decodes, examples, scores

if TYPE_CHECKING:  # reading a run must not import torch
    from search.space.workload import Workload

log = logging.getLogger(__name__)


def suited_scores(connection: Connection, launch: int, metrics: Iterable[Metric]) -> list[Metric]:
    """Each score's metric, `suited_to` all the values that it took on a launch's examples."""
    scorers = select(examples.c.scorer).where(examples.c.launch == launch)
    suited = []
    for metric in metrics:
        named = func.json_extract(scores.c.extras, f'$."{metric.field}"')
        value = scores.c.value if metric.field == "correct" else named
        query = select(func.min(value), func.max(value))
        query = query.where(value.not_in([0, 1]), scores.c.scorer.in_(scorers))
        ends = connection.execute(query).one()
        suited.append(metric.suited_to([end for end in ends if end is not None]))
    return suited


def recover_numbers(connection: Connection, workload: "Workload") -> bool:
    """Score again what a plugin's task scored before format 3, and say whether any has changed.

    Those formats stored 0.86 as true. Our own tasks gave no numbers then.
    """
    from runners.tasks.base import grade

    task = workload.space.task
    if is_ours(type(task).score.__module__):
        return False
    problems = {(p.example.key, p.scorer): p for own in workload.problems.values() for p in own}
    query = select(decodes.c.id, decodes.c.prompt, scores.c.scorer, decodes.c.output)
    query = query.join(scores).where(scores.c.value.is_(None), scores.c.correct)
    changed = 0
    for decode, prompt, scorer, output in connection.execute(query).all():
        if problem := problems.get((prompt, scorer)):
            value = grade(task, output, problem.example).value
            changed += value != 1
            row = and_(scores.c.decode == decode, scores.c.scorer == scorer)
            connection.execute(update(scores).where(row).values(value=value, correct=value == 1))
    if changed:
        log.warning("%d scores were stored as right, and now have their number.", changed)
    return bool(changed)
