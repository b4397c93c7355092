"""Finds out, from a few passes, whether a user's network does what it was declared to do.

Shapes: B rows, T tokens, V the vocabulary.
"""

import logging
from bisect import bisect_left
from dataclasses import replace

import torch
from torch import Tensor

from runners.common.errors import InputError
from runners.models.custom.module import ModuleNetwork
from runners.models.hf.masked_lm import MaskedShape
from runners.models.model import KINDS, ModelInfo, ModelKind

log = logging.getLogger(__name__)
_LENGTH, _CHANGED = 72, 8
_NEGLIGIBLE = 0.01
"""An effect below this share of an earlier token's is rounding, as when experts are regrouped."""
_TEXT = "The river runs past the old mill, and the children walk along it on their way to school."
_FINDINGS = {
    ModelKind.BIDIRECTIONAL: "every token sees the later ones",
    ModelKind.BLOCK_CAUSAL: "tokens see later ones only within a block",
    ModelKind.CAUSAL: "changing a later token changes no earlier position",
}


@torch.inference_mode()
def checked(info: ModelInfo, network: ModuleNetwork) -> ModelInfo:
    """Refuse a network that contradicts `info`, and return `info` with what the passes showed."""
    probe = _NetworkProbe(info, network)
    if (kind := probe.attention()) is not info.kind:
        names = {own: name for name, own in KINDS.items()}
        raise InputError(
            f"it is to be run as {info.kind.value}, but in its network {_FINDINGS[kind]}. Mend "
            f"the network's attention mask, or set model.attention: {names[kind]}."
        )
    if info.checkpoint.options.shifted is None and not info.shifted and probe.seems_shifted():
        raise InputError(
            "its logits at each position seem to predict the next position, as Dream's do. Set "
            "model.shifted: true, or false if they do not."
        )
    if not (takes_batches := probe.ignores_padding()):
        log.warning("Model '%s' %s. It will decode one prompt at a time.", info.name, _NO_BATCHES)
    return replace(
        info,
        shape=MaskedShape(probe.vocabulary, info.shape.parameters, info.shape.layers),
        trained_block=probe.block_size() if kind is ModelKind.BLOCK_CAUSAL else None,
        takes_batches=takes_batches,
        why_no_batches=_NO_BATCHES,
    )


_NO_BATCHES = (
    "gives a row other logits when it is padded in a batch, so its network does not apply "
    "attention_mask (1 for a token, 0 for padding)"
)


class _NetworkProbe:
    def __init__(self, info: ModelInfo, network: ModuleNetwork) -> None:
        self._info, self._network, device = info, network, network.closing.device
        # A table that is too small for the vocabulary may be one of positions.
        limits = [len(table.weight) for table in network.tables if len(table.weight) >= 16]
        limits = [limit for limit in limits if limit != info.shape.vocabulary]
        wanted = max(_LENGTH, (info.trained_block or 0) + _CHANGED)
        length = min(wanted, info.max_length, *limits)
        special = {info.mask_id, *info.end_ids}
        words = [token for token in range(min(info.shape.vocabulary, 2000)) if token not in special]
        draws = torch.randint(
            len(words), (length,), generator=torch.Generator().manual_seed(0), device="cpu"
        )
        listed = torch.tensor(words, device=device)
        self._tokens, self._others = listed[draws], listed[(draws + len(words) // 2) % len(words)]
        if info.mask_id >= 0:  # Some networks only copy the tokens that are not masks.
            self._tokens[::2] = info.mask_id
        self._first = self._first_pass()
        self.vocabulary = self._first.shape[-1]
        if self._first.isnan().any():
            raise InputError("its network returns logits that are not numbers.")
        if self.vocabulary < info.shape.vocabulary - 1:  # A head may lack a last token, the mask.
            raise InputError(
                f"its network returns {self.vocabulary} numbers for a position, but it has "
                f"{info.shape.vocabulary} tokens. It must return logits, and not hidden states."
            )
        if self.vocabulary <= info.mask_id:
            raise InputError(f"its network has no logit for the mask token, {info.mask_id}.")
        start = min(_CHANGED, len(self._tokens) // 2)
        self._usual = self._effect(slice(start), on=slice(start, None))
        if self._effect(slice(0), on=slice(None)) > _NEGLIGIBLE * self._usual:
            raise InputError(
                "its network gives other logits each time for the same input. Turn off its dropout."
            )

    def attention(self) -> ModelKind:
        last = len(self._tokens) - min(_CHANGED, len(self._tokens) // 2)
        # Blocks of any usual size end at one of these.
        cuts = {2 ** (last.bit_length() - 1), last - last % 12, last - last % 10} - {0}
        if (block := self._info.trained_block) and block <= last:
            cuts.add(block)
        if all(self._sees(cut, slice(cut)) for cut in cuts):
            return ModelKind.BIDIRECTIONAL
        return ModelKind.BLOCK_CAUSAL if self._sees(1, slice(1)) else ModelKind.CAUSAL

    def block_size(self) -> int:
        """Count the tokens that the first position sees."""
        cuts = range(len(self._tokens))
        return bisect_left(cuts, True, lo=1, key=lambda cut: not self._sees(cut, slice(1)))

    def ignores_padding(self) -> bool:
        """Say whether a row's logits depend neither on its padding nor on another row."""
        tokens, others = self._tokens[:16], self._others[:16]
        count = len(tokens) // 2
        real = torch.ones(2, len(tokens), dtype=torch.long, device=tokens.device)
        real[0, count:] = 0
        padded = torch.cat([tokens[:count], others[count:]])
        alone = self._scores(tokens[None, :count])[0]
        one, other = (
            self._scores(torch.stack(rows), real)[0, :count]
            for rows in ([tokens, others], [padded, tokens])
        )
        # Another shape rounds differently, by far more in half precision.
        rounding = (1e-4 if self._is_float32 else 0.1) * float(alone.std(-1).max())
        bound = _NEGLIGIBLE * self._usual
        return _distance(one, other) <= bound and _distance(one, alone) <= max(bound, rounding)

    def seems_shifted(self) -> bool:
        """Say whether it copies each next token of a sentence, as a trained shifted model does."""
        if self._info.tokenizer is None:
            return False
        ids = self._info.encode(_TEXT, chat=False)[: len(self._tokens)]
        tokens = self._tokens.new_tensor(ids)
        likeliest = self._scores(tokens[None])[0].argmax(-1)
        is_next = (likeliest[:-1] == tokens[1:]) & (tokens[:-1] != tokens[1:])
        return bool(is_next.sum() > len(ids) / 2)

    def _first_pass(self) -> Tensor:
        try:
            return self._scores(self._tokens[None])[0]
        except (RuntimeError, AssertionError, TypeError):  # PyTorch's own layers want flags.
            self._network.mask_dtype = torch.bool
            return self._scores(self._tokens[None])[0]

    def _sees(self, cut: int, readers: slice) -> bool:
        """Say whether the positions `readers` see any token from `cut` on."""
        return self._effect(slice(cut, None), on=readers) > _NEGLIGIBLE * self._usual

    def _effect(self, changed: slice, on: slice) -> float:
        tokens = self._tokens.clone()
        tokens[changed] = self._others[changed]
        return _distance(self._scores(tokens[None])[0, on], self._first[on])

    def _scores(self, tokens: Tensor, real: Tensor | None = None) -> Tensor:
        """Return log-probabilities [B, T, V], with a floor for the tokens that a network bans."""
        logits = self._network.run(tokens, real)
        self._is_float32 = logits.itemsize >= 4 and not any(
            weight.is_floating_point() and weight.itemsize < 4
            for weight in self._network.parameters()
        )
        return logits.float().log_softmax(-1).clamp(min=-1000)


def _distance(ours: Tensor, theirs: Tensor) -> float:
    """Return the root mean square difference at the position where it is largest."""
    return float((ours - theirs).square().mean(-1).sqrt().max())
