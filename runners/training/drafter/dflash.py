"""Trains DFlash's drafter: many blocks of each sequence, predicted in one pass under one mask.

Shapes: B sequences, T their positions, N blocks of K slots in each.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from runners.common.digests import digest
from runners.models.drafters.dflash import AttentionSpan, DFlash, DFlashShape
from runners.models.drafters.dflash_files import save_drafter, spread_layers
from runners.models.hf.causal_lm import Target
from runners.models.model import ModelInfo
from runners.training.drafter.fitting import DrafterJob, DrafterRecipe, Objective
from runners.training.loop import seeded

_FEATURE_LAYERS = 5


@dataclass(frozen=True, kw_only=True)
class DFlashRecipe(DrafterRecipe):
    layers: int = 5
    block_size: int = 16
    gamma: float
    """0 weighs all of a block's positions alike."""
    anchors: int = 512
    fixed_anchors: bool = False
    input_only: bool = False

    def train(self, job: DrafterJob, folder: Path) -> None:
        shape = self._shape(job)
        with seeded(self.seed):
            drafter = DFlash(shape).to(job.model.device)
        logits = min(self.anchors, self.gen_length) * self.block_size * shape.vocabulary
        objective = partial(self._objective, job, drafter)
        job.fit(drafter, self, objective, logits)
        save_drafter(drafter, folder, job.model.info.max_length)

    def _shape(self, job: DrafterJob) -> DFlashShape:
        layer, depth = job.layer(), job.target.config.num_hidden_layers
        spread = spread_layers(depth, _FEATURE_LAYERS if depth > 4 else 1)
        return DFlashShape(
            width=layer.width,
            heads=layer.heads,
            kv_heads=layer.kv_heads,
            head_size=layer.head_size,
            mlp_width=layer.mlp_width,
            rope_theta=job.rope_theta(),
            norm_eps=layer.norm_eps,
            spans=(AttentionSpan(),) * self.layers,
            block_size=self.block_size,
            mask_id=_spare_token(job.model.info, job.prompts),
            feature_layers=tuple(dict.fromkeys(spread)) if self.features else (-1,),
            target_layers=depth,
            vocabulary=job.model.info.shape.vocabulary,
            input_only=self.input_only,
        )

    def _objective(
        self, job: DrafterJob, drafter: DFlash, step: int, numbers: list[int]
    ) -> Objective:
        corpus, blocks = job.corpus(), []
        generator = torch.Generator().manual_seed(int(digest([self.seed, step])[:15], 16))
        stride = self.block_size if self.fixed_anchors else 1
        for tokens, is_response in map(corpus.sequence, numbers):
            anchors = draw_anchors(is_response, self.anchors, generator, stride)
            blocks.append(
                TrainingBlocks.at(anchors, tokens, is_response, self.block_size, self.gamma)
            )
        total = sum(float(block.weights.sum()) for block in blocks)

        def run_target(tokens: Tensor, _: Tensor) -> list[Tensor]:
            return [
                job.target(tokens.to(job.model.device), None, 1, drafter.shape.feature_layers)[1]
            ]

        def of_part(part: slice) -> tuple[Tensor, Tensor]:
            features = [corpus.outputs(number, run_target)[0] for number in numbers[part]]
            summed, right = block_loss(drafter, job.target, features, blocks[part])
            return summed / total, right

        return of_part


def draw_anchors(
    is_response: Tensor, count: int, generator: torch.Generator, stride: int = 1
) -> Tensor:
    """Draw the positions at which blocks start.

    Up to `count` of the response's positions that another follows, or of every `stride`th.
    """
    eligible = (is_response[:-1] & is_response[1:]).nonzero()[::stride, 0]
    return eligible[torch.randperm(len(eligible), generator=generator)[:count]]


@dataclass(frozen=True)
class TrainingBlocks:
    """The training blocks of one sequence."""

    positions: Tensor
    """[N, K]; the first of each block is its anchor's."""
    tokens: Tensor
    """[N, K]: the anchor, then the labels."""
    weights: Tensor
    """[N, K]; 0 for the anchor, and outside the response."""

    @classmethod
    def at(
        cls, anchors: Tensor, tokens: Tensor, is_response: Tensor, size: int, gamma: float | None
    ) -> "TrainingBlocks":
        slots = torch.arange(size)
        positions = anchors[:, None] + slots
        decay = (-(slots - 1).clamp(min=0) / gamma).exp() if gamma else torch.ones(size)
        counted = F.pad(is_response, (0, size))[positions] & (slots > 0)
        return cls(positions, F.pad(tokens, (0, size))[positions], decay * counted)


def block_loss(
    drafter: DFlash, target: Target, features: Sequence[Tensor], blocks: Sequence[TrainingBlocks]
) -> tuple[Tensor, Tensor]:
    """Return the weighted cross-entropy, and whether each counted slot was guessed right."""
    device = drafter.fc.weight.device

    def joined(rows: Sequence[Tensor]) -> Tensor:
        return pad_sequence(list(rows), batch_first=True).to(device)

    context = joined(features)  # [B, T, layers * width]
    positions, tokens = joined([b.positions for b in blocks]), joined([b.tokens for b in blocks])
    weights = joined([b.weights for b in blocks]).flatten(1)
    rows, count, size = positions.shape

    earlier = torch.arange(context.shape[1], device=device)
    sees_context = earlier < positions[:, :, :1]  # [B, N, T]: strictly before the anchor
    own = torch.eye(count, dtype=torch.bool, device=device).repeat_interleave(size, 1)
    mask = torch.cat([sees_context, own.expand(rows, -1, -1)], 2).repeat_interleave(size, 1)

    fed = F.pad(tokens[:, :, :1], (0, size - 1), value=drafter.shape.mask_id).flatten(1)
    rotary = drafter.encode_positions(
        torch.cat([earlier.expand(rows, -1), positions.flatten(1)], 1)
    )
    masks = [mask[:, None]] * len(drafter.layers)
    hidden = drafter(context, target.embed(fed).float(), rotary, masks)

    counted = weights > 0
    logits, labels = target.logits(hidden[counted]).float(), tokens.flatten(1)[counted]
    losses = F.cross_entropy(logits, labels, reduction="none")
    return (losses * weights[counted]).sum(), logits.argmax(-1) == labels


def _spare_token(info: ModelInfo, prompts: Sequence[Sequence[int]]) -> int:
    """Choose a mask token: an unused embedding row, or else an unused special token."""
    assert info.tokenizer is not None
    backend = info.tokenizer.backend
    if len(backend) < info.shape.vocabulary:
        return len(backend)
    idle = set(backend.get_added_vocab().values()).difference(info.end_ids, *prompts)
    return int(max(idle, default=info.shape.vocabulary - 1))
