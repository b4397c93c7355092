"""What the training of every kind of drafter shares. The target stays frozen."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from runners.common.digests import digest
from runners.models.hf.causal_lm import Target
from runners.models.layers import LayerShape
from runners.models.model import Model, ModelInfo
from runners.training.drafter.corpus import Corpus
from runners.training.drafter.responses import regenerate
from runners.training.folder import is_finished, training_folder
from runners.training.loop import Report, Training

_WARM_UP_SHARE = 0.04
_LOGITS_PER_PASS = 2**26

Objective = Callable[[slice], tuple[Tensor, Tensor]]
"""From a part of a batch, to its share of the loss and whether each of its guesses was right."""


@dataclass(frozen=True, kw_only=True)
class DrafterRecipe:
    steps: int
    batch_size: int
    features: bool
    learning_rate: float
    seed: int
    gen_length: int
    stops: tuple[str, ...]

    def train(self, job: "DrafterJob", folder: Path) -> None:
        """Build the drafter, fit it, and write it into `folder`."""
        raise NotImplementedError


@dataclass(frozen=True)
class DrafterJob:
    """What a recipe is given to work with."""

    model: Model
    prompts: Sequence[Sequence[int]]
    corpus: Callable[[], Corpus]
    """Its first call has the target answer the prompts."""
    checkpoint: Path
    report: Report

    @property
    def target(self) -> Target:
        return cast(Target, self.model.network)

    def layer(self) -> LayerShape:
        """Return a layer with the sizes of the target's."""
        config = self.target.config.to_dict()
        width, heads = self.target.config.hidden_size, self.target.config.num_attention_heads
        return LayerShape(
            width=width,
            heads=heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_size=config.get("head_dim") or width // heads,
            mlp_width=config.get("intermediate_size") or 3 * width,
            norm_eps=config.get("rms_norm_eps", 1e-6),
        )

    def rope_theta(self) -> Any:
        return (self.target.config.to_dict().get("rope_parameters") or {}).get("rope_theta", 1e6)

    def fit(
        self,
        drafter: nn.Module,
        recipe: DrafterRecipe,
        objective: Callable[[int, list[int]], Objective],
        logits: int,
    ) -> None:
        """Minimise the `objective` of each step and its sequences, each of so many `logits`."""
        if not recipe.steps:
            return
        corpus, device, dtype = self.corpus(), self.model.device, self.model.dtype
        together = max(1, _LOGITS_PER_PASS // logits)

        def backward(step: int) -> dict[str, float]:
            of_part = objective(step, corpus.batch(step, recipe.batch_size, recipe.seed))
            total, verdicts = 0.0, []
            for first in range(0, recipe.batch_size, together):
                with torch.autocast(device.type, dtype, dtype != torch.float32):
                    loss, right = of_part(slice(first, first + together))
                torch.autograd.backward(loss)
                total += loss.item()
                verdicts.append(right)
            return {"loss": total, "accuracy": torch.cat(verdicts).float().mean().item()}

        optimiser = torch.optim.AdamW(
            drafter.parameters(), recipe.learning_rate, weight_decay=0.0, fused=True
        )
        schedule = partial(_cosine, steps=recipe.steps)
        training = Training(drafter, [optimiser], recipe.steps, schedule, self.checkpoint)
        training.restore()
        training.run(backward, self.report)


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

        @cache
        def corpus() -> Corpus:
            responses = regenerate(
                model,
                prompts,
                recipe.gen_length,
                recipe.stops,
                responses_file or checkpoint.with_name("responses.jsonl"),
                lambda done: report("Responses", done, len(prompts), {}),
            )
            return Corpus(prompts, responses)

        recipe.train(DrafterJob(model, prompts, corpus, checkpoint, report), folder)


def _cosine(step: int, steps: int) -> float:
    """Return a step's share of the peak rate: a linear warm-up, then a cosine decay."""
    warm_up = math.ceil(_WARM_UP_SHARE * steps)
    if step < warm_up:
        return (step + 1) / warm_up
    return (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up))) / 2
