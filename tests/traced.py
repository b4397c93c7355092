"""A stand-in for CUDA graphs on the CPU: a trace of operators that is frozen to its tensors."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from search.bench.operators import HostReads


def storages(values):
    return {v.untyped_storage().data_ptr() for v in tree_leaves(values) if torch.is_tensor(v)}


class Trace(TorchDispatchMode):
    """A replay runs no Python of the network, and reads and writes the memory of the capture."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if operator._schema.is_mutable:
            self.steps.append((operator, args, kwargs or {}, None))
        elif storages(result) - storages(args):
            self.steps.append((operator, args, kwargs or {}, tree_leaves(result)))
        return result

    def replay(self):
        for operator, args, kwargs, outputs in self.steps:
            result = operator(*args, **kwargs)
            if outputs and len(outputs) == 1 and torch.is_tensor(result):
                outputs[0].copy_(result)
            elif outputs:
                for output, new in zip(outputs, result, strict=True):
                    output.copy_(new)


def traced_capture(device):
    def capture(function):
        with HostReads() as reads, Trace() as trace:
            function()
        if reads.count:
            raise RuntimeError("a read on the host, which a capture does not permit")
        return trace.replay

    return capture
