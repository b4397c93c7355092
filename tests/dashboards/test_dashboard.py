"""Optuna Dashboard over real sweeps, in a real browser."""

import os
import re
import signal
import socket
import time
from contextlib import contextmanager

import optuna
import psutil
import pytest

from runners import InputError
from search import load_run
from search.results.view import view_of
from tests.dashboards.support import command
from tests.support import start_search


@contextmanager
def running(*arguments):
    process = start_search(*arguments)
    try:
        yield process
    finally:
        process.terminate()  # not SIGINT, which a job in the background inherits as ignored
        try:
            process.communicate(timeout=120)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def address_of(server):
    return re.search(r"http://\S+", server.stderr.readline())[0]


def test_the_dashboard_shows_a_finished_run_and_cannot_harm_it(page, finished_run):
    view = view_of(load_run(finished_run.folder))
    with running("dashboard", finished_run.folder, "--port", 0) as server:
        address = address_of(server)
        sockets = psutil.Process(server.pid).net_connections()
        assert [s.laddr.ip for s in sockets if s.status == "LISTEN"] == ["127.0.0.1"]

        page.goto(address)
        page.wait_for_selector(".legendtext:has-text('Confirmed (n =')")
        page.wait_for_selector(f"text={view.verdict}")
        page.wait_for_selector("#graph-timeline .point")

        api = address.replace("/dashboard/", "/api/")
        study = page.request.get(api).json()
        assert study["objective_names"] == ["accuracy", "tokens_per_second"]
        best = study["best_trials"][0]
        shown = {p["name"]: p["param_external_value"] for p in best["params"]}
        assert shown["topology"] == view.trials["topology"][best["number"]]
        assert {attribute["key"] for attribute in best["user_attrs"]} >= set(view.metrics)
        assert not page.request.delete(api, data={"remove_associated_artifacts": False}).ok
    (plain,) = optuna.get_all_study_summaries(f"sqlite:///{finished_run.folder}/study.db")
    assert plain.n_trials == len(view.trials)
    assert plain.user_attrs["Verdict"] == view.verdict


def test_the_figure_is_there_while_the_sweep_runs(page, tmp_path):
    endless = ["search.strategy=grid", "search.trials=972", "search.examples=16", "workers.count=1"]
    with running(
        "launch", "prefix_scan", "--out", tmp_path, *(f"--set={s}" for s in endless)
    ) as sweep:
        while not has_trials(tmp_path):
            assert sweep.poll() is None, sweep.stderr.read()
            time.sleep(0.5)
        with running("dashboard", tmp_path, "--port", 0) as server:
            page.goto(address_of(server))
            page.wait_for_selector(".legendtext:has-text('Leading, unconfirmed')")
        assert view_of(load_run(tmp_path)).phase == "searching"
    assert sweep.returncode == 130


def has_trials(folder):
    try:
        return not view_of(load_run(folder)).measured_trials.empty
    except InputError:  # the sweep has not made its file yet
        return False


def test_a_busy_port_is_named(finished_run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"Cannot use port {port}"):
            command("dashboard", finished_run.folder, "--port", port)
