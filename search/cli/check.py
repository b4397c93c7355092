"""`search check`."""

from dashboards.render.wrapping import wrap
from search.cli.arguments import Overrides, RunOut, SpaceSource
from search.console import show


def command(
    space: SpaceSource,
    overrides: Overrides = None,
    out: RunOut = None,
) -> None:
    """Try all that can fail before a sweep's first decode, and fetch what it needs."""
    from search.sweep.check import check_plan
    from search.sweep.costs import describe_plan
    from search.sweep.plans import named_run, open_plan

    loaded = open_plan(space, overrides or ())
    show(describe_plan(loaded))
    for topic, finding in check_plan(loaded, out or named_run(space)):
        show(wrap(f"{topic + ':':<15}{finding}", 15))
