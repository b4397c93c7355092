import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import runners
from runners.models.checkpoint import Checkpoint
from tests.support import DATA

SHARD = "model-00002-of-00002.safetensors"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(DATA / "llada", tmp_path / "model")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_folder_with_no_tokenizer_works_on_token_ids(folder, llada):
    for path in folder.glob("tokenizer*"):
        path.unlink()
    model = runners.load_model(folder, device="cpu")
    out = runners.generate(model, [1, 2], "llada", gen_length=8)
    assert out.text is None
    assert out.token_ids == runners.generate(llada, [1, 2], "llada", gen_length=8).token_ids
    with pytest.raises(runners.InputError, match="no tokenizer"):
        runners.generate(model, "hello", "llada")


def test_stray_weights_and_remote_code_are_ignored(folder, llada):
    (folder / "model-00009-of-00009.safetensors").write_text("stale")
    for name in ("modeling_llada.py", "configuration_llada.py"):
        (folder / name).write_text("raise SystemExit('remote code ran')")
    model = runners.load_model(folder, device="cpu")
    assert torch.equal(model.network.embedding, llada.network.embedding)


def test_a_hub_id_loads_from_the_hubs_cache(tmp_path, monkeypatch, llada):
    repository, commit = tmp_path / "models--owner--tiny", "a" * 40
    shutil.copytree(DATA / "llada", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    model = runners.load_model("owner/tiny", device="cpu")
    assert model.info.checkpoint.identity() == f"owner/tiny@{commit}"
    assert torch.equal(model.network.head, llada.network.head)
    with pytest.raises(runners.InputError, match="the hub did not supply it"):
        runners.load_model("owner/absent")


def test_identity_follows_the_weights_not_the_path(folder):
    assert Checkpoint.find(folder).identity() == Checkpoint.find(DATA / "llada").identity()
    save_file({name: w + 1 for name, w in load_file(folder / SHARD).items()}, folder / SHARD)
    assert Checkpoint.find(folder).identity() != Checkpoint.find(DATA / "llada").identity()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / SHARD).unlink(), f"lacks its weights file {SHARD}"),
        (
            lambda f: (f / SHARD).write_bytes((f / SHARD).read_bytes()[:999]),
            "damaged or incomplete",
        ),
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: (f / "config.json").write_text("{"), "Cannot read config.json"),
        (lambda f: edit_config(f, alibi=True), "alibi"),
        (lambda f: edit_config(f, mlp_hidden_size=96), "config.json implies"),
        (lambda f: edit_config(f, n_layers=3), "lacks 9 tensors"),
        (lambda f: edit_config(f, n_layers=1), "config.json does not imply"),
    ],
)
def test_a_bad_checkpoint_is_refused_with_its_cause(folder, damage, message):
    damage(folder)
    with pytest.raises(runners.InputError, match=message):
        runners.load_model(folder, device="cpu")


def test_text_is_sent_as_one_user_turn(llada):
    tokenizer = llada.info.tokenizer
    assert tokenizer.backend.decode(tokenizer.encode(" Hi ")) == (
        "<|startoftext|><|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n"
    )
    assert tokenizer.decode(tokenizer.encode(" Hi ", chat=False)) == " Hi "


@pytest.mark.parametrize("ending", ["<|endoftext|>", "<|eot_id|>", "STOP"])
def test_tokens_are_counted_up_to_the_answers_end(llada, ending):
    tokenizer = llada.info.tokenizer
    ids = tokenizer.encode(f"1234{ending}56", chat=False)
    answer = tokenizer.answer(ids, llada.info.end_ids, stops=["STOP"])
    assert (answer.text, answer.tokens) == ("1234", 4)
