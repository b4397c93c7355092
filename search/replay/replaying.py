"""Runs the sweep over recorded decodes: the same search, finalists and confirmation as a launch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from runners.common.errors import InputError
from search.replay.decoder import Decisions, RecordedDecoder
from search.replay.table import OBJECTIVES, DecodeTable
from search.selection.pick import pick_setting
from search.selection.proof import ProofPlan, RuleEvidence
from search.space.confirmation import LONGEST_HORIZON, ConfirmationSize
from search.space.domain import Point
from search.space.sections import SearchSection, SelectSection
from search.space.selection import read_rule
from search.stats.metrics import METRICS, Records
from search.stats.pareto import as_gains, on_frontier
from search.sweep.planning import search_goal
from search.sweep.spec import Allocation, SweepSpec
from search.sweep.sweep import Sweep
from search.terms import Verdict

WHOLE_TRIAL_EXAMPLES = 32
_FEWEST_WHOLE_TRIALS = 4
"""By default, no setting gets more than this part of the budget."""


@dataclass(frozen=True)
class ReplayResult:
    decodes: int
    seconds: float
    passes: float
    """All that was spent. Passes are counted with none shared, and are 0 if the table has none."""
    search_seconds: float
    frontier: list[Point]
    """The finalists that no other beats, as far as their rows were paid for."""
    recommended: Point | None = None
    verdict: Verdict | None = None
    """These two are given under a rule."""


def replay(
    table: DecodeTable,
    options: SearchSection,
    select: SelectSection | None = None,
    workers: int = 1,
    restart: float = 0,
) -> ReplayResult:
    """Search a table, aiming at `select` if it is given. `max_decodes` bounds the search alone.

    Under `max_drop` the slowest setting is the baseline, and the table's `confirm` rows are used.
    `restart` is the time of a change of server, in decodes.
    """
    decoder, decisions = RecordedDecoder(table, options.seed, workers, restart), Decisions()
    spec = _plan(table, decoder, options, select or SelectSection(), bool(restart))
    trials = Sweep(spec, decisions, decoder).run()
    finalists = [trials[number].point for number in decisions.finalists]
    split = "confirm" if spec.size.most else "search"
    points = {point.config: point for point in [*finalists, *spec.baselines]}
    found = {config: decoder.records(point, split) for config, point in points.items()}
    records = {config: own for config, own in found.items() if len(own)}
    frontier = _unbeaten([point for point in finalists if point.config in records], records)
    result = ReplayResult(
        decoder.decodes, decoder.seconds, decoder.passes, decoder.search_seconds, frontier
    )
    if select is None or not records:
        return result
    reference = spec.reference.config if spec.reference else None
    plan = decisions.proof or ProofPlan(horizon=spec.options.examples, reference=reference)
    evidence = RuleEvidence(spec.rule, plan, records, spec.goal.population)
    pick = pick_setting(evidence, evidence.verdicts(), list(records))
    return (
        replace(result, recommended=points[pick.config], verdict=pick.verdict) if pick else result
    )


def _plan(
    table: DecodeTable,
    decoder: RecordedDecoder,
    options: SearchSection,
    select: SelectSection,
    has_restarts: bool,
) -> SweepSpec:
    baselines = [table.slowest] if select.max_drop is not None else []
    points = [point for point in table.domain.points if point not in baselines]
    if not points:
        raise InputError(
            "--max-drop takes the slowest setting as the baseline, and there is no other."
        )
    domain = replace(
        table.domain,
        points=points,
        axes={
            label: axes
            for label, axes in table.domain.axes.items()
            if any(p.label == label for p in points)
        },
        locate=lambda label, values: (
            None if (p := table.domain.locate(label, values)) in baselines else p
        ),
    )
    recorded = {
        point.config: decoder.rows_available(point, "search") for point in table.domain.points
    }
    rows = recorded[baselines[0].config] if baselines else max(recorded.values())
    examples = min(rows, _examples_for_each(options, rows))
    if options.max_decodes and options.max_decodes < examples * (1 + len(baselines)):
        least = "one trial and the baseline take" if baselines else "one trial takes"
        raise InputError(
            f"--budget is {options.max_decodes}, but {least} "
            f"{examples * (1 + len(baselines))}. Raise it, or lower --examples."
        )
    horizon = (
        min(decoder.rows_available(baselines[0], "confirm"), LONGEST_HORIZON) if baselines else 0
    )
    aim = "select" if select.is_written else "frontier"
    options = options.model_copy(update={"examples": examples, "aim": aim})
    objectives = [table.accuracy, *OBJECTIVES[1:]]
    rule = read_rule(
        select, objectives, table.accuracy, (METRICS | {"accuracy": table.accuracy}).__getitem__
    )
    goal = search_goal(options, objectives, [], rule, bool(baselines))
    # With no other examples to confirm on, the table's rows are all that there is to know.
    goal = replace(
        goal, recorded=recorded, population=np.inf if horizon else max(recorded.values())
    )
    if not select.is_written:  # A further finalist costs nothing where none is confirmed.
        goal = replace(goal, least_gain=0)
    return SweepSpec(
        options,
        domain,
        baselines,
        goal,
        [],
        rule,
        OBJECTIVES[1],
        Allocation(1, len(points), len(points) * examples, finalists=options.finalists),
        ConfirmationSize.of(
            options,
            horizon,
            has_test=select.is_written,
            is_rule_written=True,
            has_restarts=has_restarts,
        ),
        times_all_common=has_restarts,
        limits_search_alone=True,
    )


def _examples_for_each(options: SearchSection, rows: int) -> int:
    if "examples" in options.model_fields_set:
        return options.examples
    affordable = max(
        (options.max_decodes or rows * _FEWEST_WHOLE_TRIALS) // _FEWEST_WHOLE_TRIALS, 1
    )
    return min(rows if options.strategy == "auto" else WHOLE_TRIAL_EXAMPLES, affordable)


def _unbeaten(points: Sequence[Point], records: Mapping[str, Records]) -> list[Point]:
    """Keep those that no rival beats. A rival with fewer examples may only have been lucky."""

    def is_beaten(point: Point) -> bool:
        own = records[point.config]
        rivals = [records[p.config] for p in points if len(records[p.config]) >= len(own)]
        values = np.array([[m.value(each) for m in OBJECTIVES] for each in [own, *rivals]])
        return not on_frontier(as_gains(np.nan_to_num(values, nan=np.inf), OBJECTIVES))[0]

    return [point for point in points if not is_beaten(point)]
