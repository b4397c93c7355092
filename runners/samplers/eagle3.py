"""EAGLE-3 (arXiv 2503.01840)."""

from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from runners.common.errors import InputError
from runners.common.options import Options
from runners.decoding.speculative.eagle3 import TreeDrafting
from runners.decoding.speculative.loop import Continuation
from runners.models.checkpoint import BUILTIN
from runners.models.drafters.eagle3 import Eagle3, Eagle3Shape
from runners.models.drafters.eagle3_files import load_eagle3, read_eagle3_shape
from runners.models.model import Model, ModelInfo
from runners.models.trained import Trained, identity
from runners.samplers.base import AsJson, check_takes_batches, sampler
from runners.samplers.causal import CausalSettings

BUILTIN_EAGLE3 = BUILTIN["builtin_causal"].with_name("builtin_eagle3")
_AUTHORS_TREE = 60


@lru_cache  # it reads the weights, and is asked before every decode
def _shape(folder: Path, content: str) -> Eagle3Shape:
    return read_eagle3_shape(folder)


class Eagle3Settings(CausalSettings):
    drafter: Annotated[str, Trained(BUILTIN_EAGLE3)]
    """A drafter for this model: builtin, a folder or a hub id."""
    tree_size: Annotated[int, Field(ge=2)] | None = None
    """Tokens that the model checks in one pass; all but one are drafts. Default: all, up to 60."""
    depth: NonNegativeInt = 7
    """The drafter's passes after its first. The tree has one level more."""
    branches: PositiveInt = 10
    """Children of a node, and nodes that get children at each level. 1 is a chain."""

    _loaded: Eagle3

    @property
    def largest_tree(self) -> int:
        return 1 + self.branches + self.depth * self.branches**2

    @property
    def size(self) -> int:
        return self.tree_size or min(_AUTHORS_TREE, self.largest_tree)

    @model_validator(mode="after")
    def _enough_is_drafted(self) -> Self:
        if self.size > self.largest_tree:
            raise ValueError(
                f"tree_size is {self.size}, but depth {self.depth} and branches {self.branches} "
                f"give at most {self.largest_tree}."
            )
        return self

    def check_model(self, model: ModelInfo) -> None:
        super().check_model(model)
        folder, target = self.file("drafter"), model.shape
        shape = _shape(folder, identity(folder))
        wanted, found = (shape.layer.width, shape.vocabulary), (target.width, target.vocabulary)
        if wanted != found:
            sizes = "width {} and {} tokens"
            raise InputError(
                f"Drafter '{self.drafter}' is for a model with {sizes.format(*wanted)}, but "
                f"'{model.name}' has {sizes.format(*found)}."
            )
        if not (layers := shape.layers_read(target.layers)):
            raise InputError(
                f"Drafter '{self.drafter}' names no layers to read, and '{model.name}' has too few "
                "for the default. Set eagle_config.eagle_aux_hidden_state_layer_ids in its config."
            )
        if max(layers) >= target.layers:
            raise InputError(
                f"Drafter '{self.drafter}' reads layers {list(layers)}, but '{model.name}' has "
                f"{target.layers}."
            )
        if self.branches > shape.draft_vocabulary:
            raise InputError(
                f"branches is {self.branches}, but '{self.drafter}' can draft only "
                f"{shape.draft_vocabulary} tokens."
            )
        if self.branches > 1:
            check_takes_batches(model, "branches")

    def prepare(self, model: Model) -> None:
        self._loaded = self.resident_drafter(load_eagle3, model)

    def canonical(self, as_json: AsJson = Options.as_json) -> dict[str, Any]:
        return super().canonical(as_json) | {"tree_size": self.size}


@sampler("eagle3", Eagle3Settings)
def decode(batch: Continuation, settings: Eagle3Settings) -> None:
    """EAGLE-3: a one-layer drafter grows a tree, and a causal model checks it in one pass."""
    batch.run(
        TreeDrafting(batch, settings._loaded, settings.size, settings.depth, settings.branches)
    )
