"""Runs any module that maps `(input_ids, attention_mask)` to logits."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from runners.common.errors import InputError
from runners.models.hf.masked_lm import MaskedLM


class ModuleNetwork(MaskedLM):
    def __init__(self, model: Any, closing: Tensor, vocabulary: int) -> None:
        super().__init__(model, closing)
        self._vocabulary, self._call = vocabulary, _with_two_inputs(model)
        self.mask_dtype = torch.long

    @property
    def tables(self) -> list[nn.Embedding]:
        parts = self.model.modules() if isinstance(self.model, nn.Module) else ()
        return [part for part in parts if isinstance(part, nn.Embedding)]

    @property
    def input_embedding(self) -> Tensor:
        try:
            return super().input_embedding.detach()
        except (AttributeError, NotImplementedError):
            tables = [table.weight for table in self.tables]
        if not (tables := [table for table in tables if len(table) >= self._vocabulary]):
            raise InputError(
                "The model's input embedding is needed, and it has no nn.Embedding with a row for "
                "each token. Give the module a method get_input_embeddings()."
            )
        return min(tables, key=len).detach()

    def run(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        if attention_mask is None:
            attention_mask = torch.ones_like(input_ids)
        output = self._call(input_ids, attention_mask.to(self.mask_dtype))
        logits = output.get("logits") if isinstance(output, Mapping) else output
        logits = getattr(logits, "logits", logits)
        logits = logits[0] if isinstance(logits, tuple | list) and logits else logits
        if not isinstance(logits, Tensor) or logits.shape[:-1] != input_ids.shape:
            found = list(logits.shape) if isinstance(logits, Tensor) else type(output).__name__
            raise InputError(
                f"For input_ids of shape {list(input_ids.shape)} its network returned {found}, "
                "and not logits of shape [rows, positions, vocabulary]."
            )
        return logits


def _with_two_inputs(model: Any) -> Callable[[Tensor, Tensor], Any]:
    """Give the mask by name if the module knows the name, or else as its second argument."""
    try:
        parameters = inspect.signature(getattr(model, "forward", model)).parameters
    except ValueError:  # TorchScript has no signature
        return lambda ids, mask: model(ids, mask)
    kinds = [parameter.kind for parameter in parameters.values()]
    by_place = [kind for kind in kinds if kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
    # The second argument of a transformers model may be anything, such as a noise level.
    takes_second = len(by_place) > 1 and not hasattr(model, "config_class")
    if "attention_mask" in parameters:
        return lambda ids, mask: model(ids, attention_mask=mask)
    if takes_second:
        return lambda ids, mask: model(ids, mask)
    if inspect.Parameter.VAR_KEYWORD in kinds:
        return lambda ids, mask: model(ids, attention_mask=mask)
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        return lambda ids, mask: model(ids, mask)
    return lambda ids, mask: model(ids)
