"""Reads and writes a policy. One that began from an indicator carries that indicator with it."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import get_args

import torch

from runners.common.errors import InputError
from runners.models.indicator.files import build_indicator
from runners.models.indicator.network import Indicator
from runners.models.policy.network import HEADS, Form, PolicyNetwork
from runners.models.selector_files import Origin, SelectorFile, selector_bytes
from runners.models.trained import identity

BUILTIN_POLICY = Path(__file__).parent / "builtin_worksheet.safetensors"
_INDICATOR = "indicator."


@dataclass(frozen=True)
class PolicyFile:
    network: PolicyNetwork
    indicator: Indicator | None
    origin: Origin


def read_policy(path: Path) -> PolicyFile:
    """Read a policy, unless it is unchanged since the last call. `path` may be its folder."""
    file = SelectorFile.find("policy", path)
    return _read(file, identity(file.path))


def policy_bytes(policy: PolicyFile) -> bytes:
    carried = policy.indicator.state_dict(prefix=_INDICATOR) if policy.indicator else {}
    return selector_bytes("policy", {**policy.network.state_dict(), **carried}, policy.origin)


@lru_cache(maxsize=8)
def _read(file: SelectorFile, content: str) -> PolicyFile:
    tensors, origin = file.read()
    if origin is None:
        raise InputError(f"{file.path} is not a policy. `search train policy` makes one.")
    width, form = origin.training.get("width"), origin.training.get("form", "")
    if type(width) is not int or width < 1 or width % (2 * HEADS) or form not in get_args(Form):
        raise InputError(f"{file} has a damaged description.")
    with torch.device("meta"):
        network = PolicyNetwork(width, form)
    carried = {n.removeprefix(_INDICATOR): t for n, t in tensors.items() if _INDICATOR in n}
    indicator = build_indicator(file, carried) if carried else None
    return PolicyFile(file.load(network, tensors), indicator, origin)
