"""Trains the built-in causal models: each a stock Qwen3, for a drafter to draft for."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional as F

from runners.models.tokenizer import quiet_transformers
from runners.tasks import hometowns
from runners.tasks.chains import Chain, chains
from runners.training.builtin.fitting import HEAD_SIZE, Recipe, fit, new_model_folder
from runners.training.builtin.vocabulary import BOS, EOS, EOT, build_tokenizer, save_tokenizer
from runners.training.loop import Report

_READING_SHARE, _REGISTER_LINES = 0.25, 16
_UNSCORED = -100

Batch = tuple[Tensor, Tensor]
"""Tokens [B, T], and the labels [B, L] of their last L positions."""


@dataclass(frozen=True)
class CausalRecipe(Recipe):
    steps: int = 3000
    batch_size: int = 16
    layers: int = 6


@dataclass(frozen=True)
class HometownsRecipe(CausalRecipe):
    steps: int = 2400
    task: str = "hometowns"


def train_causal_model(recipe: Recipe, folder: Path, report: Report) -> None:
    """Train a model for `arithmetic`."""
    tokenizer = build_tokenizer()
    batches = (
        _answers(tokenizer, [(p.question, p.solution) for p in problems])
        for problems in _chains_by_length(recipe)
    )
    _train(batches, tokenizer, recipe, folder, report)


def train_hometowns_model(recipe: Recipe, folder: Path, report: Report) -> None:
    """Train a model for `hometowns`: it reads the facts first, and then answers questions."""
    tokenizer = build_tokenizer(hometowns.PHRASES)
    _train(_facts_then_questions(tokenizer, recipe), tokenizer, recipe, folder, report)


def _train(
    batches: Iterator[Batch], tokenizer: Tokenizer, recipe: Recipe, folder: Path, report: Report
) -> None:
    with new_model_folder(recipe, folder) as checkpoint:
        network = _new_network(recipe, tokenizer)
        loss_of = partial(_loss, network)
        fit(network, network.model.layers, batches, loss_of, recipe, checkpoint, report)
        with quiet_transformers():
            network.save_pretrained(folder)
        save_tokenizer(tokenizer, folder)


def _new_network(recipe: Recipe, tokenizer: Tokenizer) -> Any:
    from transformers import AutoConfig, AutoModelForCausalLM

    heads = recipe.width // HEAD_SIZE
    config = AutoConfig.for_model(
        "qwen3",
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=recipe.width,
        intermediate_size=3 * recipe.width,
        num_hidden_layers=recipe.layers,
        num_attention_heads=heads,
        num_key_value_heads=heads,
        head_dim=HEAD_SIZE,
        max_position_embeddings=4096,
        rope_parameters={"rope_type": "default", "rope_theta": 1000.0},
        initializer_range=(3 * recipe.width) ** -0.5,
        bos_token_id=tokenizer.token_to_id(BOS),
        eos_token_id=tokenizer.token_to_id(EOS),
    )
    network = AutoModelForCausalLM.from_config(config)
    torch.nn.init.normal_(network.get_input_embeddings().weight, std=1.0)
    torch.nn.init.normal_(network.get_output_embeddings().weight, std=0.02)
    return network


def _chains_by_length(recipe: Recipe) -> Iterator[list[Chain]]:
    """Yield batches of problems of one length, so that nothing is padded."""
    waiting: dict[int, list[Chain]] = defaultdict(list)
    for problem in chains("train", recipe.seed):
        length = len(problem.operations)
        waiting[length].append(problem)
        if len(waiting[length]) == recipe.batch_size:
            yield waiting.pop(length)


def _facts_then_questions(tokenizer: Tokenizer, recipe: Recipe) -> Iterator[Batch]:
    """Teach the facts first, in lists where a town follows its name, and then ask the questions.

    It can then answer a question by copying what it recalled while it read the prompt.
    """
    rng, groups = random.Random(recipe.seed), hometowns.groups("train", recipe.seed)
    towns = torch.tensor([tokenizer.token_to_id(f" {town}") for town in hometowns.TOWNS])

    def register() -> str:
        people = rng.sample(hometowns.PEOPLE, _REGISTER_LINES)
        return "\n".join(f"{person} {hometowns.HOMETOWNS[person]}" for person in people)

    for _ in range(round(_READING_SHARE * recipe.steps)):
        rows = [tokenizer.encode(BOS + register()).ids for _ in range(recipe.batch_size)]
        tokens, labels = torch.tensor(rows)[:, :-1], torch.tensor(rows)[:, 1:]
        yield tokens, labels.where(torch.isin(labels, towns), _UNSCORED)  # the names are random
    while True:
        asked = islice(groups, recipe.batch_size)
        yield _answers(tokenizer, [(hometowns.question(g), hometowns.solution(g)) for g in asked])


def _answers(tokenizer: Tokenizer, pairs: Sequence[tuple[str, str]]) -> Batch:
    """Return a batch of questions with their solutions, of which only the solutions are scored."""
    prompts = torch.tensor([tokenizer.encode(BOS + question + EOT).ids for question, _ in pairs])
    answers = torch.tensor([tokenizer.encode(solution + EOS).ids for _, solution in pairs])
    return torch.cat([prompts, answers[:, :-1]], 1), answers


def _loss(network: Any, batch: Batch) -> Tensor:
    tokens, labels = batch
    logits = network(tokens, use_cache=False, logits_to_keep=labels.shape[1]).logits
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), ignore_index=_UNSCORED)
