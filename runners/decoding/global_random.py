"""Seeds the global random generators for a decode, since a plugin may draw from them."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded_globally(seeds: Sequence[int], device: torch.device) -> Iterator[Callable[[], bool]]:
    """Seed Python's, NumPy's and torch's generators, and restore them when the block ends.

    Yields a function that says whether any of them has been drawn from.
    """
    generators = [torch.default_generator]
    if device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        generators.append(torch.cuda.default_generators[index])

    def state() -> object:
        of_torch = [generator.get_state().numpy().tobytes() for generator in generators]
        _, keys, *rest = np.random.get_state()
        return random.getstate(), np.asarray(keys).tobytes(), rest, of_torch

    of_python, of_numpy = random.getstate(), np.random.get_state()
    of_torch = [generator.get_state() for generator in generators]
    # Each library gets a seed of its own, or all three would give the same Mersenne stream.
    words = np.random.SeedSequence([seed % 2**64 for seed in seeds]).generate_state(3).tolist()
    random.seed(words[0])
    np.random.seed(words[1])
    for generator in generators:
        generator.manual_seed(words[2])
    seeded = state()
    try:
        yield lambda: state() != seeded
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
        for generator, earlier in zip(generators, of_torch, strict=True):
            generator.set_state(earlier)
