"""Trains the built-in causal model on `arithmetic`: a stock Qwen3, for DFlash to draft for."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional as F

from runners.models.tokenizer import quiet_transformers
from runners.tasks.chains import Chain, chains
from runners.training.builtin.fitting import HEAD_SIZE, Recipe, fit, new_model_folder
from runners.training.builtin.vocabulary import BOS, EOS, EOT, build_tokenizer, save_tokenizer
from runners.training.loop import Report


@dataclass(frozen=True)
class CausalRecipe(Recipe):
    steps: int = 3000
    batch_size: int = 16
    layers: int = 6


def train_causal_model(recipe: Recipe, folder: Path, report: Report) -> None:
    tokenizer = build_tokenizer()
    with new_model_folder(recipe, folder) as checkpoint:
        network = _new_network(recipe, tokenizer)
        loss_of = partial(_loss, network, tokenizer)
        fit(network, network.model.layers, _batches(recipe), loss_of, recipe, checkpoint, report)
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


def _batches(recipe: Recipe) -> Iterator[list[Chain]]:
    """Problems of one length together, so that nothing is padded."""
    waiting: dict[int, list[Chain]] = defaultdict(list)
    for problem in chains("train", recipe.seed):
        length = len(problem.operations)
        waiting[length].append(problem)
        if len(waiting[length]) == recipe.batch_size:
            yield waiting.pop(length)


def _loss(network: Any, tokenizer: Tokenizer, problems: list[Chain]) -> Tensor:
    prompts = torch.tensor([tokenizer.encode(BOS + p.question + EOT).ids for p in problems])
    answers = torch.tensor([tokenizer.encode(p.solution + EOS).ids for p in problems])
    tokens = torch.cat([prompts, answers[:, :-1]], 1)
    logits = network(tokens, use_cache=False, logits_to_keep=answers.shape[1]).logits
    return F.cross_entropy(logits.flatten(0, 1), answers.flatten())
