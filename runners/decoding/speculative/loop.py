"""The one loop: draft a tree for each row, verify all in one pass, and keep what is accepted.

Shapes: B unfinished rows, N nodes of a tree, C the most fresh positions of any row, V the
vocabulary.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Protocol, cast

import torch
from torch import Tensor

from runners.common.records import Pass, PassKind
from runners.decoding.runner import ModelRunner
from runners.decoding.sampling import draw, tempered
from runners.decoding.speculative.rows import AnswerRow, Ending, Slots
from runners.decoding.speculative.trees import Tree, accepted
from runners.decoding.stopwatch import Stopwatch
from runners.models.device import widest_float
from runners.models.hf.causal_lm import Target
from runners.models.model import Model


class Drafting(Protocol):
    """A drafter at work on one batch."""

    feature_layers: Sequence[int]
    most_nodes: int
    """The size of the largest tree that it proposes."""

    def propose(self, slots: Slots, features: Tensor, following: Tensor) -> Tree:
        """Draft from the `features` [B, C, F] of the fresh positions, and the token after each.

        Both are filled out on the left, so `following` [B, C] ends with the anchor.
        """

    def keep_rows(self, rows: Tensor) -> None: ...


@dataclass(frozen=True)
class Sampling:
    """How the target chooses its tokens, and when it stops."""

    gen_length: int
    temperature: float
    top_k: int
    top_p: float
    stop_ids: frozenset[int]


class Continuation:
    """The decode of one batch on a causal model. A row leaves when it ends, and none joins."""

    def __init__(
        self,
        model: Model,
        prompts: Sequence[Sequence[int]],
        settings: Sampling,
        seeds: Sequence[int],
        stops: Sequence[str] = (),
    ) -> None:
        self.device, self.target = model.device, cast(Target, model.network)
        self._prompts, self._temperature = prompts, settings.temperature
        self._prompt_end = max(map(len, prompts))
        self.length = self._prompt_end + settings.gen_length
        """The slots that prompts and answers may fill."""
        ending = Ending(settings.gen_length, settings.stop_ids, stops, model.info.tokenizer)
        self.rows = [
            AnswerRow(
                number,
                seed,
                start=self._prompt_end - len(prompt),
                prompt_length=len(prompt),
                ending=ending,
            )
            for number, (prompt, seed) in enumerate(zip(prompts, seeds, strict=True))
        ]
        self.runner = ModelRunner(model, self.rows)
        self._live = self.rows
        self._drafting, self._verifying = Stopwatch(model.device), Stopwatch(model.device)
        if settings.temperature:
            # One number for each position, however often it is drafted. So a seed gives the same
            # text under every drafter, tree and batch, and on every device.
            draws = torch.empty(
                len(seeds), settings.gen_length + 1, dtype=torch.float64, device="cpu"
            )
            for row in self.rows:
                draws[row.number].uniform_(generator=row.generator)
            self._draws = draws.to(model.device, widest_float(model.device))
            self._filters = _filters(settings)

    def run(self, drafter: Drafting | None = None) -> None:
        layers = drafter.feature_layers if drafter else ()
        length = self.length + (drafter.most_nodes if drafter else 0)
        self._cache: Any = self.runner.new_row_cache(length)
        features, following = self._read_prompts(layers)
        while kept := [place for place, row in enumerate(self._live) if not row.is_finished]:
            if len(kept) < len(self._live):
                self._live, index = [self._live[place] for place in kept], self._tensor(kept)
                features, following = features[index], following[index]
                self._cache.batch_select_indices(index)
                if drafter:
                    drafter.keep_rows(index)
            slots, tree = Slots(self._live, self.device), Tree(following[:, -1:])
            if drafter:
                with self._drafting:
                    tree = drafter.propose(slots, features, following)
            with self._verifying:
                features, chosen = self._verify(tree, slots, layers)
            features, following = self._accept(tree, features, chosen)

    def extras(self) -> list[dict[str, float]]:
        """Return each row's `SPECULATIVE_EXTRAS`. Call it once the device has been synchronised."""
        shares = {
            "draft_seconds": self._drafting.seconds() / len(self.rows),
            "verify_seconds": self._verifying.seconds() / len(self.rows),
        }
        # The prompt's pass alone yields one token.
        return [
            {"acceptance_length": fmean(r.acceptance_lengths or [1]), **shares} for r in self.rows
        ]

    def _read_prompts(self, layers: Sequence[int]) -> tuple[Tensor, Tensor]:
        rows, end = self.rows, self._prompt_end
        tokens = self._tensor([[0] * row.start + list(self._prompts[row.number]) for row in rows])
        positions = mask = None
        if any(row.start for row in rows):
            positions = torch.arange(end, device=self.device) - self._tensor(
                [[r.start] for r in rows]
            )
            positions, mask = positions.clamp(min=0), positions >= 0
        self._cache.write_to(slice(0, end), end)
        shapes = {r: Pass(PassKind.FULL, r.prompt_length, r.prompt_length, 1, True) for r in rows}
        logits, features = self.runner.call(
            self.target, (tokens, self._cache, 1, layers, positions, mask), shapes
        )
        chosen = self._choose(logits, None)
        for row, first in zip(rows, chosen.tolist(), strict=True):
            row.emit(first)
        return features, torch.cat([tokens[:, 1:], chosen], 1)

    def _verify(self, tree: Tree, slots: Slots, layers: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Return the features of each node, and the target's choice [B, N] after it."""
        size, is_chain = tree.tokens.shape[1], tree.parents is None
        width, depths, positions, mask = slots.last + size, None, None, None
        if slots.is_aligned and is_chain:  # the model's own positions and mask serve
            self._cache.write_to(slice(slots.last, width), width)
        else:
            fed, ancestors = slots.around_anchor(0, size), tree.ancestors()
            self._cache.write_to(fed, width)
            depths = ancestors.sum(-1) - 1
            # A node past a row's budget is never emitted, and may have no position in the model.
            positions = slots.anchor - slots.start + depths.minimum(slots.tokens_left)
            sees = slots.visible(width).expand(-1, size, -1)
            sees = sees.scatter(2, fed[:, None].expand_as(ancestors), ancestors)
            seen = (torch.arange(width, device=self.device) - slots.start).scatter(
                1, fed, positions
            )
            mask = self.target.attention_mask(sees, positions, seen)
        shapes = {}
        for row in slots.rows:
            own = min(size, row.tokens_left + 1) if is_chain else size
            shapes[row] = Pass(PassKind.CACHED, own, row.position + own, own, True)
        logits, features = self.runner.call(
            self.target, (tree.tokens, self._cache, size, layers, positions, mask), shapes
        )
        return features, self._choose(logits, depths)

    def _accept(self, tree: Tree, features: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """Emit each row's accepted path, and give what a drafter is fed of it."""
        chain = range(-1, chosen.shape[1] - 1)
        parts = [tree.tokens, chosen, *([] if tree.parents is None else [tree.parents])]
        rows = torch.stack(parts, 1).tolist()  # a cycle's one wait for a GPU
        paths, moves = [], []
        for place, (row, (tokens, choices, *parents)) in enumerate(
            zip(self._live, rows, strict=True)
        ):
            path, anchor = (
                accepted(tokens, parents[0] if parents else chain, choices),
                row.start + row.position,
            )
            row.acceptance_lengths.append(row.emit([choices[node] for node in path]))
            paths.append(path)
            moves += [
                (place, anchor + node, anchor + n) for n, node in enumerate(path) if node != n
            ]
        if moves:
            self._cache.move(*self._tensor(moves).unbind(1))
        if len(chain) == 1:
            return features, chosen
        longest = max(map(len, paths))
        nodes = self._tensor([[0] * (longest - len(path)) + path for path in paths])
        return features.take_along_dim(nodes[..., None], 1), chosen.gather(1, nodes)

    def _choose(self, logits: Tensor, depths: Tensor | None) -> Tensor:
        """Choose tokens [B, N] from `logits` [B, N, V], to follow a chain or nodes at `depths`."""
        if not self._temperature:
            return logits.argmax(-1)
        if depths is None:
            depths = torch.arange(logits.shape[1], device=self.device)
        numbers, done = self._tensor([(r.number, len(r.tokens)) for r in self._live]).split(1, 1)
        uniforms = self._draws[numbers, (done + depths).clamp(max=self._draws.shape[1] - 1)]
        logits = tempered(logits.flatten(0, 1), self._temperature)
        for narrow in self._filters:
            logits = narrow(None, logits)
        return draw(logits, uniforms.flatten()).view_as(uniforms)

    def _tensor(self, values: Sequence[Any]) -> Tensor:
        return torch.tensor(values, device=self.device)


def _filters(settings: Sampling) -> list[Any]:
    from transformers import TopKLogitsWarper, TopPLogitsWarper

    filters: list[Any] = [TopKLogitsWarper(settings.top_k)] if settings.top_k else []
    return [*filters, TopPLogitsWarper(settings.top_p)] if settings.top_p < 1 else filters
