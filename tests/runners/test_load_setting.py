"""`Run.recommended` gives the pick, and `runners.load_setting` decodes with it as the sweep did."""

import json
import subprocess
import sys

import pytest
import yaml

import runners
import search
from runners import InputError, RunError
from tests.dashboards.support import command
from tests.support import DATA, environment

pytestmark = pytest.mark.usefixtures("no_reports")
SPACE = {
    "model": "builtin",
    "task": {"name": "arithmetic", "gen_length": 32, "problems": 20},
    "samplers": {"llada": {"steps": 4}},
    "search": {"examples": 2, "confirm": 3, "seed": 7, "timing": "measured"},
    "workers": {"ray": False},
}
ALONE = """
import json, sys
import runners

replies = runners.load_setting(sys.argv[1])(json.load(sys.stdin))
packages = {name.split(".")[0] for name in sys.modules}
print(json.dumps([[reply.text for reply in replies], sorted(packages)]))
"""
TASK = """
from runners.tasks import Example, Splits, Task, task

REFERENCES = [{"a": [1, None]}, [1, "2"], "[1]", "3", 3, 2.5, True, None, 2**40]

@task("shapes")
class Shapes(Task):
    def load(self):
        examples = [Example(str(n), f"a = {n}", given) for n, given in enumerate(REFERENCES)]
        return Splits(examples, examples, examples)

    def score(self, output, reference):
        return [repr(given) for given in REFERENCES].index(repr(reference)) / 10
"""


def test_a_saved_pick_writes_the_stored_text_with_no_search_imported(tmp_path):
    sampled = {"llada": {"steps": 4, "temperature": 1.5}}
    model = {"path": "builtin", "dtype": "bfloat16"}
    sections = {"model": model, "samplers": sampled, "workers": {"ray": False, "batch_size": 2}}
    run = search.launch(SPACE | sections, out=tmp_path / "run")
    chosen, decodes = run.recommended().save(tmp_path / "new" / "chosen.yaml"), run.decodes()
    assert chosen.read_text() == command("pareto", run.folder, "--format", "yaml")
    done = subprocess.run(
        [sys.executable, "-c", ALONE, chosen],
        input=json.dumps(list(decodes["prompt"])),
        env=environment(),
        capture_output=True,
        text=True,
        check=True,
    )
    texts, packages = json.loads(done.stdout)
    assert texts == list(decodes["output"])
    assert not {"ray", "optuna", "search", "dashboards", "sqlalchemy"} & set(packages)
    decode, prompt = runners.load_setting(chosen), decodes["prompt"][0]
    assert decode(prompt).text == texts[0] != decode(prompt, sample=1).text
    assert decode([]) == []


def test_it_keeps_the_chat_template_and_the_stop_strings(tmp_path):
    (tmp_path / "stopping.py").write_text(
        "from runners.tasks import TASKS, task\n\n@task('stopping')\n"
        "class Stopping(TASKS['arithmetic']):\n    stops = property(lambda self: ('=',))\n"
    )
    task = SPACE["task"] | {"name": "stopping"}
    stopping = SPACE | {"plugins": [tmp_path / "stopping.py"], "task": task}
    chatting = SPACE | {"model": DATA / "llada", "task": SPACE["task"] | {"chat": True}}
    for name, space in {"stopping": stopping, "chatting": chatting}.items():
        run = search.launch(space, out=tmp_path / name)
        decode, (prompt, output) = (
            runners.load_setting(run.recommended()),
            run.decodes().loc[0, ["prompt", "output"]],
        )
        plain = runners.generate(decode.model, prompt, "llada", chat=False, **decode.parameters)
        assert decode(prompt).text == output != plain.text
    assert decode([{"role": "user", "content": prompt}]).text == output


def test_the_pick_has_its_verdict_and_figures_under_any_rule(tmp_path):
    entries = {"samplers": {"llada": {"steps": 1}}, "baselines": {"slow": {"sampler": "llada"}}}
    run = search.launch(SPACE | entries, out=tmp_path / "run")
    pick = run.recommended(max_drop=1)
    row = run.results().set_index("label").loc[pick.label]
    assert (pick.sampler, pick.parameters["steps"]) == ("llada", 1)
    assert pick.verdict in ("holds", "unproven")
    assert pick.metrics["accuracy_low"] == row["accuracy_low"]
    assert pick.text.startswith("Recommended: ")
    assert pick.space["model"]["dtype"] == "float32"
    assert len(search.evaluate(pick, examples=1, out=tmp_path / "eval").results()) == 2
    with pytest.raises(RunError, match="No recommendation"):
        run.recommended(min_speed=1e12)


def test_each_stored_reference_gives_the_stored_score(tmp_path):
    (tmp_path / "shapes.py").write_text(TASK)
    task = {"name": "shapes", "gen_length": 4}
    space = SPACE | {"plugins": [tmp_path / "shapes.py"], "task": task}
    run = search.evaluate(space, out=tmp_path / "run")
    rows = run.decodes().to_dict("records")
    scores = [runners.score("shapes", row["output"], row["reference"]) for row in rows]
    assert scores == [row["correct"] for row in rows] == [n / 10 for n in range(9)]
    command("export", run.folder, "--examples", "-o", tmp_path / "rows.parquet")


@pytest.mark.parametrize(
    ("sections", "error"),
    [
        (
            {"samplers": {"llada": {"steps": [2, 4]}}},
            r"chosen.yaml:\d+: samplers.llada.steps: .*one",
        ),
        ({"samplers": {"llada": {}, "dream": {}}}, "There are 2 entries"),
        ({"samplers": {"llada": {"step": 2}}}, "Did you mean 'steps'"),
        ({"samplers": {"llama_cpp": {"--threads": 2}}}, "--format llama_cpp"),
        ({"extends": "fast_dllm"}, "search pareto RUN -o chosen.yaml"),
        ({"model": {"path": "builtin", "network": "loaded_module"}}, "no folder can keep"),
        ({"plugin": "x.py"}, "Did you mean 'plugins'"),
    ],
)
def test_a_file_that_is_not_one_setting_is_refused(tmp_path, sections, error):
    (tmp_path / "chosen.yaml").write_text(yaml.safe_dump(SPACE | sections))
    with pytest.raises(InputError, match=error):
        runners.load_setting(tmp_path / "chosen.yaml")
