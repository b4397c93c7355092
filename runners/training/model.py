"""Trains the built-in masked diffusion model on `arithmetic`, and saves it in LLaDA's layout."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional as F

from runners.errors import InputError
from runners.models.families import LLADA
from runners.models.network import Network, Shape
from runners.models.weights import save_network
from runners.tasks.chains import ANSWER_LENGTH, Chain, chains
from runners.training.muon import Muon
from runners.training.vocabulary import BOS, EOS, EOT, MASK, build_tokenizer, save_tokenizer

_HEAD_SIZE = 16
_WARM_UP_STEPS = 50
_DECAY_SHARE = 0.4


@dataclass(frozen=True)
class Recipe:
    """The defaults made the shipped model."""

    steps: int = 8000
    batch_size: int = 32
    width: int = 64
    layers: int = 4
    learning_rate: float = 0.01
    seed: int = 0
    skew: float = 1.0

    def __post_init__(self) -> None:
        if self.width % _HEAD_SIZE:
            raise InputError(f"The width must be a multiple of {_HEAD_SIZE}, not {self.width}.")


def train_model(recipe: Recipe, folder: Path, on_step: Callable[[int, float], None]) -> None:
    """Train on the CPU, calling `on_step` with each step's number and loss."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use. Choose a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = build_tokenizer()
    problems = chains("train", recipe.seed)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        network = _new_network(recipe, tokenizer.get_vocab_size())
        schedules = _schedules(recipe, network)
        for step in range(1, recipe.steps + 1):
            loss = _loss(network, tokenizer, list(islice(problems, recipe.batch_size)), recipe.skew)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            for schedule in schedules:
                schedule.optimizer.step()
                schedule.optimizer.zero_grad()
                schedule.step()
            on_step(step, loss.item())
    _save(network, tokenizer, recipe, folder)


def _new_network(recipe: Recipe, vocabulary: int) -> Network:
    heads = recipe.width // _HEAD_SIZE
    shape = Shape(
        width=recipe.width,
        layers=recipe.layers,
        heads=heads,
        kv_heads=heads,
        mlp_width=3 * recipe.width,
        vocabulary=vocabulary,
        rope_theta=1000.0,  # sequences are under 100 tokens, so slower turns would be wasted
        norm_eps=1e-5,
    )
    network = Network(shape)
    assert network.head is not None
    torch.nn.init.normal_(network.embedding, std=1.0)
    torch.nn.init.normal_(network.head, std=0.02)
    return network


def _schedules(recipe: Recipe, network: Network) -> list[torch.optim.lr_scheduler.LambdaLR]:
    matrices = {p for p in network.layers.parameters() if p.ndim == 2}
    rate, parameters = recipe.learning_rate, list(network.parameters())
    optimisers = [
        Muon([p for p in parameters if p in matrices], rate, weight_decay=0.01),
        torch.optim.Adam([p for p in parameters if p not in matrices], rate / 2, (0.9, 0.98)),
    ]

    def trapezoid(step: int) -> float:
        decay = (recipe.steps - step) / (_DECAY_SHARE * recipe.steps)
        return min((step + 1) / _WARM_UP_STEPS, 1.0, decay)

    return [torch.optim.lr_scheduler.LambdaLR(optimiser, trapezoid) for optimiser in optimisers]


def _loss(network: Network, tokenizer: Tokenizer, problems: Sequence[Chain], skew: float) -> Tensor:
    """Mask each answer at its own rate, and predict what was masked. Prompts stay whole."""
    eos_id, mask_id = tokenizer.encode(EOS + MASK).ids
    prompts = [tokenizer.encode(BOS + problem.question + EOT).ids for problem in problems]
    answers = [tokenizer.encode(problem.solution).ids for problem in problems]
    start = max(map(len, prompts))
    padding = [start - len(prompt) for prompt in prompts]
    targets = torch.tensor([ids + [eos_id] * (ANSWER_LENGTH - len(ids)) for ids in answers])
    rates = ((torch.arange(len(problems)) + torch.rand(len(problems))) / len(problems)) ** skew
    masked = torch.rand(targets.shape) < rates[:, None]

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


def _save(network: Network, tokenizer: Tokenizer, recipe: Recipe, folder: Path) -> None:
    shape = network.shape
    config = {
        "architectures": ["LLaDAModelLM"],
        "model_type": LLADA.model_type,
        **LLADA.assumed_flags,
        **{key: getattr(shape, field) for field, key in LLADA.shape_keys.items()},
        LLADA.max_length_key: 4096,
        "vocab_size": shape.vocabulary,
        "mask_token_id": tokenizer.token_to_id(MASK),
        "eos_token_id": tokenizer.token_to_id(EOS),
        "pad_token_id": tokenizer.token_to_id(EOS),
    }
    for name, content in {"config.json": config, "recipe.json": asdict(recipe)}.items():
        (folder / name).write_text(json.dumps(content, indent=2, sort_keys=True) + "\n")
    save_tokenizer(tokenizer, folder)
    save_network(LLADA, network, folder / "model.safetensors")
