"""Users' notes, written and read through the dashboard's own API."""

import shutil
import sqlite3
from contextlib import closing

import optuna
import pytest

from search.cluster.transfer import pack, unpack
from search.results.mirror import Mirror
from search.store import connections
from search.store.migrations import migrate
from search.store.sqlite import writing
from tests.search.results.dashboard_api import ours, plain, studies
from tests.search.store.support import RELEASED
from tests.search.sweep.simulated import Simulated
from tests.support import DATA

either = pytest.mark.parametrize("dashboard", [plain, ours])
SAVED = (200, 204)
LONG = "The dashboard stores a long note in pieces. \u00e9\n" * 600


def launch(workers, thresholds, *overrides):
    grid = f"samplers.fast_dllm={{threshold: {thresholds}, block_size: 8}}"
    small = ["search.examples=8", "search.confirm=4", "search.span=1", "search.strategy=grid"]
    return workers.launch(grid, *small, *overrides)


@pytest.fixture
def workers(tmp_path):
    launch(simulated := Simulated(tmp_path), [0.3, 0.7])
    return simulated


def trials(study):
    """By threshold."""
    return {float(t["params"][0]["param_external_value"]): t for t in study["trials"]}


def notes(study):
    return {key: t["note"]["body"] for key, t in trials(study).items() if t["note"]["body"]}


@either
def test_a_note_stays_on_its_setting_through_every_edit(workers, dashboard):
    with dashboard(workers.folder) as opened:
        shown = opened.studies()
        assert opened.save(trials(shown["space"])[0.3], "on 0.3")[0] in SAVED
        opened.save(trials(shown["space/search"])[0.7], LONG)
        opened.save(shown["space"], "on the results")
        opened.save(shown["space/search"], "on the search")

    launch(workers, [0.5, 0.7, 0.9], "objectives=[accuracy, forward_passes]", "name=renamed")
    for shown in (studies(workers.folder), studies(workers.folder, ours)):
        assert {name: notes(study) for name, study in shown.items()} == {
            "renamed": {0.7: LONG},
            "renamed/search": {0.7: LONG},
            "renamed/replaced/1": {0.3: "on 0.3", 0.7: LONG},
        }
        assert shown["renamed"]["note"]["body"] == "on the results"
        assert shown["renamed/search"]["note"]["body"] == "on the search"

    with dashboard(workers.folder) as opened:
        opened.save(trials(opened.studies()["renamed/replaced/1"])[0.7], "")
    launch(workers, [0.1, 0.7, 0.3])
    shown = studies(workers.folder)
    assert notes(shown["space"]) == notes(shown["space/search"]) == {0.3: "on 0.3"}


def test_our_dashboard_puts_a_note_in_every_study_and_in_the_run_at_once(workers):
    with ours(workers.folder) as opened:
        before = trials(opened.studies()["space"])[0.3]
        opened.save(before, "first")
        assert opened.save(before, "from a tab that has not seen the first")[0] == 409
        for shown in (opened.studies(), studies(workers.folder)):
            assert [notes(study) for study in shown.values()] == [{0.3: "first"}] * 2
        assert opened.ask("studies/1/note", "PUT", {"body": 1})[0] == 400
        assert opened.ask("studies/1", "DELETE", {})[0] == 403


@either
def test_edits_that_did_not_see_each_other_are_both_kept(workers, dashboard):
    with plain(workers.folder) as one, dashboard(workers.folder) as other:
        unaware = trials(other.studies()["space/search"])[0.3]
        one.save(trials(one.studies()["space"])[0.3], "one")
        other.save(unaware, "other")
    launch(workers, [0.3, 0.7])
    for study in studies(workers.folder).values():
        assert set(notes(study)[0.3].split("\n\n---\n\n")) == {"one", "other"}


@either
def test_a_note_can_be_written_while_a_launch_runs(workers, dashboard):
    decode, statuses = workers.submit, []

    def write(*chunk):
        if not statuses:
            with dashboard(workers.folder) as opened:
                shown = trials(opened.studies()["space/search"])[0.7]
                statuses.append(opened.save(shown, "meanwhile")[0])
        decode(*chunk)

    workers.submit = write
    launch(workers, [0.7, 0.5])
    assert statuses[0] in SAVED
    assert all(notes(study) == {0.7: "meanwhile"} for study in studies(workers.folder).values())


@either
def test_a_tab_from_before_an_edit_saves_to_the_setting_that_it_shows(workers, dashboard):
    with dashboard(workers.folder) as opened:
        outdated = trials(opened.studies()["space"])[0.3]
        launch(workers, [0.5, 0.7])
        opened.refresh()
        assert opened.save(outdated, "on 0.3")[0] in SAVED
    assert {name: notes(study) for name, study in studies(workers.folder, ours).items()} == {
        "space": {},
        "space/search": {},
        "space/replaced/1": {0.3: "on 0.3"},
    }


@either
def test_a_tab_from_when_the_trials_ran_saves_to_their_settings_and_over_no_note(
    workers, dashboard
):
    decode, running = workers.submit, {}

    def look(*chunk):
        if len(running) < 2:
            Mirror(workers.folder).refresh()
            shown = trials(opened.studies()["space/search"])
            running.update({key: t for key, t in shown.items() if t["state"] == "Running"})
        decode(*chunk)

    with dashboard(workers.folder) as opened:
        workers.submit = look
        launch(workers, [0.5, 0.9])
        with ours(workers.folder) as other:
            other.save(trials(other.studies()["space"])[0.9], "written since")
        opened.refresh()
        assert opened.save(running[0.5], "on 0.5")[0] in SAVED
        assert opened.save(running[0.9], "unaware")[0] == 409
    shown = studies(workers.folder, ours)["space/search"]
    assert notes(shown) == {0.5: "on 0.5", 0.9: "written since"}


def test_notes_outlive_a_deleted_study_and_a_users_own_study_is_left_alone(workers):
    url = f"sqlite:///{workers.folder}/study.db"
    with ours(workers.folder) as opened:
        opened.save(trials(opened.studies()["space"])[0.3], "kept")
    optuna.delete_study(study_name="space", storage=url)
    own = optuna.create_study(study_name="mine", storage=url)
    own.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=3)  # on the freed ids
    launch(workers, [0.3, 0.7])
    shown = studies(workers.folder)
    assert notes(shown["space"]) == {0.3: "kept"}
    assert [t["values"] for t in shown["mine"]["trials"]] == [t.values for t in own.trials]
    assert notes(shown["mine"]) == {}


def test_a_note_that_cannot_be_kept_is_refused_and_can_be_saved_later(workers, monkeypatch):
    with ours(workers.folder) as opened:
        shown = opened.studies()["space"]
        monkeypatch.setattr(connections, "mount_of", lambda folder: connections.Mount("nfs4"))
        with writing(workers.folder):
            status, answer = opened.save(shown, "later")
        assert (status, "network disk" in answer["reason"]) == (503, True)
        assert opened.save(shown, "later")[0] in SAVED
    assert studies(workers.folder)["space"]["note"]["body"] == "later"


def test_fetching_a_run_again_keeps_the_notes_of_both_copies(workers, tmp_path):
    unpack(pack(workers.folder), local := tmp_path / "local")
    for folder, threshold in [(local, 0.3), (workers.folder, 0.7)]:
        with plain(folder) as opened:
            opened.save(trials(opened.studies()["space"])[threshold], folder.name)
    for _ in range(2):
        unpack(pack(workers.folder), local)
    assert notes(studies(local)["space"]) == {0.3: "local", 0.7: "run"}


def migrated(folder):
    with closing(sqlite3.connect(folder / "study.db")) as database:
        migrate(database)  # as a launch does, before it refreshes the studies
    Mirror(folder).refresh()
    return studies(folder)


def test_a_released_runs_notes_are_carried_over_and_can_be_edited(tmp_path):
    folder = shutil.copytree(RELEASED / "format3" / "noted", tmp_path / "noted")
    with ours(folder) as opened:
        served = opened.studies()
        assert opened.save(served["noted/search"]["trials"][0], "new")[0] in SAVED
    in_file = migrated(folder)
    assert "new" in in_file["noted/search"]["trials"][0]["note"]["body"]
    for shown in (served, in_file):
        for kind, study in [("results", shown["noted"]), ("search", shown["noted/search"])]:
            assert study["note"]["body"] == f"A note on the {kind} study."
            last = shown["noted/search"]["trials"][study["trials"][-1]["number"]]
            assert f"A note on the last trial of the {kind} study." in last["note"]["body"]


@pytest.mark.parametrize("released", ["format1", "format2"])
def test_a_note_on_the_one_study_of_the_first_formats_is_carried_over(tmp_path, released):
    folder = shutil.copytree(RELEASED / released / "raced", tmp_path / "raced")
    with plain(folder) as opened:
        opened.save(opened.studies()["raced"]["trials"][1], "on trial 1")
    shown = migrated(folder)["raced/search"]["trials"]
    assert [t["number"] for t in shown if t["note"]["body"] == "on trial 1"] == [1]


def test_notes_that_format_5_moved_or_hid_return_to_their_settings(tmp_path):
    """The run was launched on thresholds 0.1 to 0.7, given notes, and launched on 0.5 and 0.7."""
    folder = shutil.copytree(DATA / "noted_format_5", tmp_path / "run")
    for shown in (studies(folder, ours), migrated(folder)):
        earlier = notes(shown["space/replaced/1"])
        assert earlier.pop(0.1).startswith("moved from 0.1\n\n*An earlier release")
        assert earlier == notes(shown["space"]) == notes(shown["space/search"])
        assert earlier[0.5] == "searched 0.5"
        assert earlier[0.7].split("\n\n---\n\n") == ["stranded on 0.7 " + "x" * 3000, "new on 0.7"]
        assert {*shown["space"]["note"]["body"].split("\n\n---\n\n")} == {
            "on the results",
            "on the placeholder",
        }
        assert {*shown["space/search"]["note"]["body"].split("\n\n---\n\n")} == {
            "on the first search",
            "on the second search",
        }
