"""DFlash (arXiv 2602.06036), and plain decoding on the same loop as its baseline."""

from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from runners.common.errors import InputError
from runners.common.records import Pass, PassKind
from runners.decoding.speculative import Continuation
from runners.models.checkpoint import BUILTIN
from runners.models.drafters import dflash_files
from runners.models.drafters.dflash import DFlash
from runners.models.hf.causal_lm import CausalShape
from runners.models.model import Model, ModelInfo
from runners.models.trained import Trained, identity
from runners.samplers.base import sampler
from runners.samplers.causal_settings import CausalSettings

BUILTIN_DRAFTER = BUILTIN["builtin_causal"].with_name("builtin_drafter")
_OTHER_DRAFTERS = (
    ("builtin_long", BUILTIN_DRAFTER.with_name("builtin_drafter_long")),
    ("builtin_hometowns", BUILTIN_DRAFTER.with_name("builtin_drafter_hometowns")),
)


@lru_cache(maxsize=1)  # or one trial's peak memory would include other trials' drafters
def _resident(folder: Path, content: str, device: torch.device, dtype: torch.dtype) -> DFlash:
    return dflash_files.load_drafter(folder, device, dtype)


class AutoregressiveSettings(CausalSettings):
    def prepare(self, model: Model) -> None:
        _resident.cache_clear()


class DFlashSettings(CausalSettings):
    drafter: Annotated[str, Trained(BUILTIN_DRAFTER, _OTHER_DRAFTERS)]
    """A drafter for this model: builtin, builtin_long, a folder or a hub id."""
    block_size: PositiveInt | None = None
    """Tokens that the model checks in one pass; all but one are drafts. Default: the drafter's."""

    _loaded: DFlash

    def check_model(self, model: ModelInfo) -> None:
        super().check_model(model)
        folder, target = self.file("drafter"), model.shape
        shape = dflash_files.read_shape(folder)
        assert isinstance(target, CausalShape)
        wanted = shape.target_layers, shape.width, shape.vocabulary
        found = target.layers, target.width, target.vocabulary
        if wanted != found:
            sizes = "{} layers of width {} and {} tokens"
            raise InputError(
                f"Drafter '{self.drafter}' is for a model with {sizes.format(*wanted)}, but "
                f"'{model.name}' has {sizes.format(*found)}."
            )
        dflash_files.check_drafter_weights(folder, shape)

    def prepare(self, model: Model) -> None:
        folder = self.file("drafter")
        self._loaded = _resident(folder, identity(folder), model.device, model.dtype)

    def canonical(self) -> dict[str, Any]:
        folder = self.file("drafter")
        size = self.block_size or dflash_files.read_shape(folder).block_size
        # Format 1 passed over this key, so what it stored for such a drafter is another network's.
        causal = {"causal": True} if dflash_files.sets_causal(folder) else {}
        return super().canonical() | {"block_size": size} | causal


@sampler("autoregressive", AutoregressiveSettings)
def decode_plainly(continuation: Continuation, settings: AutoregressiveSettings) -> None:
    """Plain decoding by a causal model: one token for each pass."""
    continuation.run()


@sampler("dflash", DFlashSettings)
def decode(continuation: Continuation, settings: DFlashSettings) -> None:
    """DFlash: a diffusion drafter proposes a block, and a causal model checks it in one pass."""
    drafter, target, device = settings._loaded, continuation.target, continuation.model.device
    block_size = min(settings.block_size or drafter.shape.block_size, settings.gen_length)
    length = len(continuation.prompt) + settings.gen_length
    rotary = drafter.encode_positions(torch.arange(length, device=device)[None])
    cache = drafter.new_cache(length)
    masks = torch.full((block_size,), drafter.shape.mask_id, device=device)
    cached = 0

    def draft(features: Tensor, anchor: Tensor, size: int) -> Tensor:
        nonlocal cached
        start = cached + len(features)
        end = start + size
        block = target.embed(torch.cat([anchor, masks[1:size]])[None])
        inputs = (
            features[None],
            block,
            rotary[cached:end],
            drafter.masks(start, end),
            cache[..., :end, :],
        )
        shape = Pass(PassKind.DRAFT, end - cached, end, size - 1, writes_cache=True)
        hidden = continuation.passes.run(drafter, inputs, shape)
        cached = start  # the next call writes over this block's keys and values
        return target.logits(hidden[0, 1:]).argmax(-1)

    continuation.run(draft, block_size, drafter.shape.feature_layers)
