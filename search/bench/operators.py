"""Counts what the host does for a pass: the operators that it launches, and its waits.

Both are the same on every device and at every width, so they need no GPU.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from runners.models.families import A2D_QWEN3, DREAM, FAST_DLLM_V2, LLADA, LLADA2, SDAR
from runners.models.loading import load_model
from runners.models.model import Model
from runners.models.transformer import Shape
from search.bench import shapes
from search.bench.decoding import Case
from search.console import show

_CPU = torch.device("cpu")
_BLOCKS = {"gen_length": 16, "block_size": 8}
_ONE_BY_ONE = _BLOCKS | {"steps": 16}
_CAUSAL = {"gen_length": 16, "stop_token_ids": []}


class Operators(TorchDispatchMode):
    """Counts the operators that compute or copy. A view launches no kernel."""

    count = 0

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operator(*args, **(kwargs or {}))
        self.count += operator._schema.is_mutable or bool(_memory(result) - _memory(args))
        return result


def _memory(values: Any) -> set[int]:
    return {v.untyped_storage().data_ptr() for v in tree_leaves(values) if isinstance(v, Tensor)}


class HostReads(TorchFunctionMode):
    """Counts the calls that would make the host wait for a GPU's results."""

    _READS = frozenset(["tolist", "item", "numpy", "cpu", "nonzero", "masked_select", "unique"])
    _CASTS = frozenset(["__bool__", "__int__", "__float__", "__index__"])
    count = 0

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = function.__name__
        if name in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            self.count += any(getattr(index, "dtype", None) == torch.bool for index in indices)
        self.count += name in self._READS or name in self._CASTS
        return function(*args, **(kwargs or {}))


@dataclass(frozen=True)
class HostWork:
    """Means over a decode, for each pass of the model. They include a drafter's work."""

    operators: float
    waits: float


def host_work(case: Case, model: Model) -> HostWork:
    prompts = [list(range(3, 16))]
    case.decode(model, prompts)  # Plans, schedules and drafters are made once.
    with HostReads() as reads, Operators() as operators:  # type: ignore[no-untyped-call]
        (out,) = case.decode(model, prompts)
    return HostWork(operators.count / out.forward_passes, reads.count / out.forward_passes)


def narrow(shape: Shape) -> Shape:
    """Keep a shape's layers and their kinds, and make them too narrow to cost anything."""
    experts = shape.experts and replace(shape.experts, count=32, width=16)
    sizes: dict[str, Any] = {"width": 64, "heads": 4, "mlp_width": 64, "vocabulary": 256}
    kv_heads, head_size = 4 if shape.kv_heads == shape.heads else 2, shape.own_head_size and 16
    return replace(shape, **sizes, kv_heads=kv_heads, own_head_size=head_size, experts=experts)


def host_work_table() -> None:
    show("\nThe host's work for each pass, at batch 1 in bfloat16, without CUDA graphs")
    show(f"{'':<22}{'Network':<16}{'Layers':>7}{'Operators':>11}{'Host waits':>12}")

    def rows(network: str, model: Model, cases: dict[str, Case]) -> None:
        for name, case in cases.items():
            work, layers = host_work(case, model), model.info.shape.layers
            show(f"{name:<22}{network:<16}{layers:7}{work.operators:11.0f}{work.waits:12.1f}")

    def own(name: str, **settings: Any) -> dict[str, Case]:
        return {name: Case(name, _BLOCKS | {"stop_token_ids": []} | settings)}

    on_llada = {
        "llada": Case("llada", _ONE_BY_ONE),
        **{
            f"fast_dllm, {cache}": Case("fast_dllm", _BLOCKS | {"threshold": 0.9, "cache": cache})
            for cache in ("none", "prefix", "dual")
        },
        "scan": Case("scan", _BLOCKS),
        "wino": Case("wino", _BLOCKS),
    }
    dream = replace(shapes.FAST_DLLM_V2_7B, own_head_size=None)
    for family, shape, cases in (
        (LLADA, shapes.LLADA_8B, on_llada),
        (DREAM, dream, {"dream": Case("dream", {"gen_length": 16})}),
        (SDAR, shapes.SDAR_4B, own("sdar", block_size=4, steps=4)),
        (LLADA2, shapes.LLADA2_MINI, own("llada2", steps=8)),
        (A2D_QWEN3, shapes.A2D_0_6B, own("bd3lm", steps=16)),
        (FAST_DLLM_V2, shapes.FAST_DLLM_V2_7B, own("fast_dllm_v2", small_block_size=4)),
    ):
        with TemporaryDirectory() as folder:
            model = shapes.random_model(narrow(shape), Path(folder), _CPU, torch.bfloat16, family)
        rows(family.name, model, cases)
    drafted = {name: Case(name, _CAUSAL | {"drafter": "builtin"}) for name in ("dflash", "eagle3")}
    causal = {"autoregressive": Case("autoregressive", _CAUSAL), **drafted}
    rows("builtin_causal", load_model("builtin_causal", "cpu", "bfloat16"), causal)
