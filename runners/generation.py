"""Runs a sampler on prompts, and times it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from runners.common.errors import InputError, RunError
from runners.decoding.canvas import Canvas, Observer
from runners.decoding.speculative import Continuation
from runners.models.hardware import clock
from runners.models.model import Model
from runners.models.tokenizer import answer_length
from runners.samplers.base import SAMPLERS, Sampler, Settings, check_can_run
from runners.samplers.causal_settings import CausalSettings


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
    acceptance_lengths: list[int] | None = None
    """On a causal model, the tokens that each pass after the prompt's yielded."""
    draft_seconds: float | None = None
    verify_seconds: float | None = None
    """On a causal model, the time in the passes after the prompt's."""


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
    check_can_run(settings, info, len(prompts))
    info.check_fits(max(map(len, prompts)), settings.gen_length)
    if info.shifted and not all(prompts):
        raise InputError(f"Model '{info.name}' needs a prompt of at least one token.")

    with torch.inference_mode():
        settings.prepare(model)
        if isinstance(settings, CausalSettings):
            return [_continue(model, prompts[0], sampler, settings, seeds[0], stops)]
        started = clock(model.device)
        canvas = Canvas(model, prompts, settings.gen_length, seeds, stops, observer)
        sampler.decode(canvas, settings)
        seconds = (clock(model.device) - started) / len(prompts)

    generations = []
    for row, ids in enumerate(canvas.answer.tolist()):
        if info.mask_id in ids:
            raise RunError(f"Sampler '{sampler.name}' left masks in its answer.")
        text, tokens = _answer(model, ids, info.end_ids, stops)
        full, cached = canvas.full_passes[row], canvas.cached_passes[row]
        generations.append(Generation(ids, text, tokens, full + cached, full, seconds))
    return generations


def _continue(
    model: Model,
    prompt: Sequence[int],
    sampler: Sampler,
    settings: CausalSettings,
    seed: int,
    stops: Sequence[str],
) -> Generation:
    started = clock(model.device)
    state = Continuation(model, prompt, settings, seed, stops)
    sampler.decode(state, settings)
    seconds = clock(model.device) - started
    ends = model.info.end_ids | settings.stop_ids(model.info)
    return Generation(
        state.tokens,
        *_answer(model, state.tokens, ends, stops),
        forward_passes=1 + len(state.acceptance_lengths),
        global_passes=1,
        seconds=seconds,
        acceptance_lengths=state.acceptance_lengths,
        draft_seconds=state.drafting.seconds(),
        verify_seconds=state.verifying.seconds(),
    )


def _answer(
    model: Model, ids: Sequence[int], end_ids: Collection[int], stops: Sequence[str]
) -> tuple[str | None, int]:
    if model.info.tokenizer is None:
        return None, answer_length(ids, end_ids)
    answer = model.info.tokenizer.answer(ids, end_ids, stops)
    return answer.text, answer.tokens
