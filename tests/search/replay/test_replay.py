import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from runners import InputError
from search.bench.frontier import answer_found, answer_of_an_even_split
from search.bench.simulated_table import simulated_decodes
from search.cli import app
from search.replay.recorded import read_decodes, table_of
from search.replay.replaying import replay
from search.replay.table import DecodeTable
from search.space.sections import SearchSection, SelectSection
from search.stats.metrics import make_records
from tests.support import BENCHMARKS, needs_benchmarks


@pytest.fixture(scope="module")
def decodes():
    frame = simulated_decodes(examples=24)
    return frame.query("topology == 'sklansky' and cache_strategy == 'dfs'").reset_index(drop=True)


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def replayed(path, *options):
    return json.loads(command("replay", path, "--budget", 400, "--format", "json", *options))


@pytest.mark.parametrize("strategy", ["auto", "random", "grid", "tpe", "nsga2"])
def test_the_answer_is_within_budget_and_from_the_table(decodes, tmp_path, strategy):
    decodes.to_csv(tmp_path / "table.csv", index=False)
    answer = replayed(tmp_path / "table.csv", "--strategy", strategy)
    assert set(answer) == {"decodes", "frontier"}
    assert 200 < answer["decodes"] <= 400
    assert 1 <= len(answer["frontier"]) <= 10
    for setting in answer["frontier"]:
        assert (decodes[list(setting)] == list(setting.values())).all(axis=1).sum() == 24


def test_every_way_of_saving_a_table_gives_the_same_answer(decodes, tmp_path):
    decodes = decodes.assign(seconds=decodes.seconds.round(4))
    decodes.to_csv(tmp_path / "plain.csv", index=False)
    decodes.to_csv(tmp_path / "packed.csv.gz", index=False)
    decodes.to_parquet(tmp_path / "table.parquet")
    spreadsheet = decodes.astype({"correct": int, "block_size": float}).rename(columns=str.title)
    spreadsheet.to_csv(tmp_path / "sheet.csv", sep=";", encoding="utf-16", lineterminator="\r\n")
    first, *others = (replayed(path) for path in sorted(tmp_path.iterdir()))
    assert others == [first] * 3
    assert replayed(tmp_path / "plain.csv", "--seed", 1) != first


class Metered(np.ndarray):
    """Notes each example whose results are taken out."""

    def __getitem__(self, index):
        if isinstance(index, np.ndarray) and index.dtype != bool:
            self.paid.update(index.tolist())
        return np.asarray(self)[index]


def test_the_search_sees_only_the_rows_that_it_pays_for(decodes):
    table = table_of(decodes)
    metered = {config: rows.view(Metered) for config, rows in table.records.items()}
    for rows in metered.values():
        rows.paid = set()
    options = SearchSection(max_decodes=300)
    outcome = replay(DecodeTable(table.domain, metered), options)
    assert sum(len(rows.paid) for rows in metered.values()) == outcome.decodes <= 300

    altered = {
        config: make_records(correct=np.ones(rows.shape), tokens=999, seconds=0.001)
        for config, rows in table.records.items()
    }
    for config, rows in metered.items():
        altered[config][list(rows.paid)] = table.records[config][list(rows.paid)]
    assert replay(DecodeTable(table.domain, altered), options) == outcome


def test_a_budget_beyond_the_table_finds_its_frontier(decodes):
    table = table_of(decodes, only={"block_size": ["8"]})
    outcome = replay(table, SearchSection(max_decodes=10**6, span=1))
    assert outcome.decodes <= 27 * 24
    assert table.share_found(outcome.frontier) > 0.999


def test_racing_beats_random_search_at_every_split():
    table = table_of(simulated_decodes(seed=1, examples=128))

    def found(strategy, examples=None):
        given = {"strategy": strategy, "examples": examples, "max_decodes": 1500, "span": 1}
        outcomes = (replay(table, SearchSection.parse(given | {"seed": n})) for n in range(3))
        return np.mean([table.share_found(outcome.frontier) for outcome in outcomes])

    assert found("auto") > max(found("random", examples) for examples in (8, 16, 32, 64))


@pytest.mark.parametrize("strategy", ["auto", "random"])
def test_an_export_of_a_real_run_replays(finished_run, tmp_path, strategy):
    command("export", finished_run.folder, "--examples", "-o", tmp_path / "table.csv.gz")
    answer = replayed(tmp_path / "table.csv.gz", "--strategy", strategy, "--only", "sampler=scan")
    assert {setting["sampler"] for setting in answer["frontier"]} == {"scan"}
    assert all(type(setting["block_size"]) is int for setting in answer["frontier"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sampler,example,correct\nscan,0,1\n", "lacks the columns: tokens, seconds"),
        ("sampler,example,correct,tokens,seconds\n", "no rows"),
        (
            "sampler,example,correct,tokens,seconds\n\nscan,0,maybe,1,1\n",
            r"csv:3: correct .* 'maybe'",
        ),
        (
            "sampler;example;correct;tokens;seconds\nscan;0;1;1;0,5\n",
            "csv:2: seconds .* decimal point",
        ),
        ("sampler,example,correct,tokens,seconds\nscan,0,1,1\n", "csv:2: The row has 4 cells"),
    ],
)
def test_a_bad_table_names_the_line_and_cause(tmp_path, text, message):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        table_of(read_decodes(tmp_path / "table.csv"))


def test_aiming_at_an_accuracy_recommends_the_fastest_setting_that_has_it(decodes, tmp_path):
    decodes.to_csv(path := tmp_path / "table.csv", index=False)
    table = table_of(decodes)
    bar = float(np.median(table.values(table.domain.points)[:, 0]))
    options = SearchSection(max_decodes=len(decodes))
    outcome = replay(table, options, SelectSection(min_accuracy=bar))
    assert table.share_of_speed(outcome.recommended, bar) == 1
    answer = replayed(path, "--min-accuracy", bar)
    assert answer["recommended"] in answer["frontier"]
    assert answer["verdict"] == "unproven"
    assert replayed(path, "--min-accuracy", 1)["recommended"] is None
    decodes.assign(correct=decodes.correct | decodes.block_size.eq(4)).to_csv(path, index=False)
    assert replayed(path, "--min-accuracy", 1)["recommended"]["block_size"] == 4


def test_max_drop_is_proven_on_the_confirm_rows_and_the_budget_bounds_the_search(tmp_path):
    rows = [
        {"sampler": "mine", "steps": steps, "split": split, "example": n, "tokens": 1}
        | {"correct": n % 4 > 0 and (steps > 1 or n % 3 > 0), "seconds": steps}
        for steps in (1, 2, 8)
        for split, count in (("search", 64), ("confirm", 800))
        for n in range(count)
    ]
    table = pd.DataFrame(rows)
    table.loc[table.split.eq("confirm") & table.example.ge(700), "seconds"] = None
    table.to_csv(path := tmp_path / "table.csv", index=False)
    answer = replayed(path, "--max-drop", 0.02)
    assert (answer["recommended"], answer["verdict"]) == ({"sampler": "mine", "steps": 2}, "holds")
    assert 2 * 384 < answer["decodes"] < len(table) / 2
    assert answer["seconds"] >= 384 * (2 + 8)

    table.query("split == 'search'").to_csv(path, index=False)
    assert replayed(path, "--max-drop", 0.02)["verdict"] == "unproven"


@needs_benchmarks
@pytest.mark.parametrize(
    ("name", "accuracy"), [("dream_mbpp_steps", 0.57), ("llada_gsm8k_thresholds", 0.53)]
)
def test_on_real_results_a_tenth_of_the_rows_beats_an_even_split(name, accuracy):
    decodes = read_decodes(BENCHMARKS / "replay" / f"{name}.csv.gz")
    given = table_of(decodes), accuracy, len(decodes) // 10
    assert answer_found(*given, seeds=5) > answer_of_an_even_split(*given, seeds=20)
