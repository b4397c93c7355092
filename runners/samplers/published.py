"""Published methods that are a choice of pieces, each with its authors' defaults for GSM8K."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field, PositiveInt, create_model

from runners.common.options import Fraction
from runners.decoding.canvas import Canvas
from runners.decoding.lengths import blocks_of, same_as_gen_length
from runners.decoding.pieces import Piece
from runners.models.model import ModelKind
from runners.samplers import unmask
from runners.samplers.base import sampler
from runners.samplers.unmask import REGISTRIES, PieceSettings


class _WithCache(PieceSettings):
    cache: Literal["none", "prefix", "dual"] = "none"
    """Fast-dLLM's caches."""


class _DPadSettings(_WithCache):
    early_stop: bool = True
    """Skip the blocks after the one that completes the answer."""
    steps: PositiveInt | None = None
    """Passes in all, when there is no threshold; null means gen_length."""
    threshold: Fraction | None = Field(default_factory=lambda v: None if v["steps"] else 0.9)
    """Confidence that commits a token. Default: 0.9, unless steps is set."""

    @classmethod
    def pieces_for(cls, values: Mapping[str, Any]) -> Sequence[type[Piece]]:
        rule = "quota" if values.get("threshold") is None else "threshold"
        return super().pieces_for({**values, "rule": rule})


def _publish(
    kind: str,
    name: str,
    block_size: int | None = None,
    base: type[PieceSettings] = PieceSettings,
    in_blocks: bool = True,
    **others: str,
) -> None:
    """Register the piece `name` as a sampler. A `block_size` of 0 is the whole answer.

    A rule also runs on block-causal models, if it works `in_blocks`.
    """
    chosen = {kind: name, **others}
    fields: dict[str, Any] = {
        parameter: (piece.model_fields[parameter].annotation, piece.model_fields[parameter])
        for piece in base.pieces_for(chosen)
        for parameter in piece.parameters()
        if parameter not in base.model_fields
    }
    if block_size is not None:
        usual = f"{block_size}, or its largest divisor that divides " if block_size else ""
        fields["block_size"] = (
            PositiveInt,
            Field(
                default_factory=blocks_of(block_size) if block_size else same_as_gen_length,
                description=f"Positions per block. Default: {usual}gen_length.",
            ),
        )
    title = f"{name.title().replace('_', '')}Settings"
    settings = create_model(title, __base__=base, __module__=__name__, **fields)
    settings.fixed_pieces = chosen
    if kind != "rule" or not in_blocks:
        settings.model_kinds = frozenset({ModelKind.BIDIRECTIONAL})

    def decode(canvas: Canvas, settings: PieceSettings) -> None:
        unmask.decode(canvas, settings)

    decode.__doc__ = REGISTRIES[kind][name].__doc__
    sampler(name, settings)(decode)


_publish("rule", "klass", 64)
_publish("rule", "hierarchical", 64)
_publish("rule", "credit", 64)
_publish("rule", "entropy_bound", 0)
_publish("rule", "wino", 128)
_publish("rule", "prophet", in_blocks=False)
_publish("rule", "policy", base=_WithCache, in_blocks=False)
_publish("order", "adablock", base=_WithCache)
_publish("cache", "dkv_cache", rule="quota")
_publish("order", "dpad", base=_DPadSettings)
