"""`search bench speculative`: the baseline against transformers, and what a batch gains."""

from itertools import islice

import torch
from torch.nn import functional as F
from transformers import GenerationConfig

from runners.common.errors import InputError
from runners.models.device import device_name
from runners.models.hf.causal_lm import CausalArchitecture
from runners.models.loading import load_model
from runners.models.model import Model
from runners.models.tokenizer import quiet_transformers
from runners.tasks.chains import chains
from search.bench.decoding import Case, Comparison, Prompts, Tokens, batched, time_interleaved
from search.console import notice, show

_REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_BATCH = 16
CASES = {
    "autoregressive": Case("autoregressive", {"gen_length": 64}),
    "dflash": Case("dflash", {"gen_length": 64, "drafter": "builtin"}),
    "eagle3, a chain": Case(
        "eagle3", {"gen_length": 64, "drafter": "builtin", "branches": 1, "depth": 6}
    ),
    "eagle3, tree of 16": Case(
        "eagle3",
        {"gen_length": 64, "drafter": "builtin", "branches": 2, "depth": 6, "tree_size": 16},
    ),
}


def speculative_tables(device: str) -> None:
    torch.set_num_threads(1)  # as in a worker
    model = load_model("builtin_causal", device)
    show(f"{device_name(model.device)}, 1 thread. Ratios are medians, with their range.")
    show(f"\nThe built-in causal model: tokens per second at batch {_BATCH}, over batch 1")
    prompts = _prompts(model, _BATCH)
    for name, case in CASES.items():
        case.decode(model, prompts[:1])
        _row(name, batched(case, model, prompts, rounds=5))
    try:
        model = load_model(_REAL_MODEL, device)
    except InputError as error:
        notice(f"Not compared with transformers' generate. {error}")
        return
    dtype = str(model.dtype).removeprefix("torch.")
    show(f"\n{_REAL_MODEL}, {dtype}: autoregressive's speed over that of transformers' generate")
    against_generate(model, _prompts(model, 2), gen_length=2, rounds=1)
    # The same matrix products are most of both sides' time, so few rounds show only their noise.
    for size, rounds in ((1, 21), (_BATCH, 9)):
        _row(f"batch {size}", against_generate(model, _prompts(model, size), 32, rounds))


def against_generate(model: Model, prompts: Prompts, gen_length: int, rounds: int) -> Comparison:
    """Time one batch. Neither side stops early, or only ours would drop the rows that end."""
    stock = CausalArchitecture().load_model(model.info, model.device, model.dtype)
    stock.generation_config, end = GenerationConfig(), max(map(len, prompts))
    case = Case("autoregressive", {"gen_length": gen_length, "stop_token_ids": []})
    rows = [F.pad(torch.tensor(prompt), (end - len(prompt), 0), value=-1) for prompt in prompts]
    padded = torch.stack(rows).to(model.device)

    @torch.inference_mode()
    def theirs() -> Tokens:
        with quiet_transformers():
            tokens = stock.generate(
                padded.clamp(min=0), attention_mask=(padded >= 0).long(), max_new_tokens=gen_length
            )
        answers: Tokens = tokens[:, end:].tolist()
        return answers

    theirs()  # Its weights are mapped, and the first call reads them from the disk.
    return time_interleaved(lambda: case.tokens(model, prompts, len(prompts)), theirs, rounds)


def _prompts(model: Model, count: int) -> Prompts:
    return [model.info.encode(chain.question) for chain in islice(chains("test"), count)]


def _row(name: str, comparison: Comparison) -> None:
    show(
        f"{name:<20}{comparison.speed_up!s:>26}, with {comparison.same_tokens:.0%} the same tokens"
    )
