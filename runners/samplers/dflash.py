"""DFlash (arXiv 2602.06036)."""

from typing import Annotated, Any

from pydantic import PositiveInt

from runners.common.errors import InputError
from runners.common.options import Options
from runners.decoding.speculative.dflash import BlockDrafting
from runners.decoding.speculative.loop import Continuation
from runners.models.checkpoint import BUILTIN
from runners.models.drafters import dflash_files
from runners.models.drafters.dflash import DFlash
from runners.models.model import Model, ModelInfo
from runners.models.trained import Trained
from runners.samplers.base import AsJson, sampler
from runners.samplers.causal import CausalSettings

BUILTIN_DRAFTER = BUILTIN["builtin_causal"].with_name("builtin_drafter")
_OTHER_DRAFTERS = (
    ("builtin_long", BUILTIN_DRAFTER.with_name("builtin_drafter_long")),
    ("builtin_hometowns", BUILTIN_DRAFTER.with_name("builtin_drafter_hometowns")),
)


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
        self._loaded = self.resident_drafter(dflash_files.load_drafter, model)

    def canonical(self, as_json: AsJson = Options.as_json) -> dict[str, Any]:
        folder = self.file("drafter")
        size = self.block_size or dflash_files.read_shape(folder).block_size
        return super().canonical(as_json) | {"block_size": size}


@sampler("dflash", DFlashSettings, version=2)
def decode(batch: Continuation, settings: DFlashSettings) -> None:
    """DFlash: a diffusion drafter proposes a block, and a causal model checks it in one pass."""
    drafter = settings._loaded
    size = min(settings.block_size or drafter.shape.block_size, settings.gen_length)
    batch.run(BlockDrafting(batch, drafter, size) if size > 1 else None)
