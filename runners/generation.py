"""Runs a sampler on prompts, and times it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from runners.errors import InputError, RunError
from runners.models.model import Model
from runners.models.text import answer_length
from runners.samplers.base import SAMPLERS, Sampler, Settings
from runners.samplers.canvas import Canvas, Observer


@dataclass(frozen=True)
class Generation:
    token_ids: list[int]
    """Every new position, uncut."""
    text: str | None
    """The answer, up to its end; None if the model has no tokenizer."""
    tokens: int
    """The length of the answer, up to its end."""
    forward_passes: int
    global_passes: int
    """The passes that fed the whole sequence."""
    seconds: float
    """The sampler's wall time. Rows of a batch share it equally."""


def generate(
    model: Model,
    prompt: str | Sequence[int],
    sampler: str,
    *,
    seed: int = 0,
    chat: bool | None = None,
    **settings: Any,
) -> Generation:
    """Decode one prompt with the named sampler and its `settings`.

    Text becomes one user turn if the model has a chat template, unless `chat` is False.
    """
    method = SAMPLERS.find(sampler)
    ids = model.info.encode(prompt, chat) if isinstance(prompt, str) else _token_ids(model, prompt)
    return decode_batch(model, [ids], method, method.settings.parse(settings), [seed])[0]


def _token_ids(model: Model, prompt: Sequence[int]) -> list[int]:
    ids = [int(token) for token in prompt]
    vocabulary = model.info.shape.vocabulary
    for token in ids:
        if not 0 <= token < vocabulary:
            raise InputError(f"Token id {token} is outside the vocabulary of {vocabulary}.")
    return ids


def decode_batch(
    model: Model,
    prompts: Sequence[Sequence[int]],
    sampler: Sampler,
    settings: Settings,
    seeds: Sequence[int],
    stops: Sequence[str] = (),
    observer: Observer | None = None,
) -> list[Generation]:
    info = model.info
    settings.check_model(info)
    info.check_fits(max(map(len, prompts)), settings.gen_length)
    if info.shifted and not all(prompts):
        raise InputError(f"Model '{info.name}' needs a prompt of at least one token.")

    with torch.inference_mode():
        settings.prepare(model)
        started = _clock(model.device)
        canvas = Canvas(model, prompts, settings.gen_length, seeds, stops, observer)
        sampler.decode(canvas, settings)
        seconds = (_clock(model.device) - started) / len(prompts)

    generations = []
    for row, ids in enumerate(canvas.answer.tolist()):
        if info.mask_id in ids:
            raise RunError(f"Sampler '{sampler.name}' left masks in its answer.")
        answer = info.tokenizer.answer(ids, info.end_ids, stops) if info.tokenizer else None
        generations.append(
            Generation(
                token_ids=ids,
                text=answer.text if answer else None,
                tokens=answer.tokens if answer else answer_length(ids, info.end_ids),
                forward_passes=canvas.full_passes[row] + canvas.cached_passes[row],
                global_passes=canvas.full_passes[row],
                seconds=seconds,
            )
        )
    return generations


def _clock(device: torch.device) -> float:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()
