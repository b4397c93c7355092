"""A server's flags as parameters, and settings as an engine's command. No engine is needed."""

import json
import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import search
from runners import InputError
from runners.backends.servers.client import Completion
from runners.backends.servers.protocol import Prompt, Served, read_reply
from runners.common.errors import RunError
from runners.common.server_flags import nested
from runners.common.serving_engines import ENGINES, Load
from runners.models.thinking import ThinkingMarkers
from search.results.deployment import deployment
from search.space.load import load_space
from search.space.preparing import prepare_evaluation
from tests.support import DATA


def space_of(sampler, entry, overrides=(), **sections):
    space = {"model": "builtin_causal", "task": "arithmetic", "samplers": {sampler: entry}}
    return load_space(space | sections, overrides)


def test_flags_are_lists_and_ranges_with_dots_inside_json():
    entry = {"--speculative-config": {"method": "ngram"}, "--enforce-eager": [True, False]}
    entry["--gpu-memory-utilization"] = {"low": 0.5, "high": 1, "step": 0.5}
    name = "--speculative-config.num_speculative_tokens"
    overrides = [f"samplers.vllm.{name}={{low: 1, high: 9}}", f"samplers.vllm.{name}.high=3"]
    points = space_of("vllm", entry, overrides).domain().points
    assert len({point.config for point in points}) == 12
    engine, flags = ENGINES["vllm"], nested(points[-1].parameters, "--")
    flags = engine.with_defaults(flags, engine.sizing(Load(8, 2)) | engine.measuring(flags))
    assert shlex.join(engine.arguments("m", flags, None)) == (
        "vllm serve m --no-enforce-eager --gpu-memory-utilization 1.0 --speculative-config "
        """'{"method": "ngram", "num_speculative_tokens": 3}' --max-num-seqs 8 """
        "--generation-config vllm --tensor-parallel-size 2 --no-enable-prefix-caching "
        "--per-request-spec-decode-metrics summary"
    )


def test_a_flag_in_the_space_replaces_our_default():
    engine = ENGINES["llama_cpp"]
    assert engine.with_defaults({"--no-cache-prompt": False}, engine.measuring({})) == {
        "--no-cache-prompt": False,
        "--cache-ram": 0,
    }
    assert engine.arguments("m", {"--no-cache-prompt": False}, None)[-1] == "--cache-prompt"


def test_a_file_counts_by_its_content_and_an_engine_by_its_version(tmp_path, monkeypatch):
    def config(name):
        entry = {"--spec-draft-model": name, "--lora-scaled": f"{name}:0.5"}
        space = {"model": "m", "task": "arithmetic", "samplers": {"llama_cpp": entry}}
        (tmp_path / "space.yaml").write_text(json.dumps(space))
        return load_space(tmp_path / "space.yaml").domain().points[0].config

    for name, content in (("a.gguf", "one"), ("b.gguf", "one"), ("c.gguf", "two")):
        (tmp_path / name).write_text(content)
    first = config("a.gguf")
    assert first == config("b.gguf") != config("c.gguf")
    (program := tmp_path / "llama-server").write_text("#!/bin/sh\necho 'version: 0 (other)' >&2")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert config("a.gguf") != first


@pytest.mark.parametrize(
    ("sampler", "entry", "cause"),
    [
        ("llama_cpp", {"--host": "0.0.0.0"}, "loopback"),
        ("llama_cpp", {"--api_key": "secret"}, "loopback"),
        ("vllm", {"--hos": "0.0.0.0"}, "cannot set --host"),
        ("vllm", {"--host=0.0.0.0": True}, "not the name of a flag"),
        ("sglang", {"--enable-metrics": "--host=0.0.0.0"}, "read as a flag"),
        ("sglang", {"--enable-metrics": [["a", "--port", 1]]}, "read as a flag"),
        ("sglang", {"--config": "more.yaml"}, "must show every flag"),
        ("llama_cpp", {"--temp": [0, 1]}, "Use temperature"),
        ("llama_cpp", {"-c": 512}, "long names"),
        ("llama_cpp", {"--ctx-size": {"low": "a", "high": "b"}}, "valid number"),
        ("llama_cpp", {"request.n": 2}, "follows from the space"),
        ("vllm", {"--speculative-config": "x", "--speculative-config.model": "y"}, "as a whole"),
        (
            "sglang",
            {"--dllm-algorithm": "LowConfidence", "--dllm-algorithm-config.treshold": 0.9},
            "would ignore 'treshold'",
        ),
        ("sglang", {"--dllm-algorithm": "LowConfidence", "temperature": 1}, "ignore temperature"),
        ("endpoint", {"url": "http://me:secret@localhost/v1"}, "cannot hold a login"),
        ("endpoint", {"url": "localhost:8000"}, "should be an address"),
        ("endpoint", {"url": "http://localhost", "--parallel": 2}, "takes no flag"),
    ],
)
def test_what_a_space_cannot_say_is_refused(sampler, entry, cause):
    with pytest.raises(InputError, match=cause):
        space_of(sampler, entry).domain()


@pytest.mark.parametrize(
    ("sampler", "entry", "cause"),
    [
        ("llama_cpp", {"--hf-repo-draft": "lab/draft:Q8_0"}, "give --spec-draft-model its path"),
        ("llama_cpp", {"--mmproj-url": "https://lab.invalid/a.gguf"}, "could change unseen"),
        ("llama_cpp", {"--fim-qwen-7b-spec": True}, "downloads a model"),
        ("vllm", {"--lora-modules": [["a=lab/lora"]]}, "names 'a=lab/lora'"),
        ("vllm", {"--speculative-config.model": "/on/another/node"}, "no file or folder here"),
        ("vllm", {"--tokenizer": "gpt2"}, "hub id as owner/name"),
        ("vllm", {"--speculative-config.revision": "v2"}, r"model: owner/name@v2"),
        ("vllm", {"--code-revision": "main"}, "whole commit"),
        ("sglang", {"--tokenizer-path": "lab/model"}, "could change unseen"),
        ("sglang", {"--speculative-token-map": "lab/maps/hot.pt"}, "could change unseen"),
    ],
)
def test_a_model_in_a_flag_is_refused_if_it_could_change_unseen(sampler, entry, cause):
    with pytest.raises(InputError, match=cause):
        prepare_evaluation(space_of(sampler, entry), 1)


def test_a_flag_that_names_no_model_elsewhere_is_accepted(tmp_path):
    entry = {"--speculative-config.model": "[ngram]", "--download-dir": "cache/models"}
    entry |= {"--tokenizer": str(tmp_path), "--lora-modules": [[f"a={tmp_path}"]]}
    assert prepare_evaluation(space_of("vllm", entry), 1).domain.points
    entry = {"--tensor-split": "3/1", "--spec-default": True}
    assert prepare_evaluation(space_of("llama_cpp", entry), 1).domain.points


@pytest.mark.parametrize(
    ("engine", "entry", "expected"),
    [
        ("vllm", {"--tokenizer": "lab/words@1"}, "--tokenizer lab/words --tokenizer-revision 1"),
        (
            "vllm",
            {"--spec-model": "lab/draft@1"},
            """draft --speculative-config '{"revision": "1"}'""",
        ),
        ("vllm", {"--speculative-config.method": "mtp"}, '{"method": "mtp", "revision": "abc"}'),
        (
            "sglang",
            {"--speculative-draft-model-path": "lab/draft@1"},
            "lab/draft --speculative-draft-model-revision 1",
        ),
    ],
)
def test_a_commit_goes_into_the_engines_own_flag(engine, entry, expected):
    assert expected in script_for(engine, entry, engine)


def test_a_missing_program_is_named_with_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    space = {"model": "builtin_causal", "task": "arithmetic", "samplers": {"vllm": {}}}
    with pytest.raises(InputError, match="pip install vllm"):
        search.evaluate(space, examples=1, out=tmp_path / "run")


def test_only_a_server_spans_gpus():
    assert (
        prepare_evaluation(space_of("vllm", {}, workers={"gpus": 4}), 1).worker_demand().gpus == 4
    )
    with pytest.raises(InputError, match="above 1 only"):
        prepare_evaluation(space_of("autoregressive", {}, workers={"gpus": 2}), 1)


@pytest.mark.parametrize("family", ["llada2", "sdar"])
def test_a_server_is_sent_the_tokens_that_our_engine_is_fed(family):
    own, served = (
        prepare_evaluation(space_of(sampler, {}, model=str(DATA / family)), 1)
        for sampler in (family, "sglang")
    )
    prompt = served.backend.prompt(served.problems["test"][0])
    assert prompt.ids == own.problems["test"][0].token_ids
    assert set(prompt.served.end_ids) == own.backend.model.end_ids
    assert served.space.task == own.space.task


def reply_to(events, served=None, **request):
    completion = Completion(latency=2.0)
    for event in events:
        completion.add(event, 0.5)
    prompt = Prompt("text", served or Served())
    return read_reply(completion, prompt, {"max_tokens": 9, "temperature": 0, **request}, 4)


@pytest.mark.parametrize(
    "acceptance",
    [
        {"metrics": {"speculative_decoding": {"mean_acceptance_length": 3, "num_spec_steps": 2}}},
        {"sglext": {"spec_tokens_details": {"spec_verify_ct": 2, "spec_num_correct_drafts": 4}}},
        {"timings": {"predicted_n": 7, "draft_n_accepted": 4}},
    ],
)
def test_each_engines_acceptance_is_the_same_quantity(acceptance):
    last = {"choices": [], "usage": {"completion_tokens": 7}, "sglext": None}
    row = reply_to([{"choices": [{"text": "a", "finish_reason": "stop"}]}, acceptance, last])
    assert row.extras == {"first_token": 0.5, "acceptance_length": 3}
    assert (row.tokens, row.seconds, row.latency) == (7, 0.5, 2)


def test_thinking_is_spelled_as_our_engine_stores_it():
    deltas = [{"reasoning_content": "Hm."}, {"content": "4"}]
    row = reply_to([{"choices": [{"delta": delta}]} for delta in deltas])
    assert row.text == "<think>Hm.</think>4"
    assert "tokens" in row.missing_counts
    markers = ThinkingMarkers("[THINK]", "[/THINK]")
    served = Served(special_tokens=(*markers, "</s>"), markers=markers)
    assert reply_to([{"choices": [{"text": "[THINK]Hm.[/THINK]4</s>"}]}], served).text == row.text
    with pytest.raises(RunError, match=r"task\.thinking"):
        reply_to([{"choices": [{"text": "<think>Hm.", "finish_reason": "stop"}]}], stop=["\n"])


def script_for(sampler, entry, engine):
    space = space_of(sampler, entry)
    view = SimpleNamespace(space=space, pinned_model={"path": "lab/model", "revision": "abc"})
    view.caption = view.verdict = ""
    view.launch = SimpleNamespace(weights="lab/model@abc", stored=None, pinned=dict)
    return deployment(view, space.domain().points[0], engine, Path()).script


@pytest.mark.parametrize(
    ("sampler", "entry", "engine", "expected"),
    [
        ("dflash", {"block_size": 8}, "vllm", '"model": "lab/draft", "num_speculative_tokens": 7'),
        ("dflash", {"block_size": 8}, "sglang", "--speculative-dflash-block-size 8 --revision abc"),
        ("dflash", {"block_size": 4, "drafter": "builtin"}, "llama_cpp", "--spec-draft-n-max 3"),
        (
            "eagle3",
            {"branches": 4, "depth": 2, "tree_size": 16},
            "sglang",
            "num-steps 3 --speculative-eagle-topk 4 --speculative-num-draft-tokens 16",
        ),
        ("eagle3", {"branches": 1, "tree_size": 4}, "sglang", "--speculative-num-steps 3 "),
        ("eagle3", {"branches": 1, "depth": 2}, "vllm", '"num_speculative_tokens": 3'),
        ("sdar", {}, "sglang", "'block_size: 4' 'threshold: 0.85'"),
        ("llada21", {}, "sglang", "'edit_threshold: 0.9' 'max_post_edit_steps: 16'"),
        ("diffusion_gemma", {"t_min": 0.2}, "vllm", '"t_min": 0.2'),
    ],
)
def test_our_samplers_become_an_engines_flags(sampler, entry, engine, expected):
    drafter = {"drafter": "lab/draft"} if sampler in ("dflash", "eagle3") else {}
    assert expected in script_for(sampler, drafter | entry, engine)


def test_the_first_line_writes_the_file_that_the_command_names(tmp_path):
    writes, command = script_for("diffusion_gemma", {}, "sglang").splitlines()
    subprocess.run(["sh", "-c", writes], cwd=tmp_path, check=True)
    (file,) = tmp_path.iterdir()
    assert f"--dllm-algorithm-config {file.name}" in command
    assert yaml.safe_load(file.read_text())["sampler_config"] == {"entropy_bound": 0.1}


@pytest.mark.parametrize(
    ("sampler", "entry", "engine", "cause"),
    [
        ("eagle3", {"drafter": "builtin", "branches": 4}, "vllm", "branches is 4"),
        ("llada2", {"steps": 8}, "sglang", "steps is 8"),
        ("llada2", {}, "vllm", "Use --format sglang"),
        ("llada21", {"num_to_transfer": 2}, "sglang", "num_to_transfer is 2"),
        ("sdar", {"temperature": 1}, "sglang", "temperature is 1"),
        ("diffusion_gemma", {"draw": "argmax"}, "vllm", "draw is argmax"),
        ("scan", {}, "llama_cpp", "the sampler scan"),
        ("vllm", {}, "sglang", "Use --format vllm"),
    ],
)
def test_a_setting_that_an_engine_lacks_gives_no_command(sampler, entry, engine, cause):
    with pytest.raises(InputError, match=cause):
        script_for(sampler, entry, engine)
