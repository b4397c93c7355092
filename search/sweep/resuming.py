"""What a launch takes over from the earlier ones in its folder."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from search.space.sections import SearchSection
from search.space.workload import Workload
from search.store.choices import EarlierChoice
from search.store.writer import Writer
from search.strategies.searcher import Restored
from search.strategies.trial import Trial
from search.sweep.budget import Budget
from search.sweep.scheduler import Scheduler

_LIMITS = ("max_decodes", "max_worker_hours")


def restored(workload: Workload, writer: Writer, scheduler: Scheduler[Any]) -> Iterator[Restored]:
    """The earlier trials that lie in this space, with their failures and stored examples."""
    domain, problems = workload.domain, workload.problems["search"]
    by_key = {point.key: point for point in domain.points}
    by_config = {point.config: point for point in domain.distinct}
    configs: set[str] = set()
    for old, in_this_study, error in writer.earlier_points():
        point = by_key.get(old.key) or domain.locate(old.label, old.parameters)
        if point is None or point.config != old.config:
            point = by_config.get(old.config)
        if point is None or (point.config in configs and not in_this_study):
            continue
        records = scheduler.stored_records(point, problems)
        if len(records) or in_this_study or error:
            configs.add(point.config)
            yield Restored(point, records, error if len(records) < len(problems) else None)


def earlier_finalists(earlier: EarlierChoice | None, trials: Sequence[Trial]) -> list[Trial]:
    """Those of the earlier finalists that are still in the space."""
    if earlier is None:
        return []
    if earlier.is_frozen:
        return [trials[number] for number in earlier.numbers]
    working = {(t.point.label, t.point.config): t for t in reversed(trials) if t.examples}
    return [working[key] for key in earlier.finalists if key in working]


def would_choose_alike(
    earlier: EarlierChoice | None, workload: Workload, budget: Budget, trials: Sequence[Trial]
) -> bool:
    """Whether an edit has left alone all that the earlier finalists were chosen by."""
    if earlier is None or not earlier.is_newest:
        return False
    space = workload.space.describe()
    is_whole = len(earlier_finalists(earlier, trials)) == len(earlier.finalists)
    has_others = any(t.examples and t.point.config not in earlier.tried for t in trials)
    is_rebudgeted = any(earlier.space["search"].get(k) != space["search"].get(k) for k in _LIMITS)
    allows_more = is_rebudgeted and budget.goal.finalists * budget.frontiers > len(
        earlier.finalists
    )
    return is_whole and not (has_others or allows_more) and _basis(earlier.space) == _basis(space)


def _basis(space: Mapping[str, Any]) -> list[Any]:
    search = SearchSection(**space["search"])
    rule = [space["select"], space["baselines"]] if search.aim == "select" else None
    given = search.model_dump(exclude={"confirm", "timing", *_LIMITS})
    return [given, rule, space["objectives"], space["constraints"], space["task"]]
