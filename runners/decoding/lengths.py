"""Defaults and checks that follow from the length of the answer."""

import math
from collections.abc import Callable
from typing import Any

from runners.common.errors import InputError


def same_as_gen_length(values: dict[str, Any]) -> Any:
    return values["gen_length"]


def blocks_of(size: int) -> Callable[[dict[str, Any]], int]:
    """Return a default block size: `size`, or its largest divisor that divides gen_length."""
    return lambda values: math.gcd(values["gen_length"], size)


def check_blocks(block_size: int, gen_length: int) -> None:
    if gen_length % block_size:
        raise InputError(f"block_size {block_size} does not divide gen_length {gen_length}.")


def check_steps(steps: int, blocks: int) -> None:
    if steps % blocks:
        raise InputError(f"steps {steps} cannot be shared equally among {blocks} blocks.")
