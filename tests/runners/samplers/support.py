"""Models, prompts and golden cases that several test files use."""

import copy
import json
import shutil
from dataclasses import replace

import pytest
import torch
from hypothesis import strategies as st

from runners.generation import decode_batch
from runners.samplers import SAMPLERS
from tests.support import DATA

TARGET, DRAFTER = DATA / "dflash" / "target", DATA / "dflash" / "drafter"

EAGLE3 = DATA / "eagle3" / "drafter"

CAUSAL_PROMPT = [18, 24]


def batch(model, prompts, name, seeds=None, stops=(), **options):
    method = SAMPLERS[name]
    seeds = seeds or [0] * len(prompts)
    return decode_batch(model, prompts, method, method.settings.parse(options), seeds, stops)


def edited(folder, source, **changes):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    config = json.loads((source / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


PROMPT = [41, 140, 60, 95, 123]

prompts = st.lists(st.integers(0, 159), min_size=1, max_size=9)


def favouring(model, token, boost):
    """The same model, with `token`'s logit raised everywhere."""
    network = copy.deepcopy(model.network)
    plain, bias = network.logits, torch.zeros(model.info.shape.vocabulary)
    bias[token] = boost
    network.logits = lambda hidden: plain(hidden) + bias
    return replace(model, network=network)


def recording(model):
    """The same model, and a list that gains the tokens fed at each call."""
    network, fed = copy.deepcopy(model.network), []
    network.register_forward_pre_hook(lambda _, inputs: fed.append(inputs[0].clone()))
    return replace(model, network=network), fed


no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def cases(folder):
    return json.loads((DATA / folder / "expected_samples.json").read_text())["cases"]
