"""`search train drafter --input-only`."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from transformers import AutoConfig

import runners
from runners.models.drafters.dflash import DFlash
from runners.models.drafters.dflash_files import read_shape
from runners.models.layers import rms_norm
from tests.runners.samplers.support import batch
from tests.runners.training.support import PROBLEMS, train, weights

OPTIONS = "--layers 3 --input-only"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("input_only")
    assert train(folder, OPTIONS).exit_code == 0
    return folder


@torch.no_grad()
def test_it_is_a_plain_transformer_over_the_features_and_the_block_whatever_the_padding(folder):
    torch.manual_seed(0)
    drafter = DFlash(read_shape(folder))
    features, block = torch.randn(2, 9, 192), torch.randn(2, 4, 64)
    own = torch.tensor([[0] * 3 + [1] * 10, [1] * 6 + [0] * 3 + [1] * 4]).bool()
    inputs = features, block, drafter.encode_positions(own.cumsum(1) - 1), [own[:, None, None]] * 3
    hidden = drafter(*inputs)

    rotary, mask = drafter.encode_positions(torch.arange(10)[None]), torch.ones(10, 10).tril()
    mask[6:] = 1
    for row in range(2):
        x = torch.cat([drafter.fuse(features[row]), block[row]])[None, own[row]]
        for layer in drafter.layers:
            x = layer(x, rotary, None, slice(None), mask.bool())
        torch.testing.assert_close(hidden[row], rms_norm(x[0, 6:], drafter.norm, 1e-6))

    standard = DFlash(replace(drafter.shape, input_only=False))
    standard.load_state_dict(drafter.state_dict())
    assert not torch.allclose(standard(*inputs), hidden, atol=1e-2)


def test_each_row_of_a_batch_is_drafted_as_it_would_be_alone(builtin_causal, tmp_path):
    assert train(tmp_path, "--layers 2 --input-only --steps 30 --learning-rate 0.01").exit_code == 0
    prompts = [builtin_causal.info.encode(problem.question) for problem in PROBLEMS[:4]]
    assert len(set(map(len, prompts))) > 1
    together = batch(builtin_causal, prompts, "dflash", drafter=tmp_path)
    for prompt, problem, out in zip(prompts, PROBLEMS, together, strict=False):
        alone = runners.generate(builtin_causal, prompt, "dflash", drafter=tmp_path)
        assert (out.text, out.acceptance_lengths) == (problem.solution, alone.acceptance_lengths)
        assert len(set(out.acceptance_lengths)) > 1


def test_no_other_loader_takes_it_for_a_standard_drafter(folder):
    with pytest.raises(ValueError, match="dflash_input_only"):
        AutoConfig.from_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    assert config["architectures"] != ["DFlashDraftModel"]
    assert not {"dflash_config", "mask_token_id"} & config.keys()


def test_causal_layers_are_refused(folder, tmp_path):
    path = shutil.copytree(folder, tmp_path / "edited") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"is_causal": True}))
    with pytest.raises(runners.InputError, match="cannot have causal or sliding layers"):
        read_shape(path.parent)


def test_a_folder_from_before_the_option_resumes_only_without_it(folder, tmp_path):
    assert "input_only True, not False" in str(train(folder, "--layers 3").exception)
    recipe = json.loads((folder / "recipe.json").read_text())
    del recipe["input_only"]
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    assert "input_only False, not True" in str(train(tmp_path, OPTIONS).exception)
    assert train(tmp_path, "--layers 3").exit_code == 0
    assert not read_shape(tmp_path).input_only
    assert weights(tmp_path) != weights(folder)
