"""The published checkpoints' sizes, and the two families' tokenizers."""

import json
import shutil

import pytest
import torch

from runners.models.loading import inspect_model
from runners.models.transformer import Transformer
from tests.support import DATA

# The test checkpoints have the published configs, but for these keys.
PUBLISHED = {
    "llada": {
        "d_model": 4096,
        "n_layers": 32,
        "n_heads": 32,
        "n_kv_heads": 32,
        "mlp_hidden_size": 12288,
        "embedding_size": 126464,
        "vocab_size": 126464,
        "mask_token_id": 126336,
        "eos_token_id": 126081,
    },
    "dream": {
        "hidden_size": 3584,
        "num_hidden_layers": 28,
        "intermediate_size": 18944,
        "num_attention_heads": 28,
        "num_key_value_heads": 4,
        "vocab_size": 152064,
        "mask_token_id": 151666,
        "eos_token_id": 151643,
    },
}


@pytest.mark.parametrize(
    ("family", "count", "size"), [("llada", 291, 16_031_162_368), ("dream", 339, 15_231_233_024)]
)
def test_a_real_size_config_implies_the_published_tensors(tmp_path, family, count, size):
    config = json.loads((DATA / family / "config.json").read_text()) | PUBLISHED[family]
    (tmp_path / "config.json").write_text(json.dumps(config))
    info = inspect_model(tmp_path)
    with torch.device("meta"):
        network = Transformer(info.shape).to(torch.bfloat16)
    tensors = dict(info.architecture.tensors(network))
    assert len(tensors) == count
    assert sum(tensor.nbytes for tensor in tensors.values()) == size
    assert info.shape.parameters * 2 == size  # so no parameter is left without a tensor


CHATS = {
    "llada": "<|startoftext|><|start_header_id|>user<|end_header_id|>\n\nWhat is 2+2?<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>\n\n",
    "dream": "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
    "<|im_start|>user\nWhat is 2+2?<|im_end|>\n<|im_start|>assistant\n",
}


@pytest.mark.parametrize("family", CHATS)
def test_a_prompt_becomes_one_user_turn_unless_chat_is_off(request, family):
    info = request.getfixturevalue(family).info
    spell = info.tokenizer.backend.decode
    assert spell(info.encode("What is 2+2?")) == CHATS[family]
    assert spell(info.encode("What is 2+2?", chat=False)) == "What is 2+2?"


def test_dreams_special_tokens_are_single_ids_and_end_an_answer(dream):
    info = dream.info
    assert info.encode("<|im_start|><|im_end|><|mask|>", chat=False) == [152, 153, info.mask_id]
    assert (info.eos_id, info.end_ids, info.shifted) == (151, {151, 153}, True)
    answer = info.encode("It is 4 .", chat=False)
    unnamed = info.shape.vocabulary - 1  # the head has more rows than the tokenizer has tokens
    read = info.tokenizer.answer([*answer, unnamed, 153, *answer], info.end_ids, ())
    assert (read.text, read.tokens) == ("It is 4 .", len(answer) + 1)


def test_the_code_that_a_checkpoint_names_is_never_run(tmp_path):
    folder = shutil.copytree(DATA / "dream", tmp_path / "dream", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    for name in ("tokenization", "configuration", "modeling"):
        (folder / f"{name}_dream.py").write_text("raise SystemExit('remote code ran')")
    assert type(inspect_model(folder).tokenizer.backend).__name__ == "Qwen2Tokenizer"
