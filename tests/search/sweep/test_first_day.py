"""The main job as a new user runs it: by the real names, from a hub, and then offline."""

import json
import subprocess
import sys

import pytest
from safetensors.torch import save_file

import search
from search.results.view import view_of
from tests.hub import folder_files, gsm8k_files
from tests.support import BENCHMARKS, DATA, environment, needs_benchmarks, run_search

LLADA, SHARD = "GSAI-ML/LLaDA-8B-Instruct", "model-00002-of-00002.safetensors"
SMALL = ["task.gen_length=32", "search.trials=2", "search.examples=1", "search.confirm=1"]


@needs_benchmarks
def test_check_then_launch_through_a_failed_download_and_a_moved_commit(hub, tmp_path):
    commit = hub.push(LLADA, folder_files(DATA / "llada"))
    hub.push("openai/gsm8k", gsm8k_files(BENCHMARKS / "gsm8k"))
    hub.failures[SHARD] = [400]  # a status that the hub's own client does not retry

    def command(name, *more, **variables):
        arguments = [name, "prefix_scan_llada", *(f"--set={s}" for s in [*SMALL, *more])]
        return run_search(*arguments, cwd=tmp_path, variables=hub.variables | variables)

    checked = command("check")
    assert "Trying again" in checked.stderr
    assert checked.stdout.count("Decoded:") == 4
    assert "worker-hours" in checked.stdout
    assert not (tmp_path / "runs").exists()

    command("launch", HF_HUB_OFFLINE="1")
    run = search.load_run(tmp_path / "runs" / "prefix_scan_llada")
    first = run.decodes()
    assert first.label.nunique() == 4
    splits = {(row.split, row.example.split("/")[0]) for row in first.itertuples()}
    assert splits == {("search", "train"), ("confirm", "test")}

    hub.push(LLADA, {"README.md": b"A new model card."})
    assert "Keeping commit" in command("launch", "search.confirm=2", "workers.ray=false").stderr
    assert view_of(run.folder).launch.weights == f"{LLADA}@{commit}"
    assert set(first.seconds) < set(run.decodes().seconds)
    assert hub.downloads.count(SHARD) == 1


def load_errors(hub, *names, **variables):
    """What loading each model says, in one process that has the hub's settings."""
    script = (
        "import sys, runners\nfrom runners.models import hub\nhub._RETRY_SECONDS = (0,)\n"
        "for name in sys.argv[1:]:\n"
        "    try: runners.load_model(name); print('loaded')\n"
        "    except runners.InputError as error: print(error)"
    )
    env = environment() | hub.variables | variables
    return subprocess.check_output([sys.executable, "-c", script, *names], env=env, text=True)


def test_hub_errors_say_what_to_do_and_never_show_the_token(hub):
    hub.push("lab/model", folder_files(DATA / "llada"))
    hub.token = "hf_right"
    said = load_errors(hub, "lab/model", "lab/absent", HF_TOKEN="hf_wrong")
    gated, absent = said.splitlines()
    assert "accept its terms" in gated
    assert "no such repository" in absent
    assert "hf_wrong" not in said
    assert "Unset HF_HUB_OFFLINE" in load_errors(hub, "lab/model", HF_HUB_OFFLINE="1")


def test_a_rate_limit_is_named(hub, monkeypatch):
    from huggingface_hub import get_session, hf_raise_for_status

    from runners import InputError
    from runners.models import hub as client

    hub.push("lab/model", {"config.json": b"{}"})
    hub.failures["config.json"] = [429] * 2
    monkeypatch.setattr(client, "_RETRY_SECONDS", (0,))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    url = f"{hub.variables['HF_ENDPOINT']}/lab/model/resolve/main/config.json"
    with pytest.raises(InputError, match=r"rate limit is reached.*HF_TOKEN"):
        client.with_retries(lambda: hf_raise_for_status(get_session().get(url)), "lab/model", "No")
    assert not hub.failures["config.json"]


def test_an_adapter_on_the_hub_is_swept_over_its_base_and_both_commits_are_kept(hub, tmp_path):
    base = hub.push("lab/tiny-llada", folder_files(DATA / "llada"))
    own = hub.push("lab/tuned", folder_files(DATA / "checkpoints" / "adapter"))
    arguments = ["eval", "--model=lab/tuned", "--sampler=llada", "--set=steps=2"]
    arguments += ["--set=workers.ray=false", "--out", tmp_path / "run"]
    for examples in (1, 2):
        run_search(*arguments, "--examples", examples, variables=hub.variables)
        hub.push("lab/tiny-llada", {"README.md": b"moved"})
    view = view_of(search.load_run(tmp_path / "run").folder)
    assert view.launch.weights == f"lab/tuned@{own}+adapter+lab/tiny-llada@{base}"
    assert (view.pinned_model["revision"], view.decodes) == (own, 2)


def test_check_refuses_weights_that_do_not_fit_and_a_batch_too_large_for_the_device(tmp_path):
    (tmp_path / "config.json").write_text((DATA / "dream" / "config.json").read_text())
    for name in ("vocab.json", "merges.txt", "tokenizer_config.json"):
        (tmp_path / name).symlink_to(DATA / "dream" / name)
    save_file({}, tmp_path / "model.safetensors")
    assert "tensors" in run_search("check", "fast_dllm", f"--set=model={tmp_path}", status=2).stderr
    huge = [f"model={DATA / 'dream'}", "workers.batch_size=4096", "task.gen_length=65536"]
    done = run_search("check", "fast_dllm", *(f"--set={value}" for value in huge), status=2)
    assert "Lower workers.batch_size" in done.stderr


def test_on_a_login_node_check_estimates_memory_and_decodes_nothing(tmp_path):
    space = {"model": {"path": "builtin", "device": "cuda"}, "task": "arithmetic"}
    (tmp_path / "space.yaml").write_text(json.dumps(space | {"samplers": {"llada": {}}}))
    said = run_search("check", tmp_path / "space.yaml", variables={"CUDA_VISIBLE_DEVICES": ""})
    assert "weights in bfloat16" in " ".join(said.stdout.split())
    assert "not tried" in said.stdout
