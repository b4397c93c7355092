"""The data files that a plugin reads: in its version, kept with a run, or else refused."""

import shutil
import sys
from pathlib import Path

import pytest

import runners
import search
from runners import InputError, RunError
from runners.common.digests import digest
from runners.common.plugins import Plugin
from runners.samplers import SAMPLERS
from runners.tasks import TASKS

START = "import json, os\nfrom pathlib import Path\nHERE = Path(__file__).parent\n"
TABLES = {"data/table_1.json", "data/table_2.json"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "project" / "data").mkdir(parents=True)
    for name in ("table.json", "log.txt", *TABLES):
        (folder.parent / name).write_text("9")
    monkeypatch.chdir(folder.parent)
    with SAMPLERS.restored(), TASKS.restored():
        yield folder.parent


def plugin(folder, code):
    (folder / "mine.py").write_text(START + code)
    return Plugin.find("mine.py", folder)


@pytest.mark.parametrize(
    ("code", "read"),
    [
        ("Path(__file__).with_name('table.json').read_text()", {"table.json"}),
        ("def f(): return open('table.json')\nf()", {"table.json"}),
        ("def f(): return T.open('rb')\nT = HERE / 'table.json'\nf()", {"table.json"}),
        ("open(os.path.join(os.path.dirname(__file__), 'table.json'))", {"table.json"}),
        ("def f(k): return np.load(f'{HERE}/data/table_{k}.json')\nf(1)", TABLES),
        ("[own.read_bytes() for own in sorted(HERE.glob('data/*.json'))]", TABLES),
        ("Model.from_pretrained(HERE / 'data')", TABLES),
        ("DATA_FILES = ['data/*.json', 'table.json']", {"table.json", *TABLES}),
        ("p = 'log.txt'\nopen(p, 'a')\np = 'table.json'\nopen(p)", {"table.json"}),
        ("LOG = HERE / 'log.txt'\nLOG.write_text(LOG.read_text())", set()),
        ("'''See table.json.'''\nSAMPLERS.find('data')\nopen('/proc/meminfo')", set()),
        ("def load(path): return open(path / 'table.json')\nuse(load)", set()),
        ("class C:\n def f(self): open(self.T)\n T = HERE / 'table.json'", {"table.json"}),
        ("class C:\n def f(s): open(s.t)\n def __init__(s): s.t = 'table.json'", {"table.json"}),
        ("open(os.environ.get('NO_SUCH_VARIABLE', HERE / 'table.json'))", {"table.json"}),
        ("open('table.json')\ndef make(): save(1, 'table.json')", {"table.json"}),
        ("open('table.json')\nif __name__ == '__main__': save(1, 'table.json')", {"table.json"}),
        ("open('table.json')\ndef make(): save(1, 'table.json')\ndef f(): make()\nf()", set()),
        ("open('table.json')\nos.replace(scratch, 'table.json')", set()),
    ],
)
def test_the_source_shows_which_files_are_data(folder, code, read):
    found = plugin(folder, code)
    assert found.files().keys() == {"mine.py", *read}
    assert (found.version == digest([found.source.hex(), {}])) == (not read)


SAMPLER = """
from runners.samplers import Settings, sampler

@sampler("tabled", Settings)
def decode(canvas, settings):
    canvas.answer[:] = int({read})
    with open(HERE / "log.txt", "a") as log:
        log.write("decoded")
"""


def evaluate(folder, **sections):
    space = {"plugins": [str(folder / "mine.py")], "model": "builtin", "task": "arithmetic"}
    space |= {"samplers": {"tabled": {"gen_length": 2}}, "workers": {"ray": False}} | sections
    return search.evaluate(space, examples=1, out=folder.parent / "run")


def test_an_edit_is_decoded_again_and_the_run_resumes_elsewhere(folder, monkeypatch):
    plugin(folder, SAMPLER.format(read="(HERE / 'table.json').read_text()"))
    (first,) = evaluate(folder).decodes()["output"]
    log = (folder / "log.txt").read_text()
    assert list(evaluate(folder).decodes()["output"]) == [first]
    assert (folder / "log.txt").read_text() == log

    (folder / "table.json").write_text("20")
    (edited,) = (run := evaluate(folder)).decodes()["output"]
    assert edited != first

    monkeypatch.chdir(folder.parent)
    shutil.rmtree(folder)
    resumed = search.evaluate(run, examples=2)
    assert list(resumed.decodes()["output"]) == [edited] * 2
    assert resumed.decodes(all_versions=True)["plugin_version"].max() == 2


def test_a_name_that_the_source_does_not_show_is_refused_even_if_errors_are_caught(folder):
    code = "def read():\n try: return (HERE / '.'.join(['table', 'json'])).read_text()\n"
    code += " except Exception: return 9\n" + SAMPLER.format(read="read()")
    plugin(folder, code)
    with pytest.raises(RunError, match=r'DATA_FILES = \["table.json"\]'):
        evaluate(folder)
    plugin(folder, code + "DATA_FILES = ['table.json']")
    assert len(evaluate(folder).decodes()) == 1


def test_a_worker_refuses_a_file_that_is_not_the_drivers(folder):
    sent = plugin(folder, "TABLE = open('table.json').close()")
    (folder / "table.json").write_text("20")
    with pytest.raises(InputError, match="not the file that the launch began with"):
        sent.load()
    (folder / "table.json").unlink()
    with pytest.raises(InputError, match="looks in the working folder"):
        sent.load()


OPTIONS = """
from runners.samplers import SAMPLERS, rule
from runners.tasks import TASKS, task

@task("tabled")
class Tabled(TASKS["arithmetic"]):
    table: Path

    def score(self, output, reference):
        return int(self.table.read_text())

@rule("tabled")
class TabledRule(SAMPLERS["unmask"].settings.pieces_for({})[-1]):
    table: Path
"""


def test_a_file_that_an_option_of_a_task_or_a_piece_names_is_versioned(folder):
    plugin(folder, OPTIONS)
    sections = {"task": {"name": "tabled", "table": "table.json"}}
    sections["samplers"] = {"llada": {"gen_length": 2, "steps": 1}}
    keys = []
    for number in (9, 20):
        Path("table.json").write_text(str(number))
        assert list(evaluate(folder, **sections).decodes()["correct"]) == [number]
        settings = SAMPLERS["unmask"].settings.parse({"rule": "tabled", "table": "table.json"})
        keys.append(settings.canonical())
    assert keys[0] != keys[1]


FROM_A_FOLDER = """
from runners.samplers import Settings, sampler

class Tabled(Settings):
    tables: Path

@sampler("tabled", Tabled)
def decode(canvas, settings):
    canvas.answer[:] = int(min(settings.tables.iterdir()).read_text())
"""


def test_a_folder_that_a_parameter_names_is_read_versioned_and_kept(folder, monkeypatch):
    plugin(folder, FROM_A_FOLDER)
    samplers = {"tabled": {"gen_length": 2, "tables": "data"}}
    (first,) = evaluate(folder, samplers=samplers).decodes()["output"]
    Path("data/table_1.json").write_text("20")
    (edited,) = (run := evaluate(folder, samplers=samplers)).decodes()["output"]
    assert edited != first

    monkeypatch.chdir(folder.parent)
    shutil.rmtree(folder)
    assert list(search.evaluate(run, examples=2).decodes()["output"]) == [edited] * 2


def test_a_file_elsewhere_is_versioned_if_a_variable_names_it_or_else_refused(folder, monkeypatch):
    (table := folder.parent / "elsewhere.json").write_text("9")
    monkeypatch.setenv("TABLE", str(table))
    before = plugin(folder, code := "open(os.environ['TABLE']).close()")
    before.load()
    table.write_text("20")
    assert plugin(folder, code).version != before.version
    with pytest.raises(InputError, match="DATA_FILES"):
        plugin(folder, "open(dict(os.environ)['TABLE']).close()").load()


LOCAL_CODE = {
    "from bare_folder import tabled_k as k": "bare_folder/tabled_k.py",
    "import sys\nsys.path.insert(0, str(HERE / 'lib'))\nimport lib_k as k": "lib/lib_k.py",
}


@pytest.mark.parametrize("imports", LOCAL_CODE)
def test_code_in_a_subfolder_is_versioned_and_kept(folder, monkeypatch, imports):
    monkeypatch.setattr("sys.path", [*sys.path])
    (code := folder / LOCAL_CODE[imports]).parent.mkdir()
    plugin(folder, imports + SAMPLER.format(read="k.K"))
    outputs = []
    for number in (9, 20):
        code.write_text(f"K = {number}")
        outputs += list((run := evaluate(folder)).decodes()["output"])
    assert outputs[0] != outputs[1]

    monkeypatch.chdir(folder.parent)
    shutil.rmtree(folder)
    for examples in (2, 3):  # By the second time, the plugin has written its log into the copy.
        resumed = search.evaluate(run, examples=examples)
        assert list(resumed.decodes()["output"]) == [outputs[1]] * examples
    assert not list(run.folder.glob("sources/*.edited-*"))


def test_code_from_a_folder_that_the_source_does_not_show_is_refused(folder, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    (folder / "data" / "unforeseen_k.py").write_text("K = 9")
    code = "import sys\nsys.path.append(str(min(HERE.iterdir())))\nimport unforeseen_k"
    with pytest.raises(InputError, match="on PYTHONPATH"):
        plugin(folder, code).load()


@pytest.mark.usefixtures("no_reports")
def test_a_sweep_follows_an_edit_in_the_folder_that_a_parameter_has_by_default(folder):
    plugin(folder, FROM_A_FOLDER.replace("tables: Path", "tables: Path = HERE / 'data'"))
    space = {"plugins": ["mine.py"], "model": "builtin", "task": "arithmetic"}
    space |= {"samplers": {"tabled": {"gen_length": [2, 4]}}, "workers": {"ray": False}}
    space |= {"search": {"strategy": "grid", "examples": 1, "confirm": 0, "timing": "measured"}}
    first = set(search.launch(space).decodes()["output"])
    Path("data/table_1.json").write_text("20")
    assert first.isdisjoint(edited := search.launch(space).decodes()["output"]) and len(edited) == 2


NAMING_FILES = """
from runners.samplers import SAMPLERS, Settings, rule, sampler
from runners.tasks import TASKS, task

class Tabled(Settings):
    table: Path = HERE / "table.json"
    tables: list[Path] = []
    more: list[Path] = [HERE / "data" / "table_2.json"]
    numbers: list[int] = []

@sampler("tabled", Tabled)
def decode(canvas, settings):
    read = [int(path.read_text()) for path in [settings.table, *settings.tables, *settings.more]]
    canvas.answer[:] = sum(read + settings.numbers)

@task("tabled")
class Scored(TASKS["arithmetic"]):
    scores: Path = HERE / "log.txt"

    def score(self, output, reference):
        return int(self.scores.read_text())
"""


def test_lists_of_files_and_default_files_are_kept_with_the_run(folder, monkeypatch, caplog):
    plugin(folder, NAMING_FILES)
    (space := folder / "space.yaml").write_text(
        "plugins: [mine.py]\nmodel: builtin\ntask: tabled\nworkers: {ray: false}\n"
        "search: {strategy: grid, examples: 1, confirm: 2, timing: measured}\n"
        "samplers: {tabled: {gen_length: 2, numbers: [[1, 2], [4]], tables: [data/table_1.json]}}"
    )
    monkeypatch.chdir(folder.parent)
    before = (run := search.launch(space, out="run")).decodes()
    assert before["output"].nunique() == 2
    saved = run.recommended().save("chosen.yaml")
    output = runners.load_setting(saved)("1+1=").text
    for name in ("table.json", *TABLES):
        (folder / name).write_text("2")
    assert runners.load_setting(saved)("1+1=").text == output

    shutil.rmtree(folder)
    resumed = search.launch(run.folder)
    assert resumed.decodes().equals(before)
    pick = resumed.recommended()
    assert runners.load_setting(pick)("1+1=").text == output
    assert "Optuna" not in caplog.text
    evaluation = search.evaluate(pick, examples=1, out="test").decodes()
    assert list(evaluation["correct"]) == [9]


@pytest.mark.parametrize("name", ["runs/k.json", ".k.json"])
def test_a_file_that_its_folders_version_leaves_out_is_refused(folder, name):
    (file := folder / "data" / name).parent.mkdir(exist_ok=True)
    file.write_text("9")
    code = FROM_A_FOLDER.replace("min(settings.tables.iterdir())", f"(settings.tables / {name!r})")
    samplers = {"tabled": {"gen_length": 2, "tables": "data"}}
    plugin(folder, code)
    with pytest.raises(RunError, match=rf'DATA_FILES = \["data/{name}"\]'):
        evaluate(folder, samplers=samplers)
    plugin(folder, code + f"DATA_FILES = ['data/{name}']")
    assert len(evaluate(folder, samplers=samplers).decodes()) == 1


def test_of_a_trained_folder_only_the_files_in_its_identity_may_be_read(folder):
    code = "from runners.samplers import Trained\nFOUND = Trained().locate(str(HERE / 'data'))\n"
    code += "[file.read_text() for file in FOUND.iterdir()]"
    plugin(folder, code).load()
    Path("data/head.npy").write_text("9")
    with pytest.raises(InputError, match=r"DATA_FILES.*head.npy"):
        plugin(folder, code + "\n").load()


def test_a_folder_with_a_file_named_as_a_matrixs_index_is_still_data(folder):
    Path("data/matrix.json").write_text("9")
    assert len(plugin(folder, "DATA_FILES = ['data']").files()) == 4


def test_a_read_in_a_thread_of_the_plugins_is_seen(folder):
    code = "from concurrent.futures import ThreadPoolExecutor\n"
    code += "with ThreadPoolExecutor() as threads:\n"
    code += "    list(threads.map(lambda file: file.read_text(), (HERE / 'data').iterdir()))"
    with pytest.raises(InputError, match="DATA_FILES"):
        plugin(folder, code).load()
