"""The baselines of the block-causal models' speed: plain loops that work as their authors' do."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from transformers import DynamicCache, Qwen3Config, Qwen3ForCausalLM

from runners.decoding.rules import quota
from runners.models.families import SDAR
from runners.models.model import Model
from search.bench.baseline import on_transformers


class BlockBaseline:
    """LLaDA2's loop, on our own network: each pass feeds everything up to the block's end."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @torch.inference_mode()
    def decode(
        self,
        prompt: Sequence[int],
        gen_length: int,
        block_size: int,
        steps: int,
        threshold: float,
        stop_token_ids: Sequence[int] = (),
    ) -> list[int]:
        assert not stop_token_ids, "both sides must decode the whole answer"
        model, mask_id = self._model, self._model.info.mask_id
        masks = gen_length + -(len(prompt) + gen_length) % block_size
        tokens = torch.tensor([[*prompt, *[mask_id] * masks]], device=model.device)
        self._positions = torch.arange(tokens.shape[1], device=model.device)[None]
        numbers = self._positions[0] // block_size
        self._mask = torch.where(numbers <= numbers[:, None], 0.0, -torch.inf).to(model.dtype)
        for block in self._blocks(tokens, len(prompt) - len(prompt) % block_size, block_size):
            step = 0
            while (masked := tokens[0, block] == mask_id).any():
                confidence, candidates = self._logits(tokens, block).float().softmax(-1).max(-1)
                confidence[~masked] = -torch.inf
                count = max(quota(block_size, steps, step), int((confidence > threshold).sum()))
                chosen = confidence.topk(min(count, int(masked.sum()))).indices
                tokens[0, block.start + chosen] = candidates[chosen]
                step += 1
        return tokens[0, len(prompt) :][:gen_length].tolist()

    def _blocks(self, tokens: Tensor, first: int, size: int) -> Iterator[slice]:
        return (slice(start, start + size) for start in range(first, tokens.shape[1], size))

    def _logits(self, tokens: Tensor, block: slice) -> Tensor:
        network, end = self._model.network, block.stop
        positions = network.encode_positions(self._positions[:, :end])
        hidden = network(tokens[:, :end], positions, mask=self._mask[None, None, :end, :end])
        return network.logits(hidden)[0, block]


class Qwen3Baseline(BlockBaseline):
    """SDAR's loop, on transformers' Qwen3 and its cache."""

    def __init__(self, model: Model, folds: bool) -> None:
        """Set up the loop.

        With `folds`, the next block's first pass caches a block, as in our sampler.
        """
        super().__init__(model)
        self._qwen3 = on_transformers(model, SDAR, Qwen3Config, Qwen3ForCausalLM)
        self._folds = folds

    def _blocks(self, tokens: Tensor, first: int, size: int) -> Iterator[slice]:
        self._cache = DynamicCache(config=self._qwen3.config)
        for block in super()._blocks(tokens, first, size):
            if block.start and not self._folds:
                self._run(tokens, block.start, read=1)
            yield block

    def _logits(self, tokens: Tensor, block: slice) -> Tensor:
        logits = self._run(tokens, block.stop, read=block.stop - block.start)
        self._cache.crop(block.start - block.stop)
        return logits

    def _run(self, tokens: Tensor, end: int, read: int) -> Tensor:
        """Feed what the cache lacks of the first `end` tokens."""
        fed = slice(self._cache.get_seq_length(), end)
        mask, positions = self._mask[None, None, fed, :end], self._positions[:, fed]
        output = self._qwen3(tokens[:, fed], mask, positions, self._cache, logits_to_keep=read)
        logits: Tensor = output.logits[0]
        return logits
