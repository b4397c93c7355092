"""The two kinds of failure that users are shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from traceback import walk_tb

from runners.common.digests import PLUGIN_STAMP


class InputError(ValueError):
    """The user asked for something that cannot be done. The message names the cause."""


class RunError(RuntimeError):
    """The input was valid, but the work failed."""


def describe_error(error: BaseException) -> str:
    """An exception in one line, after the file and line of the user's code that it came through."""
    text = str(error)
    if not isinstance(error, InputError | RunError):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    for frame, line in reversed(list(walk_tb(error.__traceback__))):
        if PLUGIN_STAMP in frame.f_globals or frame.f_globals.get("__name__") == "__main__":
            text = f"{frame.f_code.co_filename}:{line}: {text}"
            break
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
