"""Runs a sampler on prompts, and times it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from runners.common.errors import InputError, RunError
from runners.common.records import PASS_COUNTS, Generation, by_column
from runners.decoding.block_canvas import BlockCanvas, NoiseCanvas
from runners.decoding.canvas import Canvas, Observer
from runners.decoding.global_random import seeded_globally
from runners.decoding.sharing import NetworkNeeded, SharedPasses
from runners.decoding.speculative.loop import Continuation
from runners.decoding.stopwatch import BatchClock
from runners.decoding.uncached import UncachedBlockCanvas, UncachedContinuation
from runners.models.model import Model, ModelKind
from runners.models.tokenizer import Messages, PromptFormat, answer_length
from runners.samplers.base import SAMPLERS, Sampler, Settings, check_can_run, shipped_for
from runners.samplers.causal import CausalSettings

_BLOCK_CANVASES = {ModelKind.BLOCK_CAUSAL: BlockCanvas, ModelKind.UNIFORM_NOISE: NoiseCanvas}


def generate(
    model: Model,
    prompt: str | Messages | Sequence[int],
    sampler: str,
    *,
    seed: int = 0,
    chat: bool | None = None,
    **settings: Any,
) -> Generation:
    """Decode one prompt with the named sampler and its `settings`.

    Text becomes one user turn if the model has a chat template, unless `chat` is False. A list
    of messages, each with a `role` and `content`, always goes through the template.
    """
    method = SAMPLERS.find(sampler)
    settings |= shipped_for(method.settings, settings, model.info.name)
    ids = token_ids(model, prompt, PromptFormat(chat, None, False))
    return decode_batch(model, [ids], method, method.settings.parse(settings), [seed])[0]


def token_ids(model: Model, prompt: str | Sequence[Any], form: PromptFormat) -> list[int]:
    """Encode text or a list of messages. Token ids are only checked."""
    if isinstance(prompt, str):
        return model.info.encode(prompt, *form)
    if any(isinstance(turn, Mapping | str) for turn in prompt):
        for turn in prompt:
            parts = turn if isinstance(turn, Mapping) else {}
            if not all(isinstance(parts.get(key), str) for key in ("role", "content")):
                raise InputError(f"A message needs a role and content, both text, unlike {turn!r}.")
        return model.info.encode(prompt, *form)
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
    shared: SharedPasses | None = None,
) -> list[Generation]:
    """Decode `prompts` together, timing only the sampler. Passes in `shared` are not run again."""
    info = model.info
    if sampler.backend:
        raise InputError(
            f"'{sampler.name}' loads its own model, so only a sweep or an evaluation runs it."
        )
    check_can_run(settings, info, len(prompts))
    info.check_fits(max(map(len, prompts)), settings.gen_length)
    if (info.shifted or info.causal or info.kind is ModelKind.UNIFORM_NOISE) and not all(prompts):
        raise InputError(f"Model '{info.name}' needs a prompt of at least one token.")

    with torch.inference_mode():
        settings.prepare(model)
        if model.graphs:
            model.graphs.start_batch()
        shared = shared if info.can_share_passes else None
        try:
            with seeded_globally(seeds, model.device) as has_drawn:
                if isinstance(settings, CausalSettings):
                    done = _continue(model, prompts, sampler, settings, seeds, stops)
                else:
                    done = _unmask(
                        model, prompts, sampler, settings, seeds, stops, observer, shared
                    )
                return [replace(row, used_seed=True) for row in done] if has_drawn() else done
        except NetworkNeeded:
            eager = replace(model, graphs=None)  # A graph would miss a change to the network too.
            return decode_batch(eager, prompts, sampler, settings, seeds, stops, observer)


def _unmask(
    model: Model,
    prompts: Sequence[Sequence[int]],
    sampler: Sampler,
    settings: Settings,
    seeds: Sequence[int],
    stops: Sequence[str],
    observer: Observer | None,
    shared: SharedPasses | None,
) -> list[Generation]:
    info, limit = model.info, settings.limit_on_passes()
    clock = BatchClock(model.device, len(prompts))
    common = model, prompts, settings.gen_length, seeds, stops, observer, limit, shared
    if kind := _BLOCK_CANVASES.get(info.kind):
        kind = kind if info.has_cache else UncachedBlockCanvas
        canvas: Canvas = kind(*common, layout=settings.block_layout(info))
    else:
        canvas = Canvas(*common)
    timing = _run_timed(sampler, settings, canvas, clock)

    generations, reported = [], _by_row(canvas.reported, len(prompts))
    declared = sampler.extras_for(dict(settings))
    used_seed = any(row.has_drawn for row in canvas.rows) or settings.temperature > 0
    for row, ids in zip(canvas.rows, canvas.outputs(), strict=True):
        if info.mask_id in ids:
            raise RunError(f"Sampler '{sampler.name}' left masks in its answer.")
        text, tokens = _answer(model, ids[: settings.gen_length], canvas.end_ids, stops)
        extras = by_column(declared, reported[row.number])
        done = Generation(
            ids, text, tokens, row.passes(), extras=extras, used_seed=used_seed, **timing
        )
        spared = max(done.forward_passes - row.passes_computed, 0) if shared else 0
        # A sampler that made no pass of this model must have called one of its own.
        missing = frozenset[str]() if done.passes else PASS_COUNTS
        generations.append(replace(done, passes_shared=spared, missing_counts=missing))
    return generations


def _run_timed(
    sampler: Sampler, settings: Settings, batch: Canvas | Continuation, clock: BatchClock
) -> dict[str, Any]:
    """Run the sampler, and return each row's times as fields of a `Generation`."""
    in_passes = batch.runner.time_passes() if sampler.plugin_code(dict(settings)) else None
    sampler.decode(batch, settings)
    seconds, preempted = clock.read()
    timing = {"seconds": seconds, "preempted_seconds": preempted}
    if in_passes:
        timing["plugin_seconds"] = seconds - in_passes.seconds() / len(batch.rows)
    return timing


def _by_row(reported: Mapping[str, Any], rows: int) -> list[dict[str, float]]:
    columns = {
        name: torch.as_tensor(values, dtype=torch.float64, device="cpu").flatten().tolist()
        for name, values in reported.items()
    }
    for name, values in columns.items():
        if len(values) not in (1, rows):
            raise RunError(f"The extra '{name}' has {len(values)} values, for a batch of {rows}.")
    return [
        {name: values[row % len(values)] for name, values in columns.items()} for row in range(rows)
    ]


def _continue(
    model: Model,
    prompts: Sequence[Sequence[int]],
    sampler: Sampler,
    settings: CausalSettings,
    seeds: Sequence[int],
    stops: Sequence[str],
) -> list[Generation]:
    clock = BatchClock(model.device, len(prompts))
    kind = Continuation if model.info.has_cache else UncachedContinuation
    batch = kind(model, prompts, settings.sampling(model.info), seeds, stops)
    timing = _run_timed(sampler, settings, batch, clock)
    ends = model.info.end_ids | settings.stop_ids(model.info)
    return [
        Generation(
            row.tokens,
            *_answer(model, row.tokens, ends, stops),
            row.passes(),
            extras=by_column(sampler.extras, extras),
            acceptance_lengths=row.acceptance_lengths,
            used_seed=settings.temperature > 0,
            **timing,
        )
        for row, extras in zip(batch.rows, batch.extras(), strict=True)
    ]


def _answer(
    model: Model, ids: Sequence[int], end_ids: Collection[int], stops: Sequence[str]
) -> tuple[str | None, int]:
    if model.info.tokenizer is None:
        return None, answer_length(ids, end_ids)
    answer = model.info.tokenizer.answer(ids, end_ids, stops)
    return answer.text, answer.tokens
