"""`unmask`: any rule, cache and order together, with their parameters side by side."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, PrivateAttr, create_model, model_validator

from runners.common.errors import InputError
from runners.common.options import Options, file_contents
from runners.common.versions import code_version
from runners.decoding import caches, orders
from runners.decoding.block_canvas import BlockCanvas, BlockLayout, unmask_blocks
from runners.decoding.canvas import Canvas
from runners.decoding.commits import history, ni, plain, policy, prophet, wino  # noqa: F401
from runners.decoding.pieces import CACHES, ON_REGISTER, ORDERS, RULES, Cache, Order, Piece, Rule
from runners.decoding.unmask import unmask
from runners.models.model import Model, ModelInfo, ModelKind
from runners.models.trained import identity, trained_parameters
from runners.samplers.base import AsJson, Settings, check_block_size, sampler

REGISTRIES: Mapping[str, Any] = {"order": ORDERS, "cache": CACHES, "rule": RULES}
_USUAL = {"order": "blocks", "cache": "none", "rule": "threshold"}


class PieceSettings(Settings):
    """Settings that build three pieces, and hand each the parameters that it has."""

    early_stop: bool = False
    """Skip the windows after the one that completes the answer."""

    model_kinds = frozenset({ModelKind.BIDIRECTIONAL, ModelKind.BLOCK_CAUSAL})
    list_parameters = frozenset({"delimiter_ids", "anchor_ids"})
    fixed_pieces: ClassVar[Mapping[str, str]] = {}
    _passes_per_count: ClassVar[int] = 16
    _pieces: tuple[Order, Cache, Rule] = PrivateAttr()

    @classmethod
    def pieces_for(cls, values: Mapping[str, Any]) -> Sequence[type[Piece]]:
        names = {**_USUAL, **cls.fixed_pieces, **values}
        return [registry.find(names[kind]) for kind, registry in REGISTRIES.items()]

    @model_validator(mode="after")
    def _build_pieces(self) -> Self:
        given = {n: v for n, v in self if v is not None or n in self.model_fields_set}
        kinds = self.pieces_for(given)
        names = [name for kind in kinds for name in kind.parameters()]
        if shared := sorted({name for name in names if names.count(name) > 1}):
            raise InputError(f"Two of the pieces have a parameter '{shared[0]}'. Rename one.")
        built: Any = [
            kind.parse({name: given[name] for name in kind.model_fields if name in given})
            for kind in kinds
        ]
        order, cache, rule = self._pieces = tuple(built)
        rule.check_with(order, cache)
        # The pieces' defaults are filled in, so that tables show what ran.
        self.__dict__.update({n: v for piece in built for n, v in piece if n in self.__dict__})
        return self

    def unused_parameters(self) -> set[str]:
        used = {name for piece in self._pieces for name in piece.parameters()}
        return set(type(self).model_fields) - used - {*PieceSettings.model_fields, *REGISTRIES}

    def check_model(self, model: ModelInfo) -> None:
        if model.kind is ModelKind.BLOCK_CAUSAL:
            check_block_size(self, self.block_layout(model).size, model)
        for piece in self._pieces:
            piece.check_model(model)

    def block_layout(self, model: ModelInfo) -> BlockLayout:
        """Return the blocks, or refuse pieces that a block-causal model cannot take."""
        order, cache, rule = self._pieces
        if rule.needs_later_blocks or rule.reads() == "answer":
            piece, reason = f"rule: {rule.registered_as}", "it never feeds the later blocks"
        elif type(cache) is not caches.NoCache:
            piece = f"cache: {cache.registered_as}"
            reason = "its own cache is exact and always on. Leave cache at none"
        elif type(order) is not orders.Blocks:
            piece, reason = f"order: {order.registered_as}", "its blocks are on a fixed grid"
        else:
            return BlockLayout(order.block_size, model.end_ids, model.answer_opens_block)
        raise InputError(f"{piece} cannot run on '{model.name}', {model.kind.value}: {reason}.")

    def prepare(self, model: Model) -> None:
        for piece in self._pieces:
            piece.prepare(model)

    def canonical(self, as_json: AsJson = Options.as_json) -> dict[str, Any]:
        shared = self.model_dump(mode="json", include=set(PieceSettings.model_fields))
        return shared | {"pieces": [_canonical(piece, as_json) for piece in self._pieces]}


def _canonical(piece: Piece, as_json: AsJson) -> list[Any]:
    kind = type(piece)
    contents = {name: identity(piece.file(name)) for name in trained_parameters(kind)}
    versions = {
        code_version(base, piece.declared_version)
        for base in kind.__mro__
        if issubclass(base, Piece)
    }
    return [kind.registered_as, sorted(versions), as_json(piece) | contents | file_contents(piece)]


class _AnyPieces(PieceSettings):
    rule: str = _USUAL["rule"]
    """Which masks a pass commits."""
    cache: str = _USUAL["cache"]
    """Which positions a pass feeds."""
    order: str = _USUAL["order"]
    """Which positions are filled next."""

    @classmethod
    def choices(cls, name: str) -> tuple[Any, ...]:
        return tuple(REGISTRIES[name]) if name in REGISTRIES else super().choices(name)


def decode(canvas: Canvas, settings: PieceSettings) -> None:
    """Any commit rule, cache and order together. A parameter counts where its piece is chosen."""
    order, cache, rule = settings._pieces
    if isinstance(canvas, BlockCanvas):
        unmask_blocks(canvas, rule.model_copy(), settings.temperature, settings.early_stop)
        return
    pieces = order.model_copy(), cache.model_copy(), rule.model_copy()
    unmask(canvas, *pieces, settings.temperature, settings.early_stop)


def _shared_field(name: str, pieces: Sequence[type[Piece]]) -> Any:
    """Return a field that takes what any of `pieces` does.

    None leaves each piece its own default.
    """
    fields = [piece.model_fields[name] for piece in pieces]
    types = [Annotated[(f.annotation, *f.metadata)] if f.metadata else f.annotation for f in fields]
    trained = [trained_parameters(p)[name] for p in pieces if name in trained_parameters(p)]
    described = f"Of {', '.join(p.registered_as for p in pieces)}. {fields[0].description or ''}"
    either: Any = reduce(or_, [*types, None])
    return Annotated[(either, *trained, Field(description=described))], None


def _register() -> None:
    """Register `unmask` anew, with a field for every parameter of every piece."""
    owners: dict[str, list[type[Piece]]] = {}
    for piece in [*RULES.values(), *CACHES.values(), *ORDERS.values()]:
        for name in piece.parameters():
            owners.setdefault(name, []).append(piece)
    fields = {name: _shared_field(name, pieces) for name, pieces in owners.items()}
    settings = create_model("UnmaskSettings", __base__=_AnyPieces, __module__=__name__, **fields)
    sampler("unmask", settings)(decode)


_register()
ON_REGISTER.append(_register)
