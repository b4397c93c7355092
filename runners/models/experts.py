"""A layer whose MLP is a mixture of routed experts, as in LLaDA2 and LLaDA-MoE.

Shapes: N tokens, E experts, k experts for each token.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from runners.common.errors import InputError
from runners.models.kv_cache import ALL
from runners.models.layers import Layer, LayerShape

_MLP_ROLES = ("gate", "up", "down")
PADDED_TOKENS = 128
"""With this many rows for each expert, reading the weights still takes an A100 longest."""


@dataclass(frozen=True)
class ExpertShape:
    count: int
    per_token: int
    width: int
    groups: int | None = None
    """Set for LLaDA2's router, which first chooses among groups. None for a plain softmax."""
    groups_kept: int = 1
    scale: float = 1.0
    shared: int = 0
    """The experts that every token goes through."""
    dense_layers: int = 0
    """The first layers, which have a plain MLP."""

    def __post_init__(self) -> None:
        groups = 1 if self.groups is None else self.groups
        size, rest = divmod(self.count, max(groups, 1))
        if rest or size < 2 or not 0 < self.groups_kept <= groups:
            raise InputError(
                f"config.json has {self.count} experts, of which it cannot keep "
                f"{self.groups_kept} of {groups} equal groups of two or more."
            )
        if not 0 < self.per_token <= size * self.groups_kept or self.shared < 0:
            raise InputError(
                f"config.json gives a token {self.per_token} routed and {self.shared} shared "
                f"experts; only 1 to {size * self.groups_kept} can be routed."
            )


class RoutedLayer(Layer):
    """The MLP that it inherits is the shared expert, if there is one."""

    def __init__(self, shape: LayerShape, experts: ExpertShape) -> None:
        super().__init__(replace(shape, mlp_width=experts.shared * experts.width))
        self.experts = experts
        count, width = experts.count, experts.width
        self.router = nn.Parameter(torch.empty(count, shape.width))
        if experts.groups:
            self.router_bias = nn.Parameter(torch.empty(count))
        self.experts_gate_up = nn.Parameter(torch.empty(count, 2 * width, shape.width))
        self.experts_down = nn.Parameter(torch.empty(count, shape.width, width))

    def mlp(self, normed: Tensor) -> Tensor:
        tokens = normed.flatten(0, 1)
        chosen, weights = self.route(tokens)
        # Sorted by expert, the tokens of each are one run of rows.
        owners, order = chosen.flatten().sort()
        numbers = torch.arange(self.experts.count, device=owners.device)
        ends = torch.searchsorted(owners, numbers, right=True, out_int32=True)
        inputs = tokens[order // self.experts.per_token]
        if self.has_grouped_kernel():
            gate, up = F.grouped_mm(inputs, self.experts_gate_up.mT, offs=ends).chunk(2, -1)
            outputs = F.grouped_mm(F.silu(gate).mul_(up), self.experts_down.mT, offs=ends)
        else:
            outputs = self._padded_experts(inputs, owners, ends)
        # Back in the tokens' order, since index_add would sum in another order on each GPU run.
        outputs = torch.empty_like(outputs).index_copy_(0, order, outputs)
        routed = (outputs.view(*chosen.shape, -1) * weights[..., None]).sum(1)
        routed = routed.to(normed.dtype).view_as(normed)
        return super().mlp(normed) + routed if self.experts.shared else routed

    def has_grouped_kernel(self) -> bool:
        weights = self.experts_down
        is_aligned = all(size * weights.itemsize % 16 == 0 for size in weights.shape[1:])
        return is_aligned and has_grouped_kernel(weights.device, weights.dtype)

    def _padded_experts(self, inputs: Tensor, owners: Tensor, ends: Tensor) -> Tensor:
        """Run each expert on its run of `inputs`, which stops at its one of `ends` [E].

        The runs are cut or padded to one length, for a batched product. Only a pass of more than
        `PADDED_TOKENS` can have a longer run, and it waits for the device to find those.
        """
        experts, pairs = self.experts, len(inputs)
        tokens = pairs // experts.per_token
        length = min(tokens, max(PADDED_TOKENS, 2 * pairs // experts.count))
        starts, every = F.pad(ends[:-1], (1, 0)), torch.arange(pairs, device=inputs.device)
        padded = self._expert_mlp(inputs[(starts[:, None] + every[:length]).clamp(max=pairs - 1)])
        outputs = padded[owners, (every - starts[owners]).clamp(max=length - 1)]
        if tokens > length:
            for expert, (start, end) in enumerate(pairwise([0, *ends.tolist()])):
                if end - start > length:
                    rest = slice(start + length, end)
                    outputs[rest] = self._expert_mlp(inputs[rest], expert)
        return outputs

    def _expert_mlp(self, x: Tensor, experts: int | slice = ALL) -> Tensor:
        gate, up = (x @ self.experts_gate_up[experts].mT).chunk(2, -1)
        return F.silu(gate).mul_(up) @ self.experts_down[experts].mT

    def route(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return each token's experts [N, k], and their weights in float32."""
        experts = self.experts
        if experts.groups is None:
            # As in LLaDA-MoE, the router runs in the model's dtype, and nothing is renormalised.
            probabilities = F.linear(tokens, self.router).softmax(-1, dtype=torch.float32)
            weights, chosen = probabilities.topk(experts.per_token)
            return chosen, weights
        scores = F.linear(tokens.float(), self.router.float()).sigmoid()
        biased = (scores + self.router_bias).unflatten(1, (experts.groups, -1))
        kept = biased.topk(2).values.sum(-1).topk(experts.groups_kept).indices
        closed = torch.full_like(biased[..., 0], -torch.inf).scatter_(1, kept, 0.0)
        chosen = (biased + closed[..., None]).flatten(1).topk(experts.per_token).indices
        weights = scores.gather(1, chosen)
        if experts.per_token > 1:
            weights = weights / (weights.sum(1, keepdim=True) + 1e-20)
        return chosen, weights * experts.scale

    def tensors(self, prefix: str, names: Mapping[str, str]) -> Iterator[tuple[str, Tensor]]:
        shared = {role: names[f"shared_{role}"] for role in _MLP_ROLES if self.experts.shared}
        yield from super().tensors(prefix, {**names, **shared})
        yield f"{prefix}.{names['router']}.weight", self.router
        if self.experts.groups:
            yield f"{prefix}.{names['router_bias']}", self.router_bias
        stacks = (*self.experts_gate_up.chunk(2, 1), self.experts_down)
        for role, stack in zip(_MLP_ROLES, stacks, strict=True):
            for number, weight in enumerate(stack):
                yield f"{prefix}.{names[f'expert_{role}'].format(number)}.weight", weight


@cache
def has_grouped_kernel(device: torch.device, dtype: torch.dtype) -> bool:
    """Elsewhere, `grouped_mm` waits for the device and calls `mm` for each expert."""
    if device.type == "cuda":
        return dtype == torch.bfloat16 and torch.cuda.get_device_capability(device)[0] in (9, 10)
    return device.type in ("cpu", "meta")
