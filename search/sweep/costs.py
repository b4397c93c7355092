"""What a launch can cost, worked out with no model open."""

from search.space.matrix import Matrix
from search.space.plan import Plan
from search.sweep.budget import describe_cost, plan_budget
from search.sweep.carrying import launched_spaces


def describe_plan(plan: Plan) -> str:
    """A space's cost. Of a matrix, its first searching cell's, and the most decodes of each."""
    if not isinstance(plan, Matrix):
        return describe_cost(plan)
    spaces = dict(zip((cell.name for cell in plan.cells), launched_spaces(plan), strict=True))
    decodes = {name: plan_budget(space, space.domain()).decodes for name, space in spaces.items()}
    first, width = plan.cells[0].tuned_on or plan.cells[0].name, max(map(len, spaces))
    lines = [f"Cell:          {first}", describe_cost(spaces[first]), ""]
    for cell in plan.cells:
        source = f", with the settings of {cell.tuned_on}" * cell.is_carried
        lines.append(f"{cell.name:<{width}}  at most {decodes[cell.name]:,} decodes{source}")
    total = f"Matrix:        {len(spaces):,} cells, and at most {sum(decodes.values()):,} decodes"
    return "\n".join([*lines, "", total])
