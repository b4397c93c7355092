"""A target's own answers to the training prompts, kept in a file so that each is made once."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from runners.common.digests import digest
from runners.common.errors import InputError
from runners.decoding.speculative.loop import Continuation, Sampling
from runners.models.model import Model

_BATCH = 32
_OPENING = b'{"key": "'


def regenerate(
    model: Model,
    prompts: Sequence[Sequence[int]],
    gen_length: int,
    stops: Sequence[str],
    path: Path,
    on_progress: Callable[[int], None],
) -> list[list[int]]:
    """Return the greedy response to each prompt, with the token that ends it."""
    info = model.info
    assert info.tokenizer is not None
    greedy, size = (
        Sampling(gen_length, 0, 0, 1, info.end_ids),
        _BATCH if info.takes_batches else 1,
    )
    conditions = [info.checkpoint.identity(), gen_length, stops]
    keys = [digest([conditions, prompt]) for prompt in prompts]
    known = _read(path)
    missing = [(key, prompt) for key, prompt in zip(keys, prompts, strict=True) if key not in known]
    missing.sort(key=lambda pair: -len(pair[1]))  # little padding, and the most memory first
    path.parent.mkdir(parents=True, exist_ok=True)
    for first in range(0, len(missing), size):
        on_progress(len(prompts) - len(missing) + first)
        batch = dict(missing[first : first + size])
        with torch.inference_mode():
            answers = Continuation(model, list(batch.values()), greedy, [0] * len(batch), stops)
            answers.run()
        with path.open("a", encoding="utf-8") as file:
            for key, row in zip(batch, answers.rows, strict=True):
                known[key] = row.tokens[
                    : info.tokenizer.answer(row.tokens, info.end_ids, stops).tokens + 1
                ]
                file.write(json.dumps({"key": key, "response": known[key]}) + "\n")
    on_progress(len(prompts))
    return [known[key] for key in keys]


def _read(path: Path) -> dict[str, list[int]]:
    known: dict[str, list[int]] = {}
    if not path.exists():
        return known
    with path.open("rb") as file:
        whole = 0
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n") and _OPENING.startswith(line[: len(_OPENING)]):
                break
            try:
                row = json.loads(line)
                known[row["key"]] = [int(token) for token in row["response"]]
            except (ValueError, KeyError, TypeError):
                raise InputError(
                    f"{path}:{number} is not a response that `search train drafter` wrote."
                ) from None
            whole += len(line)
    if whole < path.stat().st_size:  # a kill cut its last line short
        with path.open("r+b") as file:
            file.truncate(whole)
    return known
