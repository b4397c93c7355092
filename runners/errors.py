"""The two kinds of failure that users are shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The user asked for something that cannot be done. The message names the cause."""


class RunError(RuntimeError):
    """The input was valid, but the work failed."""


def describe_error(error: BaseException) -> str:
    """An exception from a user's code, in one line."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    package = str(getattr(error, "name", "")).split(".")[0]
    if isinstance(error, ImportError) and package in ("search", "runners", "dashboards"):
        text += (
            f". Here `{package}` is always dllm-search's own package. "
            "If you meant one of yours, give it another name."
        )
    return text


def suggest(name: object, valid: Iterable[object]) -> str:
    """A sentence that offers the nearest valid name, or all of them if none is near."""
    names = [str(option) for option in valid]
    nearest = get_close_matches(str(name).lower(), names, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}."
