"""`search check`."""

from search.cli.arguments import Overrides, RunOut, SpaceSource
from search.console import show


def command(
    space: SpaceSource,
    overrides: Overrides = None,
    out: RunOut = None,
) -> None:
    """Try all that can fail before a sweep's first decode, and fetch what it needs."""
    from search.space.plan import load_plan
    from search.sweep.check import check_plan
    from search.sweep.costs import describe_plan

    loaded = load_plan(space, overrides or ())
    show(describe_plan(loaded))
    for topic, finding in check_plan(loaded, out):
        show(f"{topic + ':':<15}{finding}")
