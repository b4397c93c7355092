"""Sweeps as Ray jobs, on a cluster that cannot see the folder they were sent from."""

import json
import shlex
import shutil
import socket
import sqlite3
import sys
from contextlib import closing
from zipfile import ZipFile

import pytest

import search
from runners import InputError, RunError
from runners.workers.jobs import Jobs
from runners.workers.ray_session import ray_session
from search.cluster import bundle
from search.cluster.transfer import pack, unpack
from search.space.plan import JOB_FILE, load_plan
from tests.faults.cluster import free_port
from tests.faults.project import query
from tests.support import run_search


def test_a_job_is_sent_all_it_needs_and_its_run_comes_back(cluster, project):
    project.write_space({"variant": [0, 1, 2], "pause": 0.01}, file="base.yaml")
    (project.folder / "space.yaml").write_text("extends: base.yaml\nplugins: [moody.py, extra.py]")
    (project.folder / "extra.py").write_text("import neighbour")
    (project.folder / "neighbour.py").touch()
    remote = project.root / f"it's a $(touch {project.root}/ran); run"
    job = project.start(
        *("submit", "space.yaml", "--address", cluster.url, "--out", remote),
        *("--set", "search.examples=3", "--set", 'name="`id` \u00e9"'),
    )
    job.says("Submitted job")
    shutil.rmtree(project.folder)
    log = job.ends_with(0)
    assert "Workers: 2" in log
    assert "Frontier" in log
    assert not (project.root / "ran").exists()

    run_search(*shlex.split(log.split("To copy the run here: search")[1]), "--out", project.run)
    trials = search.load_run(project.run).trials()
    assert list(zip(trials.state, trials.examples, strict=True)) == [("COMPLETE", 3)] * 3
    assert project.stored() == set(query(remote, "SELECT * FROM dllm_decodes"))
    assert query(project.run, "SELECT name FROM dllm_studies") == [("`id` \u00e9",)]
    assert (project.run / "report.html").read_bytes() == (remote / "report.html").read_bytes()


def test_a_detached_job_runs_on_and_says_what_the_cluster_lacks(cluster, project):
    project.write_space({}, model="builtin", workers={"count": 5})
    job = run_search(
        *("submit", "space.yaml", "--address", cluster.url, "--out", project.run, "--detach"),
        cwd=project.folder,
    ).stdout.strip()
    log = project.start(
        *("job", "logs", "--follow", job, "--address", cluster.url), command=RAY
    ).ends_with(0)
    assert "Cannot run 5 worker(s), each with 1 CPU(s) and 1 GPU: Ray has 2 CPUs, 2 GPUs" in log


RAY = [sys.executable, "-P", "-m", "ray.scripts.scripts"]


def test_plain_ray_job_submit_from_a_folder_with_packages_named_like_ours(cluster, project):
    project.add_package("search")
    project.write_space({"fault": ["none", "import"]}, workers={"count": 1})
    launch = "python -m _dllm_search launch space.yaml"  # as the `search` script starts
    log = project.start(
        *("job", "submit", "--address", cluster.url, "--working-dir", ".", "--"),
        *("sh", "-c", f"{launch} || {launch} --out {project.run}"),
        command=RAY,
    ).ends_with(0)
    assert "is in Ray's temporary copy of the working folder" in log
    assert "Add --out with an absolute path" in log
    trials = search.load_run(project.run).trials()
    assert list(trials.state) == ["COMPLETE", "FAIL"]
    assert "`runners` is always dllm-search's own package" in trials.error[1]


@pytest.fixture
def any_token(monkeypatch):
    """Without one, Ray's client does not even try to connect."""
    monkeypatch.setenv("RAY_AUTH_TOKEN", "0" * 64)


def test_a_wrong_address_is_refused(cluster, any_token):
    closed, dashboard = f"127.0.0.1:{free_port()}", cluster.url.removeprefix("http://")
    for address, cause in [
        (closed, "refused"),
        (dashboard, "something else listens there"),
        (cluster.url, "not HOST:PORT"),
    ]:
        with pytest.raises(InputError, match=cause), ray_session(address):
            pass
    for address in (f"http://{closed}", cluster.address, f"http://{cluster.address}"):
        with pytest.raises(InputError, match="address of the cluster's dashboard"):
            Jobs(address)


def test_a_cluster_that_never_answers_is_not_waited_for(monkeypatch, any_token):
    monkeypatch.setattr("runners.workers.ray_session._CONNECT_SECONDS", 0.1)
    monkeypatch.setattr("runners.workers.jobs._TIMEOUTS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(InputError, match="timed out"), ray_session(address):
            pass
        with pytest.raises(InputError, match="timed out"):
            Jobs(f"http://{address}")


def test_a_run_folder_relative_to_the_job_is_refused():
    done = run_search(
        "submit", "prefix_scan_arithmetic", "--address=http://", "--out=runs/a", status=2
    )
    assert "Give an absolute path" in done.stderr


def test_what_is_too_large_or_only_on_the_cluster_keeps_its_path(tmp_path, monkeypatch):
    monkeypatch.setattr("search.space.keeping.MAX_JOB_BYTES", 10)
    (tmp_path / "large.jsonl").write_text("{}\n" * 4)
    overrides = ["model=/cluster/weights", f"task.data={tmp_path / 'large.jsonl'}"]
    space = load_plan("gsm8k_llada", overrides, for_cluster=True)
    bundle.write_bundle(space, tmp_path / "job.zip")
    with ZipFile(tmp_path / "job.zip") as archive:
        assert archive.namelist() == [JOB_FILE]
        content = json.loads(archive.read(JOB_FILE))["content"]
    assert (content["model"], content["task"]["data"]) == (space.model.path, str(space.task.data))
    with pytest.raises(InputError, match="no file or folder"):
        load_plan("gsm8k_llada", ["task.data=mistyped.jsonl"], for_cluster=True)


def test_fetching_replaces_only_an_earlier_copy_and_only_with_a_whole_one(finished_run, tmp_path):
    lines = list(pack(finished_run.folder))
    unpack(lines, tmp_path)
    unpack(lines, tmp_path)
    with pytest.raises(RunError, match="did not arrive whole"):
        unpack(lines[:-1], tmp_path)
    with closing(sqlite3.connect(tmp_path / "study.db")) as database, database:
        database.execute("UPDATE dllm_launches SET started = 'another day'")
    before = (tmp_path / "study.db").read_bytes()
    with pytest.raises(InputError, match="holds results that the cluster's run lacks"):
        unpack(lines, tmp_path)
    assert (tmp_path / "study.db").read_bytes() == before


def test_a_matrix_runs_as_one_job_and_comes_back(cluster, project):
    matrix = {"task.gen_length": [16, 32]}
    project.write_space({"variant": [0, 1]}, matrix=matrix, tune_on={"task.gen_length": 16})
    at, remote = ("--address", cluster.url), project.root / "remote"
    log = project.start("submit", "space.yaml", *at, "--out", remote).ends_with(0)
    assert "Cell 2 of 2: gen_length=32" in log
    run_search("fetch", remote, *at, "--out", project.run)
    table = search.load_run(project.run).table()
    assert list(table["gen_length"]) == [16, 32]
    assert table["settings"].nunique() == 1
