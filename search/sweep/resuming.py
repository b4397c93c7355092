"""What a launch takes over from the earlier ones in its folder."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from search.space.domain import Point
from search.space.sections import SearchSection
from search.store.choices import EarlierChoice
from search.strategies.searcher import Restored
from search.strategies.trial import Trial
from search.sweep.spec import Decoder, SweepSpec

_LIMITS = ("max_decodes", "max_worker_hours")


def restored(
    spec: SweepSpec, earlier_points: Iterable[tuple[Point, bool, str | None]], decoder: Decoder
) -> Iterator[Restored]:
    """The earlier trials that lie in this space, with their failures and stored examples."""
    domain = spec.domain
    by_key = {point.key: point for point in domain.points}
    by_config = {point.config: point for point in domain.distinct}
    configs: set[str] = set()
    for old, in_this_study, error in earlier_points:
        point = by_key.get(old.key) or domain.locate(old.label, old.parameters)
        if point is None or point.config != old.config:
            point = by_config.get(old.config)
        if point is None or (point.config in configs and not in_this_study):
            continue
        records = decoder.records(point, "search")
        if len(records) or in_this_study or error:
            configs.add(point.config)
            yield Restored(point, records, error if len(records) < spec.options.examples else None)


def earlier_finalists(earlier: EarlierChoice | None, trials: Sequence[Trial]) -> list[Trial]:
    """Those of the earlier finalists that are still in the space."""
    if earlier is None:
        return []
    if earlier.is_frozen:
        return [trials[number] for number in earlier.numbers]
    working = {(t.point.label, t.point.config): t for t in reversed(trials) if t.examples}
    return [working[key] for key in earlier.finalists if key in working]


def would_choose_alike(
    earlier: EarlierChoice | None, spec: SweepSpec, trials: Sequence[Trial]
) -> bool:
    """Whether an edit has left alone all that the earlier finalists were chosen by."""
    if earlier is None or not earlier.is_newest:
        return False
    space, budget = spec.description, spec.budget
    is_whole = len(earlier_finalists(earlier, trials)) == len(earlier.finalists)
    has_others = any(t.examples and t.point.config not in earlier.tried for t in trials)
    is_rebudgeted = any(earlier.space["search"].get(k) != space["search"].get(k) for k in _LIMITS)
    allows_more = is_rebudgeted and budget.finalists * budget.frontiers > len(earlier.finalists)
    return is_whole and not (has_others or allows_more) and _basis(earlier.space) == _basis(space)


def _basis(space: Mapping[str, Any]) -> list[Any]:
    search = SearchSection(**space["search"])
    rule = [space["select"], space["baselines"]] if search.aim == "select" else None
    given = search.model_dump(exclude={"confirm", "timing", *_LIMITS})
    return [given, rule, space["objectives"], space["constraints"], space["task"]]
