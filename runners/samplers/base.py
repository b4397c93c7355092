"""What a sampler is: a class of settings, and a function that fills a canvas."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from runners.common.errors import InputError
from runners.common.options import Options, file_contents
from runners.common.records import SPECULATIVE_EXTRAS, Extra
from runners.common.registry import Registry, is_builtin_module, normalise
from runners.common.versions import sampler_version
from runners.decoding.block_canvas import BlockLayout
from runners.decoding.lengths import check_blocks, same_as_gen_length
from runners.decoding.orders import Blocks
from runners.decoding.pieces import Piece
from runners.models.model import Model, ModelInfo, ModelKind
from runners.models.trained import identity, trained_parameters

log = logging.getLogger(__name__)
AsJson = Callable[[Options], dict[str, Any]]
KnownParameters = Mapping[str, Sequence[str]]
"""By sampler or piece, the parameters that it had when a run folder first used it.

A parameter that was added since is left out of that folder's keys while it is at its default, so
that adding one orphans no stored decode.
"""


class Settings(Options):
    gen_length: PositiveInt = 128
    """Answer positions. In a space, the default comes from the task."""
    temperature: NonNegativeFloat = 0.0
    """0 takes the most likely token."""

    model_kinds: ClassVar[frozenset[ModelKind]] = frozenset({ModelKind.BIDIRECTIONAL})
    """What it runs on. For a causal model, it gets a `Continuation` and not a canvas."""
    list_parameters: ClassVar[frozenset[str]] = frozenset()
    """Parameters for which a flat list in a space is one value, not a list of choices."""
    _passes_per_count: ClassVar[int] = 64  # a loop of its own may decode the answer many times

    @classmethod
    def pieces_for(cls, values: Mapping[str, Any]) -> Sequence[type[Piece]]:
        """Return the pieces that these parameters choose, if the sampler is made of pieces."""
        return ()

    def unused_parameters(self) -> set[str]:
        """Name the parameters that have no effect, given the others. A search leaves them out."""
        return set()

    def limit_on_passes(self) -> int:
        """Return a cap far above what gen_length, steps or any other count could call for."""
        counts = [value for value in dict(self).values() if type(value) is int]
        return self._passes_per_count * max(*counts, 64)

    def check_model(self, model: ModelInfo) -> None:
        """Raise InputError if these settings cannot run on `model`."""

    def prepare(self, model: Model) -> None:
        """Load what the decode needs. It is called before each decode's clock starts."""

    def block_layout(self, model: ModelInfo) -> BlockLayout:
        """Return its blocks, on a model that writes one at a time."""
        raise NotImplementedError

    def file(self, name: str) -> Path:
        """Return where a `Trained` parameter's file or folder is, on this machine."""
        return trained_parameters(type(self))[name].locate(getattr(self, name))

    def canonical(self, as_json: AsJson = Options.as_json) -> dict[str, Any]:
        """Return JSON that is equal only for settings that decode alike, in tokens and in passes.

        Results are stored under it, so it must change whenever the results may.
        """
        contents = {name: identity(self.file(name)) for name in trained_parameters(type(self))}
        return as_json(self) | contents | file_contents(self)


class BlockSettings(Settings):
    block_size: PositiveInt = Field(default_factory=same_as_gen_length)
    """Positions per block; must divide gen_length. Default: gen_length."""

    @property
    def blocks(self) -> int:
        return self.gen_length // self.block_size

    @model_validator(mode="after")
    def _blocks_tile_the_answer(self) -> Self:
        check_blocks(self.block_size, self.gen_length)
        return self


def shipped_for(settings: type[Settings], values: Mapping[str, Any], model: str) -> dict[str, str]:
    """Return the parameters left at `builtin` for which `model` has its own trained file."""
    own = {}
    for owner in (settings, *settings.pieces_for(values)):
        for name, kind in trained_parameters(owner).items():
            source = values.get(name) or owner.model_fields[name].default
            if (found := kind.for_model(source, model)) != source:
                own[name] = found
    return own


def blocks_for(settings: BlockSettings) -> Blocks:
    return Blocks(gen_length=settings.gen_length, block_size=settings.block_size)


def check_can_run(settings: Settings, model: ModelInfo, batch_size: int) -> None:
    if model.kind not in settings.model_kinds:
        names = [f"'{name}'" for name, s in SAMPLERS.items() if s.settings is type(settings)]
        needs = " or ".join(kind.value for kind in ModelKind if kind in settings.model_kinds)
        ours = {name: s.settings for name, s in SAMPLERS.items() if not s.backend}
        others = [name for name, own in ours.items() if model.kind in own.model_kinds]
        raise InputError(
            f"Sampler {' or '.join(names) or type(settings).__name__} needs {needs}. Model "
            f"'{model.name}' is {'causal' if model.causal else model.kind.value}, so its samplers "
            f"are: {', '.join(sorted(others))}."
        )
    if batch_size > 1:
        check_takes_batches(model, "workers.batch_size")
    settings.check_model(model)


def check_takes_batches(model: ModelInfo, key: str) -> None:
    if not model.takes_batches:
        raise InputError(f"Model '{model.name}' {model.why_no_batches}. So {key} must be 1.")


def check_block_size(settings: Settings, size: int, model: ModelInfo) -> None:
    """Warn if a default, and not the user, gave a block-causal model blocks of another size."""
    if "block_size" not in settings.model_fields_set and model.trained_block not in (None, size):
        _warn_of_block_size(model.name, model.trained_block, size)


@cache
def _warn_of_block_size(model: str, trained: int, size: int) -> None:
    text = "Model '%s' was trained with blocks of %d, but block_size is left at its default of %d."
    log.warning(text, model, trained, size)


@dataclass(frozen=True)
class Sampler:
    name: str
    settings: type[Settings]
    decode: Callable[[Any, Any], Any]
    declared_version: int
    extras: tuple[Extra, ...] = ()
    backend: str = ""
    """The backend of its own that it is, if any. `decode` is then that backend's class."""

    @property
    def version(self) -> str:
        """Hash the sampler's code anew, since a notebook may have redefined what it calls."""
        return sampler_version(self.decode, self.settings, self.declared_version)

    def canonical(self, settings: Settings, known: KnownParameters) -> dict[str, Any]:
        """Return the settings as the keys of a folder with these `known` parameters have them."""

        def as_json(options: Options) -> dict[str, Any]:
            if isinstance(options, Piece):
                return options.as_json(known.get(options.qualified_name, options.parameters()))
            return options.as_json(known.get(self.qualified_name))

        return settings.canonical(as_json)

    @property
    def qualified_name(self) -> str:
        return f"sampler {self.name}"

    def extras_for(self, values: Mapping[str, Any]) -> list[Extra]:
        """Return its own extras, and those of the pieces that these parameters choose."""
        pieces = self.settings.pieces_for(values)
        return [*self.extras, *(extra for piece in pieces for extra in piece.declared_extras)]

    def is_known_to_batch(self, values: Mapping[str, Any]) -> bool:
        """Say whether untimed decodes may run at any batch size.

        A plugin may have been written for one row alone.
        """
        return not self.plugin_code(values)

    def plugin_code(self, values: Mapping[str, Any]) -> list[Any]:
        """List the user's own functions and classes that decode with these parameters."""
        parts = [self.decode, self.settings, *self.settings.pieces_for(values)]
        return [part for part in parts if not is_builtin_module(part.__module__)]

    @property
    def summary(self) -> str:
        return (self.decode.__doc__ or "").strip().split("\n")[0]


SAMPLERS: Registry[Sampler] = Registry("sampler")
Decode = TypeVar("Decode", bound=Callable[[Any, Any], None])


def sampler(
    name: str, settings: type[Settings], version: int = 1, extras: Sequence[Extra] = ()
) -> Callable[[Decode], Decode]:
    """Register a decode function. Raise `version` when the same settings give other results."""

    def register(decode: Decode) -> Decode:
        # One of our functions under another name follows our changes to it.
        ours = [s.declared_version for s in SAMPLERS.values() if s.decode is decode]
        is_causal = ModelKind.CAUSAL in settings.model_kinds
        declared = (*extras, *(SPECULATIVE_EXTRAS if is_causal else ()))
        entry = Sampler(normalise(name), settings, decode, max([version, *ours]), declared)
        owner = settings if is_builtin_module(decode.__module__) else decode
        SAMPLERS.add(name, entry, owner.__module__)
        return decode

    return register
