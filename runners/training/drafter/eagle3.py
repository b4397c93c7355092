"""Trains EAGLE-3's drafter by "training-time test": it runs several times on its own output.

Shapes: B sequences, T their positions, D tokens that it can draft.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from runners.models.drafters.eagle3 import Eagle3, Eagle3Shape, default_layers
from runners.models.drafters.eagle3_files import save_eagle3
from runners.models.hf.causal_lm import Target
from runners.training.drafter.corpus import Corpus
from runners.training.drafter.fitting import DrafterJob, DrafterRecipe, Objective
from runners.training.loop import seeded

DECAY = 0.8
"""Each pass's loss counts this much of the one before."""


@dataclass(frozen=True, kw_only=True)
class Eagle3Recipe(DrafterRecipe):
    passes: int = 7
    draft_vocabulary: int = 32_000

    def train(self, job: DrafterJob, folder: Path) -> None:
        info, corpus = job.model.info, job.corpus()
        tokens = _most_frequent(corpus, info.shape.vocabulary, self.draft_vocabulary)
        layers = _layers(job.target.config.num_hidden_layers) if self.features else (-1,) * 3
        shape = Eagle3Shape(
            job.layer(), job.rope_theta(), info.shape.vocabulary, len(tokens), layers
        )
        with seeded(self.seed):
            drafter = Eagle3(shape).to(job.model.device)
        drafter.d2t.copy_(tokens - torch.arange(len(tokens)))
        drafter.t2d.copy_(torch.isin(torch.arange(shape.vocabulary), tokens))
        assert drafter.head is not None
        drafter.head.weight.data.copy_(job.target.head.weight[drafter.t2d])

        # The features have no norm, and a real model's are so large that they would drown what
        # the layer adds. So `fc` learns on scaled ones, and then takes the scale in.
        features = corpus.outputs(0, partial(teach, job.target, drafter))[0].float()
        sizes = features.unflatten(1, (3, -1)).square().mean(-1).sqrt().median(0).values
        scale = sizes.reciprocal().repeat_interleave(shape.layer.width)
        objective = partial(self._objective, job, drafter, scale)
        job.fit(drafter, self, objective, self.passes * self.gen_length * len(tokens))
        drafter.fc.weight.data *= scale.to(job.model.device)
        save_eagle3(drafter, folder, info.max_length)

    def _objective(
        self, job: DrafterJob, drafter: Eagle3, scale: Tensor, step: int, numbers: list[int]
    ) -> Objective:
        corpus = job.corpus()
        positions = len(numbers) * max(len(corpus.sequence(number)[0]) for number in numbers)

        def lesson(number: int) -> Lesson:
            tokens, is_response = corpus.sequence(number)
            features, *teacher = corpus.outputs(number, partial(teach, job.target, drafter))
            # As in decoding: the token after the position is an anchor, which another follows.
            counted = F.pad(is_response[1:-1], (0, 2))
            return Lesson(tokens, counted, features * scale, *teacher)

        def of_part(part: slice) -> tuple[Tensor, Tensor]:
            losses, right = pass_losses(
                drafter, job.target, list(map(lesson, numbers[part])), self.passes
            )
            decay = DECAY ** torch.arange(self.passes, device=losses.device)
            return (decay * losses).sum() / positions, right[0]

        return of_part


def _most_frequent(corpus: Corpus, vocabulary: int, count: int) -> Tensor:
    """Return the `count` tokens that the responses use most, in rising order."""
    used = torch.tensor([token for _, response in corpus.pairs for token in response])
    order = used.bincount(minlength=vocabulary).argsort(descending=True, stable=True)
    return order[:count].sort().values


def _layers(depth: int) -> tuple[int, ...]:
    return default_layers(depth) or tuple(max(depth // 2 + i, -1) for i in (-2, -1, 0))


def teach(target: Target, drafter: Eagle3, tokens: Tensor, is_response: Tensor) -> list[Tensor]:
    """Compute the target's part of a `Lesson`. Its logits start at the response."""
    read = len(tokens) - int(is_response.int().argmax())
    layers = drafter.shape.layers_read(target.config.num_hidden_layers)
    logits, features = target(tokens.to(drafter.t2d.device), None, read, layers)
    return [features, logits[:, drafter.t2d], drafter.t2d[logits.argmax(-1)]]


@dataclass(frozen=True)
class Lesson:
    """One sequence to learn from."""

    tokens: Tensor
    counted: Tensor
    """[T]: the loss mask. Position t reads token t + 1, and predicts t + 2."""
    features: Tensor
    logits: Tensor
    """The target's [.., D] at the last positions: all those that follow a counted one."""
    draftable: Tensor
    """Whether the target's best token at each of those is among the D."""


def pass_losses(
    drafter: Eagle3, target: Target, lessons: Sequence[Lesson], passes: int
) -> tuple[Tensor, list[Tensor]]:
    """Return each pass's cross-entropy, and whether each counted position was guessed right.

    In pass j, row t stands for position t + j. It sees the first pass's rows up to t, and row t of
    the later passes, as a draft at depth j does.
    """
    device, layer = drafter.t2d.device, drafter.layer

    def joined(rows: Sequence[Tensor]) -> Tensor:
        return pad_sequence(list(rows), batch_first=True).to(device)

    states = drafter.fc(joined([lesson.features for lesson in lessons])).float()
    length = states.shape[1]
    tokens = F.pad(joined([lesson.tokens for lesson in lessons]), (0, passes))
    counted = F.pad(joined([lesson.counted for lesson in lessons]), (0, passes))
    teacher = torch.cat([lesson.logits for lesson in lessons]).to(device).float().softmax(-1)
    draftable, best = (
        torch.cat([lesson.draftable for lesson in lessons]).to(device),
        teacher.argmax(-1),
    )
    ends = torch.tensor([len(lesson.logits) for lesson in lessons]).cumsum(0)
    offsets = (ends - torch.tensor([len(lesson.tokens) for lesson in lessons])).to(device)

    # Rows that never reach a counted position give only the first pass's keys and values.
    first = max(int(counted.any(0).int().argmax()) - passes + 1, 0)
    rows, fed = torch.arange(first, length, device=device), torch.arange(length, device=device)
    ahead, pairs, losses, verdicts = rows[:, None] < fed, [], [], []
    for j in range(passes):
        x = torch.cat([target.embed(tokens[:, fed + j + 1]).float(), states], -1)
        queries, pair = layer.project(x, drafter.encode_positions(fed[None] + j), None)
        pairs.append(pair)
        attended = _attend(queries[:, :, -len(rows) :], pairs, ahead)
        states, fed = layer.mix(x[:, -len(rows) :], attended), rows

        sequence, row = counted[:, rows + j].nonzero().unbind(1)
        logits = drafter.logits(states[sequence, row]).float()
        taught = offsets[sequence] + rows[row] + j + 1
        entropies = F.cross_entropy(logits, teacher[taught], reduction="none")
        losses.append((entropies * draftable[taught]).sum())
        verdicts.append((logits.argmax(-1) == best[taught]) & draftable[taught])
    return torch.stack(losses), verdicts


def _attend(queries: Tensor, pairs: Sequence[Tensor], ahead: Tensor) -> Tensor:
    """Attend over the first pass's rows that are not `ahead`, and its own row in each later pass.

    One mask over all the passes' keys would be nearly empty, and take several times as long.
    """
    (keys, values), *later = (pair[:, :, :, None].unbind() for pair in pairs)
    queries = queries.unflatten(1, (keys.shape[1], -1)) * queries.shape[-1] ** -0.5
    scores = [(queries @ keys.mT).masked_fill_(ahead, -torch.inf)]
    scores += [(queries * own).sum(-1, keepdim=True) for own, _ in later]
    weights = torch.cat(scores, -1).softmax(-1)
    first, *others = weights.split_with_sizes([keys.shape[-2]] + [1] * len(later), -1)
    attended = first @ values
    for weight, (_, own) in zip(others, later, strict=True):
        attended = attended + weight * own
    return attended.flatten(1, 2).transpose(1, 2).flatten(2)
