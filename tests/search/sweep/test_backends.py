"""A sweep on backends that have no checkpoint, no token ids and no pass log."""

import pandas as pd
import pytest

import search
from runners import Generation, InputError
from runners.backends import BACKENDS, Backend
from runners.backends.base import BackendWorker
from runners.backends.messages import Host
from runners.common.records import Conditions
from tests.support import run_search

SPACE = {
    "task": {"name": "arithmetic", "gen_length": 64},
    "samplers": {"fast_dllm": {"threshold": [0.5, 0.9], "cache": ["none", "dual"]}},
    "baselines": {"plain": {"sampler": "llada", "steps": 8}},
    "search": {"strategy": "grid", "examples": 6, "confirm": 8, "timing": "measured"},
    "workers": {"ray": False},
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    space = SPACE | {"model": {"path": "builtin", "device": "cpu"}}
    return search.launch(space, out=tmp_path_factory.mktemp("original"))


def replayed(table, folder, *overrides):
    table.to_csv(folder / "decodes.csv", index=False)
    space = SPACE | {"model": str(folder / "decodes.csv")}
    return search.launch(space, overrides=overrides, out=folder / "run")


def test_recorded_decodes_give_the_results_of_the_run_that_made_them(original, tmp_path):
    run = replayed(original.decodes(), tmp_path, "workers.ray=true", "workers.count=1")
    same = ["label", "threshold", "cache", "accuracy", "forward_passes", "seconds_per_example"]
    pd.testing.assert_frame_equal(run.trials()[same], original.trials()[same])
    assert run.decodes()["tokens_fed"].isna().all()
    assert "recorded in decodes.csv" in run_search("pareto", run.folder).stdout


def test_a_count_that_was_not_recorded_is_empty_and_cannot_be_chosen_by(original, tmp_path):
    table = original.decodes().drop(columns=["tokens", "forward_passes"])
    run = replayed(table, tmp_path, "search.timing=auto")
    assert run.results()[["forward_passes", "tokens_per_second"]].isna().all().all()
    assert run.decodes()[["tokens", "forward_passes", "peak_memory"]].isna().all().all()
    assert run.results()["recommended"].sum() == 1
    assert (run.folder / "report.html").exists()
    for command in ("status", "pareto", "table"):
        run_search(command, run.folder)
    with pytest.raises(InputError, match="forward_passes was not recorded"):
        replayed(table, tmp_path, "objectives=[accuracy, forward_passes]")
    with pytest.raises(InputError, match="gives no log of its passes"):
        replayed(table, tmp_path, "search.timing=modelled")


def test_a_setting_whose_time_was_only_modelled_fails(original, tmp_path):
    table = original.decodes()
    table.loc[table["cache"].eq("none"), "timing"] = "modelled"
    trials = replayed(table, tmp_path).trials()
    assert list(trials["error"].notna()) == list(trials["cache"].eq("none"))


def test_a_worker_is_restarted_once_for_each_value_in_each_stage(tmp_path):
    restarts = []

    class Server(BackendWorker):
        def __init__(self, setup):
            self.cache = None

        @staticmethod
        def inspect_host(setup):
            return Host(Conditions("a server", "its own", 1, 1), "unknown")

        def restart(self, chunk):
            self.cache = chunk.settings["cache"]
            restarts.append(self.cache)

        def decode(self, chunk):
            assert chunk.settings["cache"] == self.cache
            assert all(isinstance(prompt, str) for prompt in chunk.prompts)
            seconds = 1 / chunk.settings["threshold"]
            return [Generation([], "Answer: 1", 0, [], seconds) for _ in chunk.prompts]

    class Served(Backend):
        name, worker = "served", Server

        def __init__(self, source, revision=None, earlier=""):
            pass

        @staticmethod
        def accepts(source):
            return source == "served"

        @staticmethod
        def restart_values(parameters):
            return {"cache": parameters["cache"]}

        def identity(self):
            return "served"

    space = SPACE | {"model": "served", "baselines": {}}
    space["samplers"] = {
        f"{cache} {threshold}": {"sampler": "fast_dllm", "cache": cache, "threshold": threshold}
        for threshold in (0.5, 0.7, 0.9)
        for cache in ("none", "dual")
    }
    with BACKENDS.restored():
        BACKENDS.add("served", Served, __name__)
        run = search.evaluate(space, examples=10, out=tmp_path)
    assert len(run.decodes()) == 60
    assert sorted(restarts) == ["dual", "none"]
