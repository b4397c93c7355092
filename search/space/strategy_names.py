"""What `search.strategy` may name: one of our strategies, or any Optuna sampler class."""

import pkgutil
from typing import TYPE_CHECKING

from runners.common.errors import InputError, suggest
from runners.common.registry import normalise

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

_SHORT_NAMES = {"tpe": "TPESampler", "nsga2": "NSGAIISampler", "gp": "GPSampler"}
STRATEGIES = ("auto", "random", "grid", *_SHORT_NAMES)


def read_strategy(name: str) -> str:
    """The name as it is stored. One that stands for nothing is refused."""
    if normalise(name) in STRATEGIES:
        return normalise(name)
    sampler_class(name)
    return name


def sampler_class(name: str) -> "type[BaseSampler]":
    """The class that a name in `optuna.samplers`, or a dotted path, stands for."""
    from optuna import samplers

    theirs = {n.lower(): n for n in samplers.__all__ if n.endswith("Sampler") and "Base" not in n}
    if own := theirs.get(_SHORT_NAMES.get(name, name).lower()):
        name = f"optuna.samplers.{own}"
    if "." not in name:
        raise InputError(f"Unknown strategy '{name}'. {suggest(name, [*STRATEGIES, *theirs])}")
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Strategy '{name}' cannot be imported: {error}.") from None
    if not (isinstance(found, type) and issubclass(found, samplers.BaseSampler)):
        raise InputError(f"Strategy '{name}' is no Optuna sampler class.")
    return found
