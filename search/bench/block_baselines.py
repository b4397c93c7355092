"""The baselines of the block-causal models' speed: plain loops that work as their authors' do."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, Qwen2Config, Qwen2ForCausalLM, Qwen3Config, Qwen3ForCausalLM

from runners.decoding.rules import quota
from runners.models.families import FAST_DLLM_V2, SDAR
from runners.models.model import Model
from runners.samplers.a2d import linear_schedule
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
        masks = gen_length + -(len(prompt) + gen_length) % block_size
        tokens, mask_id = self._start(prompt, masks, block_size), self._model.info.mask_id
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

    def _start(self, prompt: Sequence[int], masks: int, block_size: int) -> Tensor:
        """Return the prompt with `masks` after it, and set up their positions and attention."""
        model = self._model
        tokens = torch.tensor([[*prompt, *[model.info.mask_id] * masks]], device=model.device)
        self._positions = torch.arange(tokens.shape[1], device=model.device)[None]
        numbers = self._positions[0] // block_size
        self._mask = torch.where(numbers <= numbers[:, None], 0.0, -torch.inf).to(model.dtype)
        return tokens

    def _blocks(self, tokens: Tensor, first: int, size: int) -> Iterator[slice]:
        return (slice(start, start + size) for start in range(first, tokens.shape[1], size))

    def _logits(self, tokens: Tensor, block: slice) -> Tensor:
        network, end = self._model.network, block.stop
        positions = network.encode_positions(self._positions[:, :end])
        hidden = network(tokens[:, :end], positions, mask=self._mask[None, None, :end, :end])
        return network.logits(hidden)[0, block]


class QwenBaseline(BlockBaseline):
    """SDAR's loop, on transformers' Qwen and its cache."""

    def __init__(self, model: Model, folds: bool) -> None:
        """Set up the loop.

        With `folds`, the next block's first pass caches a block, as in our sampler.
        """
        super().__init__(model)
        if model.info.architecture is FAST_DLLM_V2:
            self._qwen = on_transformers(model, FAST_DLLM_V2, Qwen2Config, Qwen2ForCausalLM)
        else:
            self._qwen = on_transformers(model, SDAR, Qwen3Config, Qwen3ForCausalLM)
        self._folds = folds

    def _blocks(self, tokens: Tensor, first: int, size: int) -> Iterator[slice]:
        self._cache = DynamicCache(config=self._qwen.config)
        for block in super()._blocks(tokens, first, size):
            if block.start and not self._folds:
                self._run(tokens, block.start, read=1)
            yield block

    def _logits(self, tokens: Tensor, block: slice) -> Tensor:
        logits = self._run(tokens, block.stop, read=block.stop - block.start)
        self._cache.crop(block.start - block.stop)
        return logits

    def _run(self, tokens: Tensor, end: int, read: int | Tensor) -> Tensor:
        """Feed what the cache lacks of the first `end` tokens. `read` is `logits_to_keep`."""
        fed = slice(self._cache.get_seq_length(), end)
        mask, positions = self._mask[None, None, fed, :end], self._positions[:, fed]
        output = self._qwen(tokens[:, fed], mask, positions, self._cache, logits_to_keep=read)
        logits: Tensor = output.logits[0]
        return logits


class Bd3lmBaseline(QwenBaseline):
    """BD3LM's loop, for a prompt and an answer of whole blocks."""

    @torch.inference_mode()
    def decode(  # type: ignore[override]
        self, prompt: Sequence[int], gen_length: int, block_size: int, steps: int, **_: Any
    ) -> list[int]:
        assert len(prompt) % block_size == gen_length % block_size == 0
        tokens, mask_id = self._start(prompt, gen_length, block_size), self._model.info.mask_id
        for block in self._blocks(tokens, len(prompt), block_size):
            for count in linear_schedule(block_size, steps * block_size // gen_length):
                confidence, candidates = self._logits(tokens, block).float().softmax(-1).max(-1)
                confidence[tokens[0, block] != mask_id] = -torch.inf
                chosen = confidence.topk(count).indices
                tokens[0, block.start + chosen] = candidates[chosen]
        return tokens[0, len(prompt) :].tolist()


class FastDllmV2Baseline(QwenBaseline):
    """Fast-dLLM v2's loop with no block cache, for a prompt and an answer of whole blocks."""

    def __init__(self, model: Model, reads_block: bool) -> None:
        """Set up the loop.

        With `reads_block`, the head runs on the whole block as in the authors' code. Otherwise it
        runs on the small block, as in our sampler.
        """
        super().__init__(model, folds=True)
        self._reads_block = reads_block

    @torch.inference_mode()
    def decode(  # type: ignore[override]
        self,
        prompt: Sequence[int],
        gen_length: int,
        block_size: int,
        small_block_size: int,
        threshold: float,
        **_: Any,
    ) -> list[int]:
        assert len(prompt) % block_size == gen_length % block_size == 0
        tokens = self._start(prompt, gen_length + 1, block_size)
        for block in self._blocks(tokens, len(prompt), block_size):
            tokens[0, block.start] = self._run(tokens, block.start, read=1)[0].argmax()
            for start in range(block.start, min(block.stop, tokens.shape[1] - 1), small_block_size):
                small = slice(max(start, block.start + 1), start + small_block_size)
                self._fill(tokens, block, small, threshold)
        return tokens[0, len(prompt) :].tolist()

    def _fill(self, tokens: Tensor, block: slice, small: slice, threshold: float) -> None:
        predictors = self._positions[0, small] - block.start - 1
        while (masked := tokens[0, small] == self._model.info.mask_id).any():
            if self._reads_block:
                logits = self._logits(tokens, block)[predictors]
            else:
                logits = self._run(tokens, block.stop, read=predictors)
                self._cache.crop(block.start - block.stop)
            confidence, candidates = logits.float().softmax(-1).max(-1)
            confidence[~masked] = -torch.inf
            chosen = confidence > threshold
            chosen[confidence.argmax()] = True
            tokens[0, small] = torch.where(chosen, candidates, tokens[0, small])
