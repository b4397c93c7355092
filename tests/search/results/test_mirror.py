"""A run's studies, as Optuna and its dashboard report them."""

import shutil
import sqlite3
from contextlib import closing
from datetime import datetime
from itertools import count

import optuna
import pytest
from optuna import visualization

from search import load_run
from search.results import mirror
from search.results.mirror import Mirror
from search.results.view import view_of
from search.space.cells import MatrixCell, MatrixIndex
from search.store.migrations import migrate
from tests.dashboards.planted import plant_run
from tests.dashboards.support import EACH, HOSTILE
from tests.search.results.dashboard_api import attributes, ours, studies
from tests.search.store.support import RELEASED, RUNS
from tests.search.sweep.simulated import Killed, Simulated

RACE = ["search.examples=64", "search.trials=21", "search.finalists=4"]


def load(folder, name):
    return optuna.load_study(study_name=name, storage=f"sqlite:///{folder}/study.db")


def best(study):
    return {trial["number"]: trial["values"] for trial in study["best_trials"]}


def frontier(run, label=None):
    rows = run.pareto().set_index("trial")
    rows = rows[rows["label"].eq(label)] if label else rows
    objectives = list(view_of(run.folder).objectives)
    return {number: list(values) for number, values in rows[objectives].iterrows()}


@pytest.mark.parametrize(
    ("overrides", "kind"),
    [
        ([], "confirmed"),
        (["search.confirm=0"], "unconfirmed"),
        (["search.frontiers=one", "constraints={accuracy: {min: 0.4}}"], "confirmed"),
    ],
)
def test_each_frontier_is_the_best_trials_of_a_study(tmp_path, overrides, kind):
    run = plant_run(tmp_path, [*EACH, *overrides], finalists=6)
    Mirror(run.folder).refresh()
    view, shown = view_of(run.folder), studies(run.folder)
    names = {f"{view.name}/frontier/{label}": label for label in view.searched}
    names = names if view.has_own_frontiers else {}
    assert list(shown) == [view.name, *names, f"{view.name}/search"]
    for name, label in (names or {view.name: None}).items():
        in_python = {trial.number: trial.values for trial in load(tmp_path, name).best_trials}
        assert best(shown[name]) == in_python == frontier(run, label)
    assert shown[view.name]["objective_names"][0] == f"accuracy ({kind})"
    assert shown[f"{view.name}/search"]["objective_names"][0] == "accuracy (search score)"


def test_trials_that_tie_on_the_only_objective_are_all_best(tmp_path):
    overrides = [*EACH, "objectives=[accuracy]", "search.frontiers=one"]
    run = plant_run(
        tmp_path, overrides, finalists=6, chance=lambda p: (p.get("threshold") or 1) > 0.5
    )
    Mirror(run.folder).refresh()
    tied = load(tmp_path, view_of(tmp_path).name).best_trials
    assert {trial.number for trial in tied} == set(frontier(run)) == {1, 2, 4, 5}


def test_trials_keep_their_numbers_and_states_and_get_no_times_that_were_not_recorded(tmp_path):
    run = plant_run(tmp_path, trials=5, finalists=2, stopped={3}, failed={1}, text=HOSTILE)
    Mirror(run.folder).refresh()
    study = load(tmp_path, "prefix_scan_arithmetic/search")
    table = study.trials_dataframe()
    assert table["number"].tolist() == [0, 1, 2, 3, 4]
    assert table["state"].tolist() == ["COMPLETE", "FAIL", "COMPLETE", "PRUNED", "COMPLETE"]
    assert table["user_attrs_error"][1] == HOSTILE
    assert table[["datetime_start", "datetime_complete"]].isna().all(axis=None)
    assert "4 trials" in study.user_attrs["Times"]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::optuna.exceptions.ExperimentalWarning")
def test_optunas_own_tools_work_on_real_trials_with_real_times(tmp_path):
    began = datetime.now()
    run = Simulated(tmp_path).launch(*RACE, "select.max_drop=0.2")
    ended, pick = datetime.now(), view_of(run.folder).recommended["trial"]
    results, search = load(run.folder, "space"), load(run.folder, "space/search")
    for study in (results, search):
        table = study.trials_dataframe()
        assert table[table.user_attrs_recommended]["number"].tolist() == [pick]
        assert all(began < t.datetime_start < t.datetime_complete < ended for t in study.trials)
        drawn = visualization.plot_pareto_front(study).data[-1]
        assert list(drawn.x) == [trial.values[0] for trial in study.best_trials]
        assert visualization.plot_param_importances(study).data
        assert visualization.plot_timeline(study).data
        # Optuna checks every trial that it is given, so ours are ones that it could have written.
        optuna.create_study(directions=study.directions).add_trials(study.trials)
    assert {trial.number: trial.values for trial in results.best_trials} == frontier(run)
    assert [trial.state.name for trial in search.trials] == run.trials()["state"].tolist()
    confirmation_began = min(trial.datetime_start for trial in results.trials)
    assert max(trial.datetime_complete for trial in search.trials) < confirmation_began


def test_a_race_shows_its_scores_so_far_and_their_age(tmp_path, monkeypatch):
    workers, seen = Simulated(tmp_path), []
    monkeypatch.setattr(mirror, "_REFRESH_SECONDS", 1e9)
    decode = workers.submit

    def look(*chunk):
        if workers.chunks_left == 0:
            Mirror(workers.folder).refresh_if_due()
            seen.extend([studies(workers.folder), view_of(workers.folder)])
        decode(*chunk)

    workers.submit, workers.chunks_left = look, 200
    with pytest.raises(Killed):
        workers.launch(*RACE)
    shown, view = seen
    search, scored = shown["space/search"], view.measured_trials
    assert view.launch.phase == "searching"
    assert scored["examples"].nunique() > 1
    assert {t["number"]: t["values"][0] for t in search["trials"] if "values" in t} == (
        scored.set_index("trial")["accuracy"].to_dict()
    )
    leaders = set(view.results["trial"].dropna())
    assert set(best(search)) == set(best(shown["space"])) == leaders != set()
    assert {trial["state"] for trial in search["trials"]} == {"Complete", "Running"}
    assert "Updated" in attributes(search)
    Mirror(workers.folder).refresh()  # as at the end of a launch
    assert "Updated" not in attributes(studies(workers.folder)["space/search"])


def test_an_open_tab_never_gets_a_complete_trial_after_a_failed_one(tmp_path, monkeypatch):
    workers, tab, steps = Simulated(tmp_path), [], count()
    workers.fails = lambda settings: settings.get("threshold") == 0.5
    refresh = Mirror.refresh

    def refresh_and_fetch(self, is_last=True):
        refresh(self, is_last)
        listed = [trial["state"] for trial in studies(workers.folder)["space/search"]["trials"]]
        kept = [*tab, "Running"].index("Running")  # The dashboard's page asks only for the rest.
        tab[kept:] = listed[kept:]

    def at_every_other_step(self):
        if next(steps) % 2:
            refresh_and_fetch(self, is_last=False)

    monkeypatch.setattr(Mirror, "refresh", refresh_and_fetch)
    monkeypatch.setattr(Mirror, "refresh_if_due", at_every_other_step)
    grid = "samplers.fast_dllm={threshold: [0.3, 0.5, 0.6, 0.7, 0.8, 0.9], block_size: 8}"
    workers.launch(grid, "search.strategy=grid", "search.examples=1", "search.confirm=0")
    assert tab == ["Complete"] * 5 + ["Fail"]


def test_the_studies_are_written_before_any_trial_is_back(tmp_path, caplog):
    plant_run(tmp_path, ["constraints={accuracy: {min: 0.4}}"], trials=0, phase="searching")
    Mirror(tmp_path).refresh()
    assert not caplog.text
    assert [study["trials"] for study in studies(tmp_path).values()] == [[], []]


def test_an_edit_keeps_the_names_and_the_times_of_the_trials(tmp_path):
    workers = Simulated(tmp_path)

    def launch(thresholds):
        grid = f"samplers.fast_dllm={{threshold: {thresholds}, block_size: 8}}"
        run = workers.launch("search.strategy=grid", grid)
        trials = load(run.folder, "space/search").trials
        return {trial.params["threshold"]: trial.datetime_start for trial in trials}

    first = launch([0.3, 0.9])
    load(workers.folder, "space").set_user_attr("mine", 1)
    second = launch([0.6, 0.9])
    assert second.keys() == {0.6, 0.9}
    assert first[0.9] == second[0.9] < second[0.6]
    assert set(studies(workers.folder)) == {"space", "space/search", "space/replaced/1"}
    assert len(load(workers.folder, "space/replaced/1").trials) == 2
    assert load(workers.folder, "space").user_attrs["mine"] == 1
    assert launch([0.3, 0.9]) == first
    assert set(studies(workers.folder)) == {"space", "space/search", "space/replaced/2"}


@pytest.mark.parametrize("name", [name for name in RUNS if (RELEASED / name / "study.db").exists()])
def test_a_released_run_is_shown_corrected_and_left_unchanged(name, tmp_path):
    folder = shutil.copytree(RELEASED / name, tmp_path / name)
    run, before = load_run(folder), {file: file.read_bytes() for file in folder.iterdir()}
    served = studies(folder, ours)
    results, search = served.values()
    assert best(results) == frontier(run)
    assert [t["values"] for t in sorted(search["trials"], key=lambda t: t["number"])] == (
        run.trials()[list(view_of(run.folder).objectives)].to_numpy().tolist()
    )
    # Format 3 wrote times that it had not measured.
    assert {"datetime_start" in t for t in search["trials"]} == {not name.startswith("format3")}
    assert {file: file.read_bytes() for file in folder.iterdir()} == before

    with closing(sqlite3.connect(folder / "study.db")) as database:
        migrate(database)  # as a launch does, before it refreshes the studies
    Mirror(folder).refresh()
    in_file = studies(folder)
    assert {n: best(s) for n, s in in_file.items()} == {n: best(s) for n, s in served.items()}
    assert all(attributes(in_file[n]) == attributes(study) for n, study in served.items())


def test_a_matrix_gains_studies_as_its_cells_begin_and_each_has_its_own_notes(tmp_path):
    workers, folder = Simulated(tmp_path), tmp_path / "matrix"
    cells = [MatrixCell(name=name, values={}, setup="") for name in ("seed=1", "seed=2")]
    workers.folder = folder / "seed=1"
    first = workers.launch("search.seed=1")
    MatrixIndex(name="matrix", cells=cells).write(folder)
    with ours(folder) as dashboard:
        results, _ = dashboard.studies().values()
        dashboard.save(results, "on the first cell")
        workers.folder, workers.chunks_left = folder / "seed=2", 20
        with pytest.raises(Killed):
            workers.launch("search.seed=2")
        shown = dashboard.studies()
    assert {name: study["note"]["body"] for name, study in shown.items()} == {
        "[seed=2] space": "",
        "[seed=2] space/search": "",
        "[seed=1] space": "on the first cell",
        "[seed=1] space/search": "",
    }
    assert best(shown["[seed=1] space"]) == frontier(first)
