"""What a launch takes over from the earlier ones in its folder."""

from collections.abc import Iterable, Iterator, Sequence

from search.space.domain import Point
from search.store.choices import EarlierChoice
from search.strategies.searcher import Restored
from search.strategies.trial import Trial
from search.sweep.spec import Decoder, SweepSpec


def restored(
    spec: SweepSpec, earlier_points: Iterable[tuple[Point, bool, str | None]], decoder: Decoder
) -> Iterator[Restored]:
    """Return the earlier trials that lie in this space, with their failures and stored examples."""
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
    """Return those of the earlier finalists that are still in the space."""
    if earlier is None:
        return []
    if earlier.is_frozen:
        return [trials[number] for number in earlier.numbers]
    working = {(t.point.label, t.point.config): t for t in reversed(trials) if t.examples}
    return [working[key] for key in earlier.finalists if key in working]


def would_choose_alike(
    earlier: EarlierChoice | None, spec: SweepSpec, trials: Sequence[Trial]
) -> bool:
    """Say whether this launch would choose the same finalists as the earlier one did."""
    if earlier is None or not earlier.is_newest or spec.space is None:
        return False
    space, allocation = spec.space, spec.allocation
    is_whole = len(earlier_finalists(earlier, trials)) == len(earlier.finalists)
    has_others = any(t.examples and t.point.config not in earlier.tried for t in trials)
    is_rebudgeted = earlier.space.limits != space.limits
    allows_more = is_rebudgeted and allocation.finalists * allocation.frontiers > len(
        earlier.finalists
    )
    return is_whole and not (has_others or allows_more) and space.chooses_like(earlier.space)
