"""`search check`."""

from search.cli.arguments import Overrides, RunOut, SpaceSource
from search.console import show


def command(
    space: SpaceSource,
    overrides: Overrides = None,
    out: RunOut = None,
) -> None:
    """Try all that can fail before a sweep's first decode, and fetch what it needs."""
    from search.space.load import load_space
    from search.sweep.budget import describe_cost
    from search.sweep.check import check_sweep

    loaded = load_space(space, overrides or ())
    show(describe_cost(loaded))
    for topic, finding in check_sweep(loaded, out):
        show(f"{topic + ':':<15}{finding}")
