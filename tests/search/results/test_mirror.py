"""The studies that the dashboard is given, as its own API reports them."""

import json
import shutil
import sqlite3
from contextlib import closing, contextmanager
from wsgiref.util import setup_testing_defaults

import optuna
import optuna_dashboard
import pytest

from search import load_run
from search.results.mirror import Follower, Mirror
from search.results.view import view_of
from search.space.cells import MatrixCell, MatrixIndex
from search.store.migrations import migrate
from search.store.optuna_study import optuna_storage
from tests.dashboards.planted import plant_run
from tests.dashboards.support import EACH, HOSTILE
from tests.search.store.support import RELEASED, RUNS
from tests.search.sweep.simulated import Killed, Simulated


def get(app, path):
    request = {"PATH_INFO": f"/api/{path}"}
    setup_testing_defaults(request)
    return json.loads(b"".join(app(request, lambda *_: None)), parse_constant=pytest.fail)


def studies(app):
    """In the order of the dashboard's list."""
    listed = get(app, "studies")["study_summaries"][::-1]
    return [get(app, f"studies/{study['study_id']}") for study in listed]


def plain(folder):
    with optuna_storage(folder) as storage:
        return studies(optuna_dashboard.wsgi(storage))


@contextmanager
def following(folder, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    with optuna_storage(scratch) as storage:
        follower = Follower(folder, storage)
        follower.refresh()
        yield follower


def best(study):
    return {trial["number"]: trial["values"][:2] for trial in study["best_trials"]}


def frontier(run):
    rows = run.pareto().set_index("trial")[list(view_of(run.folder).objectives)]
    return {number: list(values) for number, values in rows.iterrows()}


def states(study):
    return [(trial["number"], trial["state"]) for trial in study["trials"]]


@pytest.mark.parametrize(
    ("overrides", "kind"),
    [
        (EACH, "confirmed"),
        ([*EACH, "search.confirm=0"], "unconfirmed"),
        ([*EACH, "search.frontiers=one", "constraints={accuracy: {min: 0.4}}"], "confirmed"),
    ],
)
def test_the_best_trials_are_the_reports_frontier(tmp_path, overrides, kind):
    run = plant_run(tmp_path, overrides, finalists=6)
    Mirror(run.folder).refresh()
    results, search = plain(run.folder)
    assert best(results) == frontier(run) != {}
    assert f": {kind} results" in results["name"]
    assert results["objective_names"][0] == f"accuracy ({kind})"
    assert search["objective_names"][0] == "accuracy (search score)"


@pytest.mark.parametrize("frontiers", ["one", "each"])
def test_trials_that_tie_on_the_only_objective_are_all_best(tmp_path, frontiers):
    overrides = [*EACH, "objectives=[accuracy]", f"search.frontiers={frontiers}"]
    run = plant_run(
        tmp_path, overrides, finalists=6, chance=lambda p: (p.get("threshold") or 1) > 0.5
    )
    Mirror(run.folder).refresh()
    assert set(best(plain(run.folder)[0])) == set(frontier(run)) == {1, 2, 4, 5}


def test_no_trial_without_values_comes_before_a_complete_one(tmp_path):
    """The contour would pair the later ones with the wrong parameters."""
    shape = {"trials": 5, "finalists": 2, "stopped": {3}, "failed": {1}, "text": HOSTILE}
    for phase, last in [("finished", ["Complete"] * 2 + ["Fail"]), ("searching", ["Waiting"] * 2)]:
        Mirror(plant_run(tmp_path / phase, phase=phase, **shape).folder).refresh()
        search = plain(tmp_path / phase)[1]
        assert states(search) == list(zip([0, 2, 3, 4, 1], ["Complete"] * 2 + last, strict=False))


@pytest.mark.parametrize("name", [name for name in RUNS if (RELEASED / name / "study.db").exists()])
def test_a_released_run_is_shown_corrected_and_left_unchanged(name, tmp_path):
    folder = shutil.copytree(RELEASED / name, tmp_path / name)
    run, before = load_run(folder), {file: file.read_bytes() for file in folder.iterdir()}
    with following(folder, tmp_path) as follower:
        results, search = studies(follower.site)
    assert best(results) == frontier(run)
    assert [t["values"] for t in search["trials"]] == (
        run.trials()[list(view_of(run.folder).objectives)].to_numpy().tolist()
    )
    assert {file: file.read_bytes() for file in folder.iterdir()} == before

    with closing(sqlite3.connect(folder / "study.db")) as database:
        migrate(database)  # as a launch does, before it refreshes the studies
    Mirror(folder).refresh()
    in_file = plain(folder)
    assert list(map(best, in_file)) == [best(results), best(search)]
    assert "unseen" not in json.dumps(in_file[1])


def test_notes_stay_with_their_trials_through_resumes_and_edits(tmp_path):
    workers = Simulated(tmp_path)
    workers.fails = lambda settings: settings.get("threshold") == 0.6
    run = workers.launch("search.strategy=grid")
    with optuna_storage(run.folder) as storage:
        study = optuna.load_study(study_name="space", storage=storage)
        optuna_dashboard.save_note(study, "of the study")
        study.set_user_attr("mine", 1)
        for trial in study.trials:
            optuna_dashboard.save_note(optuna.Trial(study, trial._trial_id), f"of {trial.number}")
    workers.fails = lambda settings: False
    workers.launch("search.strategy=grid")
    workers.launch("search.strategy=grid", "objectives=[accuracy, forward_passes]")
    with following(run.folder, tmp_path) as follower:
        _, _, served = studies(follower.site)
    current, results, replaced = plain(run.folder)
    for shown in (served, replaced):
        assert shown["note"]["body"] == "of the study"
        assert [t["note"]["body"] for t in shown["trials"]] == [f"of {n}" for n in range(21)]
        assert "An edit of the space" in json.dumps(shown["plotly_graph_objects"])
    assert {"key": "mine", "value": "1"} in replaced["user_attrs"]
    assert (current["name"], results["directions"]) == ("space (2)", ["maximize", "minimize"])
    assert best(results) == frontier(run)


def test_a_matrix_gains_studies_as_its_cells_begin(tmp_path):
    workers, folder = Simulated(tmp_path), tmp_path / "matrix"
    cells = [MatrixCell(name=name, values={}, setup="") for name in ("seed=1", "seed=2")]
    workers.folder = folder / "seed=1"
    first = workers.launch("search.seed=1")
    MatrixIndex(name="matrix", cells=cells).write(folder)
    with following(folder, tmp_path) as follower:
        assert len(studies(follower.site)) == 2
        workers.folder, workers.chunks_left = folder / "seed=2", 20
        with pytest.raises(Killed):
            workers.launch("search.seed=2")
        follower.refresh()
        shown = studies(follower.site)
    assert [study["name"].split(".")[0] for study in shown] == [
        "[seed=2] space: unconfirmed results",
        "[seed=2] space: search scores (unconfirmed)",
        "[seed=1] space: confirmed results",
        "[seed=1] space: search scores (unconfirmed)",
    ]
    assert best(shown[2]) == frontier(first)


def test_a_released_runs_notes_are_shown(tmp_path):
    folder = shutil.copytree(RELEASED / "format3" / "noted", tmp_path / "noted")
    with following(folder, tmp_path) as follower:
        shown = dict(zip(("results", "search"), studies(follower.site), strict=True))
    for kind, study in shown.items():
        assert study["note"]["body"] == f"A note on the {kind} study."
        assert (
            study["trials"][-1]["note"]["body"] == f"A note on the last trial of the {kind} study."
        )
