"""Trains the built-in masked diffusion models, and saves them in LLaDA's layout."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional as F

from runners.models.families import LLADA
from runners.models.transformer import Shape, Transformer
from runners.tasks import chains, sheets
from runners.tasks.chains import ANSWER_LENGTH
from runners.training.builtin.fitting import HEAD_SIZE, Recipe, fit, new_model_folder
from runners.training.builtin.vocabulary import BOS, EOS, EOT, MASK, build_tokenizer, save_tokenizer
from runners.training.loop import Report

# Real models meet text cut at any length. One trained on a single length fails on any other
# gen_length, and whenever a cached pass hides the blocks that follow.
_CANVAS_LENGTHS = [*range(12, ANSWER_LENGTH, 4), *[ANSWER_LENGTH] * 7, 96, 128]
_VALUE_FROM_END, _DRILL_SPAN = 2, 4  # in tokens, within a line of working
_EASY_SHARE = 0.5

Problem = chains.Chain | sheets.Sheet


@dataclass(frozen=True)
class WorksheetRecipe(Recipe):
    steps: int = 3000
    task: str = "worksheet"


def train_model(recipe: Recipe, folder: Path, report: Report) -> None:
    """Train a model for `arithmetic`."""
    problems = chains.chains("train", recipe.seed)
    _train(problems, build_tokenizer(chains.PHRASES), chains.LINE_LENGTH, recipe, folder, report)


def train_worksheet_model(recipe: Recipe, folder: Path, report: Report) -> None:
    """Train one model for every setting of the dials of `worksheet`."""
    easy = round(_EASY_SHARE * recipe.steps * recipe.batch_size)
    problems = _easy_first(sheets.sheets("train", recipe.seed), easy)
    _train(problems, build_tokenizer(sheets.PHRASES), sheets.LINE_LENGTH, recipe, folder, report)


def _easy_first(problems: Iterator[sheets.Sheet], count: int) -> Iterator[sheets.Sheet]:
    """Let the first `count` use ever more of the numbers and operations.

    With all of them, an operand or an operation alone says nothing of the value, so the model
    gets no hint of where to look, and stays at chance for thousands of steps.
    """
    names = list(sheets.OPERATIONS)
    for number, sheet in enumerate(islice(problems, count)):
        growth = number / count
        digits, known = (round(2 * (size / 2) ** growth) for size in (sheets.MODULUS, len(names)))
        starts = tuple(start % digits for start in sheet.starts)
        operations = tuple(names[names.index(name) % known] for name in sheet.operations)
        if (easier := replace(sheet, starts=starts, operations=operations)).pool == "train":
            yield easier
    yield from problems


def _train(
    problems: Iterator[Problem],
    tokenizer: Tokenizer,
    line: int,
    recipe: Recipe,
    folder: Path,
    report: Report,
) -> None:
    batches = (list(islice(problems, recipe.batch_size)) for _ in range(recipe.steps))
    with new_model_folder(recipe, folder) as checkpoint:
        network = _new_network(recipe, tokenizer.get_vocab_size())
        loss_of = partial(_loss, network, tokenizer, line)
        fit(network, network.layers, batches, loss_of, recipe, checkpoint, report)
        _save(network, tokenizer, folder)


def _new_network(recipe: Recipe, vocabulary: int) -> Transformer:
    heads = recipe.width // HEAD_SIZE
    shape = Shape(
        width=recipe.width,
        layers=recipe.layers,
        heads=heads,
        kv_heads=heads,
        mlp_width=3 * recipe.width,
        vocabulary=vocabulary,
        rope_theta=1000.0,  # sequences are short, so slower turns would be wasted
        norm_eps=1e-5,
    )
    network = Transformer(shape)
    assert network.head is not None
    torch.nn.init.normal_(network.embedding, std=1.0)
    torch.nn.init.normal_(network.head, std=0.02)
    return network


def _masks(count: int, length: int, line: int) -> Tensor:
    """Draw masks [count, length]. Half imitate decoding, and the rest are random at random rates.

    Under random masks few hidden values can be worked out from what is left, and a model this
    small does not find the arithmetic. A drill hides every other line's value, and the operation
    after it, so that each follows from the line before.
    """
    drills = round(count / 2)
    shifted = torch.arange(length) + line * torch.arange(drills)[:, None]
    drilled = (shifted - line + _VALUE_FROM_END) % (2 * line) < _DRILL_SPAN
    others = count - drills
    rates = (torch.arange(others) + torch.rand(others)) / others
    return torch.cat([drilled, torch.rand(others, length) < rates[:, None]])


def _loss(
    network: Transformer, tokenizer: Tokenizer, line: int, problems: Sequence[Problem]
) -> Tensor:
    """Predict the masked tokens of each answer. Prompts stay whole."""
    eos_id, mask_id = tokenizer.encode(EOS + MASK).ids
    prompts = [tokenizer.encode(BOS + problem.question + EOT).ids for problem in problems]
    answers = [tokenizer.encode(problem.solution).ids for problem in problems]
    start = max(map(len, prompts))
    padding = [start - len(prompt) for prompt in prompts]
    length = _CANVAS_LENGTHS[int(torch.randint(len(_CANVAS_LENGTHS), ()))]
    targets = torch.tensor([(ids + [eos_id] * length)[:length] for ids in answers])
    masked = _masks(len(problems), length, line)

    padded = torch.tensor([[eos_id] * n + ids for n, ids in zip(padding, prompts, strict=True)])
    tokens = torch.cat([padded, targets.masked_fill(masked, mask_id)], 1)
    positions = torch.arange(tokens.shape[1]) - torch.tensor(padding)[:, None]
    hidden = network(
        tokens,
        network.encode_positions(positions),
        mask=(positions >= 0)[:, None, None],
        rows=slice(start, None),
    )
    return F.cross_entropy(network.logits(hidden[masked]), targets[masked])


def _save(network: Transformer, tokenizer: Tokenizer, folder: Path) -> None:
    shape = network.shape
    config = {
        "architectures": ["LLaDAModelLM"],
        "model_type": LLADA.name,
        **LLADA.assumed_flags,
        **{key: getattr(shape, field) for field, key in LLADA.shape_keys.items()},
        LLADA.max_length_key: 4096,
        "vocab_size": shape.vocabulary,
        "mask_token_id": tokenizer.token_to_id(MASK),
        "eos_token_id": tokenizer.token_to_id(EOS),
        "pad_token_id": tokenizer.token_to_id(EOS),
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
    save_tokenizer(tokenizer, folder)
    LLADA.save(network, folder / "model.safetensors")
