"""Trains a DFlash drafter on its target's own responses. The target stays frozen."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.common.digests import digest
from runners.common.errors import InputError
from runners.models.drafters.files import save_drafter, spread_layers
from runners.models.drafters.network import AttentionSpan, Drafter, DrafterShape
from runners.models.hf.causal_lm import CausalLM, CausalShape
from runners.models.model import Model, ModelInfo
from runners.training.drafter.blocks import TrainingBlocks, block_loss, draw_anchors
from runners.training.drafter.responses import regenerate
from runners.training.folder import is_finished, training_folder
from runners.training.loop import Report, Training, seeded

_WARM_UP_SHARE = 0.04
_FEATURE_LAYERS = 5
_KEPT_FEATURE_BYTES = 2 * 2**30
_LOGITS_PER_PASS = 2**26


@dataclass(frozen=True)
class DrafterRecipe:
    steps: int
    batch_size: int
    layers: int
    block_size: int
    gamma: float
    """0 weighs all of a block's positions alike."""
    anchors: int
    fixed_anchors: bool
    features: bool
    learning_rate: float
    seed: int
    gen_length: int
    stops: tuple[str, ...]


def train_drafter(
    info: ModelInfo,
    load_target: Callable[[], Model],
    prompts: Sequence[Sequence[int]],
    recipe: DrafterRecipe,
    folder: Path,
    responses_file: Path | None,
    report: Report,
) -> None:
    """Train into `folder`, or go on from where the same training stopped there."""
    description = asdict(recipe) | {
        "model": info.checkpoint.identity(),
        "examples": len(prompts),
        "prompts": digest(prompts),
    }
    with training_folder(folder, description) as checkpoint:
        if is_finished(folder):
            return
        model = load_target()
        with seeded(recipe.seed):
            drafter = Drafter(_shape(model, prompts, recipe)).to(model.device)
        if recipe.steps:
            responses = regenerate(
                model,
                prompts,
                recipe.gen_length,
                recipe.stops,
                responses_file or checkpoint.with_name("responses.jsonl"),
                lambda done: report("Responses", done, len(prompts), {}),
            )
            corpus = _Corpus(model, prompts, responses, drafter.shape.feature_layers)
            _fit(drafter, model, corpus, recipe, checkpoint, report)
        save_drafter(drafter, folder, info.max_length)


def _shape(model: Model, prompts: Sequence[Sequence[int]], recipe: DrafterRecipe) -> DrafterShape:
    """The shape of a drafter whose layers have the sizes of the target's."""
    target, shape = model.network, model.info.shape
    assert isinstance(target, CausalLM) and isinstance(shape, CausalShape)
    config = target.config.to_dict()
    heads = target.config.num_attention_heads
    spread = spread_layers(shape.layers, _FEATURE_LAYERS if shape.layers > 4 else 1)
    return DrafterShape(
        width=shape.width,
        heads=heads,
        kv_heads=config.get("num_key_value_heads") or heads,
        head_size=config.get("head_dim") or shape.width // heads,
        mlp_width=config.get("intermediate_size") or 3 * shape.width,
        rope_theta=(config.get("rope_parameters") or {}).get("rope_theta", 1e6),
        norm_eps=config.get("rms_norm_eps", 1e-6),
        spans=(AttentionSpan(),) * recipe.layers,
        block_size=recipe.block_size,
        mask_id=_spare_token(model.info, prompts),
        feature_layers=tuple(dict.fromkeys(spread)) if recipe.features else (-1,),
        target_layers=shape.layers,
        vocabulary=shape.vocabulary,
    )


def _spare_token(info: ModelInfo, prompts: Sequence[Sequence[int]]) -> int:
    """A token for the mask: a row that the tokenizer never uses, or else an idle special token."""
    assert info.tokenizer is not None
    backend = info.tokenizer.backend
    if len(backend) < info.shape.vocabulary:
        return len(backend)
    idle = set(backend.get_added_vocab().values()).difference(info.end_ids, *prompts)
    return int(max(idle, default=info.shape.vocabulary - 1))


class _Corpus:
    def __init__(
        self,
        model: Model,
        prompts: Sequence[Sequence[int]],
        responses: Sequence[Sequence[int]],
        feature_layers: Sequence[int],
    ) -> None:
        self._model, self._feature_layers = model, feature_layers
        self._pairs = [pair for pair in zip(prompts, responses, strict=True) if len(pair[1]) > 1]
        if not self._pairs:
            raise InputError("No response has two tokens, so there is nothing to learn to draft.")
        self._kept: dict[int, Tensor] = {}
        self._room = _KEPT_FEATURE_BYTES

    def __len__(self) -> int:
        return len(self._pairs)

    def sequence(self, number: int) -> tuple[Tensor, Tensor]:
        """Its tokens, and which of them are the response."""
        prompt, response = self._pairs[number]
        tokens = torch.tensor([*prompt, *response])
        return tokens, torch.arange(len(tokens)) >= len(prompt)

    @torch.no_grad()
    def features(self, number: int) -> Tensor:
        if number in self._kept:
            return self._kept[number]
        tokens = self.sequence(number)[0].to(self._model.device)
        features: Tensor = self._model.network(tokens, None, 1, self._feature_layers)[1]
        if features.nbytes <= self._room:
            self._kept[number], self._room = features.cpu(), self._room - features.nbytes
            return self._kept[number]
        return features.cpu()


def _fit(
    drafter: Drafter,
    model: Model,
    corpus: _Corpus,
    recipe: DrafterRecipe,
    checkpoint: Path,
    report: Report,
) -> None:
    target = model.network
    assert isinstance(target, CausalLM)
    optimiser = torch.optim.AdamW(
        drafter.parameters(), recipe.learning_rate, weight_decay=0.0, fused=True
    )
    most = min(recipe.anchors, recipe.gen_length) * recipe.block_size * drafter.shape.vocabulary
    together = max(1, _LOGITS_PER_PASS // most)

    def backward(step: int) -> dict[str, float]:
        numbers, blocks = _batch(corpus, recipe, step)
        total = sum(float(b.weights.sum()) for b in blocks)
        loss, verdicts = 0.0, []
        for first in range(0, len(numbers), together):
            part = slice(first, first + together)
            features = [corpus.features(number) for number in numbers[part]]
            with torch.autocast(model.device.type, model.dtype, model.dtype != torch.float32):
                summed, right = block_loss(drafter, target, features, blocks[part])
            (summed / total).backward()
            loss += summed.item() / total
            verdicts.append(right)
        return {"loss": loss, "accuracy": torch.cat(verdicts).float().mean().item()}

    training = Training(
        drafter, [optimiser], recipe.steps, partial(_cosine, steps=recipe.steps), checkpoint
    )
    training.restore(partial(_from_format_1, drafter.shape))
    training.run(backward, report)


@torch.no_grad()
def _from_format_1(shape: DrafterShape, state: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a checkpoint whose weights and moments have the released, unfused names."""

    def fused(tensors: Iterable[Tensor]) -> dict[str, Tensor]:
        holder = Drafter(shape)
        views = holder.tensors()
        for name, tensor in zip(state["network"], tensors, strict=True):
            views[name].copy_(tensor)
        return holder.state_dict()

    old, weights = state["optimiser"]["state"], fused(state["network"].values())
    first, second = (fused(old[n][key] for n in sorted(old)) for key in ("exp_avg", "exp_avg_sq"))
    moments = {
        n: {"step": old[0]["step"].clone(), "exp_avg": first[name], "exp_avg_sq": second[name]}
        for n, name in enumerate(weights)
    }
    groups = [state["optimiser"]["param_groups"][0] | {"params": list(moments)}]
    optimiser = {"state": moments, "param_groups": groups}
    return {"step": state["step"], "network": weights, "optimisers": [optimiser]}


def _batch(
    corpus: _Corpus, recipe: DrafterRecipe, step: int
) -> tuple[list[int], list[TrainingBlocks]]:
    """One step's sequences and blocks, from the seed and the step alone."""
    numbers, blocks = [], []
    generator = torch.Generator().manual_seed(int(digest([recipe.seed, step])[:15], 16))
    stride = recipe.block_size if recipe.fixed_anchors else 1
    for seen in range(step * recipe.batch_size, (step + 1) * recipe.batch_size):
        epoch, place = divmod(seen, len(corpus))
        numbers.append(_order(len(corpus), recipe.seed, epoch)[place])
        tokens, is_response = corpus.sequence(numbers[-1])
        anchors = draw_anchors(is_response, recipe.anchors, generator, stride)
        blocks.append(
            TrainingBlocks.at(anchors, tokens, is_response, recipe.block_size, recipe.gamma)
        )
    return numbers, blocks


@lru_cache(maxsize=1)
def _order(count: int, seed: int, epoch: int) -> list[int]:
    order: list[int] = np.random.default_rng([seed, epoch]).permutation(count).tolist()
    return order


def _cosine(step: int, steps: int) -> float:
    """A linear warm-up, then a cosine."""
    warm_up = math.ceil(_WARM_UP_SHARE * steps)
    if step < warm_up:
        return (step + 1) / warm_up
    return (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up))) / 2
