"""A user's own network: registered, loaded through auto_map, or given as a module."""

import importlib.util
import json
import shutil
from contextlib import ExitStack

import pytest
import torch
import transformers
from safetensors.torch import save_file

import runners
import search
from runners.common.model_options import ModelOptions
from runners.generation import decode_batch
from runners.models.artifacts import pack_model, unpack_model
from runners.models.checkpoint import BUILTIN, Checkpoint
from runners.models.loading import inspect_model
from runners.samplers import SAMPLERS
from tests.support import run_search

CODE = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, vocabulary, block=0, uses_mask=True):
        super().__init__()
        self.block, self.uses_mask = block, uses_mask
        self.embed, self.head = nn.Embedding(vocabulary, 16), nn.Linear(16, vocabulary)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.register_buffer("rates", torch.arange(1, 17) / 7, persistent=False)

    def forward(self, ids, mask):
        places = torch.arange(ids.shape[1])
        x = self.embed(ids) + (places[:, None] * self.rates).sin()
        later = places // self.block > places[:, None] // self.block if self.block else None
        return self.head(self.layer(x, later, mask == 0 if self.uses_mask else None))
"""
MODELING = """
from transformers import PreTrainedConfig, PreTrainedModel
from .parts.net import Net

class LabConfig(PreTrainedConfig):
    model_type = "lab"

class LabModel(PreTrainedModel):
    config_class = LabConfig

    def __init__(self, config):
        super().__init__(config)
        self.net = Net(config.vocab_size, config.block)

    def forward(self, input_ids, attention_mask=None):
        return {"logits": self.net(input_ids, attention_mask)}
"""
PLUGIN = """
import json
import runners
from safetensors.torch import load_file

@runners.network("lab")
def load(path, device, dtype):
    assert json.loads((path / "config.json").read_text())["model_type"] == "lab"
    weights = {k[4:]: v for k, v in load_file(path / "model.safetensors").items()}
    net = Net(len(weights["embed.weight"]))
    net.load_state_dict(weights)
    return net
"""
PROMPTS = [[9, 10, 11, 12, 13, 14, 15, 16, 17], [20, 21, 22]]
TOKENIZER = BUILTIN["builtin"]
CONFIG = json.loads((TOKENIZER / "config.json").read_text())
VOCABULARY = CONFIG["vocab_size"]


@pytest.fixture
def lab(tmp_path):
    """Return a checkpoint with its own code, and a function that builds its network."""
    folder = tmp_path / "lab"
    (folder / "parts").mkdir(parents=True)
    (folder / "parts" / "net.py").write_text(CODE)
    (folder / "modeling_lab.py").write_text(MODELING)
    (tmp_path / "plugin.py").write_text(CODE + PLUGIN)
    for file in TOKENIZER.glob("tokenizer*"):
        shutil.copy(file, folder)
    auto_map = {"AutoConfig": "modeling_lab.LabConfig", "AutoModel": "modeling_lab.LabModel"}
    config = {"model_type": "lab", "vocab_size": VOCABULARY, "block": 0, "auto_map": auto_map}
    config |= {key: value for key, value in CONFIG.items() if key.endswith("_token_id")}
    (folder / "config.json").write_text(json.dumps(config))
    spec = importlib.util.spec_from_file_location("net", folder / "parts" / "net.py")
    spec.loader.exec_module(code := importlib.util.module_from_spec(spec))

    def build(**options):
        torch.manual_seed(0)
        return code.Net(VOCABULARY, **options).eval()

    weights = {f"net.{name}": tensor for name, tensor in build().state_dict().items()}
    save_file(weights, folder / "model.safetensors")
    return folder, build


def decoded(model, sampler, prompts=PROMPTS, **settings):
    method = SAMPLERS[sampler]
    settings = method.settings.parse({"gen_length": 8, **settings})
    done = decode_batch(model, prompts, method, settings, [0] * len(prompts))
    return [row.token_ids for row in done]


@torch.no_grad()
def plain_loop(net, prompt, mask_id, shift=0):
    tokens = torch.tensor([prompt + [mask_id] * 8])
    for _ in range(8):
        chances = net(tokens, torch.ones_like(tokens)).softmax(-1).roll(int(shift), 1)[0]
        chances[:, mask_id] = 0
        confidence, best = chances.max(-1)
        place = confidence.where(tokens[0] == mask_id, -1).argmax()
        tokens[0, place] = best[place]
    return tokens[0, -8:].tolist()


def space(model, **keys):
    return {
        "model": model,
        "task": {"name": "arithmetic", "gen_length": 8},
        "samplers": {"llada": {"steps": [2, 4]}},
        "search": {"strategy": "grid", "examples": 2, "confirm": 0, "timing": "measured"},
        "workers": {"ray": False, "batch_size": 2},
        **keys,
    }


@pytest.mark.parametrize("shifted", [False, True])
def test_trusted_code_decodes_a_batch_as_a_plain_loop_does_each_prompt(lab, shifted):
    folder, build = lab
    model = runners.load_model(folder, trust_remote_code=True, shifted=shifted)
    expected = [plain_loop(build(), prompt, model.info.mask_id, shifted) for prompt in PROMPTS]
    assert decoded(model, "llada") == expected


def test_no_code_runs_without_trust(lab, tmp_path):
    folder, _ = lab
    (folder / "modeling_lab.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(runners.InputError, match=r"model\.trust_remote_code"):
        runners.load_model(folder)
    assert not (tmp_path / "ran").exists()


def test_code_is_in_the_identity_and_travels_to_workers(lab):
    folder, _ = lab
    checkpoint = Checkpoint.find(folder, options=ModelOptions(trust_remote_code=True))
    before = checkpoint.identity()
    with ExitStack() as stack:
        arrived = unpack_model(pack_model(checkpoint, before), stack)
        assert arrived.folder != folder
        assert inspect_model(arrived).checkpoint.identity() == before
    (folder / "parts" / "net.py").write_text(CODE.replace("/ 7", "/ 9"))
    assert checkpoint.identity() != before


def test_three_ways_to_give_a_network_sweep_alike_and_an_edit_is_another_model(lab, tmp_path):
    folder, build = lab
    plugin = tmp_path / "plugin.py"
    spaces = {
        "code": space({"path": str(folder), "trust_remote_code": True}),
        "module": space({"path": build(), "tokenizer": TOKENIZER}),
        "plugin": space({"path": str(folder), "network": "lab"}, plugins=[str(plugin)]),
    }
    (tmp_path / "ray.yaml").write_text(json.dumps(spaces["plugin"]))
    on_ray = ["--set=workers.ray=true", "--set=workers.count=1", "--out", tmp_path / "plugin"]
    run_search("launch", tmp_path / "ray.yaml", *on_ray)
    runs = [search.launch(spaces[name], out=tmp_path / name) for name in ("code", "module")]
    runs.append(search.load_run(tmp_path / "plugin"))
    outputs = [sorted(run.decodes()["output"]) for run in runs]
    assert len(outputs[0]) == 4
    assert outputs[0] == outputs[1] == outputs[2]
    assert runs[2].plot("confidence").data
    again = search.launch(spaces["module"], out=tmp_path / "module")
    assert again.decodes()["seconds"].equals(runs[1].decodes()["seconds"])
    plugin.write_text(CODE.replace("/ 7", "/ 9") + PLUGIN)
    with pytest.raises(runners.InputError, match="model"):
        search.launch(spaces["plugin"], out=tmp_path / "plugin")
    decode, stored = runners.load_setting(runs[2].recommended()), runs[2].decodes()
    assert [reply.text for reply in decode(stored["prompt"])] == list(stored["output"])
    with pytest.raises(runners.InputError, match="no folder can keep"):
        search.launch(runs[1])
    with pytest.raises(runners.InputError, match=r"workers\.ray: false"):
        search.launch(spaces["module"], overrides=["workers.ray=true"], out=tmp_path / "ray")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("declared", [None, "block", "causal"])
@pytest.mark.parametrize(("block", "real"), [(0, None), (1, "causal"), (4, "block"), (32, "block")])
def test_attention_must_be_as_declared(lab, block, real, declared, dtype):
    options = {"tokenizer": TOKENIZER, "attention": declared, "dtype": dtype}
    if declared != real:
        with pytest.raises(runners.InputError, match=f"attention: {real or 'bidirectional'}"):
            runners.load_model(lab[1](block=block), **options)
        return
    info = runners.load_model(lab[1](block=block), **options).info
    assert info.takes_batches
    assert info.trained_block == (block if real == "block" else None)


def test_causal_and_block_causal_networks_decode_without_a_cache(lab):
    net = lab[1](block=1)
    model = runners.load_model(net, tokenizer=TOKENIZER, attention="causal")
    rows = decoded(model, "autoregressive", stop_token_ids=[])
    for prompt, row in zip(PROMPTS, rows, strict=True):
        tokens = torch.tensor([prompt + row])
        assert net(tokens, tokens * 0 + 1).argmax(-1)[0, -9:-1].tolist() == row
    model = runners.load_model(lab[1](block=4), tokenizer=TOKENIZER, attention="block")
    alone = [decoded(model, "unmask", [prompt], block_size=4)[0] for prompt in PROMPTS]
    assert decoded(model, "unmask", block_size=4) == alone


def test_a_network_that_reads_its_padding_runs_only_one_prompt_at_a_time(lab, tmp_path):
    given = {"path": lab[1](uses_mask=False), "tokenizer": TOKENIZER}
    with pytest.raises(runners.InputError, match=r"padded.*batch_size must be 1"):
        search.launch(space(given), out=tmp_path / "batched")
    outputs = [
        search.launch(
            space(given),
            overrides=["workers.batch_size=1", f"search.timing={timing}"],
            out=tmp_path / timing,
        ).decodes()["output"]
        for timing in ("measured", "modelled")
    ]
    assert sorted(outputs[0]) == sorted(outputs[1])


def test_other_mistakes_are_named(lab):
    folder, build = lab
    headless, noisy, shifted = build(), build(), build()
    headless.head = torch.nn.Identity()
    noisy.head.register_forward_hook(lambda _, __, out: out + torch.rand_like(out))
    shifted.register_forward_hook(
        lambda _, given, out: out + 9 * torch.eye(VOCABULARY)[given[0].roll(-1, 1)]
    )
    for module, cause in ((headless, "hidden states"), (noisy, "dropout"), (shifted, "shifted")):
        with pytest.raises(runners.InputError, match=cause):
            runners.load_model(module, tokenizer=TOKENIZER)
    with pytest.raises(runners.InputError, match="Unknown network 'lab'"):
        runners.load_model(folder, network="lab")
    runners.network("lab")(lambda path, device, dtype: 1 / 0)
    with pytest.raises(runners.InputError, match="ZeroDivisionError"):
        runners.load_model(folder, network="lab")


def test_a_causal_models_own_code_keeps_its_cache_and_is_never_passed_over(tmp_path):
    folder = shutil.copytree(BUILTIN["builtin_causal"], tmp_path / "own")
    (folder / "own.py").write_text(
        "from transformers import Qwen3ForCausalLM\nclass Own(Qwen3ForCausalLM): pass\n"
    )
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoModelForCausalLM": "own.Own"}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(runners.InputError, match="trust_remote_code"):
        runners.load_model(folder)
    with pytest.raises(runners.InputError, match="attention: causal"):
        runners.load_model(folder, trust_remote_code=True, mask_token=5)
    model = runners.load_model(folder, trust_remote_code=True, attention="causal")
    assert type(model.network.model).__name__ == "Own"
    expected = decoded(runners.load_model("builtin_causal"), "autoregressive")
    assert decoded(model, "dflash", drafter="builtin") == expected


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"is_causal": False}, "is_causal"),
        ({"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ({"alibi": True}, "alibi"),
        ({"sliding_window": 4}, "sliding_window"),
        ({"my_attention_scale": 0.5}, "my_attention_scale"),
        ({"bidirectional": True}, "bidirectional"),
        ({"use_rope": False}, "use_rope"),
        ({"rope_parameters": {"rope_theta": 100.0, "stretch": 2}}, r"rope_parameters\.stretch"),
        ({"attention_bias": False}, r"k_proj\.bias"),
        ({"num_hidden_layers": 1}, r"layers\.1\."),
    ],
)
def test_no_config_key_is_passed_over_on_transformers_models(tmp_path, change, cause):
    with pytest.raises(runners.InputError, match=cause):
        load_llama(tmp_path, change)


def test_config_keys_that_change_nothing_are_allowed(tmp_path):
    keys = {"is_llama_config": True, "unsloth_version": "2025.1", "use_flash_attention": True}
    keys |= {"use_mrope": False, "use_rope": True, "n_layers": 2, "attn_pdrop": 0.1}
    assert load_llama(tmp_path, keys | {"mask_token_id": 3, "my_scale": 1.0}).info.causal


def load_llama(tmp_path, change):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 16}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=2, attention_bias=True)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    saved = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(saved | change))
    return runners.load_model(tmp_path)
