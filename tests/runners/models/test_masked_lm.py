import json
import shutil

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

import runners
from runners import InputError
from runners.backends.messages import Chunk, Setup
from runners.generation import decode_batch
from runners.models.artifacts import Artifact
from runners.samplers import SAMPLERS, Canvas
from runners.workers.worker import Worker
from search.space.load import load_space
from search.space.preparing import prepare_sweep
from tests.runners.models.support import CLS, MASK, POSITIONS, SEP, WORDS, save_tiny


# Positions that are learned, learned from an offset, and rotary.
@pytest.fixture(scope="module", params=["bert", "roberta", "modernbert"])
def tiny(request, tmp_path_factory):
    return runners.load_model(save_tiny(tmp_path_factory.mktemp("tiny"), request.param), "cpu")


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("bert"))


def test_each_row_of_a_padded_batch_gets_the_logits_of_transformers(tiny):
    prompts = [tiny.info.encode(text) for text in ("a b c d e f", "g", "h i j")]
    assert prompts[1] == [CLS, WORDS.index("g")]
    logits = Canvas(tiny, prompts, 4, [0, 0, 0]).full_pass(slice(1, 4))
    plain = transformers.AutoModelForMaskedLM.from_pretrained(tiny.info.checkpoint.folder)
    for row, prompt in enumerate(prompts):
        expected = plain(torch.tensor([prompt + [MASK] * 4 + [SEP]])).logits[0, -4:-1]
        torch.testing.assert_close(logits[row], expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("llada", {"block_size": 4, "cfg_scale": 0.5}),
        ("dream", {"steps": 4, "temperature": 1.0}),
        ("fast_dllm", {"cache": "none", "threshold": 0.3}),
        ("scan", {"block_size": 2, "threshold": 0.3}),
    ],
)
def test_samplers_with_no_cache_decode_alike_alone_and_in_a_batch(tiny, name, settings):
    prompts = [tiny.info.encode(text) for text in ("a b c d e f", "g")]
    settings = settings | {"gen_length": 8}
    method = SAMPLERS.find(name)
    batch = decode_batch(tiny, prompts, method, method.settings.parse(settings), [0, 0])
    alone = [runners.generate(tiny, prompt, name, **settings) for prompt in prompts]
    assert [result.token_ids for result in batch] == [result.token_ids for result in alone]


def test_the_longest_prompt_that_is_accepted_runs_and_one_more_token_is_refused(tiny):
    room = tiny.info.max_length - 4
    assert POSITIONS - 2 <= tiny.info.max_length < POSITIONS
    assert len(runners.generate(tiny, [5] * room, "llada", gen_length=4).token_ids) == 4
    with pytest.raises(InputError, match=f"A prompt of {room + 1} tokens plus gen_length 4"):
        runners.generate(tiny, [5] * (room + 1), "llada", gen_length=4)


def test_a_worker_warms_up_and_decodes(bert):
    worker = Worker(Setup((Artifact(str(bert)),), "cpu", "bfloat16", 1, 2, (), ()))
    decoded = worker.decode(Chunk("llada", {"gen_length": 4}, [[CLS, 5], [CLS, 6, 7]], [0, 1]))
    assert [result.forward_passes for result in decoded] == [4, 4]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("fast_dllm: {cache: dual}", "fast_dllm with cache: dual needs a key/value cache"),
        ("scan: {block_size: 8}", "scan needs a key/value cache"),
    ],
)
def test_a_sweep_of_a_sampler_that_needs_a_cache_is_refused(bert, entry, message):
    space = load_space(None, [f"model={bert}", "task=arithmetic", f"samplers={{{entry}}}"])
    with pytest.raises(InputError, match=message):
        prepare_sweep(space)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "t5"}, "is of type 't5'"),
        ({"model_type": "bart"}, "sets is_encoder_decoder"),
        ({"is_decoder": True}, "sets is_decoder"),
        ({"quantization_config": {"quant_method": "gptq"}}, "sets quantization_config"),
        ({"num_attention_heads": 5}, "transformers cannot build it"),
        ({"intermediate_size": 64}, "other shapes, among them bert.encoder"),
    ],
)
def test_a_config_that_cannot_be_run_is_refused_by_name(bert, tmp_path, changes, message):
    config = shutil.copytree(bert, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(InputError, match=message):
        runners.load_model(config.parent)


def test_a_checkpoint_with_no_head_is_refused_not_filled_at_random(tmp_path):
    with pytest.raises(InputError, match=r"among them cls\.predictions"):
        runners.load_model(save_tiny(tmp_path, head=transformers.AutoModel))


def test_with_no_tokenizer_the_config_must_name_the_mask(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "model", ignore=shutil.ignore_patterns("token*"))
    with pytest.raises(InputError, match="gives its mask_token_id"):
        runners.load_model(folder)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"mask_token_id": MASK}))
    assert runners.generate(runners.load_model(folder), [5], "llada", gen_length=3).text is None


def test_the_real_modernbert_completes_a_sentence():
    name = "answerdotai/ModernBERT-base"
    try:
        snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    except OSError as error:  # the hub's errors, and no others
        pytest.skip(f"{name} cannot be downloaded here: {type(error).__name__}")
    model = runners.load_model(name, device="cpu")
    assert (
        runners.generate(model, "The capital of France is", "llada", gen_length=2).text == " Paris."
    )
