"""Prompts, shots and splits, and what a run refuses before it starts a worker."""

import json

import datasets
import pandas as pd
import pytest

from runners import InputError
from runners.tasks import TASKS, Example, Splits
from runners.tasks.competition_math import _SUBJECTS
from search.space.layers import shipped_spaces
from search.space.load import load_space
from search.space.preparing import prepare_evaluation, prepare_sweep
from tests.support import BENCHMARKS, DATA, needs_benchmarks, run_search


def load(name, data, **options):
    return TASKS[name].parse({"data": data, **options}).load()


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read(name):
    return [json.loads(line) for line in (BENCHMARKS / name).read_text().split("\n") if line]


def space(task, *overrides):
    given = [f"model={DATA / 'llada'}", f"task={task}", "samplers={llada: {gen_length: 96}}"]
    return load_space(None, [*given, "search={examples: 2, confirm: 2}", *overrides])


def sums(numbers):
    return [{"question": f"{n} + 1?", "answer": f"#### {n + 1}"} for n in numbers]


@needs_benchmarks
@pytest.mark.parametrize(
    ("name", "style", "shots", "first", "size"),
    [
        ("gsm8k", "gsm8k", ("train", 0, 5), ("test", 0), 1319),
        ("math500", "math", ("fewshot", 0, 4), ("test", 0), 500),
        ("mbpp", "mbpp", ("mbpp", 1, 4), ("mbpp", 10), 500),
    ],
)
def test_prompts_are_those_of_lm_eval(name, style, shots, first, size):
    form = json.loads((BENCHMARKS / "prompts.json").read_text())["lm_eval"][style]

    def fill(template, row):
        tests = {f"test_{n}": test for n, test in enumerate(row.get("test_list", ()))}
        return template.format(**row, **tests)

    shown = read(f"{name}/{shots[0]}.jsonl")[shots[1] : shots[2]]
    expected = "".join(fill(form["prompt"] + form["shot_suffix"], row) for row in shown)
    expected += fill(form["prompt"], read(f"{name}/{first[0]}.jsonl")[first[1]])
    splits = load(name, BENCHMARKS / name)
    assert (splits.test[0].prompt, len(splits.test)) == (expected, size)
    assert list(TASKS[name]().stops) == form["stop"]

    assert not {e.key for e in splits.search} & {e.key for e in splits.confirm}
    for row in shown:
        question = fill(form["prompt"], row)
        assert not any(e.prompt.endswith(question) for e in [*splits.search, *splits.confirm])


@needs_benchmarks
@pytest.mark.parametrize(
    ("name", "model", "data"),
    [
        ("gsm8k_llada", "llada", "gsm8k"),
        ("gsm8k_dream", "dream", "gsm8k"),
        ("math_llada", "llada", "math500"),
        ("humaneval_llada", "llada", "humaneval"),
        ("mbpp_llada", "llada", "mbpp"),
    ],
)
def test_every_point_of_a_shipped_space_can_run_on_its_family(request, name, model, data):
    shipped = load_space(shipped_spaces()[name], [f"task.data={BENCHMARKS / data}"])
    info = request.getfixturevalue(model).info
    assert not shipped.domain(lambda _, settings: settings.check_model(info)).left_out
    assert shipped.baseline_points(lambda _, settings: settings.check_model(info))
    splits = shipped.task.load()
    assert shipped.search.examples <= len(splits.search)
    assert shipped.search.confirm == "auto" or shipped.search.confirm <= len(splits.confirm)
    assert not getattr(shipped.task, "allow_code_execution", False)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Lays out a data set as the hub does. `datasets` reads a folder named like its id, offline."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)

    def save(name, configs, **splits):
        for config in configs:
            (folder := tmp_path / name / config).mkdir(parents=True)
            for split, rows in splits.items():
                pd.DataFrame(rows).to_parquet(folder / f"{split}-00000-of-00001.parquet")
        files = {c: [{"split": s, "path": f"{c}/{s}-*"} for s in splits] for c in configs}
        card = {"configs": [{"config_name": c, "data_files": files[c]} for c in configs]}
        (tmp_path / name / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
        return tmp_path / name

    return save


def test_gsm8k_is_the_same_through_datasets_and_from_a_download(publish):
    folder = publish("openai/gsm8k", ["main"], train=sums(range(20)), test=sums([40, 41]))
    splits = load("gsm8k", None)
    assert (len(splits.search), len(splits.confirm)) == (15, 2)
    assert load("gsm8k", folder) == splits


def test_math500_takes_its_shots_and_search_examples_from_the_training_split_of_math(publish):
    rows = [{"problem": f"{n}?", "solution": rf"$\boxed{{{n or ''}}}$"} for n in range(9)]
    folder = publish("EleutherAI/hendrycks_math", _SUBJECTS, train=rows[:7], test=rows[7:])
    publish("HuggingFaceH4/MATH-500", ["default"], test=[rows[8] | {"answer": "8"}])
    whole, subset = load("math", folder), load("math500", None)
    assert sorted(e.reference for e in subset.search) == sorted(["5", "6"] * len(_SUBJECTS))
    assert subset.search == whole.search
    assert [e.prompt for e in subset.test] == [whole.test[1].prompt]


@needs_benchmarks
def test_the_code_benchmarks_are_the_same_through_datasets_and_from_the_published_files(publish):
    rows = pd.DataFrame(read("mbpp/mbpp.jsonl")).drop(columns="challenge_test_list")
    parts = {"prompt": rows[:10], "test": rows[10:510], "train": rows[600:]}
    folder = publish("google-research-datasets/mbpp", ["full"], **parts)
    assert load("mbpp", None) == load("mbpp", folder) == load("mbpp", BENCHMARKS / "mbpp")
    rows = pd.read_json(BENCHMARKS / "humaneval" / "HumanEval.jsonl.gz", lines=True)
    publish("openai/openai_humaneval", ["openai_humaneval"], test=rows)
    assert load("humaneval", None) == load("humaneval", BENCHMARKS / "humaneval")


def test_with_no_hub_the_message_says_how_to_use_a_local_copy(publish):
    with pytest.raises(InputError, match=r"(?s)Cannot load openai/gsm8k.*--set task\.data="):
        load("gsm8k", None)


def test_with_no_training_rows_the_shots_come_out_of_the_test_set(tmp_path, caplog):
    rows = [{"problem": f"{n}?", "solution": rf"It is $\boxed{{\{{{n}\}}}}$."} for n in range(6)]
    splits = load("math", write(tmp_path / "mine.jsonl", rows))
    assert [e.reference for e in splits.test] == [r"\{4\}", r"\{5\}"]
    assert "The final answer is $\\{3\\}$. I hope it is correct.\n\n" in splits.test[0].prompt
    assert "first 4 test rows are shown as shots and not scored" in caplog.text
    assert len(load("math", tmp_path / "mine.jsonl", shots=0).test) == 6
    with pytest.raises(InputError, match=r"task\.shots is 6, but the data has only 6 rows"):
        load("math", tmp_path / "mine.jsonl", shots=6)


def test_an_example_keeps_its_side_when_others_are_added_and_every_row_counts():
    examples = [Example(str(n), f"prompt {n}", n) for n in range(60)]
    few, many = Splits.of(examples[:30]), Splits.of(examples[::-1] + examples)
    assert set(few.search) < set(many.search) and set(few.confirm) < set(many.confirm)
    assert len(many.search) + len(many.confirm) == len(many.test) == 120
    assert set(Splits.of(examples[:30], train=examples).search) == set(examples[30:])


@pytest.fixture
def functions(tmp_path):
    rows = [{"prompt": f"def f{n}():\n", "entry_point": f"f{n}", "test": "pass"} for n in range(20)]
    return f"{{name: humaneval, data: {write(tmp_path / 'functions.jsonl', rows)}}}"


def test_a_code_task_is_refused_without_the_opt_in_before_any_work(tmp_path):
    done = run_search("launch", "mbpp_llada", cwd=tmp_path, status=2)
    assert "--set task.allow_code_execution=true" in done.stderr
    assert not list(tmp_path.iterdir())


def test_the_stop_strings_of_humaneval_apply_only_without_a_chat_template(functions, llada):
    reply = llada.info.encode("Here:\ndef f():\n    return 1", chat=False)

    def counted(*overrides):
        workload = prepare_sweep(space(functions, "task.allow_code_execution=true", *overrides))
        stops = workload.space.task.stops
        assert workload.setup["task"]["stops"] == list(stops)
        assert "allow_code_execution" not in workload.setup["task"]
        return llada.info.tokenizer.answer(reply, llada.info.end_ids, stops).tokens

    assert counted() == len(reply)
    assert counted("task.chat=false") == len(llada.info.encode("Here:", chat=False))


def test_a_prompt_that_is_too_long_is_refused_with_a_way_out(tmp_path, caplog):
    rows = [*sums(range(3)), {"question": "7" * 5000, "answer": "7"}]
    task = f"{{name: file, data: {write(tmp_path / 'long.jsonl', rows)}}}"
    with pytest.raises(InputError, match=r"test/3: .* --set (task\.max_prompt_tokens=4000)"):
        prepare_evaluation(space(task), None)
    workload = prepare_evaluation(space(task, "task.max_prompt_tokens=4000"), None)
    assert [p.example.name for p in workload.problems["test"]] == ["test/0", "test/1", "test/2"]
    assert "max_prompt_tokens: test/3" in caplog.text


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("objectives=null", "accuracy in objectives"),
        ("objectives=pass@1", "pass@1 in objectives"),
        ("constraints.accuracy.min=0.5", "accuracy in constraints"),
        ("select.weights.accuracy=1", "accuracy in select.weights"),
        ("select.max_drop=0", "select.max_drop"),
    ],
)
def test_prompts_alone_serve_speed_but_nothing_that_needs_answers(tmp_path, override, named):
    prompts = write(tmp_path / "prompts.jsonl", [f"Say {n}" for n in range(20)])
    speed = (f"{{name: file, data: {prompts}}}", "objectives=tokens_per_second")
    assert prepare_sweep(space(*speed)).plan().scored is False
    with pytest.raises(InputError, match=f"no answers, so it cannot serve {named}"):
        prepare_sweep(space(*speed, override))
