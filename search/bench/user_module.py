"""`search bench module`: what a user's module costs here, over calling it in a plain loop."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from runners.common.errors import InputError
from runners.models.device import device_name
from runners.models.hf.masked_lm import MaskedLM
from runners.models.loading import load_model
from runners.models.model import Model, ModelInfo
from search.bench.decoding import Case, Comparison, Prompts, Tokens, time_interleaved
from search.console import notice, show

_REAL_MODEL = "answerdotai/ModernBERT-base"
_PROMPTS = (
    "The capital of France is Paris. The capital of Italy is Rome. The capital of Spain is",
    "Water freezes at zero degrees, and it boils at",
    "She opened the door, looked down the long and empty street, and",
    "Two plus two is",
)
_GEN_LENGTH, _STEPS, _ROUNDS = 16, 4, 15


def module_table(device: str) -> None:
    torch.set_num_threads(1)  # as in a worker
    try:
        native = load_model(_REAL_MODEL, device)
    except InputError as error:
        notice(f"A user's module was not measured. {error}")
        return
    assert isinstance(native.network, MaskedLM)
    model = load_model(native.network.model, tokenizer=native.info.checkpoint.folder)
    show(f"{device_name(model.device)}, 1 thread. Ratios are medians, with their range.")
    show(f"\n{_REAL_MODEL} as a user's module: llada's speed over that of a plain loop")
    prompts = [model.info.encode(prompt) for prompt in _PROMPTS]
    against_plain_loop(model, prompts[:1], rounds=1)
    for size in (1, len(prompts)):
        found = against_plain_loop(model, prompts[:size], _ROUNDS)
        show(
            f"batch {size:<14}{found.speed_up!s:>26}, with {found.same_tokens:.0%} the same tokens"
        )


def against_plain_loop(model: Model, prompts: Prompts, rounds: int) -> Comparison:
    """Time one batch. Both sides make the same calls of the same module."""
    assert isinstance(model.network, MaskedLM)
    case = Case("llada", {"gen_length": _GEN_LENGTH, "steps": _STEPS})
    theirs = partial(_plain_loop, model.network.model, model.info, prompts, model.device)
    return time_interleaved(lambda: case.tokens(model, prompts, len(prompts)), theirs, rounds)


@torch.inference_mode()
def _plain_loop(
    module: Any, info: ModelInfo, prompts: Sequence[Sequence[int]], device: torch.device
) -> Tokens:
    """Commit the most confident masks at each step. It takes a softmax of the answers alone."""
    closing = info.tokenizer.closing if info.tokenizer else ()
    rows = [torch.tensor([*prompt, *[info.mask_id] * _GEN_LENGTH, *closing]) for prompt in prompts]
    padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1).to(device)
    tokens, attention_mask = padded.clamp(min=0), (padded >= 0).long()
    starts = torch.tensor([[len(prompt)] for prompt in prompts], device=device)
    places = starts + torch.arange(_GEN_LENGTH, device=device)
    numbers = torch.arange(len(prompts), device=device)[:, None]
    for _ in range(_STEPS):
        logits = module(tokens, attention_mask=attention_mask).logits[numbers, places]
        probabilities = logits.softmax(-1, dtype=torch.float32)
        probabilities[..., info.mask_id] = 0
        confidence, candidates = probabilities.max(-1)
        confidence[tokens[numbers, places] != info.mask_id] = -1
        best = confidence.topk(_GEN_LENGTH // _STEPS).indices
        tokens[numbers, places.gather(1, best)] = candidates.gather(1, best)
    answers: Tokens = tokens[numbers, places].tolist()
    return answers
