"""Finds where a stop string ends an answer."""

from collections.abc import Iterable


def first_stop(text: str, stops: Iterable[str], start: int = 0) -> int | None:
    """Return where the earliest stop string from `start` on begins, or None if there is none."""
    return min((at for stop in stops if (at := text.find(stop, start)) >= 0), default=None)
