"""The keys of a space file that steer a search, with their defaults."""

import pkgutil
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    Field,
    FiniteFloat,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from runners.common.errors import InputError, suggest
from runners.common.options import Options
from runners.common.registry import normalise
from runners.common.sections import Seed

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

_SHORT_NAMES = {"tpe": "TPESampler", "nsga2": "NSGAIISampler", "gp": "GPSampler"}
STRATEGIES = ("auto", "random", "grid", *_SHORT_NAMES)


def read_strategy(name: str) -> str:
    """Return a strategy's name as it is stored, and refuse one that names no strategy."""
    if normalise(name) in STRATEGIES:
        return normalise(name)
    sampler_class(name)
    return name


def sampler_class(name: str) -> "type[BaseSampler]":
    """Return the class that a name in `optuna.samplers`, or a dotted path, stands for."""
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


DEFAULT_TRIALS = 60
DEFAULT_CONFIRM = 128
"""Under `confirm: auto`, the unseen examples that every finalist may get."""


class SearchSection(Options):
    strategy: str = "auto"
    trials: PositiveInt | None = None
    examples: PositiveInt = 32
    confirm: Literal["auto"] | NonNegativeInt = "auto"
    finalists: PositiveInt = 10
    seed: Seed = 0
    max_decodes: PositiveInt | None = None
    max_worker_hours: PositiveFloat | None = None
    timing: Literal["auto", "measured", "modelled"] = "auto"
    aim: Literal["frontier", "select"] = "frontier"
    frontiers: Literal["one", "each"] = "one"
    span: Annotated[float, Field(gt=0, le=1)] = 0.1

    @classmethod
    def parse_value(cls, name: str, value: Any) -> Any:
        value = super().parse_value(name, value)
        return read_strategy(value) if name == "strategy" else value

    @property
    def trial_limit(self) -> int | None:
        """The most trials. A grid, or a search with another budget, has no limit by default."""
        if self.trials or self.strategy == "grid" or self.max_decodes or self.max_worker_hours:
            return self.trials
        return DEFAULT_TRIALS

    def only_confirms(self, axes_of_entries: Iterable[Collection[str]]) -> bool:
        """Say whether each entry has one setting to confirm, as where `tune_on` has chosen it."""
        return self.frontiers == "each" and not any(axes_of_entries)


class Bounds(Options):
    min: FiniteFloat | None = None
    max: FiniteFloat | None = None


class SelectSection(Options):
    max_drop: Annotated[FiniteFloat, Field(ge=0)] | None = None
    min_accuracy: FiniteFloat | None = None
    min_speed: PositiveFloat | None = None
    weights: dict[str, NonNegativeFloat] | None = None

    @property
    def is_written(self) -> bool:
        return bool(self.model_dump(exclude_none=True))
