"""Tiny checkpoints and configs that several test files use."""

import json
import string

import torch
import transformers

from tests.support import DATA

PAD, CLS, SEP, MASK = 0, 2, 3, 4

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]

POSITIONS = 40


def save_tiny(folder, kind="bert", head=transformers.AutoModelForMaskedLM):
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(WORDS),
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.5,
        max_position_embeddings=POSITIONS,
        pad_token_id=PAD,
    )
    torch.manual_seed(0)
    head.from_config(config).save_pretrained(folder)
    transformers.BertTokenizer({word: n for n, word in enumerate(WORDS)}).save_pretrained(folder)
    return folder


MINI = {
    "hidden_size": 2048,
    "num_hidden_layers": 20,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "intermediate_size": 5120,
    "vocab_size": 157184,
    "num_experts": 256,
    "num_experts_per_tok": 8,
    "n_group": 8,
    "topk_group": 4,
    "moe_intermediate_size": 512,
}

FLASH = MINI | {
    "hidden_size": 4096,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "intermediate_size": 9216,
    "moe_intermediate_size": 1024,
}


def configured(folder, family, changes):
    folder.mkdir(exist_ok=True)
    config = json.loads((DATA / family / "config.json").read_text())
    ids = {"mask_token_id": 152, "eos_token_id": 151}
    (folder / "config.json").write_text(json.dumps(ids | config | changes))
    return folder
