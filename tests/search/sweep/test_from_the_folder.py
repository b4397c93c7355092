"""A run's folder is enough to resume it, repeat it and use its pick."""

import json
import shlex
import shutil
import sqlite3
from contextlib import closing
from io import StringIO
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest
import yaml

import runners
import search
from runners import InputError, RunError
from runners.common.sources import read_source
from runners.models.checkpoint import BUILTIN
from search.cluster.bundle import write_bundle
from search.cluster.transfer import pack, unpack
from search.space.plan import load_plan
from tests.dashboards.support import command
from tests.runners.models.test_trained_files import publish  # noqa: F401
from tests.search.store.support import RELEASED, copy_run
from tests.search.sweep.project import stored, write_project
from tests.support import run_search

pytestmark = pytest.mark.usefixtures("no_reports")
TINY = {
    "model": "builtin",
    "task": {"name": "arithmetic", "gen_length": 16, "problems": 20},
    "samplers": {"llada": {"steps": 2}},
    "search": {"examples": 1, "confirm": 1, "timing": "measured"},
    "workers": {"ray": False},
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    (folder := tmp_path / "somewhere" / "else").mkdir(parents=True)
    monkeypatch.chdir(folder)


def handed_over(tmp_path):
    """Moves the project's run away, and deletes the project."""
    (tmp_path / "theirs").mkdir(exist_ok=True)
    moved = (tmp_path / "project" / "run").rename(tmp_path / "theirs" / "a, b=c")
    shutil.rmtree(tmp_path / "project")
    return moved


def launched(tmp_path, *overrides, **sections):
    space = write_project(tmp_path / "project", **sections)
    return search.launch(space, overrides=overrides, out=space.parent / "run")


def best_output(run):
    return run.decodes().query("effort == 2")["output"].iloc[0].partition(" ")[2]


def test_a_moved_run_resumes_with_no_decode_and_says_first_what_code_it_runs(tmp_path):
    space = write_project(tmp_path / "project")
    with (space.parent / "base" / "mine.py").open("a") as plugin:
        plugin.write("\nimport sys\nprint('it ran', file=sys.stderr)\n")
    run = search.launch(space, overrides=["search.examples=3"], out=space.parent / "run")
    before, results = stored(run.folder), run.results()
    moved = handed_over(tmp_path)

    assert "it ran" not in run_search("pareto", moved, "--format", "yaml").stderr
    said, (plugin,) = run_search("launch", moved).stderr, moved.glob("sources/*/mine.py")
    assert said.index(f"with your permissions:\n  {plugin}") < said.index("it ran")
    assert stored(moved) == before
    pd.testing.assert_frame_equal(search.load_run(moved).results(), results)


def test_a_moved_run_is_repeated_elsewhere_and_the_repeat_is_enough_too(tmp_path):
    before = stored(launched(tmp_path, "search.examples=3").folder)
    moved = handed_over(tmp_path)
    again = search.launch(moved, overrides=["samplers.mine.effort=[2, 3]"], out=tmp_path / "again")
    assert stored(moved) == before
    assert again.trials()[["effort", "examples"]].to_numpy().tolist() == [[2, 3], [3, 3]]
    shutil.rmtree(moved)
    assert best_output(search.launch(again)) == "! first"
    command("export", again.folder, "--space", "-o", "kept.yaml")
    assert list(search.launch("kept.yaml", out="third").trials()["effort"]) == [2, 3]


@pytest.mark.parametrize(
    ("file", "text", "output"),
    [
        ("base/toolbox/marks.py", "MARK = ' ??'\n", "?? first"),
        ("base/helper.py", "def shout(text):\n    return text + ' no'\n", "no ! first"),
        ("suffix.txt", " second", "! second"),
    ],
)
def test_an_edit_is_used_only_by_the_space_file_and_never_by_the_run(
    tmp_path, caplog, file, text, output
):
    run = launched(tmp_path)
    (tmp_path / "project" / file).write_text(text)
    before = stored(run.folder)
    search.launch(run)
    assert "has changed since it was measured, so the run's copy is used" in caplog.text
    assert stored(run.folder) == before
    assert best_output(search.launch(run, out=tmp_path / "repeat")) == "! first"
    search.launch(tmp_path / "project" / "space.yaml", out=run.folder)
    assert best_output(run) == output


def test_an_edited_space_is_named_and_a_file_that_is_set_is_read_as_it_is_now(tmp_path, caplog):
    run = launched(tmp_path)
    space = write_project(tmp_path / "project", samplers={"mine": {"effort": 5}})
    (suffix := space.parent / "suffix.txt").write_text(" second")
    search.launch(run, overrides=[f"samplers.mine.suffix={suffix}"])
    assert f"search launch {space} --out {run.folder}" in caplog.text
    assert "copy is used" not in caplog.text
    assert "changes nothing" not in caplog.text
    assert (list(run.trials()["effort"]), best_output(run)) == ([1, 2], "! second")


def test_the_results_of_an_earlier_version_are_listed_beside_the_new(tmp_path, caplog):
    run = launched(tmp_path)
    helper, space = tmp_path / "project" / "base" / "helper.py", tmp_path / "project" / "space.yaml"
    search.launch(space, overrides=["samplers.mine.effort=[1, 2, 3]"], out=run.folder)
    assert "--all-versions" not in caplog.text
    speeds = list(run.results()["seconds_per_example"])
    helper.write_text("def shout(text):\n    return 'broken'\n")
    search.launch(space, out=run.folder)
    assert f"search export {run.folder} --all-versions" in caplog.text

    table = pd.read_csv(StringIO(command("export", run.folder, "--all-versions")))
    rows = table[["plugin_version", "effort", "accuracy"]].to_numpy().tolist()
    assert rows == [[1, 1, 0], [1, 2, 1], [1, 3, 1], [2, 1, 0], [2, 2, 0]]
    kept = [(run.folder / p).with_name("helper.py").read_text() for p in table["plugin_source"]]
    assert ["upper" in text for text in kept] == [True] * 3 + [False] * 2
    assert list(run.trials()["accuracy"]) == [0, 0]
    best = run.results(all_versions=True).groupby("plugin_version")["accuracy"].max()
    assert best.to_dict() == {1: 1, 2: 0}
    listed = run.results(all_versions=True)["seconds_per_example"]
    assert list(listed) == [*speeds, *run.results()["seconds_per_example"]]
    assert set(run.decodes(all_versions=True)["plugin_version"]) == {1, 2}


def test_a_saved_pick_has_the_rule_and_the_constraints_that_chose_it(tmp_path):
    limits = {"accuracy": {"min": 0.25}}
    space = write_project(tmp_path, select={"min_accuracy": 0.9}, constraints=limits)
    run = search.launch(space, out=tmp_path / "run")
    assert run.recommended().space["select"] == {"min_accuracy": 0.9}
    printed = command("pareto", run.folder, "--min-accuracy", "0.1", "--format", "yaml")
    for saved in (yaml.safe_load(printed), run.recommended(min_accuracy=0.1).space):
        assert (saved["select"], saved["constraints"]) == ({"min_accuracy": 0.1}, limits)
    assert (
        "at least 10% accuracy" in search.evaluate(saved, out=tmp_path / "test").recommended().text
    )


def test_a_launch_in_which_nothing_can_be_confirmed_fails_and_loses_nothing(tmp_path, monkeypatch):
    space = write_project(tmp_path)
    plugin = tmp_path / "base" / "mine.py"
    check = "        assert 'SERVICE_IS_DOWN' not in __import__('os').environ\n        suffix ="
    plugin.write_text(plugin.read_text().replace("        suffix =", check))
    label = (run := search.launch(space, out=tmp_path / "run")).recommended().label
    with monkeypatch.context() as patch:
        patch.setenv("SERVICE_IS_DOWN", "1")
        with pytest.raises(RunError, match="failed in confirmation"):
            search.launch(space, overrides=["search.confirm=5"], out=run.folder)
    assert search.launch(run.folder).recommended().label == label


def test_an_edited_copy_is_never_run_and_never_lost(tmp_path):
    run = launched(tmp_path)
    (copy,) = run.folder.glob("sources/*/helper.py")
    copy.write_text("raise SystemExit('edited')")
    search.launch(run)  # The original is still as it was measured.
    assert "upper" in copy.read_text()
    assert len(list(run.folder.glob("sources/*.edited-*/helper.py"))) == 1
    copy.write_text("raise SystemExit('edited')")
    with pytest.raises(InputError, match=r"mine\.py, has been edited.* --set 'plugins="):
        search.launch(handed_over(tmp_path))


def test_a_stored_name_writes_nothing_outside_the_folder(tmp_path):
    launched(tmp_path)
    moved = handed_over(tmp_path)
    (outside := tmp_path / "outside").mkdir()
    (moved / "sources").rename(outside / "sources")
    (moved / "sources").symlink_to(outside / "sources")
    before = sorted(outside.rglob("*.txt"))
    (tmp_path / "new.txt").write_text("new")
    with pytest.raises(InputError, match="is a link"):
        search.launch(moved, overrides=[f"samplers.mine.suffix={tmp_path / 'new.txt'}"])
    assert sorted(outside.rglob("*.txt")) == before
    with closing(sqlite3.connect(moved / "study.db")) as database, database:
        database.execute(
            "UPDATE dllm_launches SET description = "
            "json_set(description, '$.stored.sources', json(?))",
            [json.dumps({"/gone/mine.py": "../../outside/mine.py"})],
        )
    with pytest.raises(InputError, match="is not the place of a copy"):
        search.launch(moved)


def test_a_moved_matrix_resumes_and_grows_in_the_same_cells(tmp_path, monkeypatch):
    space = write_project(tmp_path / "project", matrix={"task.data": ["a/x.jsonl", "b/x.jsonl"]})
    for name in "ab":
        (space.parent / name).mkdir()
        shutil.copy(space.parent / "base" / "words.jsonl", space.parent / name / "x.jsonl")
    monkeypatch.chdir(space.parent)
    overrides = ["tune_on.task.data=a/x.jsonl", "samplers.mine.suffix=notes/a.txt"]
    before = stored(search.launch(space, overrides=overrides, out="run").folder)
    monkeypatch.chdir(tmp_path)
    moved = handed_over(tmp_path)
    unpack(list(pack(moved)), fetched := tmp_path / "fetched")
    shutil.rmtree(moved)

    run = search.launch(fetched)
    assert stored(fetched) == before
    assert len(before) == 2
    with pytest.raises(InputError, match="one cell of a matrix"):
        search.launch(fetched / min(before))
    with pytest.raises(InputError, match=f"Name one of: '{min(before)}'"):
        run.recommended()
    assert runners.load_setting(run.recommended(min(before)))("a").text == "A !"

    evaluation = search.evaluate(fetched, examples=2)
    evaluated = stored(evaluation.folder)
    assert stored(search.launch(evaluation).folder) == evaluated
    search.launch(fetched, overrides=["matrix.search.seed=[0, 1]"])
    grown = {name: counts for name, counts in stored(fetched).items() if "eval" not in name}
    assert (len(grown), {name: grown[name] for name in before}) == (4, before)


def test_a_moved_evaluation_resumes_at_its_size(tmp_path):
    space = write_project(tmp_path / "project")
    run = search.evaluate(
        space, overrides=["samplers.mine.effort=2"], examples=3, out=space.parent / "run"
    )
    before, moved = stored(run.folder), handed_over(tmp_path)
    assert "3 test examples" in " ".join(command("launch", moved).split())
    assert stored(moved) == before
    assert list(search.launch(moved, out=tmp_path / "again").results()["examples"]) == [3]
    assert list(search.evaluate(moved, examples=5).results()["examples"]) == [5]


def test_an_exported_setting_is_the_measured_one_wherever_it_and_its_run_go(tmp_path):
    run = launched(tmp_path, "select.min_accuracy=0.5")
    chosen = tmp_path / "project" / "chosen.yaml"
    chosen.write_text(command("pareto", run.folder, "--format", "yaml"))
    (tmp_path / "project" / "base" / "helper.py").write_text("def shout(text):\n    return ''\n")
    (tmp_path / "project" / "suffix.txt").write_text(" second")
    assert runners.load_setting(chosen)("a").text == "A ! first"
    assert Path(run.recommended().parameters["suffix"]).read_text() == " first"

    (tmp_path / "theirs").mkdir()
    chosen = chosen.rename(tmp_path / "theirs" / "chosen.yaml")
    moved = handed_over(tmp_path)
    assert list(search.evaluate(chosen, examples=2).results()["accuracy"]) == [1]
    assert command("generate", chosen, "b").strip() == "B ! first"
    shutil.rmtree(next(moved.glob("sources/*/words.jsonl")).parent)  # Decoding needs no data.
    assert [reply.text for reply in runners.load_setting(chosen)(["a", "b"])] == [
        "A ! first",
        "B ! first",
    ]
    shutil.rmtree(moved)
    shutil.rmtree("runs")  # The evaluation has copies too.
    with pytest.raises(InputError, match=r"mine\.py is not here.*Put the run's folder"):
        runners.load_setting(chosen)


def test_what_a_folder_cannot_keep_is_named_with_the_set_that_mends_it(tmp_path, monkeypatch):
    monkeypatch.setattr("search.space.keeping.MAX_KEPT_BYTES", 100)
    model = shutil.copytree(BUILTIN["builtin"], tmp_path / "model")
    data = write_project(tmp_path / "project").parent / "base" / "words.jsonl"
    task = {"name": "file", "data": data, "gen_length": 8}
    run = search.launch(TINY | {"model": model, "task": task})
    before = stored(run.folder)
    mended = [f"model.path={model.rename(tmp_path / 'weights')}"]
    with pytest.raises(InputError, match=r"does not keep a local model.* --set model\.path=PATH"):
        search.launch(run)
    mended.append(f"task.data={data.rename(tmp_path / 'words.jsonl')}")
    with pytest.raises(InputError, match=r"keeps only 64 MiB.* --set task\.data=PATH"):
        search.launch(run, overrides=mended[:1])
    assert stored(search.launch(run, overrides=mended).folder) == before
    assert stored(search.launch(run).folder) == before


def test_a_plugin_that_was_found_by_its_name_is_kept_too(tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    (project / "named.py").write_text(
        "from runners.samplers import SAMPLERS, sampler\n\n"
        "@sampler('named', SAMPLERS['llada'].settings)\n"
        "def decode(*given):\n    SAMPLERS['llada'].decode(*given)\n"
    )
    monkeypatch.syspath_prepend(project)
    space = TINY | {"plugins": ["named"], "samplers": {"named": {"steps": 2}}}
    before = stored(search.launch(space, out=project / "run").folder)
    assert stored(search.launch(handed_over(tmp_path)).folder) == before


def test_a_servers_files_and_inherited_options_mean_the_same_from_a_copy(tmp_path):
    (project := tmp_path / "project").mkdir()
    for name in ("a.gguf", "b.gguf", "data.jsonl"):
        (project / name).write_text(name)
    (project / "base.yaml").write_text(yaml.safe_dump(TINY | {"samplers": {}}))
    entry = {"llama_cpp": {"--lora-scaled": ["a.gguf:0.5,b.gguf:1", "b.gguf:2"]}}
    task = {"name": "file", "data": "data.jsonl"}
    space = {"extends": "base.yaml", "task": task, "samplers": entry}
    (project / "space.yaml").write_text(yaml.safe_dump(space))
    here = load_plan(project / "space.yaml", for_cluster=True)
    points = [(point.parameters, point.config) for point in here.domain().points]
    file = write_bundle(here, tmp_path / "job.zip")
    shutil.rmtree(project)
    ZipFile(tmp_path / "job.zip").extractall()
    there = load_plan(file)
    assert there.describe() == here.describe()
    assert [(point.parameters, point.config) for point in there.domain().points] == points
    assert there.stored.sources == here.stored.sources


def test_an_engines_command_names_the_files_that_were_measured(tmp_path, publish):  # noqa: F811
    def drafted_by(drafter, model, out):
        space = TINY | {"model": model, "samplers": {"dflash": {"drafter": drafter}}}
        return search.launch(space, out=out).folder

    def draft_of(run):
        words = shlex.split(command("pareto", run, "--format", "vllm"))
        return json.loads(words[words.index("--speculative-config") + 1])

    shipped = BUILTIN["builtin"].parent / "builtin_drafter"
    publish("1", *shipped.iterdir())
    assert draft_of(drafted_by("someone/files", "builtin_causal", "hub"))["revision"] == "1" * 40

    drafter = shutil.copytree(shipped, tmp_path / "project" / "drafter")
    model = shutil.copytree(BUILTIN["builtin_causal"], tmp_path / "model")
    run = drafted_by(str(drafter), str(model), tmp_path / "project" / "run")
    assert draft_of(run)["model"] == str(drafter)
    moved = handed_over(tmp_path)
    (copy,) = moved.glob("sources/*/drafter")
    assert draft_of(Path("../../theirs", moved.name))["model"] == str(copy)

    shutil.rmtree(copy)
    shutil.rmtree(model)
    refusal = " ".join(run_search("pareto", moved, "--format", "vllm", status=2).stderr.split())
    assert "the run's copy" in refusal
    assert "is not here, and the run's folder has no copy" in refusal


def test_an_lm_eval_tasks_file_is_kept_with_the_files_that_it_refers_to(tmp_path):
    texts = {"task.yaml": "include: _base_yaml", "_base_yaml": "a: !function utils.f"}
    for name, text in (texts | {"utils.py": "", "other.py": ""}).items():
        (tmp_path / name).write_text(text)
    assert list(read_source(str(tmp_path / "task.yaml"))) == [*texts, "utils.py"]


def test_code_from_the_users_program_is_named_as_what_the_folder_lacks(tmp_path):
    llada = runners.samplers.SAMPLERS["llada"]
    with runners.samplers.SAMPLERS.restored():
        runners.samplers.sampler("own", llada.settings)(lambda *given: llada.decode(*given))
        run = search.launch(TINY | {"samplers": {"own": {"steps": 2}}})
    with pytest.raises(InputError, match=r"(?s)Unknown sampler 'own'.*put it in a file"):
        search.launch(run)


def test_a_repeat_keeps_the_commits_of_a_hub_model_and_drafter(publish, tmp_path):  # noqa: F811
    shipped = BUILTIN["builtin"].parent
    publish("1", *(shipped / "builtin_drafter").iterdir())
    entry = {"dflash": {"drafter": "someone/files", "block_size": 4}}
    drafted = search.launch(TINY | {"model": "builtin_causal", "samplers": entry}, out="drafted")
    publish("2", *(shipped / "builtin").iterdir())
    plain = search.launch(TINY | {"model": "someone/files"}, out="plain")
    publish("3", *(shipped / "builtin_worksheet").iterdir())

    repeats = [search.launch(run, out=f"{run.folder}2") for run in (drafted, plain)]
    before = [stored(run.folder) for run in repeats]
    assert [stored(search.launch(run).folder) for run in repeats] == before
    assert repeats[0].recommended().parameters["drafter"] == "someone/files@" + "1" * 40
    assert repeats[1].recommended().space["model"]["revision"] == "2" * 40


def test_a_figure_of_a_trial_is_drawn_from_the_stored_plugin(tmp_path, caplog):
    (project := tmp_path / "project").mkdir()
    (project / "ripple.py").write_text(
        "from runners.samplers import topology\n\n@topology('ripple')\ndef ripple(blocks):\n"
        "    yield from ({target: target - 1} for target in range(1, blocks))\n"
    )
    entry = {"scan": {"topology": "ripple", "block_size": 4}}
    with runners.decoding.scan_plan.TOPOLOGIES.restored():
        space = TINY | {"plugins": [project / "ripple.py"], "samplers": entry}
        search.launch(space, out=project / "run")
    done = run_search(
        "plot", handed_over(tmp_path), "--kind", "confidence", "-o", tmp_path / "a.html"
    )
    assert "This runs the code" in done.stderr
    assert "differs from the stored" not in done.stderr
    assert set(pd.read_csv(tmp_path / "a.csv")["position"]) == set(range(16))


def test_a_released_run_resumes_from_its_record_or_says_what_it_lacks(tmp_path):
    settings = ["model.device=cpu", "workers.ray=false"]
    folder = copy_run("format1/plugin", tmp_path)
    with closing(sqlite3.connect(folder / "study.db")) as database, database:
        database.execute(
            "UPDATE dllm_launches SET description = replace(description, 'mine.py', '/gone/a.py')"
        )
    with pytest.raises(InputError, match=r"kept no files.* --set 'plugins="):
        search.launch(folder, overrides=settings)
    run = search.launch(folder, overrides=[*settings, f"plugins={folder / 'mine.py'}"])
    assert len(run.decodes()) == len(pd.read_parquet(RELEASED / "format1/plugin/decodes.parquet"))
    assert yaml.safe_load(command("export", folder, "--space"))["sources"]
    assert list(run.trials(all_versions=True)["plugin_version"]) == [1] * 3 + [2] * 3

    folder = copy_run("format2/raced", tmp_path)
    before = stored(folder)
    assert stored(search.launch(folder, overrides=settings).folder) == before
    with pytest.raises(InputError, match=r"(?s)did not keep a matrix's.*search launch SPACE --out"):
        search.launch(copy_run("format3/tuned", tmp_path))
