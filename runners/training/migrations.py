"""Converts the checkpoints of unfinished trainings that earlier releases wrote."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn


def migrate_checkpoint(state: Any, network: nn.Module) -> Mapping[str, Any]:
    """Return a checkpoint of `network` in today's layout."""
    if isinstance(state, tuple | list):  # An indicator's, in format 1.
        state = {"step": state[0], "network": state[1], "optimisers": state[2:]}
    elif "optimiser" in state:  # A DFlash drafter's, in format 1.
        state = _with_fused_matrices(state, network)
    return {"random": torch.get_rng_state(), **state}


@torch.no_grad()
def _with_fused_matrices(state: Mapping[str, Any], drafter: Any) -> dict[str, Any]:
    """Convert weights and Adam's moments that are stored under the published, unfused names."""

    def fused(tensors: Iterable[Tensor]) -> dict[str, Tensor]:
        holder = copy.deepcopy(drafter)
        views = holder.tensors()
        for name, tensor in zip(state["network"], tensors, strict=True):
            views[name].copy_(tensor)
        return dict(holder.state_dict())

    old, weights = state["optimiser"]["state"], fused(state["network"].values())
    first, second = (fused(old[n][key] for n in sorted(old)) for key in ("exp_avg", "exp_avg_sq"))
    moments = {
        n: {"step": old[0]["step"].clone(), "exp_avg": first[name], "exp_avg_sq": second[name]}
        for n, name in enumerate(weights)
    }
    groups = [state["optimiser"]["param_groups"][0] | {"params": list(moments)}]
    optimiser = {"state": moments, "param_groups": groups}
    return {"step": state["step"], "network": weights, "optimisers": [optimiser]}
