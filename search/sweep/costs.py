"""The least and the most that a launch can cost, worked out with no model open."""

import math
from dataclasses import dataclass

import numpy as np

from dashboards.labels import count_range, counted
from dashboards.render.wrapping import headed
from search.selection.proof import ProofPlan
from search.space.confirmation import LONGEST_HORIZON, ConfirmationSize
from search.space.matrix import Matrix
from search.space.plan import Plan
from search.space.space import Space
from search.stats.sequential import Sample
from search.strategies.racing.sampler import FIRST_EXAMPLES
from search.sweep.planning import allocate_budget
from search.sweep.spec import Allocation
from search.sweep.tune_on import launched_spaces

_ASSUMED_DISAGREEMENTS = (0.0, 0.1)


@dataclass(frozen=True)
class Examples:
    """What a sweep decodes if it ends as early as it can, or else as late."""

    search: int
    finalists: int
    each_baseline: int
    """On the search's examples and the unseen ones."""

    def decodes(self, space: Space) -> int:
        total = self.search + self.finalists + self.each_baseline * len(space.baselines)
        return min(
            total * space.task.samples, space.search.max_decodes or total * space.task.samples
        )


def least_and_most(
    space: Space, allocation: Allocation, size: ConfirmationSize
) -> tuple[Examples, Examples]:
    """Bound a first launch's work. It is least if the rule is decided at the first look."""
    options, reported = space.search, len(space.samplers) * size.reported
    search = allocation.search
    if options.max_worker_hours or (options.strategy == "auto" and options.max_decodes):
        search = allocation.frontiers * min(FIRST_EXAMPLES, options.examples)
    elif options.strategy == "auto":
        search = min(search, allocation.trials * FIRST_EXAMPLES)
    finalists = (allocation.confirmation - reported) // max(size.common, 1)
    fixed = options.examples + size.reported
    return (
        Examples(search, allocation.frontiers * size.least + reported, fixed + size.least),
        Examples(allocation.search, finalists * size.most + reported, fixed + size.most),
    )


def describe_plan(plan: Plan) -> str:
    """Describe a space's cost. For a matrix, describe one cell's, and list the decodes of each."""
    if not isinstance(plan, Matrix):
        return describe_cost(plan)
    spaces = dict(zip((cell.name for cell in plan.cells), launched_spaces(plan), strict=True))
    decodes = {name: _decodes(space) for name, space in spaces.items()}
    first, width = plan.cells[0].tuned_on or plan.cells[0].name, max(map(len, spaces))
    lines = [f"Cell:          {first}", describe_cost(spaces[first]), ""]
    for cell in plan.cells:
        source = f", with the settings of {cell.tuned_on}" if cell.is_tuned_elsewhere else ""
        lines.append(f"{cell.name:<{width}}  {count_range(decodes[cell.name])} decodes{source}")
    total = count_range(map(sum, zip(*decodes.values(), strict=True)))
    return "\n".join([*lines, "", f"Matrix:        {len(spaces):,} cells, and {total} decodes"])


def describe_cost(space: Space) -> str:
    """Describe the space's size and its cost in decodes, without opening the model."""
    domain, options, size = space.domain(), space.search, expected_size(space)
    allocation = allocate_budget(space, domain, size)
    points = counted([int(space.size)], "point") if math.isfinite(space.size) else "continuous"
    listed = len(domain.points) + sum(domain.left_out.values())
    if listed < space.size:
        points += f", of which {listed:,} points are searched"
    distinct = f"{len(domain.distinct):,} decode differently"
    if len(domain.distinct) == 1:
        distinct = "all decode alike"
    least, most = least_and_most(space, allocation, size)

    def decodes(fewest: int, greatest: int) -> str:
        limit = options.max_decodes or math.inf
        most = int(min(greatest * allocation.samples, limit))
        return count_range([min(fewest * allocation.samples, most), most])

    each, count = " for each entry" if allocation.frontiers > 1 else "", len(space.baselines)
    total = f"at least {least.decodes(space):,} and at most {most.decodes(space):,} decodes"
    is_ours = not any(entry.sampler.backend for entry in [*space.samplers, *space.baselines])
    if is_ours and (options.timing == "modelled" or (options.timing == "auto" and options.confirm)):
        total += ", and a few dozen to calibrate modelled time"
    sections = {
        "Space": [points if space.size == 1 else f"{points}; {distinct}"],
        "Left out": domain.why_left_out(),
        "Search": [
            f"{decodes(least.search, most.search)} decodes ({options.strategy}: up to "
            f"{counted([allocation.trials], 'trial')} of {counted([options.examples], 'example')})"
        ],
        "Confirmation": [
            f"{decodes(least.finalists, most.finalists)} decodes (up to "
            f"{counted([allocation.finalists], 'finalist')}{each}, "
            f"on {counted([size.least, size.most], 'unseen example')})",
            *_size_notes(space, size),
        ],
        "Baselines": [
            f"{decodes(count * least.each_baseline, count * most.each_baseline)} decodes "
            f"({count} on both sets)"
        ],
        "Total": [total],
        "Can prove": _resolution(space, size, allocation.frontiers),
    }
    return headed(
        [
            ("" if number else title, line)
            for title, lines in sections.items()
            for number, line in enumerate(lines)
        ]
    )


def expected_size(space: Space) -> ConfirmationSize:
    """Size confirmation by what the task says of itself, since its data is not loaded."""
    known, asked = space.task.count_unseen_examples(), space.search.confirm
    horizon = min(known or LONGEST_HORIZON, LONGEST_HORIZON)
    size = space.confirmation_size(max(horizon, 0 if asked == "auto" else asked))
    return size.with_report() if space.chooses_for_a_table else size


def _size_notes(space: Space, size: ConfirmationSize) -> list[str]:
    notes = []
    if space.search.confirm == "auto" and not space.task.count_unseen_examples():
        notes.append("or as many as the task has, which `search check` counts")
    if size.reported:
        notes.append(f"and each entry's choice on {size.reported:,} more, for the table")
    return notes


def _decodes(space: Space) -> list[int]:
    size = expected_size(space)
    ends = least_and_most(space, allocate_budget(space, space.domain(), size), size)
    return [examples.decodes(space) for examples in ends]


def _resolution(space: Space, size: ConfirmationSize, frontiers: int) -> list[str]:
    """Say how small a `max_drop` the most examples can prove, of a setting that loses nothing."""
    if not size.most:
        return ["nothing, since search.confirm is 0"]
    if not space.rule().is_relative:
        return []
    if label := space.task.accuracy_label():
        return [f"a max_drop in {label} that depends on how much that varies between examples"]
    count = min(size.most, size.horizon)
    plan = ProofPlan(horizon=size.horizon, added_looks=[count])
    critical = plan.critical_value(plan.error_for_new_chains / frontiers, count)
    drops = []
    for disagreement in _ASSUMED_DISAGREEMENTS:
        changed = round(disagreement * count / 2)
        differences = np.repeat([-1.0, 1.0, 0.0], [changed, changed, count - 2 * changed])
        drops.append(-Sample(differences, -1, 1).lower_bound(critical))
    return [
        f"a max_drop of {drops[0]:.3f}, for a setting that is right on the same examples as the "
        f"reference; {drops[1]:.3f}, for one as accurate that differs from it on "
        f"{_ASSUMED_DISAGREEMENTS[1]:.0%} of them",
    ]
