"""Opens the model that a space or a command names, and settles how it is prompted."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from runners.common.errors import InputError
from runners.common.stored_keys import later_options
from runners.models.checkpoint import Checkpoint
from runners.models.loading import inspect_model
from runners.models.model import ModelInfo
from runners.models.tokenizer import Tokenizer
from runners.tasks.base import Task, prompt_format
from search.space.load import CommonSections

log = logging.getLogger(__name__)
Sections = TypeVar("Sections", bound=CommonSections)


@dataclass(frozen=True)
class EarlierRun:
    """What a folder's stored results were made with."""

    setup: Mapping[str, Any] = field(default_factory=dict)
    revision: str | None = None
    """The `model.revision` that its latest launch asked for."""
    configs: frozenset[str] = frozenset()
    """The configurations that it has decodes of."""


def open_model(space: Sections, earlier: EarlierRun | None = None) -> tuple[Sections, ModelInfo]:
    """Inspect the model, and settle what the space leaves to it or to the folder's results."""
    earlier, source = earlier or EarlierRun(), space.model
    keeps_commit = earlier.setup and source.revision in (None, earlier.revision)
    pinned = earlier.setup["model"]["weights"] if keeps_commit else ""
    model = inspect_model(Checkpoint.find(source.path, source.revision, pinned))
    if (commit := model.checkpoint.commit) and commit in pinned and commit != source.revision:
        log.info("Keeping commit %s of %s, as in this folder's results.", commit[:8], source.path)
    if space.workers.compile and not model.can_compile:
        raise InputError(
            f"workers.compile is for our own network, and transformers runs '{model.name}'."
        )
    task = _settle_prompts(space.task, require_tokenizer(model), earlier.setup.get("task"))
    return replace(space, task=task), model


def require_tokenizer(model: ModelInfo) -> Tokenizer:
    if model.tokenizer is None:
        raise InputError(f"Model '{model.name}' has no tokenizer, so it needs token ids.")
    return model.tokenizer


def _settle_prompts(task: Task, tokenizer: Tokenizer, stored: Mapping[str, Any] | None) -> Task:
    """Fill in `chat` and `add_bos_token`, on which the stop strings and stored keys depend.

    Format 1 had other defaults for a few tokenizers. A folder that began under those keeps them.
    """
    settled: dict[str, bool] = {}
    if (chat := task.chat) is None:
        chat = settled["chat"] = tokenizer.chats_by_default
        if stored and stored["chat"] and tokenizer.has_chat_template and not chat:
            log.warning("Keeping this folder's chat prompts, though the model lacks their markers.")
            chat = settled["chat"] = True
    is_open = "add_bos_token" in later_options(type(task)) and task.add_bos_token is None
    if is_open and tokenizer.adds_opening(chat) and not tokenizer.opening:
        settled["add_bos_token"] = not stored or "add_bos_token" in stored
        if not settled["add_bos_token"]:
            log.warning("Keeping this folder's prompts without BOS, though the tokenizer adds one.")
    return task.model_copy(update=settled)


def given_task(space: CommonSections, tokenizer: Tokenizer) -> dict[str, Any]:
    """The task, less the options that its defaults or the model would settle in the same way."""
    options = space.task.model_dump(mode="json", exclude_defaults=True)
    left_open = space.task.model_copy(update={"chat": None})
    if "add_bos_token" in later_options(type(space.task)):
        left_open = left_open.model_copy(update={"add_bos_token": None})
    settled = _settle_prompts(left_open, tokenizer, None)
    alike = [n for n in ("chat", "add_bos_token") if getattr(settled, n) != getattr(left_open, n)]
    if all(getattr(settled, name) == options.get(name) for name in alike):
        options = {name: value for name, value in options.items() if name not in alike}
    return {"name": space.task_name, **options}


def stored_protocol(space: CommonSections, tokenizer: Tokenizer) -> dict[str, Any]:
    """The task's part of a setup. It has `add_bos_token` only where format 1 did otherwise."""
    task, protocol = space.task, {"name": space.task_name, **space.task.protocol()}
    if prompt_format(task).add_bos_token == (not task.chat and bool(tokenizer.opening)):
        protocol.pop("add_bos_token", None)
    return protocol
