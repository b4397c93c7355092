import io
import json

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from runners import InputError, RunError
from search.space.load import load_space
from search.space.preparing import prepare_evaluation
from tests.dashboards.planted import plant_run
from tests.dashboards.support import HOSTILE, command

GRID = ["search.strategy=grid", "search.confirm=0", "search.examples=64"]


@pytest.fixture(scope="module")
def ablation(tmp_path_factory):
    def chance(parameters):
        return 0.3 if parameters["remasking"] == "random" else 0.9

    return plant_run(
        tmp_path_factory.mktemp("ablation"), GRID, space="ablation_remasking", chance=chance
    )


def rows(*arguments):
    return pd.DataFrame(json.loads(command(*arguments, "--format", "json")))


def chosen(run, *flags):
    table = rows("pareto", run.folder, "--all", *flags)
    (index,) = table.index[table["recommended"]]
    return index, table


@pytest.mark.parametrize("form", ["text", "markdown", "latex"])
def test_every_format_has_the_numbers_and_their_conditions(planted, form):
    text = command("pareto", planted.folder, "--format", form)
    for row in planted.pareto().to_dict("records"):
        assert f"{row['accuracy_low'] * 100:.1f}, {row['accuracy_high'] * 100:.1f}" in text
        assert f"{row['speedup']:.2f}" in text
        assert f"{abs(row['accuracy_difference_low']) * 100:.1f}" in text
    for words in ("data/llada", "arithmetic", "64 unseen examples", "CPU (planted)", "Fast-dLLM"):
        assert words in text


def test_csv_and_json_hold_the_frontier_unless_all_is_asked_for(planted):
    table = pd.read_csv(io.StringIO(command("pareto", planted.folder, "--format", "csv")))
    assert list(table["trial"]) == list(planted.pareto()["trial"])
    assert set(table["device"]) == {"CPU (planted)"}
    assert len(rows("pareto", planted.folder, "--all")) == 10 > len(table)


def test_the_first_baseline_does_not_differ_from_itself(planted):
    first = planted.results().query("role == 'baseline'").iloc[0]
    assert list(first[["accuracy_difference_low", "accuracy_difference_high"]]) == [0, 0]


def test_names_stay_text_in_markdown_the_terminal_and_csv(hostile):
    text = command("pareto", hostile.folder, "--all", "--format", "markdown")
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert sum(HOSTILE.replace("\x1b", "\ufffd") in child.content for child in inline) >= 3
    for arguments in (["pareto"], ["pareto", "--format", "yaml"], ["status"], ["table"]):
        assert "\x1b" not in command(*arguments, hostile.folder)
    assert ",'=</script>" in command("pareto", hostile.folder, "--all", "--format", "csv")


@pytest.mark.parametrize(
    ("flag", "allowed", "best"),
    [
        (["--max-drop", 0.3], "accuracy_difference >= -0.3", "tokens_per_second"),
        (["--min-accuracy", 0.85], "accuracy >= 0.85", "tokens_per_second"),
        (["--min-speed", 170], "tokens_per_second >= 170", "accuracy"),
        (["--weight", "accuracy=1"], "accuracy >= 0", "accuracy"),
    ],
)
def test_a_flag_replaces_the_spaces_rule(planted, flag, allowed, best):
    index, table = chosen(planted, *flag)
    assert index in table.query(allowed).index
    assert table.loc[index, best] == table.query(allowed)[best].max()


def test_weights_blend_shares_of_the_best(planted):
    index, table = chosen(planted, "--weight", "accuracy=3", "--weight", "seconds_per_example=1")
    seconds = table["seconds_per_example"]
    assert (
        index
        == (3 * table["accuracy"] / table["accuracy"].max() + seconds.min() / seconds).idxmax()
    )


def test_the_verdict_claims_only_what_the_intervals_show(planted, ablation):
    def verdict(run, *flags):
        return " ".join(command("pareto", run.folder, *flags).split())

    assert "holds at 95% confidence" in verdict(planted, "--min-accuracy", 0.1)
    fastest = planted.results().sort_values("tokens_per_second").iloc[-1]
    doubtful = verdict(planted, "--min-accuracy", fastest["accuracy"] - 0.01)
    assert f"Trial {fastest['trial']} (scan) seems faster" in doubtful
    assert "is unproven: its accuracy may be as low as" in doubtful
    assert "Unconfirmed: The best of many" in verdict(ablation, "--min-accuracy", 0.1)


def test_the_chosen_setting_is_a_space_that_eval_takes(planted, tmp_path):
    command("pareto", planted.folder, "--min-speed", 170, "-o", tmp_path / "chosen.yaml")
    index, table = chosen(planted, "--min-speed", 170)
    workload = prepare_evaluation(load_space(tmp_path / "chosen.yaml"), 4)
    (point,) = workload.domain.points
    assert point.parameters == table.loc[index, list(point.parameters)].to_dict()
    assert [baseline.label for baseline in workload.baselines] == ["one token per pass"]
    assert workload.space.search.examples == 32


@pytest.mark.parametrize(
    ("flags", "error", "message"),
    [
        (["--min-accuracy", 80], InputError, "less than or equal to 1"),
        (["--weight", "accuracy"], InputError, "METRIC=WEIGHT"),
        (["--weight", "acuracy=1"], InputError, "Did you mean 'accuracy'"),
        (["--weight", "accuracy=0"], InputError, "above 0"),
        (["--min-speed", 1e6, "--format", "yaml"], RunError, "No recommendation"),
    ],
)
def test_a_bad_or_impossible_rule_is_named(planted, flags, error, message):
    with pytest.raises(error, match=message):
        command("pareto", planted.folder, *flags)


def test_an_ablation_pairs_each_cell_within_its_length(ablation):
    cells = rows("table", ablation.folder)
    assert list(cells["gen_length"]) == [64] * 3 + [128] * 3
    for _, row in cells.groupby("gen_length"):
        random, confident, baseline = row.to_dict("records")
        assert baseline["label"].endswith(f"({baseline['gen_length']})")
        assert confident["accuracy_difference"] == confident["accuracy"] - random["accuracy"]
        assert confident["accuracy_difference_low"] > 0.3
    lines = command("table", ablation.folder, "--format", "markdown").splitlines()
    assert "| Accuracy: baseline | Accuracy: random | Accuracy: low confidence |" in lines[2]
    shown = [cell.split()[0] for cell in lines[5].split("|")[1:6]]
    assert shown == ["arithmetic", "128", *(f"{cells['accuracy'][n]:.1%}" for n in (5, 3, 4))]


def test_an_ablation_shows_cells_that_decode_alike(tmp_path):
    alike = "samplers.scan={merge_steps: 0.01, cache_strategy: [dfs, bfs]}"  # no pass is local
    run = plant_run(tmp_path, [*GRID, alike])
    assert list(run.trials()["same_as"].fillna(-1)) == [-1, 0]
    cells = rows("table", tmp_path).query("role == 'trial'")
    assert list(cells["cache_strategy"]) == ["dfs", "bfs"]
    assert list(cells["accuracy_difference_high"]) == [0, 0]


@pytest.mark.parametrize("model", ["", "_llada"])
@pytest.mark.parametrize(("name", "varied"), [("remasking",) * 2, ("refinement", "remask_ratio")])
def test_each_shipped_ablation_has_four_cells_and_a_baseline_for_each_length(name, varied, model):
    space = load_space(f"ablation_{name}{model}")
    (entry,) = space.samplers
    assert set(entry.axes) == {"gen_length", varied}
    assert len(space.domain().distinct) == 4
    lengths = tuple(point.parameters["gen_length"] for point in space.baseline_points())
    assert lengths == entry.axes["gen_length"].values


def test_prompts_without_answers_have_no_accuracy(tmp_path):
    data = tmp_path / "prompts.jsonl"
    data.write_text("".join(json.dumps({"prompt": f"say {n}"}) + "\n" for n in range(200)))
    task = json.dumps({"name": "file", "data": str(data), "gen_length": 32})
    speed_only = [f"task={task}", "objectives=tokens_per_second", "select=null"]
    run = plant_run(tmp_path / "run", speed_only, trials=20)
    command("report", run.folder)
    page = (run.folder / "report.html").read_text().split("</main>")[0].split("<main>")[1]
    for text in (page, command("pareto", run.folder), command("export", run.folder)):
        assert "accuracy" not in text.lower()
        assert "wrong" not in text
    with pytest.raises(InputError, match="no answers"):
        command("pareto", run.folder, "--min-accuracy", 0.5)
