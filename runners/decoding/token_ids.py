"""Parameters that are lists of token ids. Tables and Optuna hold only scalars, so they are JSON."""

import json
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator
from pydantic_core import PydanticCustomError

from runners.common.errors import InputError
from runners.models.model import ModelInfo

AUTO = "auto"
"""The ids are those of some text, by the model's tokenizer."""


def read_ids(ids: Any) -> list[int]:
    if isinstance(ids, str):
        with suppress(ValueError):
            ids = json.loads(ids)
    if not isinstance(ids, list | tuple) or not all(type(i) is int and i >= 0 for i in ids):
        raise PydanticCustomError("token_ids", "a list of token ids")
    return list(ids)


TokenIds = Annotated[str, BeforeValidator(lambda v: v if v == AUTO else json.dumps(read_ids(v)))]


def resolve_ids(name: str, value: str, auto: str, model: ModelInfo) -> list[int]:
    """Return the ids that the parameter `name` gives on `model`.

    `auto` is the text of its default.
    """
    if value == AUTO and model.tokenizer is None:
        raise InputError(f"Model '{model.name}' has no tokenizer, so {name} must be given.")
    ids = model.encode(auto, chat=False, add_bos_token=False) if value == AUTO else read_ids(value)
    if value == AUTO and not ids:
        raise InputError(
            f"Model '{model.name}' has no token for {auto!r}, so {name} must be given."
        )
    for token in ids:
        if token >= model.shape.vocabulary or token == model.mask_id:
            raise InputError(f"{name} has {token}, which is the mask or is outside the vocabulary.")
    return ids
