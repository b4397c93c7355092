"""One entry against another: its cost at a matched score, and its score at a matched speed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dashboards.tables.comparison import EntryComparison
from dashboards.view import RunView
from runners.common.errors import InputError, suggest
from search.results.run import snapshot_of
from search.results.view import build_view
from search.stats.curves import CurvePair, Gap
from search.stats.intervals import paired_difference, paired_ratio
from search.stats.metrics import METRICS, Metric, Records
from search.stats.pareto import Span
from search.store.reader import Snapshot
from search.terms import SECONDS, THROUGHPUT, Role

_PASSES = METRICS["forward_passes"]
_ADVANTAGES = {
    SECONDS: "is faster",
    THROUGHPUT: "gives more tokens per second",
    _PASSES.name: "takes fewer passes",
}


@dataclass(frozen=True)
class _Side:
    label: str
    records: list[Records]
    """Of each of its settings."""
    is_bound: bool


def compare_entries(
    run: Path,
    first: str,
    second: str,
    score: str | None = None,
    at_scores: Sequence[float] = (),
    at_speeds: Sequence[float] = (),
) -> EntryComparison:
    """Compare two entries or baselines, on the examples that the run reports from."""
    if first == second:
        raise InputError(f"Both entries are '{first}'. Name two.")
    with snapshot_of(run) as snapshot:
        view = build_view(snapshot)
        quality, speed = _quality(snapshot, view, score), snapshot.launch.speed
        sides = [_side(snapshot, view, label) for label in (first, second)]
    for level in at_scores:
        if not math.isfinite(level) or (quality.is_share and not 0 <= level <= 1):
            raise InputError(f"--at-accuracy takes a share, as in 0.8, not {level:g}.")
    if not all(0 < level < math.inf for level in at_speeds):
        raise InputError("--at-speed takes tokens per second, above 0.")
    examples = min(len(records) for side in sides for records in side.records)
    rows: list[dict[str, Any]] = []
    unmatched = []
    scores = np.array([quality.value(own[:examples]) for side in sides for own in side.records])
    span = Span.below_best(quality, scores, view.space.search.span)
    # --at-speed is in tokens per second, whatever the run's speed-up is in.
    costs = dict.fromkeys([speed, _PASSES, *([METRICS[THROUGHPUT]] if at_speeds else [])])
    for cost in costs:
        curves = [
            [r[:examples] for r in side.records if cost.value(r[:examples]) > 0] for side in sides
        ]
        if lacking := [
            s for s, c in zip(sides, curves, strict=True) if not c or (s.is_bound and cost.timed)
        ]:
            unmatched.append(f"'{lacking[0].label}' has no {cost.label.lower()} to compare.")
            continue
        pair = CurvePair((curves[0], curves[1]), quality, cost, span=span)
        if cost in (speed, _PASSES):
            rows += _rows(pair, curves, cost, quality, at_scores, (first, second))
        if cost.timed:
            levels = at_speeds if cost.name == THROUGHPUT else ()
            rows += _rows(pair, curves, quality, cost, levels, (first, second))
    if not rows:
        raise InputError(" ".join(unmatched))
    split = str(view.results["split"].iloc[0])
    table = pd.DataFrame(rows).assign(split=split, examples=examples, timing=view.timing_of(split))
    settings = {side.label: len(side.records) for side in sides}
    caveats = [*unmatched, *_caveats(view, first, second)]
    return EntryComparison(view, table, settings, caveats, {m.name: m for m in (quality, *costs)})


def _quality(snapshot: Snapshot, view: RunView, name: str | None) -> Metric:
    if view.score is None and name is None:
        raise InputError("This run's prompts have no answers, so there is no accuracy to match.")
    metric = snapshot.launch.metric(name or view.quality)
    if not metric.is_score:
        raise InputError(f"{metric.name} is no score. --score takes one such as accuracy.")
    return metric


def _side(snapshot: Snapshot, view: RunView, label: str) -> _Side:
    labels = [*view.space.samplers, *view.space.baselines]
    if label not in labels:
        raise InputError(
            f"{view.name} has no entry or baseline '{label}'. {suggest(label, labels)}"
        )
    own = view.results[view.results["label"] == label]
    if label in view.space.samplers:
        own = own[own["role"].eq(Role.FINALIST) & own["feasible"]]
    if own.empty:
        why = "`search status` lists any failures"
        if label in view.space.samplers and not view.has_own_frontiers:
            why = "With search.frontiers: each, every entry gets finalists"
        elif view.space.constraints:
            why = "None may be within the constraints"
        raise InputError(f"'{label}' has no measured finalist, and so no curve. {why}.")
    rows = own.to_dict("records")
    found = snapshot.records(rows[0]["split"])
    records = [found.of(snapshot.setting(row).config)[: row["examples"]] for row in rows]
    return _Side(label, records, rows[0]["role"] == Role.BOUND)


def _rows(
    pair: CurvePair,
    curves: Sequence[Sequence[Records]],
    read: Metric,
    matched: Metric,
    levels: Sequence[float],
    labels: tuple[str, str],
) -> Iterator[dict[str, Any]]:
    """Return the mean gap and those at `levels`. Without overlap, also the nearest two settings."""
    is_ratio, spans = read.name in _ADVANTAGES, pair.spans(matched)
    shared: dict[str, Any] = {
        "a": labels[0],
        "b": labels[1],
        "metric": read.name,
        "matched_on": matched.name,
        "form": "ratio" if is_ratio else "difference",
    }
    ranges = " and ".join(
        f"'{label}' {'is at' if low == high else 'runs from'} "
        + " to ".join(map(matched.format, dict.fromkeys([low, high])))
        for label, (low, high) in zip(labels, spans, strict=True)
    )
    told = f" In {matched.label.lower()}, {ranges}."
    for level in [None, *levels]:
        gap, row = pair.gap(matched, level), shared | {"kind": "mean" if level is None else "level"}
        if gap:
            yield row | {"overlap": True} | _numbers(gap, read, labels)
            continue
        where = "" if level is None else f" at {matched.heading.lower()} {matched.format(level)}"
        finding, told = f"The curves do not overlap{where}.{told}", ""
        empty = dict.fromkeys(["a_value", "b_value", "value", "low", "high"], math.nan)
        at = math.nan if level is None else level
        yield row | {"overlap": False, "from": at, "to": at, **empty, "finding": finding}
        if level is None:
            first, second = (c[n] for c, n in zip(curves, pair.nearest(matched), strict=True))
            span = (paired_ratio if is_ratio else paired_difference)(read, first, second)
            at_ends = matched.value(first), matched.value(second)
            near = Gap(at_ends, read.value(first), read.value(second), span)
            yield shared | {"kind": "nearest", "overlap": False} | _numbers(near, read, labels)


def _numbers(gap: Gap, read: Metric, labels: tuple[str, str]) -> dict[str, Any]:
    span, even = gap.interval, 1.0 if read.name in _ADVANTAGES else 0.0
    finding = "undecided"
    if span.low > even or span.high < even:
        winner = labels[0] if (span.low > even) == read.maximise else labels[1]
        finding = f"{winner} {_ADVANTAGES.get(read.name, 'scores better')}"
    return {
        "from": gap.levels[0],
        "to": gap.levels[1],
        "a_value": gap.first,
        "b_value": gap.second,
        "value": span.value,
        "low": span.low,
        "high": span.high,
        "finding": finding,
    }


def _caveats(view: RunView, first: str, second: str) -> Iterator[str]:
    if view.is_unconfirmed:
        yield (
            "Unconfirmed: these settings were picked on the same examples, and were not timed in "
            "turns. The intervals allow for neither."
        )
    if view.space.search.aim == "select":
        yield "The search aimed at one setting, so a curve has only what was in contention."
    searched = [label for label in (first, second) if view.searched.get(label)]
    if len(view.searched) > 1 and searched and not view.has_own_frontiers:
        yield "The entries shared one search, and may not have had equal budgets."
    for label in (first, second):
        if label in view.space.samplers and label in view.space.baselines:
            yield f"'{label}' is the entry of that name, and not the baseline."
