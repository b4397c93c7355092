"""The two kinds of failure that users are shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The user asked for something that cannot be done. The message names the cause."""


class RunError(RuntimeError):
    """The input was valid, but the work failed."""


def suggest(name: object, valid: Iterable[object]) -> str:
    """A sentence that offers the nearest valid name, or all of them if none is near."""
    names = [str(option) for option in valid]
    nearest = get_close_matches(str(name).lower(), names, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}."
