"""Serving engines are swept as samplers. All of these run the real llama-server."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import repeat
from urllib.request import urlopen

import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import LlamaConfig, LlamaForCausalLM

import search
from runners import InputError
from runners.backends.messages import Failure
from runners.backends.servers import flag_models
from runners.backends.servers.gguf_files import served_file
from runners.backends.servers.process import ServerProcess
from runners.common.serving_engines import LLAMA_CPP
from runners.models.checkpoint import BUILTIN
from runners.workers.worker import Worker
from search.bench.servers import against_plain_client
from search.results.deployment import deployment
from search.results.run import snapshot_of
from search.results.view import view_of
from search.space.load import load_space
from search.space.preparing import prepare_evaluation
from tests.dashboards.support import command
from tests.runners.models.test_trained_files import publish  # noqa: F401
from tests.support import environment

pytestmark = pytest.mark.skipif(
    not (shutil.which("llama-server") and shutil.which("llama-quantize")),
    reason="llama.cpp is not on PATH: conda install -c conda-forge llama.cpp",
)
EXACT = {"--cache-type-k": "f32", "--cache-type-v": "f32", "--flash-attn": "off"}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(
        "runners.backends.servers.gguf_files.cache_folder",
        lambda: tmp_path_factory.getbasetemp() / "gguf",
    )


def space_of(samplers, batch_size=1, model="builtin_causal", **task):
    workers = {"ray": False, "batch_size": batch_size, "gpus": 0}
    task = {"name": "arithmetic", **task}
    return {"model": str(model), "task": task, "samplers": samplers, "workers": workers}


@contextmanager
def working(space, examples=3, **setup):
    """Yields a worker, and a chunk for each of the space's settings."""
    workload = prepare_evaluation(load_space(space), examples)
    chunks = [
        workload.chunk(point, workload.problems["test"], repeat(0))
        for point in workload.domain.points
    ]
    with closing(Worker(replace(workload.worker_setup(), device="cpu", **setup))) as worker:
        yield worker, chunks


def texts(outcome):
    assert not isinstance(outcome, Failure), outcome.reason
    return [row.text for row in outcome]


def servers(parent=None):
    return [p for p in psutil.Process(parent).children(recursive=True) if is_server(p)]


def is_server(process):
    try:
        return process.name() == "llama-server" and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def test_a_sweep_gives_serving_metrics_and_a_command_and_ends_its_servers(tmp_path):
    entry = {"quantization": "Q8_0", "--spec-type": ["none", "ngram-simple", "no-such-method"]}
    entry["--spec-ngram-simple-size-n"] = 2
    space = space_of({"llama_cpp": entry}, batch_size=2) | {
        "objectives": ["accuracy", "first_token"],
        "constraints": {"first_token_p95": {"max": 60}, "latency_p95": {"max": 60}},
        "search": {"strategy": "grid", "examples": 4, "confirm": 4, "finalists": 1},
    }
    overrides = ["samplers.llama_cpp.--spec-ngram-simple-size-m=2"]
    run = search.launch(space, overrides=overrides, out=tmp_path)
    assert not servers()
    trials = run.trials().set_index("--spec-type")
    assert "did not start" in trials.loc["no-such-method", "error"]
    assert "no-such-method" in trials.loc["no-such-method", "error"]
    plain, drafting = trials.loc["none"], trials.loc["ngram-simple"]
    assert plain["accuracy"] == drafting["accuracy"] > 0.5
    assert plain["acceptance_length"] == 1 < drafting["acceptance_length"]
    assert 0 < plain["first_token"] <= plain["first_token_p95"] < plain["latency_p95"]
    assert plain["latency"] == pytest.approx(2 * plain["seconds_per_example"])

    view = view_of(run.folder)
    with snapshot_of(run.folder) as snapshot:
        setting = snapshot.setting(view.recommended)
    words = shlex.split(deployment(view, setting, "llama_cpp", run.folder).script)
    given = dict(zip(words[1::2], words[2::2], strict=True))
    assert given["--model"] == str(served_file("builtin_causal", None, "Q8_0"))
    assert (given["--parallel"], given["--spec-type"]) == ("2", setting.parameters["--spec-type"])


@pytest.fixture
def vllm_starts(tmp_path, monkeypatch):
    """Puts a `vllm` on PATH that starts llama-server, and returns the file of its arguments."""
    (program := tmp_path / "bin" / "vllm").parent.mkdir()
    weights = shlex.quote(str(served_file("builtin_causal", None, None)))
    program.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && echo 0.36.0 && exit\necho "$@" >> "$0.log"\n'
        'while [ "$1" != --served-model-name ]; do shift; done; shift\n'
        f'exec llama-server --model {weights} --threads 1 --alias "$@"\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    return program.with_suffix(".log")


@pytest.mark.usefixtures("no_reports")
def test_hub_models_keep_their_commits_in_every_cell_when_the_branch_moves(
    publish,  # noqa: F811
    vllm_starts,
    tmp_path,
):
    def launch(digit, sizes, examples):
        publish(digit, *BUILTIN["builtin_causal"].iterdir())
        flag_models.at_commit.cache_clear()  # as in a new process
        entry = {"--speculative-config": {"model": "someone/files"}}
        space = space_of({"vllm": entry}, model="someone/files", gen_length=4)
        space["search"] = {"strategy": "grid", "examples": examples, "confirm": 1}
        del space["workers"]["batch_size"]
        search.launch(space | {"matrix": {"workers.batch_size": sizes}}, out=tmp_path / "run")

    launch("1", [1], examples=1)
    before = len(vllm_starts.read_text().splitlines())
    launch("2", [1, 2], examples=2)
    starts = vllm_starts.read_text().splitlines()
    assert len(starts) >= before + 2
    for line in (*starts, command("pareto", tmp_path / "run" / "batch_size=2", "--format", "vllm")):
        assert f'{{"model": "someone/files", "revision": "{"1" * 40}"}}' in line
        assert f"--revision {'1' * 40}" in line


def test_it_writes_what_our_engine_does_whatever_the_environment_says(monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_N_PREDICT", "3")
    with working(space_of({"llama_cpp": EXACT, "autoregressive": {}})) as (worker, (served, own)):
        for stops in ((), ("=",), ("<|eot_id|>",)):
            expected = texts(worker.decode(replace(own, stops=stops)))
            assert all(expected)
            assert texts(worker.decode(replace(served, stops=stops))) == expected

        warm = replace(served, settings=served.settings | {"temperature": 3.0})
        first = texts(worker.decode(warm))
        assert texts(worker.decode(warm)) == first
        assert texts(worker.decode(replace(warm, seeds=[1, 2, 3]))) != first


def test_a_llama_checkpoint_is_converted_exactly(tmp_path):
    rope = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "low_freq_factor": 1.0}
    rope |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 16}
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 299}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}
    config = LlamaConfig(**sizes, rope_parameters=rope, bos_token_id=295, eos_token_id=296)
    torch.manual_seed(0)
    model = LlamaForCausalLM(config)
    model.lm_head.weight.data[94:] = 0  # It then writes only ASCII.
    model.save_pretrained(tmp_path)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(BUILTIN["builtin_causal"] / name, tmp_path)
    space = space_of({"llama_cpp": EXACT, "autoregressive": {}}, model=tmp_path, gen_length=12)
    with working(space) as (worker, (served, own)):
        assert texts(worker.decode(served)) == texts(worker.decode(own))

    saved = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(saved | {"hidden_act": "gelu"}))
    with pytest.raises(InputError, match=r"activation is gelu.*convert_hf_to_gguf"):
        prepare_evaluation(load_space(space), 1)


def test_a_gguf_file_and_a_running_server_are_asked_through_their_own_template(monkeypatch):
    path = served_file("builtin_causal", None, None)
    with working(space_of({"llama_cpp": {}})) as (worker, (chunk,)):
        expected = texts(worker.decode(chunk))
    with working(space_of({"llama_cpp": {}}, model=path)) as (worker, (chunk,)):
        assert "messages" in chunk.prompts[0].fields()
        assert texts(worker.decode(chunk)) == expected

    flags = {"--api-key": "sesame", "--repeat-penalty": 50, "--threads": 1}
    server = ServerProcess.started(LLAMA_CPP, str(path), flags, {}, 60)
    monkeypatch.setattr("runners.backends.external.download", None)
    entries = {"endpoint": {"url": server.url}}
    entries["penalised"] = {"sampler": "endpoint", "url": server.url, "request.repeat_penalty": 50}
    try:
        with working(space_of(entries, model="any/name")) as (worker, (plain, penalised)):
            monkeypatch.setenv("OPENAI_API_KEY", "wrong")
            assert "Set OPENAI_API_KEY" in worker.decode(plain).reason
            monkeypatch.setenv("OPENAI_API_KEY", "sesame")
            assert texts(worker.decode(plain)) == expected != texts(worker.decode(penalised))
    finally:
        server.stop()


@contextmanager
def serving(path, port):
    """Runs llama-server as a user would, at an address that stays the same."""
    words = ["llama-server", "--model", path, "--host", "127.0.0.1", "--port", port, "--threads", 1]
    process = subprocess.Popen(list(map(str, words)), stderr=subprocess.DEVNULL)
    try:
        while True:
            assert process.poll() is None
            with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                break
            time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.wait()


@pytest.mark.usefixtures("no_reports")
def test_results_are_not_reused_once_a_running_server_has_other_weights(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        port = listening.getsockname()[1]
    space = space_of({"endpoint": {"url": f"http://127.0.0.1:{port}"}}, batch_size=2, model="any")
    measured = served_file("builtin_causal", None, None)
    shutil.copytree(BUILTIN["builtin_causal"], retrained := tmp_path / "retrained")
    torch.manual_seed(0)
    weights = load_file(retrained / "model.safetensors")
    weights = {name: own * (1 + 0.3 * torch.randn_like(own)) for name, own in weights.items()}
    save_file(weights, retrained / "model.safetensors")

    for examples in (2, 3):  # A restart of the same model changes nothing.
        with serving(measured, port):
            run = search.evaluate(space, examples=examples, out=tmp_path / "run")
    with serving(served_file(str(retrained), None, None), port):
        with pytest.raises(InputError, match=r"no longer serves.*of 8 fixed prompts"):
            search.evaluate(space, examples=4, out=run.folder)
        assert len(search.evaluate(space, examples=1, out=tmp_path / "new").decodes()) == 1
    assert len(search.evaluate(space, examples=3, out=run.folder).decodes()) == 3  # with no server


def test_a_crash_or_a_hang_fails_one_chunk_and_a_new_server_takes_the_next():
    with working(space_of({"llama_cpp": {}}), examples=1) as (worker, (chunk,)):
        expected = texts(worker.decode(chunk))
        (server,) = servers()
        assert {c.laddr.ip for c in server.net_connections()} == {"127.0.0.1"}
        server.kill()
        assert "killed by signal 9. Its log ends:\n" in worker.decode(chunk).reason
        assert texts(worker.decode(chunk)) == expected
        servers()[0].suspend()
        worker._workers["llama_cpp"]._client._timeout = 0.2
        assert "did not answer in 0.2 seconds" in worker.decode(chunk).reason
        assert not servers()


def test_a_table_that_requests_share_never_holds_the_prompt_that_is_timed():
    entry = {"--spec-type": "ngram-mod", "--spec-ngram-mod-n-match": 8}
    entry |= {"--spec-ngram-mod-n-min": 1, "--spec-ngram-mod-n-max": 8}
    with working(space_of({"llama_cpp": entry}), examples=1) as (worker, (chunk,)):
        (first,), (again,) = worker.decode(chunk), worker.decode(chunk)
    assert first.extras["acceptance_length"] == again.extras["acceptance_length"] < 1.5
    assert again.restart_seconds > 0


def test_answers_that_a_small_context_cuts_off_are_not_scored():
    entry = {"--ctx-size": 256, "--ignore-eos": True}
    with working(space_of({"llama_cpp": entry}, gen_length=300), examples=1) as (worker, (chunk,)):
        assert "cut an answer off" in worker.decode(replace(chunk, stops=())).reason


def test_a_worker_refuses_another_version_than_the_drivers():
    with (
        pytest.raises(InputError, match="but the driver has 7"),
        working(space_of({"llama_cpp": {}}), versions=(("llama_cpp", "7"),)),
    ):
        pass


def test_the_server_ends_when_its_owner_is_killed():
    watchdog = sys.modules[ServerProcess.__module__]._WATCHDOG
    command = [sys.executable, str(watchdog), "llama-server", "--host", "127.0.0.1", "--port", "0"]
    command += ["--model", str(served_file("builtin_causal", None, None))]
    script = (
        f"from subprocess import *; p = Popen({command}, stdin=PIPE, stderr=PIPE, "
        "start_new_session=True); p.stderr.readline(); print(p.pid, flush=True); p.wait()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, env=environment()
    ) as owner:
        server = psutil.Process(int(owner.stdout.readline()))
        assert is_server(server)
        os.kill(owner.pid, signal.SIGKILL)
    deadline = time.monotonic() + 30
    while is_server(server):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_benchmark_runs():
    assert against_plain_client("builtin_causal", 2, batches=2, rounds=2, streams=True).median > 0
